from typing import Any

import click

from .. import Session, inspect
from .._text import size, table
from . import arguments

_COMMONEST = 12


@click.command()
@arguments.model
@arguments.shapes
@arguments.as_json
def info(model: str, shapes: arguments.Shapes, as_json: bool) -> None:
    """Show what a model takes and gives, and what it holds.

    With --shape for each input that has a free axis, also estimate the memory of a run.
    """
    inspection = inspect(model)
    about = inspection.model_info()
    memory = inspection.estimated_memory_bytes(shapes)
    if about.format == "ort" or (shapes and memory is None):
        session = Session(model)
        about, memory = session.model_info(), session.estimated_memory_bytes(shapes)
    subnormals = inspection.subnormal_count()

    facts: dict[str, Any] = about._asdict()
    sides = {"inputs": about.inputs or [], "outputs": about.outputs or []}
    facts |= {side: [end._asdict() for end in ends] for side, ends in sides.items()}
    facts |= {"subnormal_weights": subnormals, "estimated_memory_bytes": memory}

    rows = [("file", f"{size(about.file_bytes)}, {about.format} format")]
    if about.op_histogram is None:
        rows.append(("graph", "unknown: only the engine can read it; inspect the .onnx file"))
    else:
        opsets = ", ".join(
            f"{domain} {version}" for domain, version in (about.opsets or {}).items()
        )
        counts = [f"{count} {op}" for op, count in about.op_histogram.items()]
        more = [f"and {len(counts) - _COMMONEST} more"] if len(counts) > _COMMONEST else []
        rows += [
            ("made by", about.producer or "unknown"),
            ("versions", f"IR {about.ir_version}, {opsets}"),
            ("parameters", f"{about.parameter_count:,} in {size(about.weight_bytes or 0)}"),
            ("subnormal weights", "unknown" if subnormals is None else f"{subnormals:,}"),
            ("nodes", f"{about.node_count:,}: {', '.join(counts[:_COMMONEST] + more)}"),
        ]
    if memory is not None:
        rows.append(("memory of a run", size(memory)))
    lists = [
        f"{side}\n{table([('', end.name, end.type) for end in ends])}"
        for side, ends in sides.items()
    ]
    arguments.show(as_json, facts, "\n\n".join([table(rows), *lists]))
