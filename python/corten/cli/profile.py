import time
from pathlib import Path
from typing import Any

import click

from .. import ProfileSummary, Session
from .._builder import Kernels, Precision
from .._source import resolve
from . import arguments

_SECONDS = 1.0
_MOST_RUNS = 50
runs_option = click.option(
    "-n", "--runs", type=click.IntRange(1), help="How many runs. The default fills about a second."
)


def profiled(
    model: str, runs: int | None, sources: dict[str, Any], **options: Any
) -> tuple[Session, ProfileSummary, dict[str, Any]]:
    """Give a session that has been profiled, its summary, and the inputs."""
    from . import feed

    with Session(model, **options) as trial:
        inputs, _ = feed.build(trial, **sources)
        start = time.perf_counter()
        trial.run(inputs)
        runs = runs or max(3, min(_MOST_RUNS, int(_SECONDS / (time.perf_counter() - start))))
    session = Session(model, profiling=True, **options)
    for _ in arguments.with_progress(range(runs), "profiling"):
        session.run(inputs)
    return session, session.profiling_summary() or ProfileSummary(0, []), inputs


@click.command()
@arguments.model
@arguments.inputs
@runs_option
@click.option(
    "--html",
    is_flag=False,
    flag_value="profile.html",
    metavar="[FILE]",
    help="Also write one self-contained page.",
)
@click.option("--trace", metavar="FILE", help="Also write a trace that Perfetto opens.")
@arguments.providers
@arguments.arithmetic
@arguments.threads
@arguments.as_json
def profile(
    model: str,
    runs: int | None,
    html: str | None,
    trace: str | None,
    providers: tuple[str, ...],
    precision: Precision,
    kernels: Kernels,
    threads: int | None,
    as_json: bool,
    **sources: Any,
) -> None:
    """Show where a model's time goes, by operator and by node."""
    session, summary, inputs = profiled(
        model,
        runs,
        sources,
        providers=providers,
        intra_threads=threads,
        precision=precision,
        kernels=kernels,
    )
    if html:
        from .page import page

        Path(html).write_text(page(Path(str(resolve(model))).name, summary, inputs), "utf-8")
    if trace:
        import shutil

        shutil.move(session.end_profiling(), trace)
    facts = {
        "runs": summary.runs,
        "total_duration": summary.total_duration,
        "op_type_durations": summary.op_type_durations,
        "top_nodes": [node._asdict() for node in summary.top_nodes],
    }
    arguments.show(as_json, facts, str(summary))
