"""The read-only records that sessions and the engine describe themselves with."""

from typing import Any, Literal, NamedTuple

import numpy as np


class ValueInfo(NamedTuple):
    """An input, output or overridable initializer.

    For a sequence, map or optional, `dtype` and `shape` describe the tensors inside.
    """

    name: str
    kind: Literal["tensor", "sequence", "map", "optional", "unsupported"]
    dtype: "np.dtype[Any] | None"
    """`object` for strings."""
    shape: tuple[int | str | None, ...] | None
    """A size, a symbolic name or `None` for each axis; `None` for an unknown rank."""
    type: str
    """The whole type as text, such as `sequence<map<int64, float32>>`."""

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self.type}>"


class Metadata(NamedTuple):
    """What a model says of itself."""

    name: str
    description: str
    graph_description: str
    producer: str
    domain: str
    version: int
    custom: dict[str, str]


class EngineInfo(NamedTuple):
    """The ONNX Runtime library that runs in this process."""

    version: str
    path: str
    origin: str
    """What chose it: `init`, `CORTEN_ENGINE`, `bundled`, or an installed package's name."""
    build: str
    providers: list[str]
