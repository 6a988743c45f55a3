import contextlib
from pathlib import Path
from typing import Any

import click

from .. import Error, Session, inspect
from . import arguments
from .profile import profiled


@click.command()
@arguments.model
@arguments.inputs
@click.option("--profile", is_flag=True, help="Run the model, and colour the nodes by time.")
@click.option("-o", "--output", metavar="FILE", help="Write it there.")
@arguments.as_json
def dot(model: str, profile: bool, output: str | None, as_json: bool, **sources: Any) -> None:
    """Print a model's graph for Graphviz: corten dot model.onnx | dot -Tsvg > model.svg"""
    if profile or any(sources.values()):
        # Unoptimized, so that each node that is timed is one that is drawn.
        session, _, inputs = profiled(
            model, None if profile else 1, sources, optimization_level="disable"
        )
        shapes = {name: value.shape for name, value in inputs.items() if hasattr(value, "shape")}
        graph = (session if profile else Session(model)).export_dot(shapes)
    else:
        graph = inspect(model).export_dot()
        # The engine knows more shapes than the file, if it can load the model.
        with contextlib.suppress(Error):
            graph = Session(model, optimization_level="disable").export_dot()
    if output:
        Path(output).write_text(graph, "utf-8")
    if as_json or not output:
        arguments.show(as_json, {"dot": graph}, graph)
