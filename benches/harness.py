"""How every suite measures: contestants take turns, and a figure is the median of its rounds."""

import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROUNDS = int(os.environ.get("ROUNDS", "5"))
# A shared machine changes speed from one second to the next, so calls race in many short rounds.
SHORT_ROUNDS = 3 * ROUNDS
SECONDS = 0.15
WARM_UP = 0.25
SETTLE = 0.03


@dataclass(frozen=True)
class Figure:
    median: float
    spread: float
    """Half the interquartile range, as a share of the median."""

    @classmethod
    def of(cls, samples: list[float]) -> Figure:
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return cls(median, (high - low) / 2 / median if median else 0.0)

    def show(self, scale: float = 1.0) -> str:
        value = self.median * scale
        digits = 0 if value >= 100 else 1 if value >= 10 else 2
        return f"{value:,.{digits}f} ±{self.spread:.0%}"


def settle() -> None:
    """Wait for the peer's threads, which spin after a run, and longer on some CPUs."""
    for _ in range(30):
        if sum(psutil.cpu_percent(SETTLE, percpu=True)) < 50:
            return


def take_turns[Sample](
    contestants: Mapping[str, Callable[[], Sample]], rounds: int = ROUNDS
) -> dict[str, list[Sample]]:
    """Call each contestant once to warm it, then once a round, in an order that rotates."""
    names = list(contestants)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            settle()
            samples[name].append(contestants[name]())
    return {name: taken[1:] for name, taken in samples.items()}


def race(contestants: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, Figure]:
    return {name: Figure.of(taken) for name, taken in take_turns(contestants, rounds).items()}


def per_call(function: Callable[..., Any], *arguments: Any, least: int = 8) -> Callable[[], float]:
    """A contestant that gives the seconds per `function(*arguments)`, of `least` calls or more."""
    trial = min(3, least)
    names = {f"argument{index}": argument for index, argument in enumerate(arguments)}
    timer = timeit.Timer(
        f"function({', '.join(names)})",
        setup="import gc; gc.enable()",
        globals={"function": function, **names},
    )

    # Long enough for any contestant to reach its steady state.
    end = time.perf_counter() + WARM_UP
    while time.perf_counter() < end:
        timer.timeit(trial)

    def measure() -> float:
        count = max(least, int(SECONDS / 3 / max(timer.timeit(trial) / trial, 2e-6)))
        return timer.timeit(count) / count

    return measure


def verdict(ratio: float, target: float, at_most: bool = False) -> Iterator[str]:
    """The cells for a ratio and its target."""
    met = ratio <= target if at_most else ratio >= target
    yield f"{ratio:.2f}"
    yield f"{'≤' if at_most else '≥'} {target:g}{'' if met else ' MISSED'}" if target else "none"


SPEED_COLUMNS = ("corten, µs", "best peer, µs", "which", "speed-up", "target")


def versus(
    name: str,
    ours: Callable[[], float],
    peers: Mapping[str, Callable[[], float]],
    target: float,
    scale: float = 1e6,
    rounds: int = SHORT_ROUNDS,
) -> None:
    """Race contestants that give seconds, and print corten's speed-up over the best of the rest."""
    figures = race({"corten": ours, **peers}, rounds)
    mine = figures.pop("corten")
    which = min(figures, key=lambda name: figures[name].median)
    best = figures[which]
    row(
        name, mine.show(scale), best.show(scale), which, *verdict(best.median / mine.median, target)
    )


def timed(function: Callable[..., Any], *arguments: Any) -> Callable[[], float]:
    """A contestant that gives the seconds of one long call."""
    return lambda: timeit.timeit(lambda: function(*arguments), "import gc; gc.enable()", number=1)


def built(name: str) -> Path:
    """The Rust benchmark of this name, which `make bench` has compiled."""
    found = Path(__file__).parents[1].glob(f"target/release/build/corten/*/out/{name}-*")
    return max((path for path in found if not path.suffix), key=lambda path: path.stat().st_mtime)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
