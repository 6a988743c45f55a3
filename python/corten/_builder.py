"""Session options, one method at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

from . import _source
from ._corten import Session, check_options

OptimizationLevel: TypeAlias = Literal["disable", "basic", "extended", "layout", "all"]
LogLevel: TypeAlias = Literal["verbose", "info", "warning", "error", "fatal"]
Entries: TypeAlias = Mapping[str, str | float | _source.Path]
Provider: TypeAlias = str | tuple[str, Entries]


class SessionBuilder:
    """Collects options for sessions.

    Each `with_` method checks its value and returns a new builder, so one can be the start of many.
    """

    __slots__ = ("_options",)

    def __init__(self) -> None:
        self._options: dict[str, Any] = {}

    def __repr__(self) -> str:
        options = "".join(f".with_{name}({value!r})" for name, value in self._options.items())
        return f"Session.builder(){options}"

    def _with(self, name: str, value: object) -> Self:
        builder = type(self)()
        builder._options = {**self._options, name: check_options({name: value})[name]}
        return builder

    def with_optimization_level(self, level: OptimizationLevel) -> Self:
        """Choose how far the engine rewrites the graph. The default is `"all"`."""
        return self._with("optimization_level", level)

    def with_intra_threads(self, count: int) -> Self:
        """Set the threads within an operator. The default, 0, follows the cores allowed."""
        return self._with("intra_threads", count)

    def with_inter_threads(self, count: int) -> Self:
        """Set the threads across operators, which only parallel execution uses."""
        return self._with("inter_threads", count)

    def with_parallel_execution(self, enable: bool = True) -> Self:
        """Run independent branches of the graph side by side."""
        return self._with("parallel_execution", enable)

    def with_providers(self, providers: Provider | Sequence[Provider]) -> Self:
        """Name providers, best first. One that cannot start is a `ProviderError`."""
        return self._with("providers", providers)

    def with_memory_pool(self, enable: bool = True) -> Self:
        """Keep freed CPU memory for later runs. On by default."""
        return self._with("memory_pool", enable)

    def with_memory_pattern(self, enable: bool = True) -> Self:
        """Plan a run's allocations from an earlier run of the same shapes. On by default."""
        return self._with("memory_pattern", enable)

    def with_max_queue(self, runs: int) -> Self:
        """Limit the async runs that may wait before an await raises `Overloaded`."""
        return self._with("max_queue", runs)

    def with_max_queue_bytes(self, size: int) -> Self:
        """Limit the total size of the inputs of waiting async runs."""
        return self._with("max_queue_bytes", size)

    def with_dimension_overrides(self, sizes: Mapping[str, int]) -> Self:
        """Fix named dimensions of the inputs, which lets the engine optimize further."""
        return self._with("dimension_overrides", sizes)

    def with_deterministic_compute(self, enable: bool = True) -> Self:
        """Prefer kernels that give the same bits on every run."""
        return self._with("deterministic_compute", enable)

    def with_optimized_model_path(self, path: _source.Path) -> Self:
        """Save the optimized model there, in `.ort` format if the name ends so."""
        return self._with("optimized_model_path", path)

    def with_log_level(self, level: LogLevel) -> Self:
        """Set the least severe engine record that reaches the `corten` logger."""
        return self._with("log_level", level)

    def with_config_entries(self, entries: Entries) -> Self:
        """Set any of the engine's session config keys."""
        return self._with("config_entries", entries)

    def commit_from_file(self, path: _source.Path) -> Session:
        """Load an `.onnx` or `.ort` file, with any external weights from beside it."""
        return Session._commit(_source.path_of(path), False, self._options)

    def commit_from_memory(self, model: _source.Memory) -> Session:
        """Load a model from a buffer or a binary file."""
        return Session._commit(_source.bytes_of(model), False, self._options)

    def commit_from_memory_directly(self, model: _source.Memory) -> Session:
        """Load a model, using the weights of `.ort` `bytes` where they lie.

        A buffer that could change is copied first.
        """
        return Session._commit(_source.bytes_of(model), True, self._options)
