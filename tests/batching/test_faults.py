import asyncio
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import child
import corten
import models
from batching.crowd import gather

ENDLESS = {"n": 2**60}


def busy_batcher(**options):
    """It runs one request at a time, and `ENDLESS` keeps it busy."""
    return corten.Batcher(corten.Session(models.counter(), intra_threads=1), **options)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 3), max_size=6),
            st.sampled_from([None, None, "cancel", "timeout"]),
            st.integers(0, 3),
        ),
        max_size=50,
    ),
    st.sampled_from([None, 1, 4]),
    st.sampled_from([0, 0.001]),
)
def test_every_request_gets_exactly_its_own_answer(plan, size, delay):
    batcher = corten.Batcher(corten.Session(models.gather()), max_batch_size=size, max_delay=delay)

    async def client(indices, fate, turns):
        pending = batcher.run_async(
            np.array(indices, np.int64), timeout=1e-5 * turns if fate == "timeout" else None
        )
        task = asyncio.create_task(pending)
        for _ in range(turns):
            await asyncio.sleep(0)
        if fate == "cancel":
            task.cancel()
        [answer] = await asyncio.gather(task, return_exceptions=True)
        if isinstance(answer, asyncio.CancelledError | corten.RunTimeout):
            assert fate
        elif 3 in indices:
            assert "out of data bounds" in str(answer)
        else:
            assert answer["y"].tolist() == [10 * (index + 1) for index in indices]

    async def main():
        for _ in range(3):
            await asyncio.wait_for(asyncio.gather(*itertools.starmap(client, plan)), 20)

    asyncio.run(main())
    assert batcher.stats().merging_off is None


def test_a_malformed_request_fails_at_the_call():
    batcher = corten.Batcher(corten.Session(models.sum_and_difference()))
    for inputs, message in [
        ({"a": [1]}, "missing"),
        ({"a": [1], "b": ["x"]}, '"b" must be'),
        ({"a": [1], "b": [1, 2]}, '"b" has 2 rows, but "a" has 1'),
    ]:
        with pytest.raises(corten.InputError, match=message):
            batcher.run_async(inputs)


def test_inputs_are_those_at_the_call():
    batcher, x = corten.Batcher(corten.Session(models.identity())), np.zeros(100_000, "f4")

    def refilled():
        for step in range(50):
            x[:] = step
            yield x

    assert [answer["y"][-1] for answer in batcher.map(refilled())] == list(range(50))
    assert [answer["y"][-1] for answer in gather(batcher, refilled())] == list(range(50))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": {}}, 'did you mean "pad"'),
        ({"pad": {"X": 0}}, 'did you mean "x"'),
        ({"pad": {"x": 0}}, "no free axis"),
        ({"pad": {"x": [0, 1]}}, "one value"),
        ({"axes": {"x": 2}}, "the axis 2"),
        ({"state": {"x": "y"}}, "state has"),
        ({"max_batch_size": 0}, "1 or more"),
        ({"max_delay": -1}, "seconds"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(corten.ConfigError, match=message):
        corten.Batcher(corten.Session(models.relu()), **options)


def test_timeouts_overload_cancellation_and_close():
    batcher = busy_batcher(max_queue=2)

    async def main():
        with pytest.raises(corten.RunTimeout):
            batcher.run(ENDLESS, timeout=0.02)
        busy = asyncio.create_task(batcher.run_async(ENDLESS))
        await asyncio.sleep(0.05)
        for run in (
            batcher.run_async,
            lambda *it, **more: asyncio.to_thread(batcher.run, *it, **more),
        ):
            with pytest.raises(corten.RunTimeout):
                await run({"n": 1}, timeout=0.02)
        waiting = [asyncio.create_task(batcher.run_async(it)) for it in ({"n": 5}, ENDLESS)]
        await asyncio.sleep(0.01)
        with pytest.raises(corten.Overloaded, match="max_queue is 2"):
            await batcher.run_async({"n": 1})
        busy.cancel()
        assert (await waiting[0])["y"] == 5
        refused = asyncio.create_task(batcher.run_async({"n": 1}))
        await asyncio.sleep(0.05)
        with batcher:
            pass
        with pytest.raises(corten.Closed):
            await refused
        assert not waiting[1].done()

    asyncio.run(main())
    with pytest.raises(corten.Closed):
        batcher.run({"n": 1})
    assert batcher.session.run({"n": 2})["y"] == 2


@pytest.mark.parametrize("model", [models.small_mlp, models.large_mlp])
def test_map_is_lazy_and_keeps_order(model, capsys):
    session, read = corten.Session(model()), itertools.count()
    row = lambda seed: models.rows(1, session.inputs[0].shape[1], seed)  # noqa: E731
    batcher = corten.Batcher(session)
    answers = batcher.map(map(row, read))
    assert next(read) == 0
    for seed, answer in zip(range(1, 3000), answers, strict=False):
        assert answer["y"] == pytest.approx(session.run(row(seed))["y"], abs=1e-4)
    assert next(read) <= 3001 + 1024
    assert len(list(batcher.map([row(0)] * 7, progress=True))) == 7
    assert "7/7" in capsys.readouterr().err


def test_map_waits_for_room_and_bounds_its_memory():
    assert [it["y"] for it in busy_batcher(max_queue=1).map({"n": n} for n in range(300))] == list(
        range(300)
    )
    child.run("""
        batcher, before, peak = corten.Batcher(corten.Session(models.identity())), megabytes(), 0
        for answer in batcher.map(np.full(1_000_000, n, "f4") for n in range(200)):
            peak = max(peak, megabytes())
        assert peak - before < 400, peak - before
    """)


def test_map_gives_errors_in_their_places():
    batcher = corten.Batcher(corten.Session(models.gather()))

    def requests():
        yield from ({"x": [0]}, {"x": [9]}, {"z": [0]}, {"x": [2]})
        raise KeyError("the source")

    answers = batcher.map(requests(), return_exceptions=True)
    assert [type(next(answers)) for _ in range(4)] == [
        dict,
        corten.RunError,
        corten.InputError,
        dict,
    ]
    with pytest.raises(KeyError):
        next(answers)
    answers = batcher.map(requests())
    assert next(answers)["y"] == 10
    with pytest.raises(corten.RunError):
        next(answers)
    assert list(answers) == []


def test_a_pickle_has_the_same_options():
    copy = pickle.loads(
        pickle.dumps(corten.Batcher(corten.Session(models.small_mlp()), max_batch_size=50))
    )
    copy.run(models.rows(100, 32))
    assert copy.stats().batches == 2


def test_fork_ctrl_c_and_exit():
    child.run(
        """
        batcher = corten.Batcher(corten.Session(models.large_mlp()))
        rows = [models.rows(1, 512, seed) for seed in range(100)]
        expected = [batcher.session.run(row)["y"] for row in rows]
        def work():
            assert np.allclose([it["y"] for it in batcher.map(rows)], expected, atol=1e-4)
        def forever():
            while True:
                work()
        threading.Thread(target=forever, daemon=True).start()
        for _ in range(10):
            in_fork(work)
        counter = corten.Batcher(corten.Session(models.counter()))
        for run in (lambda: counter.run(ENDLESS), lambda: list(counter.map([ENDLESS] * 9))):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            raises(KeyboardInterrupt, run)
        assert counter.run({"n": 3}, timeout=10)["y"] == 3
        for _ in range(5):
            threading.Thread(target=counter.run, args=[ENDLESS], daemon=True).start()
        time.sleep(0.1)
        sys.exit(7)
        """,
        status=7,
        quiet=False,
    )
