import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import child
import corten
import models


@pytest.mark.parametrize(("widths", "calls"), [((32, 64, 1), 5000), ((512, 1024, 1), 1500)])
def test_threads_sharing_a_session_each_get_their_own_answers(widths, calls):
    session = corten.Session(models.mlp(*widths))
    rows = [models.rows(1 + seed % 3, widths[0], seed) for seed in range(12)]
    expected = [session.run(row)["y"] for row in rows]

    def work(start):
        picks = ((start + step // 5) % len(rows) for step in range(calls))
        return all(np.array_equal(session.run(rows[pick])["y"], expected[pick]) for pick in picks)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_runs_overlap_and_leave_the_gil_free():
    session, options = corten.Session(models.counter()), corten.RunOptions()
    for _ in range(2000):
        session.run({"n": 1})
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(session.run, {"n": 2**60}, options=options)
        time.sleep(0.05)
        assert session.run({"n": 5})["y"] == 5
        assert not endless.done()
        options.terminate()
        assert isinstance(endless.exception(), corten.RunTerminated)


def test_a_busy_thread_gets_turns_beside_runs_that_keep_the_gil():
    session, row, turns = corten.Session(models.relu()), models.rows(1, 32), []

    def other():
        for turn in range(20):
            time.sleep(0.001)
            turns.append(turn)

    thread = threading.Thread(target=other)
    thread.start()
    # Each turn waits for one switch interval, so all of them take a tenth of a second.
    deadline = time.monotonic() + 3
    while thread.is_alive() and time.monotonic() < deadline:
        session.run(row)
    assert len(turns) == 20


def test_close_during_runs():
    child.run("""
        from concurrent.futures import ThreadPoolExecutor
        model, row = models.mlp(256, 256, 256), models.rows(64, 256)
        expected = corten.Session(model).run(row)["y"]
        def until_closed(session):
            try:
                while True:
                    assert np.array_equal(session.run(row)["y"], expected)
            except corten.Closed:
                return True
        with ThreadPoolExecutor(4) as pool:
            for step in range(40):
                session = corten.Session(model)
                outcomes = pool.map(until_closed, [session] * 4)
                time.sleep(step / 2000)
                session.close()
                assert all(outcomes)
    """)


def test_an_input_dropped_by_another_thread_stays_alive():
    child.run("""
        session, inputs = corten.Session(models.powers(20)), {"x": np.eye(700, dtype="f4")}
        threading.Timer(0.01, inputs.clear).start()
        assert session.run(inputs)["y"].trace() == 700
    """)
