import asyncio
import gc
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import corten
import models
import peer

ENDLESS = {"n": 2**60}
# A session runs this many at once, at most.
WORKERS = max(2, corten._corten.allowed_cores())


class LoopWithoutReaders(asyncio.SelectorEventLoop):
    """Like the default loop of Windows."""

    def add_reader(self, *_):
        raise NotImplementedError


@pytest.fixture(params=["asyncio", "another"] + ["no readers"] * (sys.platform != "win32"))
def new_loop(request):
    if request.param == "another":
        is_windows = sys.platform == "win32"
        return asyncio.SelectorEventLoop if is_windows else __import__("uvloop").new_event_loop
    return asyncio.new_event_loop if request.param == "asyncio" else LoopWithoutReaders


@pytest.fixture
def run(new_loop):
    def run(main):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main())

    return run


@pytest.fixture
def counter():
    return corten.Session(models.counter())


async def occupy(session, **options):
    """Keep all of a session's workers busy."""
    tasks = [asyncio.create_task(session.run_async(ENDLESS, **options)) for _ in range(WORKERS)]
    await asyncio.sleep(0.05)
    return tasks


def goes_idle():
    """Whether this process stops using the CPU."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.01:
            return True
    return False


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_way_to_await(run, threads):
    session = corten.Session(models.counter(), intra_threads=threads)

    async def main():
        async with asyncio.TaskGroup() as group:
            grouped = group.create_task(session.run_async({"n": 0}))
        assert "run_async" in repr(grouped)
        return [
            grouped.result(),
            await session.run_async({"n": 1}),
            await asyncio.wait_for(session.run_async({"n": 2}), 60),
            await asyncio.create_task(session.run_async({"n": 3}, ["y"])),
            *await asyncio.gather(session.run_async({"n": 4}), session.run_async({"n": 5})),
        ]

    assert [result["y"] for result in run(main)] == list(range(6))
    assert asyncio.run(session.run_async({"n": 6}))["y"] == 6


@pytest.mark.parametrize("model", [models.counter, models.small_mlp])
def test_a_gather_of_ten_thousand_gives_each_its_own_answer(run, model):
    session = corten.Session(model())
    rows = [
        {"n": n % 50} if model is models.counter else models.rows(1, 32, n) for n in range(10_000)
    ]

    async def main():
        return await asyncio.gather(*map(session.run_async, rows))

    assert [r["y"].item() for r in run(main)] == [session.run(row)["y"].item() for row in rows]


@pytest.mark.parametrize("size", [4, 100_000])
def test_inputs_are_those_at_the_call_unless_borrowed(size):
    session, x = corten.Session(models.identity()), np.ones(size, np.float32)
    copied, borrowed = session.run_async(x), session.run_async(x, copy=False)
    x[:] = 2
    assert asyncio.run(copied)["y"].max() == 1
    assert asyncio.run(borrowed)["y"].min() == 2


def test_bad_input_fails_at_the_call_and_engine_errors_at_the_await():
    session = corten.Session(models.gather())
    with pytest.raises(corten.InputError):
        session.run_async({"x": [0.5]})
    failing = session.run_async({"x": [9]})
    with pytest.raises(corten.RunError, match="out of data bounds"):
        asyncio.run(failing)
    with pytest.raises(RuntimeError, match="already awaited"):
        asyncio.run(failing)


def test_nothing_runs_before_the_await_and_out_is_filled():
    session, target = corten.Session(models.identity()), np.zeros(3, np.float32)
    pending = session.run_async({"x": [1, 2, 3]}, out={"y": target})
    time.sleep(0.05)
    assert not target.any()
    assert asyncio.run(pending)["y"] is target
    assert target.tolist() == [1, 2, 3]


def test_all_kinds_of_value():
    for model, inputs in [
        (models.zipmap(["a", "b"]), {"x": models.rows(2, 2)}),
        (models.identity(object), {"x": np.array(["é"], object)}),
    ]:
        result = asyncio.run(corten.Session(model).run_async(inputs))
        peer.assert_close(result, peer.outputs(model, inputs))


def test_even_the_quickest_await_lets_other_tasks_run(run):
    session, order = corten.Session(models.relu()), []

    async def client(name):
        for _ in range(500):
            await session.run_async(models.rows(1, 32))
            order.append(name)

    async def main():
        await client("warm")
        order.clear()
        await asyncio.gather(client("a"), client("b"))

    run(main)
    assert max(len(list(streak)) for _, streak in itertools.groupby(order)) <= 2


@pytest.mark.parametrize(
    ("model", "quick", "slow"),
    [
        (models.counter, {"n": 1}, ENDLESS),
        (lambda: models.powers(2), np.eye(1, dtype="f4"), np.eye(2500, dtype="f4")),
        (models.sum_of_ones, {"n": [1]}, {"n": [100_000_000]}),
    ],
    ids=["by a loop", "by size", "by a value"],
)
def test_the_loop_ticks_when_a_quick_model_turns_slow(model, quick, slow):
    session = corten.Session(model())

    async def main():
        for _ in range(10_000):
            await session.run_async(quick)
        task = asyncio.create_task(session.run_async(slow))
        for _ in range(15):
            await asyncio.sleep(0.001)
        assert not task.done()
        task.cancel()

    asyncio.run(main())
    assert goes_idle()


def test_cancelling_stops_one_run_and_spares_those_that_share_its_options(run, counter):
    options = corten.RunOptions()

    async def main():
        first, *others = await occupy(counter, options=options)
        queued = asyncio.create_task(counter.run_async(ENDLESS, options=options))
        survivor = asyncio.create_task(counter.run_async({"n": 7}, options=options))
        await asyncio.sleep(0.02)
        assert not survivor.done()
        queued.cancel()
        first.cancel()
        assert (await survivor)["y"] == 7
        assert queued.cancelled()
        assert not any(task.done() for task in others)
        options.terminate()
        for task in others:
            with pytest.raises(corten.RunTerminated):
                await task

    run(main)
    assert goes_idle()


def test_a_timeout_counts_time_in_the_queue(run, counter):
    async def main():
        with pytest.raises(corten.RunTimeout):
            await counter.run_async(ENDLESS, timeout=0.02)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(counter.run_async(ENDLESS), 0.02)
        assert (await counter.run_async({"n": 2}, timeout=60))["y"] == 2
        busy = await occupy(counter)
        with pytest.raises(corten.RunTimeout):
            await counter.run_async({"n": 1}, timeout=0.02)
        assert not any(task.done() for task in busy)

    run(main)


@pytest.mark.parametrize("stop", ["timeout", "cancel"])
def test_a_stop_waits_until_the_engine_lets_go_of_out(stop):
    session = corten.Session(models.powers(1), intra_threads=1)
    x, target = np.eye(3000, dtype=np.float32), np.zeros((3000, 3000), np.float32)

    async def main():
        timeout = 0.03 if stop == "timeout" else None
        task = asyncio.create_task(session.run_async(x, out={"y": target}, timeout=timeout))
        while stop == "cancel" and not task.done():
            await asyncio.sleep(0.03)
            task.cancel()
        with pytest.raises((corten.RunTimeout, asyncio.CancelledError)):
            await task
        target[:] = 7

    asyncio.run(main())
    assert goes_idle()
    assert (target == 7).all()


@pytest.mark.parametrize("limit", [{"max_queue": 3}, {"max_queue_bytes": 24}], ids=str)
def test_waiting_work_is_bounded(limit):
    session = corten.Session(models.counter(), **limit)

    async def main():
        busy = await occupy(session)
        waiting = [asyncio.create_task(session.run_async({"n": n})) for n in range(3)]
        await asyncio.sleep(0.01)
        with pytest.raises(corten.Overloaded, match=f"{next(iter(limit))} is"):
            await session.run_async({"n": 1})
        waiting.pop().cancel()
        waiting.append(asyncio.create_task(session.run_async({"n": 9})))
        await asyncio.sleep(0.01)
        busy[0].cancel()
        return await asyncio.gather(*waiting)

    assert [result["y"] for result in asyncio.run(main())] == [0, 1, 9]


def test_one_busy_session_does_not_hold_up_another(counter):
    async def main():
        busy = await occupy(counter)
        assert (await corten.Session(models.counter()).run_async({"n": 3}))["y"] == 3
        assert not any(task.done() for task in busy)

    asyncio.run(main())


def test_close_refuses_waiting_runs_and_lets_started_ones_go_on(counter):
    async def main():
        busy = await occupy(counter)
        waiting = asyncio.create_task(counter.run_async({"n": 1}))
        unstarted = counter.run_async({"n": 1})
        await asyncio.sleep(0.01)
        counter.close()
        for refused in (waiting, unstarted):
            with pytest.raises(corten.Closed):
                await refused
        assert not any(task.done() for task in busy)

    asyncio.run(main())


def test_several_loops_in_several_threads(run, counter):
    def serve(base):
        async def main():
            return await asyncio.gather(*(counter.run_async({"n": base + n}) for n in range(200)))

        return [result["y"] - base for result in run(main)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, range(8))) == [list(range(200))] * 8


def test_closing_a_loop_stops_its_runs_and_leaks_no_socket(counter, new_loop):
    def abandon():
        loop = new_loop()
        tasks = [loop.create_task(counter.run_async(ENDLESS)) for _ in range(WORKERS + 2)]
        loop.run_until_complete(asyncio.sleep(0.02))
        loop.close()
        if new_loop is LoopWithoutReaders:
            # Its pending read is in a cycle, which that of Windows is not.
            gc.collect()
        assert goes_idle()
        del tasks, loop
        gc.collect()
        return getattr(psutil.Process(), "num_handles" if sys.platform == "win32" else "num_fds")()

    assert abandon() >= abandon()
    assert asyncio.run(counter.run_async({"n": 2}))["y"] == 2
