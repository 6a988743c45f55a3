"""Calls from several threads, calls beside a busy thread, and the CPU that a live stream takes."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import corten
import models
import peer
import real_models
from harness import SECONDS, Figure, heading, per_call, race, row, take_turns, verdict

Call = Callable[[], Any]
CHUNK_SECONDS = 0.032


def rates(*calls: Call) -> list[float]:
    """Repeat each call on a thread of its own, and give their calls per second."""
    counts, start = [0] * len(calls), time.perf_counter()

    def repeat(index: int, call: Call) -> None:
        while time.perf_counter() < start + 2 * SECONDS:
            for _ in range(10):
                call()
            counts[index] += 10

    threads = [threading.Thread(target=repeat, args=pair) for pair in enumerate(calls)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [count / (time.perf_counter() - start) for count in counts]


def busy() -> None:
    sum(range(100))


def both(model: Any, inputs: dict[str, Any], threads: int = 0) -> dict[str, Call]:
    ours, theirs = corten.Session(model), peer.session(model, threads)
    peer.assert_close(list(ours.run(inputs).values()), theirs.run(None, inputs))
    return {
        "corten": functools.partial(ours.run, inputs),
        "peer": functools.partial(theirs.run, None, inputs),
    }


def share_of_a_core(call: Call) -> float:
    start, spent = time.perf_counter(), time.process_time()
    for chunk in range(1, 16):
        call()
        time.sleep(max(0, start + chunk * CHUNK_SECONDS - time.perf_counter()))
    return (time.process_time() - spent) / (time.perf_counter() - start)


def main() -> None:
    calls = both(models.small_mlp(), {"x": models.rows(1, 32)}, threads=1)
    heading("Threads and the GIL", "", "corten", "onnxruntime", "ratio", "target")
    four = {name: lambda call=call: sum(rates(*[call] * 4)) for name, call in calls.items()}
    ours, theirs = race(four).values()
    speed = verdict(ours.median / theirs.median, 2)
    row("small MLP from 4 threads, calls per s", ours.show(), theirs.show(), *speed)

    beside = take_turns(
        {name: functools.partial(rates, call, busy) for name, call in calls.items()}
    )
    ours, theirs = (Figure.of([calls for calls, _ in taken]) for taken in beside.values())
    speed = verdict(ours.median / theirs.median, 2)
    row("small MLP beside a busy thread, calls per s", ours.show(), theirs.show(), *speed)
    [alone] = rates(busy)
    ours, theirs = (Figure.of([turns / alone for _, turns in taken]) for taken in beside.values())
    row("the busy thread's speed, % of alone", ours.show(100), theirs.show(100), "", "")

    calls = both(real_models.path("silero"), real_models.inputs("silero"))
    live = {name: functools.partial(share_of_a_core, call) for name, call in calls.items()}
    ours, theirs = race(live, 5).values()
    share = verdict(100 * ours.median, 2, at_most=True)
    row("a live silero stream, % of a core", ours.show(100), theirs.show(100), *share)
    ours, theirs = race({name: per_call(call) for name, call in calls.items()}).values()
    speed = verdict(theirs.median / ours.median, 1)
    row("silero back to back, µs", ours.show(1e6), theirs.show(1e6), *speed)


if __name__ == "__main__":
    main()
