"""The Batcher, against the asyncio peers, the `batched` package, and batches made by hand."""

import asyncio
import functools
import logging
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import batched
import numpy as np

import corten
import models
import peer
import real_models
import serving
from harness import ROUNDS, SECONDS, Figure, heading, race, row, timed, verdict
from serving import Inputs, Server

BULK = 1000
LONG_ROUNDS = max(3, ROUNDS // 3)
RATE_COLUMNS = ("corten, per s", "first 1,000", "peer, per s", "which", "speed-up", "target")


def texts(count: int, mix: str = "lognormal") -> list[Inputs]:
    rng = np.random.default_rng(1)
    lengths = {
        "lognormal": lambda: rng.lognormal(np.log(25) - 0.32, 0.8, count),
        "short": lambda: rng.integers(3, 13, count),
        "two humps": lambda: np.where(
            rng.random(count) < 0.9, rng.integers(6, 16, count), rng.integers(100, 200, count)
        ),
    }[mix]()
    return [
        real_models.tokens(int(np.clip(size, 3, 256)), seed=at) for at, size in enumerate(lengths)
    ]


def run_padded(session: Any, requests: list[Inputs]) -> list[list[Any]]:
    """One run for all the requests, as users write it."""
    name = next(iter(requests[0]))
    lengths = [request[name].shape[1] for request in requests]
    if name == "x":
        outputs = session.run(None, {"x": np.concatenate([request["x"] for request in requests])})
        return [[output[at : at + 1] for output in outputs] for at in range(len(requests))]
    feed = {key: np.zeros((len(requests), max(lengths)), np.int64) for key in requests[0]}
    for at, request in enumerate(requests):
        for key, array in request.items():
            feed[key][at, : lengths[at]] = array[0]
    [hidden] = session.run(None, feed)
    return [[hidden[at : at + 1, :length]] for at, length in enumerate(lengths)]


def through_batched(session: Any, size: int, milliseconds: float) -> Server:
    """The package binds itself to one event loop, so each loop gets its own."""

    @functools.lru_cache(1)
    def processor(_loop: asyncio.AbstractEventLoop) -> Server:
        decorate = batched.aio.dynamically(batch_size=size, timeout_ms=milliseconds)
        return decorate(functools.partial(run_padded, session))

    return lambda inputs: processor(asyncio.get_running_loop())(inputs)


def batching_peers(model: bytes | Path, sizes: Iterable[int]) -> dict[str, Server]:
    sessions = {"": peer.session(model), ", 1 thread": peer.session(model, threads=1)}
    return serving.peers(model) | {
        f"batched {size}{threads}": through_batched(session, size, 0.1)
        for size in sizes
        for threads, session in sessions.items()
    }


def first_thousand(make: Callable[[], corten.Batcher], requests: list[Inputs], clients: int) -> str:
    """Requests per second from a new session and Batcher, with all their checks and learning."""

    async def crowd(batcher: corten.Batcher) -> float:
        left, start = iter(range(1000)), time.perf_counter()

        async def client() -> None:
            for at in left:
                await batcher.run_async(requests[at % len(requests)])

        await asyncio.gather(*(client() for _ in range(clients)))
        return 1000 / (time.perf_counter() - start)

    return Figure.of([asyncio.run(crowd(make())) for _ in range(3)]).show()


@functools.cache
def workloads() -> dict[str, tuple[bytes | Path, list[Inputs], dict[str, Any]]]:
    def rows(width: int) -> list[Inputs]:
        return [{"x": models.rows(1, width, seed)} for seed in range(997)]

    files = [
        {"bytes": np.random.default_rng(seed).integers(0, 256, (1, 2048), np.int32)}
        for seed in range(97)
    ]
    return {
        "small MLP": (models.small_mlp(), rows(32), {}),
        "forest": (models.classifier("forest", False), rows(32), {}),
        "large MLP": (models.large_mlp(), rows(512), {}),
        "ragged MiniLM": (real_models.path("MiniLM"), texts(997), {"pad": real_models.PAD}),
        "magika": (real_models.path("magika"), files, {}),
        "int8 MiniLM": (real_models.path("MiniLM int8"), texts(997), {"pad": real_models.PAD}),
    }


def clients() -> None:
    serving.table("The Batcher under asyncio")
    targets, firsts = {"small MLP": 5, "forest": 5, "large MLP": 2.1, "ragged MiniLM": 1.4}, {}
    for name, (model, requests, options) in workloads().items():

        def make(model: Any = model, options: Any = options) -> corten.Batcher:
            return corten.Batcher(corten.Session(model), **options)

        ours, is_slow = make().run_async, isinstance(model, Path)
        seconds = 6 * SECONDS if is_slow else SECONDS
        if name in targets:
            theirs = batching_peers(model, [4] if is_slow else [32, 64])
            serving.compare(name, ours, theirs, requests, {64: targets[name]}, seconds)
            firsts[name] = first_thousand(make, requests, 64)
        plain = {"corten's run_async": corten.Session(model).run_async}
        loads = {1: 0.9} if name in targets else {1: 0.9, 64: 0.9}
        serving.compare(name, ours, plain, requests, loads, seconds / 2 if is_slow else seconds)
    heading("The first 1,000 requests from 64 clients", "model", "corten, per s")
    for name, rate in firsts.items():
        row(name, rate)


def in_batches(session: Any, requests: list[Inputs], size: int) -> None:
    for start in range(0, len(requests), size):
        run_padded(session, requests[start : start + size])


def bulk() -> None:
    heading("`map` over 1,000 MiniLM texts", "lengths", *RATE_COLUMNS)
    path = real_models.path("MiniLM")
    theirs = peer.session(path)

    def by_length(requests: list[Inputs], size: int) -> None:
        in_batches(theirs, sorted(requests, key=lambda it: it["input_ids"].shape[1]), size)

    for mix, precision, wanted, error in [
        ("lognormal", "highest", 1.45, 2e-5),
        ("short", "highest", 1.45, 2e-5),
        ("two humps", "highest", 1.45, 2e-5),
        ("lognormal", "high", 2.4, 1e-3),
    ]:
        requests, batcher = (
            texts(BULK, mix),
            corten.Batcher(corten.Session(path, precision=precision), pad=real_models.PAD),
        )
        ours = timed(
            lambda batcher=batcher, requests=requests: sum(1 for _ in batcher.map(requests))
        )
        first = f"{BULK / ours():,.0f}"
        for request, answer in zip(requests[:50], batcher.map(requests[:50]), strict=True):
            assert peer.relative_error(*answer.values(), *theirs.run(None, request)) < error
        best = min((2, 4, 8, 16, 32), key=lambda size: timed(by_length, requests, size)())
        peers = {f"sorted, {best} a batch": (timed(by_length, requests, best), wanted)}
        if (mix, precision) == ("lognormal", "highest"):
            peers["arrival order, 32 a batch"] = (timed(in_batches, theirs, requests, 32), 5)
        figures = race({"": ours} | {name: it for name, (it, _) in peers.items()}, LONG_ROUNDS)
        for name, (_, target) in peers.items():
            rates = [
                Figure(BULK / figures[it].median, figures[it].spread).show() for it in ("", name)
            ]
            row(
                f"{mix}, {precision}",
                rates[0],
                first,
                rates[1],
                name,
                *verdict(figures[name].median / figures[""].median, target),
            )


def streams(count: int = 200, steps: int = 25) -> None:
    path, rng = real_models.path("silero"), np.random.default_rng(0)
    audio, rate = rng.uniform(-0.5, 0.5, (count, steps, 1, 576)).astype(np.float32), np.array(16000)
    batcher = corten.Batcher(corten.Session(path), **real_models.SILERO)

    async def call(chunks: Any) -> Any:
        with batcher.stream() as stream:
            return [(await stream.run_async({"input": it, "sr": rate}))["output"] for it in chunks]

    async def calls(steps: int) -> Any:
        return await asyncio.gather(*map(call, audio[:, :steps]))

    def alone(session: Any, chunks: Any) -> Any:
        state, answers = np.zeros((2, 1, 128), np.float32), []
        for chunk in chunks:
            answer, state = session.run(None, {"input": chunk, "state": state, "sr": rate})
            answers.append(answer)
        return answers

    def each(session: Any, threads: int) -> Any:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(functools.partial(alone, session), audio))

    first = 1000 / timed(lambda: asyncio.run(calls(1000 // count)))()
    narrow = peer.session(path, threads=1)
    np.testing.assert_allclose(asyncio.run(calls(steps)), each(narrow, 1), atol=1e-4)
    peers = {
        "in turn": timed(each, peer.session(path), 1),
        "in turn, 1 thread": timed(each, narrow, 1),
        "a thread a core": timed(each, narrow, len(os.sched_getaffinity(0))),
    }
    figures = race({"": timed(lambda: asyncio.run(calls(steps)))} | peers)
    heading("200 silero streams, in chunks", "", *RATE_COLUMNS)
    rates = {name: Figure(count * steps / it.median, it.spread) for name, it in figures.items()}
    for which in (max(list(peers)[:2], key=lambda name: rates[name].median), "a thread a core"):
        speed = verdict(rates[""].median / rates[which].median, 3)
        row("silero", rates[""].show(), f"{first:,.0f}", rates[which].show(), which, *speed)


def limits() -> None:
    """What the engine alone can do: on each core, one thread runs ready, unpadded batches."""
    heading("The engine's limit, with a core for each run", "model", "rows a batch", "rows per s")
    cores, mean = (
        len(os.sched_getaffinity(0)),
        np.mean([it["input_ids"].size for it in texts(BULK)]),
    )
    for name, count, feeds in [
        # Trees are far quicker on rows that the CPU has just learned the branches of.
        ("forest", 64, [{"x": models.rows(64, 32, seed % 16)} for seed in range(1000)]),
        ("large MLP", 32, [{"x": models.rows(32, 512)}] * 300),
        ("ragged MiniLM", 16, [real_models.tokens(round(mean), 16)] * 10),
    ]:
        session = peer.session(workloads()[name][0], threads=1)

        def work(session: Any, feeds: list[Inputs]) -> None:
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(lambda _: [session.run(None, it) for it in feeds], range(cores)))

        [took] = race({"": timed(work, session, feeds)}).values()
        row(name, str(count), Figure(cores * count * len(feeds) / took.median, took.spread).show())


if __name__ == "__main__":
    logging.getLogger("corten").setLevel(logging.ERROR)
    clients()
    bulk()
    streams()
    limits()
