from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import (
    Any,
    Literal,
    Self,
    TypedDict,
    Unpack,
    final,
    overload,
    type_check_only,
)

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import disjoint_base

from . import _source
from ._builder import (
    Entries,
    Kernels,
    LogLevel,
    OptimizationLevel,
    Precision,
    Provider,
    SessionBuilder,
)
from ._profile import NodeTiming, ProfileSummary
from ._records import BatcherStats, DeviceInfo, EngineInfo, Metadata, ModelInfo, ValueInfo, Weight

__all__ = [
    "Adapter",
    "Allocator",
    "Batcher",
    "CompatSession",
    "EditableSession",
    "Inspection",
    "IoBinding",
    "Mailbox",
    "PrepackedWeights",
    "RunOptions",
    "Session",
    "SortedCaller",
    "Stream",
    "Tensor",
    "__version__",
    "allowed_cores",
    "array_from_dlpack",
    "available_providers",
    "cache_entries",
    "check_options",
    "devices",
    "download",
    "engine_info",
    "init",
    "inspect",
    "kernel_level",
    "model_bytes",
    "onnx_dtype",
    "onnx_type",
    "register_provider_library",
    "tiny_model",
]
__version__: str

type _Inputs = Mapping[str, Any] | Sequence[Any] | ArrayLike
type _Outputs = dict[str, Any]
type _Shapes = Mapping[str, Sequence[int]]
type _Dims = Sequence[int | str | None]

@type_check_only
class _Options(TypedDict, total=False):
    optimization_level: OptimizationLevel
    precision: Precision
    kernels: Kernels
    intra_threads: int | None
    inter_threads: int | None
    parallel_execution: bool
    independent_thread_pool: bool
    providers: Provider | Sequence[Provider] | None
    memory_pool: bool
    memory_pattern: bool
    allocator: str
    max_queue: int
    max_queue_bytes: int
    dimension_overrides: Mapping[str, int] | None
    profiling: bool | _source.Path
    initializers: Mapping[str, Any] | None
    external_data: Mapping[str, Any] | None
    prepacked_weights: PrepackedWeights | None
    operator_libraries: _source.Path | Sequence[_source.Path] | None
    deterministic_compute: bool
    optimized_model_path: _source.Path | None
    log_level: LogLevel | None
    config_entries: Entries | None
    cache: bool | _source.Path

@type_check_only
class _BatchOptions(TypedDict, total=False):
    max_batch_size: int | None
    max_delay: float
    max_queue: int
    max_queue_bytes: int
    pad: Mapping[str, Any] | None
    trim: Mapping[str, Mapping[int, str | None]] | None
    axes: Mapping[str, int | None] | None
    state: Mapping[str, str] | None
    verify: bool

@final
class Session:
    """A loaded model. Share it among threads, pickle it, or inherit it through a fork.

    `source` is a path, a URL, a buffer or a binary file. The options are those of
    `SessionBuilder`, without `with_`.
    """

    def __new__(
        cls, source: _source.Path | _source.Memory, **options: Unpack[_Options]
    ) -> Self: ...
    @staticmethod
    def builder() -> SessionBuilder:
        """Start a `SessionBuilder` with the default options."""

    @staticmethod
    def _commit(resolved: str | bytes, directly: bool, options: dict[str, Any]) -> Session: ...
    def run(
        self,
        inputs: _Inputs,
        outputs: Iterable[str] | None = None,
        *,
        options: RunOptions | None = None,
        out: Mapping[str, NDArray[Any] | Tensor] | None = None,
        timeout: float | None = None,
        copy: bool | None = None,
    ) -> _Outputs:
        """Run the model, and return a dict of outputs by name.

        `inputs` is a mapping, a list or tuple with one array for each input, or one array.
        `outputs` names those wanted; all by default. `out` maps output names to arrays to fill in
        place. `timeout` is in seconds. `copy=False` borrows every input or raises, and `copy=True`
        copies them all.
        """

    def run_async(
        self,
        inputs: _Inputs,
        outputs: Iterable[str] | None = None,
        *,
        options: RunOptions | None = None,
        out: Mapping[str, NDArray[Any] | Tensor] | None = None,
        timeout: float | None = None,
        copy: bool | None = None,
    ) -> Coroutine[Any, Any, _Outputs]:
        """Like `run`, as a coroutine that never stalls the event loop.

        The inputs are checked and copied at the call, unless `copy=False`. The run starts when it
        is first awaited, and cancelling the await stops it.
        """

    def create_binding(self) -> IoBinding:
        """Start an `IoBinding`, with nothing bound."""

    def model_info(self) -> ModelInfo:
        """Count the model's nodes, operators and weights."""

    def weights(self) -> list[Weight]:
        """List the initializers and the `Constant` tensors, in subgraphs and functions too."""

    def estimated_memory_bytes(self, shapes: _Shapes | None = None) -> int | None:
        """Give the peak of live intermediate tensors, or `None` if some sizes stay unknown."""

    def export_dot(self, shapes: _Shapes | None = None) -> str:
        """Give the graph for Graphviz, with shapes and, if profiled, nodes coloured by time."""

    def profiling_results(self) -> list[NodeTiming] | None:
        """List the latest 100,000 executions of nodes, or give `None` if profiling is off."""

    def profiling_summary(self) -> ProfileSummary | None:
        """Total all runs so far by node and by operator, or give `None` if profiling is off."""

    def end_profiling(self) -> Path:
        """Stop profiling, and return the path of a trace that Perfetto opens."""

    @property
    def allocator(self) -> Allocator:
        """Makes tensors on the device that the `allocator` option names."""

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs, in the model's order."""

    @property
    def outputs(self) -> list[ValueInfo]:
        """The outputs, in the model's order."""

    @property
    def overridable_initializers(self) -> list[ValueInfo]:
        """Weights that a run may replace, by naming them among its inputs."""

    @property
    def input_names(self) -> list[str]:
        """The names of `inputs`."""

    @property
    def output_names(self) -> list[str]:
        """The names of `outputs`."""

    @property
    def providers(self) -> list[str]:
        """The providers in use, in order of preference."""

    @property
    def metadata(self) -> Metadata:
        """What the model says of itself."""

    @property
    def config(self) -> dict[str, Any]:
        """Every option as a keyword of `Session`, with the defaults filled in."""

    @property
    def model_path(self) -> Path | None:
        """The absolute path of the model's file, or `None` for one loaded from memory."""

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""

    def set_workload_type(self, workload_type: Literal["default", "efficient"]) -> None:
        """Tell the providers to favour speed or low power. The CPU provider ignores it."""

    def close(self) -> None:
        """Free the model. Runs that have started finish; waiting and later ones raise `Closed`."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class RunOptions:
    """Settings for any number of runs, and a switch that terminates them all from any thread."""

    tag: str
    """Marks the log records of these runs."""
    log_level: LogLevel | None
    """The least severe engine record that these runs log; `None` follows the session."""
    config_entries: Entries
    """The engine's run config keys. Assign a new mapping to change them."""
    adapters: Sequence[Adapter]
    """The LoRA adapters of these runs. Assign a new list to change them."""

    def __new__(
        cls,
        *,
        tag: str = "",
        log_level: LogLevel | None = None,
        config_entries: Entries | None = None,
        adapters: Adapter | Sequence[Adapter] | None = None,
    ) -> Self: ...
    def terminate(self) -> None:
        """Stop every run that has these options, and refuse new ones until `unterminate`."""

    def unterminate(self) -> None:
        """Let runs with these options start again."""

    @property
    def terminated(self) -> bool:
        """Whether `terminate` is in force."""

@final
class Batcher:
    """Merges the requests of many callers. Each answer is what `Session.run` would give it alone.

    `pad` gives a fill value by input, so that requests of different lengths can merge. `axes` gives
    the batch axis by input or output, where it is not 0. `state` maps outputs to the inputs that
    they feed in a stream.
    """

    def __new__(cls, session: Session, **options: Unpack[_BatchOptions]) -> Self: ...
    def run(
        self, inputs: _Inputs, outputs: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> _Outputs:
        """Run one request, from any thread. `timeout` includes time in the queue."""

    def run_async(
        self, inputs: _Inputs, outputs: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> Coroutine[Any, Any, _Outputs]:
        """Like `run`, as a coroutine. The inputs are checked and copied at the call."""

    @overload
    def map(
        self,
        requests: Iterable[_Inputs],
        outputs: Sequence[str] | None = None,
        *,
        return_exceptions: Literal[False] = False,
        progress: bool = False,
    ) -> Iterator[_Outputs]: ...
    @overload
    def map(
        self,
        requests: Iterable[_Inputs],
        outputs: Sequence[str] | None = None,
        *,
        return_exceptions: bool,
        progress: bool = False,
    ) -> Iterator[_Outputs | Exception]:
        """Run each request, and yield the answers in order. It reads ahead by at most 1,024.

        With `return_exceptions`, a request that fails yields its error. `progress` shows a bar.
        """

    def stream(self, initial: Mapping[str, Any] | None = None) -> Stream:
        """Start a stream, which carries `state`. `initial` replaces its zeros, by input."""

    def stats(self) -> BatcherStats:
        """Count what has been run, and say why merging is off if it is."""

    @property
    def session(self) -> Session: ...
    @property
    def closed(self) -> bool: ...
    def close(self) -> None:
        """Refuse waiting and later requests. Started runs finish, and the session stays open."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def __getnewargs_ex__(self) -> tuple[tuple[Session], dict[str, Any]]: ...

@final
class Stream:
    """One caller's recurrent state. A failed or cancelled step leaves it as it was."""

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> _Outputs:
        """Run the next step on all the inputs but the state."""

    def run_async(
        self,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, _Outputs]:
        """Like `run`, as a coroutine. Steps take turns in the order that they are first awaited."""

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """A copy, as `Batcher.stream` takes it. What is still zeros is left out."""

    def close(self) -> None:
        """Refuse waiting and later steps with `Closed`."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Tensor:
    """A tensor on the host or on a device.

    `data` is an array of any kind, whose memory is shared where that can be done. `device` is a
    name such as `"cpu"`, `"cuda:0"` or `"webgpu"`; by default the tensor stays where `data` is.
    """

    def __new__(cls, data: Any, device: str | None = None) -> Self: ...
    @staticmethod
    def from_dlpack(data: Any) -> Tensor:
        """Share the memory of an object that has `__dlpack__`."""

    @staticmethod
    def _from_address(
        address: int, dtype: DTypeLike, shape: Sequence[int], device: str
    ) -> Tensor: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    def data_ptr(self) -> int:
        """The address of the data. On WebGPU it is the handle of a buffer."""

    def numpy(self) -> NDArray[Any]:
        """Give the values as an array: the same memory on the host, and a copy from a device."""

    def to(self, device: str) -> Tensor:
        """Give this tensor on `device`: the same memory if it is there, and otherwise a copy."""

    def copy_from(self, data: Any) -> None:
        """Overwrite the values with those of an array or a tensor of the same dtype and shape."""

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

@final
class Allocator:
    """Makes tensors on one device."""

    def __new__(cls, device: str = "cpu") -> Self: ...
    @property
    def device(self) -> str: ...
    def empty(self, shape: int | Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
        """Make a tensor whose values are not set. The dtype is float32 by default."""

@final
class IoBinding:
    """Inputs and outputs that stay bound from run to run, on the host or on devices."""

    def bind_input(self, name: str, value: Any) -> None:
        """Bind anything that `Session.run` takes. Each run reads it afresh."""

    def bind_output(self, name: str, target: NDArray[Any] | Tensor | None = None) -> None:
        """Ask for an output. Each run fills `target` in place; without one it makes a new array."""

    def bind_output_to_device(self, name: str, device: str | None = None) -> None:
        """Ask for an output as a new `Tensor` on `device`, by default the session's allocator's."""

    def clear_inputs(self) -> None: ...
    def clear_outputs(self) -> None:
        """Forget the bound outputs. With none bound, a run gives them all, on the host."""

    def synchronize(self) -> None:
        """Return once the devices are done. Every run waits for them itself, before and after."""

    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> _Outputs:
        """Run the model on what is bound. Earlier results stay as they were."""

    def run_async(
        self,
        *,
        options: RunOptions | None = None,
        timeout: float | None = None,
        copy: bool | None = None,
    ) -> Coroutine[Any, Any, _Outputs]:
        """Like `run`, as a coroutine. The inputs are copied at the call, unless `copy=False`."""

@final
class EditableSession:
    """A model that can be given nodes before its inputs and after its outputs.

    An input that a new node or initializer gives is no longer an input.
    """

    @staticmethod
    def _open(resolved: str | bytes, options: dict[str, Any]) -> EditableSession: ...
    def add_input(self, name: str, dtype: DTypeLike, shape: _Dims | None = None) -> None:
        """Add an input. `shape` has a size, a name or `None` for each axis."""

    def add_initializer(self, name: str, value: ArrayLike) -> None:
        """Add a weight, with the values that the array has now."""

    def add_node(
        self,
        op_type: str,
        inputs: str | Sequence[str],
        outputs: str | Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        *,
        name: str = ...,
        domain: str = ...,
        **more_attributes: Any,
    ) -> None:
        """Add a node. Its attributes are numbers, text, lists of them, arrays or dtypes."""

    def add_output(
        self, name: str, dtype: DTypeLike | None = None, shape: _Dims | None = None
    ) -> None:
        """Make any value an output, after the others. Without a `dtype`, the engine infers it."""

    def remove_output(self, name: str) -> None:
        """Stop giving an output."""

    def into_session(self) -> Session:
        """Load the model with the changes so far, and the builder's options."""

@final
class Inspection:
    """Facts about a model, from its file alone."""

    def model_info(self) -> ModelInfo:
        """Count the model's nodes, operators and weights."""

    def weights(self) -> list[Weight]:
        """List the initializers and the `Constant` tensors, in subgraphs and functions too."""

    def estimated_memory_bytes(self, shapes: _Shapes | None = None) -> int | None:
        """Give the peak of live intermediate tensors, or `None` if the file lacks a shape."""

    def export_dot(self) -> str:
        """Give the graph for Graphviz, with the shapes that the file records on its edges."""

    def subnormal_count(self) -> int | None:
        """Count the subnormal weights that a session zeroes; `None` if they cannot be read."""

@final
class PrepackedWeights:
    """Lets sessions share the rearranged copies of their common `initializers`."""

@final
class Adapter:
    """LoRA weights for `RunOptions`, from the path, bytes or open file of an `.onnx_adapter`."""

    def __new__(cls, source: _source.Path | _source.Memory) -> Self: ...

def init(
    *,
    engine: _source.Path | None = None,
    log_level: LogLevel | None = None,
    providers: Provider | Sequence[Provider] | None = None,
    intra_threads: int | None = None,
    inter_threads: int | None = None,
) -> None:
    """Start the engine now, with process-wide settings. The first session starts it otherwise.

    `engine` is the path of an ONNX Runtime library. `log_level` and `providers` are those of
    sessions that set none. With `intra_threads` or `inter_threads`, sessions share one thread pool.
    The library and the pool cannot change once the engine runs.
    """

def engine_info() -> EngineInfo:
    """Say which engine library runs, starting it if need be."""

def available_providers() -> list[str]:
    """List the providers of the engine and of the installed plugins. One may lack its driver."""

def devices() -> list[DeviceInfo]:
    """List the hardware that each provider finds. This initializes CUDA: call it after a fork."""

def register_provider_library(name: str, path: _source.Path) -> None:
    """Load a plugin provider's library for good. Installed plugin packages need no such call."""

def download(
    url: str,
    *,
    sha256: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = 30.0,
    refresh: bool = False,
    max_bytes: int | None = ...,
) -> Path:
    """Fetch a model and its external weights into the cache, if need be, and return its path.

    `sha256` is the model file's checksum. `headers` go only to the URL's own host. `timeout` is the
    longest wait for the server, in seconds. `refresh` fetches it again. `max_bytes` limits the
    files' total size, to 64 GiB by default.
    """

def inspect(source: _source.Path | _source.Memory) -> Inspection:
    """Read a model's structure. No engine starts, so the model need not be able to run."""

# The rest serves the package's own Python code.

def check_options(options: dict[str, Any]) -> dict[str, Any]: ...
def allowed_cores() -> int: ...
def array_from_dlpack(data: Any) -> NDArray[Any]: ...
def cache_entries(
    folder: Path | None, clear: bool
) -> tuple[str, list[tuple[str, str, str, int, float]]]: ...
def model_bytes(session: Session) -> bytes | None: ...
def onnx_type(dtype: DTypeLike) -> int: ...
def onnx_dtype(code: int) -> np.dtype[Any]: ...
def tiny_model() -> bytes: ...

@final
class Mailbox:
    def fileno(self) -> int: ...
    def deliver(self) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> None: ...

@disjoint_base
class CompatSession:
    def __new__(cls, *_arguments: Any, **_keywords: Any) -> Self: ...
    @property
    def _session(self) -> Session: ...
    def _use(self, session: Session) -> None: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Compute the outputs that are named, or with `None` all of them, as a list."""

@disjoint_base
class SortedCaller:
    def __new__(cls, *_arguments: Any, **_keywords: Any) -> Self: ...
    @property
    def session(self) -> Session:
        """The session that runs the model."""

    def _use(self, session: Session) -> None: ...
    def __call__(self, x: Any) -> list[Any]: ...

def kernel_level() -> str | None: ...
