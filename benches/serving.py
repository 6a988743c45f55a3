"""`run_async` against the best way to call a peer from asyncio."""

import asyncio
import functools
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import corten
import models
import peer
import real_models
from harness import ROUNDS, SECONDS, Figure, heading, row, take_turns, verdict

Inputs = dict[str, Any]
Server = Callable[[Inputs], Awaitable[Any]]
CORES = len(os.sched_getaffinity(0))


def bridged(start: Callable[[Inputs, Callable[[Any], None]], None]) -> Server:
    """Await a call that reports back from another thread."""

    def request(inputs: Inputs) -> Awaitable[Any]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        start(inputs, functools.partial(loop.call_soon_threadsafe, future.set_result))
        return future

    return request


def through_executor(session: Any, workers: int) -> Server:
    pool = ThreadPoolExecutor(workers)
    return lambda inputs: asyncio.get_running_loop().run_in_executor(
        pool, session.run, None, inputs
    )


def through_openvino(model: bytes | Path, hint: str) -> Server:
    openvino = peer.openvino()
    core = openvino.Core()
    # Left alone, it computes in bfloat16 where the CPU can, and gives other answers.
    settings = {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": "f32"}
    queue = openvino.AsyncInferQueue(core.compile_model(core.read_model(model), "CPU", settings))
    queue.set_callback(lambda request, done: done([t.data.copy() for t in request.output_tensors]))
    return bridged(queue.start_async)


def peers(model: bytes | Path) -> dict[str, Server]:
    wide, narrow = peer.session(model), peer.session(model, threads=1)
    own_pool = peer.session(model, threads=CORES + 1)

    def engine_async(inputs: Inputs, done: Callable[[Any], None]) -> None:
        own_pool.run_async(None, inputs, lambda outputs, _data, _error: done(outputs), None)

    servers = {
        "to_thread": lambda inputs: asyncio.to_thread(narrow.run, None, inputs),
        "executor": through_executor(wide, 1),
        "executor, 1 thread": through_executor(narrow, 1),
        "executor, 1 thread a core": through_executor(narrow, CORES),
        "run_async": bridged(engine_async),
    }
    for hint in ("LATENCY", "THROUGHPUT"):
        try:
            servers[f"OpenVINO {hint.lower()}"] = through_openvino(model, hint)
        except RuntimeError:
            break  # It lacks the operators of tabular models.
    return servers


def load(
    server: Server, requests: list[Inputs], clients: int, seconds: float
) -> tuple[float, float]:
    """Give the requests per second, and the 99th percentile of their latency."""
    latencies: list[float] = []

    async def client(index: int, end: float) -> None:
        now = time.perf_counter()
        while now < end or not latencies:
            index += clients
            await server(requests[index % len(requests)])
            latencies.append(-now + (now := time.perf_counter()))

    async def crowd() -> float:
        start = time.perf_counter()
        await asyncio.gather(*(client(index, start + seconds) for index in range(clients)))
        return time.perf_counter() - start

    took = asyncio.run(crowd())
    return len(latencies) / took, float(np.percentile(latencies, 99))


def measure(
    servers: Mapping[str, Server], requests: list[Inputs], clients: int, seconds: float, rounds: int
) -> dict[str, tuple[Figure, Figure]]:
    contestants = {
        name: functools.partial(load, server, requests, clients, seconds)
        for name, server in servers.items()
    }
    return {
        name: (Figure.of([rate for rate, _ in taken]), Figure.of([p99 for _, p99 in taken]))
        for name, taken in take_turns(contestants, rounds).items()
    }


def check_agreement(ours: Server, theirs: Mapping[str, Server], inputs: Inputs) -> None:
    async def check() -> None:
        expected = list((await ours(inputs)).values())
        for server in theirs.values():
            answer = await server(inputs)
            answer = answer.values() if isinstance(answer, dict) else answer
            for got, wanted in zip(answer, expected, strict=True):
                if isinstance(wanted, np.ndarray):
                    np.testing.assert_allclose(got, wanted, atol=1e-3)
                else:
                    np.testing.assert_allclose(
                        *([*maps[0].items()] for maps in (got, wanted)), atol=1e-3
                    )

    asyncio.run(check())


def compare(
    name: str,
    ours: Server,
    theirs: Mapping[str, Server],
    requests: list[Inputs],
    targets: Mapping[int, float],
    seconds: float = SECONDS,
) -> None:
    check_agreement(ours, theirs, requests[0])
    for clients, target in targets.items():
        # A short heat picks the two peers that go on to the final.
        heat = measure(theirs, requests, clients, seconds / 2, 2)
        finalists = sorted(heat, key=lambda name: -heat[name][0].median)[:2]
        servers = {"corten": ours, **{name: theirs[name] for name in finalists}}
        final = measure(servers, requests, clients, seconds, ROUNDS)
        (rate, p99), which = final.pop("corten"), max(finalists, key=lambda n: final[n][0].median)
        best_rate, best_p99 = final[which]
        latencies = f"{p99.median * 1e3:.3g} / {best_p99.median * 1e3:.3g}"
        speed = verdict(rate.median / best_rate.median, target)
        row(name, str(clients), rate.show(), best_rate.show(), which, latencies, *speed)


def table(title: str) -> None:
    rates = ("corten, per s", "best peer, per s", "which", "p99 ms, corten / peer")
    heading(title, "model", "clients", *rates, "speed-up", "target")


async def bare_future(_inputs: Inputs) -> None:
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    loop.call_soon(future.set_result, None)
    await future


def main() -> None:
    table("asyncio")
    for name, (model, inputs) in models.small_models().items():
        compare(name, corten.Session(model).run_async, peers(model), [inputs], {1: 3, 64: 4})
    large = {"large MLP": (models.large_mlp(), {"x": models.rows(1, 512)})}
    for name in ("silero", "MiniLM"):
        large[name] = (real_models.path(name), real_models.inputs(name))
    for name, (model, inputs) in large.items():
        ours = corten.Session(model).run_async
        compare(name, ours, peers(model), [inputs], {1: 1, 64: 1}, 2 * SECONDS)
    for clients in (1, 64):
        rate, _ = measure({"": bare_future}, [{}], clients, SECONDS, ROUNDS)[""]
        row("a bare future", str(clients), rate.show(), *[""] * 5)


if __name__ == "__main__":
    main()
