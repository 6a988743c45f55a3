import textwrap

import pytest

import child

FOREVER = """
def forever(task, threads=3):
    def repeat():
        while True:
            task()
    for _ in range(threads):
        threading.Thread(target=repeat, daemon=True).start()
    time.sleep(0.15)
"""

BUSY = {
    "quick runs": "s = corten.Session(models.relu()); forever(lambda: s.run(models.rows(1, 32)))",
    "medium runs": """
        s, x = corten.Session(models.large_mlp()), models.rows(8, 512)
        forever(lambda: s.run(x))
    """,
    "an endless run": "s = corten.Session(models.counter()); forever(lambda: s.run(ENDLESS))",
    "one endless node": """
        s, x = corten.Session(models.powers(1)), np.zeros((20_000, 20_000), "f4")
        forever(lambda: s.run(x), 1)
    """,
    "conversions": """
        s, x = corten.Session(models.identity()), np.ones((1000, 1000)).T
        forever(lambda: s.run(x))
    """,
    "Python code within a call": """
        class Slow:
            def __array__(self, dtype=None, copy=None):
                time.sleep(0.002)
                return np.ones(1, "f4")
        s = corten.Session(models.identity())
        forever(lambda: s.run(Slow()))
    """,
    "loads": "m = models.large_mlp(); forever(lambda: corten.Session(m))",
    "event loops": """
        s = corten.Session(models.counter())
        forever(lambda: asyncio.run(s.run_async({"n": 1000}, timeout=9)))
    """,
    "queued work": """
        import logging; logging.disable()
        s, loop = corten.Session(models.counter()), asyncio.new_event_loop()
        tasks = [loop.create_task(s.run_async(ENDLESS)) for _ in range(100)]
        loop.run_until_complete(asyncio.sleep(0.05))
    """,
}


@pytest.mark.parametrize("what", BUSY)
def test_exit_is_prompt_and_keeps_its_status_and_output(what):
    code = textwrap.dedent(BUSY[what]) + "\nprint('unflushed'); sys.exit(7)"
    for _ in range(2):
        assert child.run(code, prelude=child.PRELUDE + FOREVER, status=7, limit=15) == "unflushed"


def test_exit_handlers_may_still_use_sessions_and_threads():
    code = """
        import atexit, queue, threading
        jobs, results = queue.Queue(), queue.Queue()
        atexit.register(lambda: (jobs.put({"n": 4}), print(results.get()["y"])))
        import corten, models
        session = corten.Session(models.counter())
        threading.Thread(target=lambda: results.put(session.run(jobs.get())), daemon=True).start()
    """
    assert child.run(code, prelude="") == "4"
