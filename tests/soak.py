"""Mixed runs from threads and event loops, with cancellations, timeouts, bad inputs, forks and reloads.

It fails on a wrong or missing answer, a hang, or memory, threads or descriptors that grow after warm-up.
"""

import asyncio
import faulthandler
import logging
import os
import random
import sys
import threading
import time
import warnings

import numpy as np
import psutil

import corten
import models

logging.getLogger("corten").setLevel(logging.ERROR)

BUILT = {
    "small": models.small_mlp(),
    "wide": models.mlp(32, 512, 512, 1),
    "gather": models.gather(),
    "counter": models.counter(),
}
ROWS = models.rows(256, 32)[:, None]
EXPECTED = {
    name: corten.Session(BUILT[name]).run(ROWS[:, 0])["y"].ravel() for name in ("small", "wide")
}
STOPPED = (corten.RunTimeout, asyncio.CancelledError)


def load(name):
    session = corten.Session(BUILT[name])
    return session, corten.Batcher(session)


SERVERS = {name: load(name) for name in BUILT}
STREAMS = corten.Batcher(corten.Session(models.accumulator()), state={"total": "state"})
counts, beats, done = {}, {}, threading.Event()


def draw(rng):
    """A server, a request, a timeout, and the answer or the error that is right."""
    name = rng.choices(list(BUILT), [80, 8, 8, 4])[0]
    server, at = rng.choice(SERVERS[name]), rng.randrange(256)
    timeout = rng.choice([0, 1e-5, 1e-4, 60]) if rng.random() < 0.03 else None
    if rng.random() < 0.01:
        return server, {"x": [["junk"]]}, None, corten.InputError
    if name == "gather":
        return (
            server,
            {"x": [at % 4]},
            timeout,
            corten.RunError if at % 4 == 3 else 10 * (at % 4 + 1),
        )
    if name == "counter":
        return (
            (server, {"n": 2**60}, 1e-4, corten.RunTimeout)
            if at == 0
            else (server, {"n": at % 8}, timeout, at % 8)
        )
    return server, {"x": ROWS[at]}, timeout, EXPECTED[name][at]


def judge(server, outcome, right, may_stop):
    counts[threading.get_ident()] = counts.get(threading.get_ident(), 0) + 1
    if isinstance(outcome, corten.Closed):
        assert getattr(server, "session", server).closed
    elif isinstance(right, type):
        assert isinstance(outcome, (right, *STOPPED) if may_stop else right), outcome
    elif not (may_stop and isinstance(outcome, STOPPED)):
        assert abs(outcome["y"].item() - right) < 1e-4, (outcome, right)


def call(rng):
    server, request, timeout, right = draw(rng)
    try:
        outcome = server.run(request, timeout=timeout)
    except corten.Error as error:
        outcome = error
    judge(server, outcome, right, timeout is not None)


async def awaited(rng):
    server, request, timeout, right = draw(rng)
    cancels = rng.random() < 0.03
    try:
        pending = server.run_async(request, timeout=timeout)
        if cancels:
            pending = asyncio.create_task(pending)
            asyncio.get_running_loop().call_soon(pending.cancel)
        outcome = await pending
    except (corten.Error, asyncio.CancelledError) as error:
        outcome = error
    judge(server, outcome, right, cancels or timeout is not None)


async def client(rng):
    with STREAMS.stream() as stream:
        for step in range(1, 5):
            for _ in range(50):
                await awaited(rng)
            assert (await stream.run_async({"x": [[1]]}))["total"] == 10 * step


async def crowd(rng):
    await asyncio.gather(*(client(rng) for _ in range(32)))


def upheaval(rng):
    time.sleep(0.2)
    name = rng.choice(list(BUILT))
    (old, _), SERVERS[name] = SERVERS[name], load(name)
    old.close()
    assert np.allclose(
        [it["y"].item() for it in SERVERS["wide"][1].map(ROWS)], EXPECTED["wide"], atol=1e-4
    )
    if (child := os.fork()) == 0:
        try:
            asyncio.run(client(rng))
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def repeat(work, seed):
    rng = random.Random(seed)
    while not done.is_set():
        work(rng)
        beats[seed] = time.monotonic()


def main(total):
    works = [call, call, *[lambda rng: asyncio.run(crowd(rng))] * 2, upheaval]
    threads = [
        threading.Thread(target=repeat, args=[work, seed]) for seed, work in enumerate(works)
    ]
    for thread in threads:
        thread.start()
    process, samples = psutil.Process(), []
    while sum(counts.values()) < total:
        time.sleep(0.5)
        samples.append(
            (process.memory_info().rss / 2**20, process.num_threads(), process.num_fds())
        )
        if time.monotonic() - min(beats.values(), default=time.monotonic()) > 60:
            faulthandler.dump_traceback()
            os._exit(2)
    done.set()
    for thread in threads:
        thread.join()
    _, early, _, late = (np.median(part, axis=0) for part in np.array_split(samples, 4))
    print(
        f"{sum(counts.values()):,} runs. MB, threads, descriptors: {early.round()} in the second quarter, {late.round()} in the last"
    )
    assert all(late <= early + np.array([20, 4, 4]))


def fail(problem):
    sys.excepthook(problem.exc_type, problem.exc_value, problem.exc_traceback)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = fail
    warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
