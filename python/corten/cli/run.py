import math
from typing import Any

import click

from .. import InputError, Session
from .._builder import Kernels, Precision
from .._text import table
from . import arguments

_MOST_SHOWN = 6
_MOST_IN_JSON = 1000


@click.command()
@arguments.model
@arguments.inputs
@click.option(
    "-o", "--output", metavar="FILE", help="Save the outputs: .npz for all, .npy for one."
)
@click.option("--only", multiple=True, metavar="OUTPUT", help="Give just this output.")
@click.option("--make-up", is_flag=True, help="Make up the inputs that the files lack.")
@arguments.providers
@arguments.arithmetic
@arguments.threads
@arguments.as_json
def run(
    model: str,
    output: str | None,
    only: tuple[str, ...],
    make_up: bool,
    providers: tuple[str, ...],
    precision: Precision,
    kernels: Kernels,
    threads: int | None,
    as_json: bool,
    **sources: Any,
) -> None:
    """Run a model once, and show or save its outputs. With no files, the inputs are made up."""
    from . import feed

    session = Session(
        model, providers=providers, intra_threads=threads, precision=precision, kernels=kernels
    )
    names = list(only or session.output_names)
    if unknown := [name for name in names if name not in session.output_names]:
        raise InputError(f"the model has no output {unknown[0]!r}; it has {session.output_names}")
    if output and not output.endswith((".npz", ".npy") if len(names) == 1 else ".npz"):
        raise InputError(f"{output} must end in .npz, or in .npy for one output; there are {names}")
    inputs, results = feed.build(session, **sources, make_up=make_up or not sources["files"])
    arrays = {name: _as_array(results[name]) for name in names}
    if output:
        _save(output, arrays)

    rows = [("input", name, *_describe(_as_array(value))) for name, value in inputs.items()]
    rows += [("output", name, *_describe(array)) for name, array in arrays.items()]
    facts = {
        "inputs": {name: list(_as_array(value).shape) for name, value in inputs.items()},
        "outputs": {
            name: {
                "dtype": str(array.dtype),
                "shape": array.shape,
                "values": _for_json(array.tolist()) if array.size <= _MOST_IN_JSON else None,
            }
            for name, array in arrays.items()
        },
    }
    arguments.show(as_json, facts, table(rows))


def _as_array(value: Any) -> Any:
    """An array that numpy can save without pickling. Maps become records, a field a key."""
    import numpy as np

    maps: list[Any] = (
        [value] if isinstance(value, dict) else value if isinstance(value, list) else []
    )
    if maps and isinstance(maps[0], dict):
        fields = [(str(key), np.asarray(item).dtype) for key, item in maps[0].items()]
        return np.array([tuple(row.values()) for row in maps], fields)
    if len({np.shape(item) for item in maps}) > 1:
        return np.concatenate([np.ravel(item) for item in maps])
    array = np.asarray([] if value is None else value)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array.astype(str) if array.dtype == object else array


def _describe(array: Any) -> tuple[str, str]:
    first = ", ".join(
        f"{it:.4g}" if isinstance(it, float) else str(it)
        for it in array.flat[:_MOST_SHOWN].tolist()
    )
    dtype = f"maps of {array.dtype.names[:_MOST_SHOWN]}" if array.dtype.names else array.dtype
    return f"{dtype} {list(array.shape)}", first + (", ..." if array.size > _MOST_SHOWN else "")


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, list | tuple):
        return [*map(_for_json, value)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _save(path: str, arrays: dict[str, Any]) -> None:
    import zipfile

    import numpy as np

    if path.endswith(".npy"):
        np.save(path, *arrays.values())
        return
    # `savez` takes the names as keywords, and an output may be called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = name.replace("..", "__").lstrip("/")
            with archive.open(f"{entry}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
