"""The read-only records that models, sessions and the engine describe themselves with."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ._imports import load
from ._text import size

if TYPE_CHECKING:
    import numpy as np


class ValueInfo(NamedTuple):
    """An input, output or overridable initializer.

    For a sequence, map or optional, `dtype` and `shape` describe the tensors inside.
    """

    name: str
    kind: Literal["tensor", "sequence", "map", "optional", "unsupported"]
    element: str | None
    """The name of the dtype, or `string`."""
    shape: tuple[int | str | None, ...] | None
    """A size, a symbolic name or `None` for each axis; `None` for an unknown rank."""
    type: str
    """The whole type as text, such as `sequence<map<int64, float32>>`."""

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """`object` for strings."""
        return None if self.element is None else load("corten._arrays").dtype_named(self.element)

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


class DeviceInfo(NamedTuple):
    """A piece of hardware, as one provider sees it."""

    name: str
    """Where its tensors are, as `Tensor.to` takes it: `cpu`, `cuda:0`, `webgpu:0`."""
    provider: str
    kind: Literal["cpu", "gpu", "npu", "other"]
    vendor: str
    metadata: dict[str, str]


class ModelInfo(NamedTuple):
    """What a model holds. Subgraphs count, and so does each function, once.

    Only the engine can read the graph of an `.ort` file, so most fields are then `None`.
    """

    format: Literal["onnx", "ort"]
    file_bytes: int
    """Without any external weights."""
    ir_version: int | None = None
    producer: str | None = None
    opsets: dict[str, int] | None = None
    node_count: int | None = None
    op_histogram: dict[str, int] | None = None
    """Nodes by operator, the commonest first."""
    parameter_count: int | None = None
    weight_bytes: int | None = None
    inputs: list[ValueInfo] | None = None
    outputs: list[ValueInfo] | None = None

    def __repr__(self) -> str:
        if self.weight_bytes is None:
            return f"<.ort model of {size(self.file_bytes)}: only the engine can read its graph>"
        counts = f"{self.node_count:,} nodes, {self.parameter_count:,} parameters"
        return f"<model of {counts} in {size(self.weight_bytes)}, opsets {self.opsets}>"


class Weight(NamedTuple):
    """An initializer, or the tensor of a `Constant` node."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None
    size: int
    """The values that are stored: for a sparse tensor, fewer than its shape holds."""
    nbytes: int
    """Their size as stored, with 4-bit values packed and a sparse tensor's indices included."""
    external: bool
    sparse: bool


class BatcherStats(NamedTuple):
    """What a `Batcher` has done in this process."""

    requests: int
    batches: int
    """The runs that gave answers."""
    rows: int
    checks: int
    """Extra runs, made only to compare."""
    padding_waste: float
    """The share of the input that was padding."""
    queue_time: float
    """Seconds that requests waited, summed."""
    run_time: float
    """Seconds that runs took, summed. Lone runs of a few microseconds are not timed."""
    merging_off: str | None
    """Why requests are not merged."""
    padding_off: str | None
    """Why requests of different lengths are not merged."""
    alone: dict[str, int]
    """Each reason that requests ran alone for, with how many did."""
