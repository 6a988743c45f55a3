from collections.abc import Coroutine, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack, final, type_check_only

from numpy.typing import ArrayLike, NDArray

from . import _source
from ._builder import Entries, LogLevel, OptimizationLevel, Provider, SessionBuilder
from ._records import EngineInfo, Metadata, ValueInfo

__all__ = [
    "Mailbox",
    "RunOptions",
    "Session",
    "__version__",
    "check_options",
    "engine_info",
    "init",
]
__version__: str

_Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any] | ArrayLike
_Outputs: TypeAlias = dict[str, Any]

@type_check_only
class _Options(TypedDict, total=False):
    optimization_level: OptimizationLevel
    intra_threads: int | None
    inter_threads: int | None
    parallel_execution: bool
    providers: Provider | Sequence[Provider] | None
    memory_pool: bool
    memory_pattern: bool
    max_queue: int
    max_queue_bytes: int
    dimension_overrides: Mapping[str, int] | None
    deterministic_compute: bool
    optimized_model_path: _source.Path | None
    log_level: LogLevel | None
    config_entries: Entries | None

@final
class Session:
    """A loaded model. Share it among threads, pickle it, or inherit it through a fork.

    `source` is a path, a buffer or a binary file. The options are those of `SessionBuilder`,
    without `with_`.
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
        out: Mapping[str, NDArray[Any]] | None = None,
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
        out: Mapping[str, NDArray[Any]] | None = None,
        timeout: float | None = None,
        copy: bool | None = None,
    ) -> Coroutine[Any, Any, _Outputs]:
        """Like `run`, as a coroutine that never stalls the event loop.

        The inputs are checked and copied at the call, unless `copy=False`. The run starts when it
        is first awaited, and cancelling the await stops it.
        """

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

    def __new__(
        cls,
        *,
        tag: str = "",
        log_level: LogLevel | None = None,
        config_entries: Entries | None = None,
    ) -> Self: ...
    def terminate(self) -> None:
        """Stop every run that has these options, and refuse new ones until `unterminate`."""

    def unterminate(self) -> None:
        """Let runs with these options start again."""

    @property
    def terminated(self) -> bool:
        """Whether `terminate` is in force."""

def init(*, engine: _source.Path | None = None, log_level: LogLevel | None = None) -> None:
    """Start the engine now, with process-wide settings. The first session starts it otherwise.

    `engine` is the path of an ONNX Runtime library, and cannot change once one runs. `log_level` is
    the level of sessions that set none.
    """

def engine_info() -> EngineInfo:
    """Say which engine library runs, starting it if need be."""

def check_options(options: dict[str, Any]) -> dict[str, Any]: ...

@final
class Mailbox:
    def fileno(self) -> int: ...
    def __call__(self) -> None: ...
