"""Inputs for a model: from the user's files, and otherwise made up."""

import math
import re
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import InputError, RunError, Session, ValueInfo
from .arguments import Shapes

# Sizes to try for free axes that are not the batch. Models are particular, and do not say how.
_SIZES = (32, 576, 512, 128, 1024, 16000, 1)
_IMAGE_SIZES = (224, 640, 256, 64, 32, 512, 1)


def build(
    session: Session,
    files: Sequence[str],
    dims: dict[str, int],
    shapes: Shapes,
    make_up: bool = True,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give inputs that the model accepts, and the outputs of the run that showed it."""
    given, ends = _read(session, files), session.inputs
    needed = [end for end in ends if end.name not in given and end.kind != "optional"]
    if needed and not make_up:
        missing = [end.name for end in needed]
        raise InputError(f"the files lack the inputs {missing}; give them, or pass --make-up")
    named = {axis for end in ends for axis in end.shape or () if isinstance(axis, str)}
    for option, names, known in [
        ("--dim", [*dims], [*{"batch", *named}]),
        ("--shape", [*shapes], session.input_names),
    ]:
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{option} names {unknown[0]!r}, but the model has only {sorted(known)}"
            )

    known_shapes = shapes | {name: array.shape for name, array in given.items()}
    sizes = dict(dims)
    for end in ends:
        for axis, size in zip(_axes(end), known_shapes.get(end.name, ()), strict=False):
            if isinstance(axis, str):
                sizes.setdefault(axis, size)

    failure, tried = None, []
    for attempt in range(len(_SIZES)):
        chosen = {end.name: _shape(end, sizes, attempt) for end in ends} | known_shapes
        if chosen in tried:
            continue
        tried.append(chosen)
        feed = {end.name: _make_up(end, chosen) for end in needed} | given
        try:
            return feed, session.run(feed)
        except RunError as error:
            failure = failure or error
    hint = "made-up inputs do not suit this model; give --shape or --input: " if needed else ""
    raise RunError(f"{hint}{failure}")


def _read(session: Session, files: Sequence[str]) -> dict[str, Any]:
    names = [end.name for end in session.inputs + session.overridable_initializers]
    given: dict[str, Any] = {}
    for item in files:
        name = next((name for name in names if item.startswith(f"{name}=")), None)
        path = item.removeprefix(f"{name}=") if name else item
        try:
            loaded = np.load(path)
            arrays = {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError, EOFError, zipfile.BadZipFile:
            hint = "save text with .astype(str), not as objects"
            raise InputError(
                f"{path} is not an .npy or .npz file of numbers or text; {hint}"
            ) from None
        for key, array in arrays.items():
            # Arrays with no name of their own fill the inputs in order.
            if key is None or (key not in names and re.fullmatch(r"arr_\d+", key)):
                key = next((it for it in session.input_names if it not in given), key or path)
            given[key] = array
    return given


def _axes(end: ValueInfo) -> list[Any]:
    """The input's axes, with "batch" for the first free one if that has no name."""
    axes = [None if it == "?" else it for it in (end.shape if end.shape is not None else [None])]
    first = next((place for place, axis in enumerate(axes) if not isinstance(axis, int)), None)
    return ["batch" if place == first and axis is None else axis for place, axis in enumerate(axes)]


def _shape(end: ValueInfo, sizes: dict[str, int], attempt: int) -> tuple[int, ...]:
    axes = _axes(end)
    free = [place for place, axis in enumerate(axes) if not isinstance(axis, int)]
    # In [1, sequence] the batch is fixed, and the free axis is not it.
    batch = free[0] if free and (free[0] == 0 or axes[0] != 1) else None
    usual = (_IMAGE_SIZES if len(axes) >= 4 else _SIZES)[attempt]

    def size(place: int, axis: Any) -> int:
        default = sizes.get("batch", 1) if place == batch else usual
        return axis if isinstance(axis, int) else sizes.get(axis, default)

    return tuple(size(place, axis) for place, axis in enumerate(axes))


def _make_up(end: ValueInfo, shapes: Shapes) -> Any:
    shape, dtype, name = shapes[end.name], end.dtype, end.name.lower()
    if dtype is None or end.kind == "map":
        return {"a" if end.type.startswith("map<string") else 1: 1.0}
    if dtype.kind == "O":
        array = np.full(shape, "word", object)
    elif "int" not in dtype.name and dtype.kind != "b":
        array = np.random.default_rng(0).uniform(0.5, 1, shape).astype(dtype)
    elif name in ("sr", "sample_rate", "sampling_rate"):
        array = np.full(shape, 16000, dtype)
    elif re.search(r"len(gth)?s?$", name):
        longest = max(shapes.values(), key=math.prod)
        array = np.full(shape, longest[1] if len(longest) > 1 else 1, dtype)
    else:
        array = np.full(shape, 0 if "type" in name else 1, dtype)
    return [array] if end.kind == "sequence" else array
