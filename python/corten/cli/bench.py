import itertools
import time
from typing import Any, NamedTuple

import click

from .. import Error, Session
from .._builder import Kernels, Precision
from .._corten import allowed_cores
from .._text import table
from . import arguments

# A setting that takes more must gain this much, or it is noise.
_WORTHWHILE = 1.05
_LEAST_RUNS = 3


class Result(NamedTuple):
    provider: str
    threads: int
    batch: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    rows_per_second: float


@click.command()
@arguments.model
@arguments.inputs
@arguments.providers
@arguments.arithmetic
@click.option("-t", "--threads", type=arguments.Numbers(1), help="Thread counts to try.")
@click.option("-b", "--batch", "batches", type=arguments.Numbers(1), help="Batch sizes to try.")
@click.option("--seconds", type=click.FloatRange(0), default=0.5, help="Time for each setting.")
@arguments.as_json
def bench(
    model: str,
    providers: tuple[str, ...],
    precision: Precision,
    kernels: Kernels,
    threads: tuple[int, ...] | None,
    batches: tuple[int, ...] | None,
    seconds: float,
    as_json: bool,
    **sources: Any,
) -> None:
    """Time a model over providers, thread counts and batch sizes, and say which options to use."""
    cores = allowed_cores()
    threads = threads or tuple(sorted({cores, *(n for n in (1, 2, 4, 8, 16, 32) if n < cores)}))
    given: dict[str, Any] = {"precision": precision, "kernels": kernels}
    chosen = {name: value for name, value in given.items() if value not in ("highest", "auto")}
    feeds = _feeds(Session(model, providers=providers[:1], **chosen), batches, sources)
    results, sessions = [], {}
    settings = list(itertools.product(providers or ["cpu"], threads, feeds))
    for provider, count, batch in arguments.with_progress(settings, "timing"):
        if (provider, count) not in sessions:
            session = Session(model, providers=provider, intra_threads=count, **chosen)
            sessions = {(provider, count): session}
        results.append(
            Result(
                provider,
                count,
                batch,
                *_time(sessions[provider, count], feeds[batch], batch, seconds),
            )
        )

    least = min(feeds)
    quickest = _best([it for it in results if it.batch == least], lambda it: 1 / it.p50_ms)
    busiest = _best(results, lambda it: it.rows_per_second)
    rows = [
        (*it[:3], *(f"{ms:.3f}" for ms in it[3:6]), f"{it.rows_per_second:,.0f}") for it in results
    ]
    heads = ("provider", "threads", "batch", "p50 ms", "p90 ms", "p99 ms", "rows/s")
    advice = [
        ("For latency:", _code(quickest, chosen)),
        ("For throughput:", _code(busiest, chosen)),
    ]
    if busiest.batch > least:
        advice.append(("", f"with {busiest.batch} rows a run, or in a corten.Batcher"))
    facts = {
        "results": [it._asdict() for it in results],
        "latency": quickest._asdict(),
        "throughput": busiest._asdict(),
    }
    arguments.show(as_json, facts, f"{table([heads, *rows], 1)}\n\n{table(advice)}")


def _feeds(
    session: Session, batches: tuple[int, ...] | None, sources: dict[str, Any]
) -> dict[int, Any]:
    """Inputs by batch size. Those that the user gave are repeated along their first free axis."""
    import numpy as np

    from . import feed

    start = time.perf_counter()
    first, _ = feed.build(session, **sources)
    is_slow = time.perf_counter() - start > 0.02
    free = {
        end.name: next(
            (at for at, size in enumerate(end.shape or ()) if type(size) is not int), None
        )
        for end in session.inputs
        if end.kind == "tensor"
    }
    axes = {name: axis for name, axis in free.items() if axis is not None}
    rows = next((first[name].shape[axis] for name, axis in axes.items()), 1)
    if batches and not axes and batches != (1,):
        raise click.UsageError("the model has no free axis, so it takes only one batch size")
    usual = (rows,) if not axes or rows != 1 else (1, 4) if is_slow else (1, 8, 64)
    feeds = {}
    for batch in batches or usual:
        repeated = {
            it: np.take(first[it], np.arange(batch), axis, mode="wrap") for it, axis in axes.items()
        }
        try:
            session.run(first | repeated)
            feeds[batch] = first | repeated
        except Error:
            if batches or not feeds:
                raise
    return feeds


def _time(session: Session, feed: Any, rows: int, seconds: float) -> list[float]:
    import numpy as np

    session.run(feed)
    marks = [time.perf_counter()]
    while len(marks) <= _LEAST_RUNS or marks[-1] < marks[0] + seconds:
        session.run(feed)
        marks.append(time.perf_counter())
    times = np.diff(marks)
    return [*map(float, np.percentile(times, [50, 90, 99]) * 1e3), float(rows / times.mean())]


def _best(results: list[Result], speed: Any) -> Result:
    most = max(map(speed, results))
    good = [it for it in results if speed(it) * _WORTHWHILE >= most]
    return min(good, key=lambda it: (it.batch, it.threads))


def _code(result: Result, chosen: dict[str, Any]) -> str:
    providers = "" if result.provider == "cpu" else f'providers=["{result.provider}"], '
    options = "".join(f'{name}="{value}", ' for name, value in chosen.items())
    return f"corten.Session(model, {providers}{options}intra_threads={result.threads})"
