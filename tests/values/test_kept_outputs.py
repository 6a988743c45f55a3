"""An output that is kept holds about its own size, and not the memory of the run that made it."""

import pytest

import child

# A run takes 60 MB, and gives `width` numbers for each of its 20,000 rows.
PRELUDE = f"""{child.PRELUDE}
x = models.rows(20_000, 4)
def load(width):
    return corten.Session(models.mlp(4, 750, width), kernels="engine")
with load(32) as session:
    session.run(x)
usual = megabytes()
"""


@pytest.mark.parametrize(
    ("width", "call"),
    [
        (1, "session.run(x)"),
        (32, "session.run(x)"),
        (1, "asyncio.run(corten.Batcher(session).run_async(x))"),
    ],
)
def test_after_its_session_closes(width, call):
    code = f"""
        kept = []
        for _ in range(4):
            with load({width}) as session:
                kept.append({call}["y"])
                expected = kept[-1].sum()
        assert all(y.sum() == expected for y in kept)
        held = megabytes() - usual - sum(y.nbytes for y in kept) / 2**20
        assert held < {4 if width == 1 else 15}, held
    """
    child.run(code, prelude=PRELUDE)


def test_when_the_others_go_after_the_close():
    child.run("""
        usual = megabytes()
        with corten.Session(models.unary("Neg")) as session:
            kept = [session.run(np.full(250_000, step, "f4"))["y"] for step in range(200)]
        assert megabytes() > usual + 180
        kept = kept[::50]
        assert megabytes() < usual + 30, megabytes() - usual
        assert [(y.min(), y.max()) for y in kept] == [(-n, -n) for n in range(0, 200, 50)]
    """)


def test_while_its_session_goes_on_with_small_runs():
    code = """
        session = load(32)
        session.run(x)
        y = session.run(x[:10_000])["y"]
        expected = y.tobytes()
        for _ in range(10):
            session.run(x[:1])
        assert megabytes() < usual + 25, megabytes() - usual
        assert y.tobytes() == expected == session.run(x[:10_000])["y"].tobytes()
    """
    child.run(code, prelude=PRELUDE)
