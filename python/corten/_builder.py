"""Session options, one method at a time."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from . import _source
from ._corten import EditableSession, PrepackedWeights, Session, check_options, download

type OptimizationLevel = Literal["disable", "basic", "extended", "layout", "all"]
type Precision = Literal["highest", "high", "medium"]
type Kernels = Literal["auto", "engine"]
type LogLevel = Literal["verbose", "info", "warning", "error", "fatal"]
type Entries = Mapping[str, str | float | _source.Path]
type Provider = str | tuple[str, Entries]


class SessionBuilder:
    """Collects options for sessions.

    Each `with_` method checks its value and returns a new builder, so one can be the start of many.
    """

    __slots__ = ("_options",)

    def __init__(self) -> None:
        self._options: dict[str, Any] = {}

    def __repr__(self) -> str:
        options = "".join(f".with_{name}({reprlib.repr(it)})" for name, it in self._options.items())
        return f"Session.builder(){options}"

    def _with(self, name: str, value: object) -> Self:
        builder = type(self)()
        builder._options = {**self._options, name: check_options({name: value})[name]}
        return builder

    def with_optimization_level(self, level: OptimizationLevel) -> Self:
        """Choose how far the engine rewrites the graph. The default is `"all"`."""
        return self._with("optimization_level", level)

    def with_precision(self, precision: Precision) -> Self:
        """Let products use 16-bit (`"high"`) or 8-bit (`"medium"`) integers, and not float32."""
        return self._with("precision", precision)

    def with_kernels(self, kernels: Kernels) -> Self:
        """Choose `"engine"` to leave out corten's kernels, and get `onnxruntime`'s exact bits."""
        return self._with("kernels", kernels)

    def with_intra_threads(self, count: int) -> Self:
        """Set the threads within an operator. The default, 0, follows the cores allowed."""
        return self._with("intra_threads", count)

    def with_inter_threads(self, count: int) -> Self:
        """Set the threads across operators, which only parallel execution uses."""
        return self._with("inter_threads", count)

    def with_parallel_execution(self, enable: bool = True) -> Self:
        """Run independent branches of the graph side by side."""
        return self._with("parallel_execution", enable)

    def with_independent_thread_pool(self, enable: bool = True) -> Self:
        """Stay out of the thread pool that `corten.init` shares among sessions."""
        return self._with("independent_thread_pool", enable)

    def with_providers(self, providers: Provider | Sequence[Provider]) -> Self:
        """Name providers, best first. One that cannot start is a `ProviderError`."""
        return self._with("providers", providers)

    def with_memory_pool(self, enable: bool = True) -> Self:
        """Keep freed CPU memory for later runs. On by default."""
        return self._with("memory_pool", enable)

    def with_memory_pattern(self, enable: bool = True) -> Self:
        """Plan a run's allocations from an earlier run of the same shapes. On by default."""
        return self._with("memory_pattern", enable)

    def with_allocator(self, device: str) -> Self:
        """Choose the device that `session.allocator` makes tensors on. The default is `"cpu"`."""
        return self._with("allocator", device)

    def with_max_queue(self, runs: int) -> Self:
        """Limit the async runs that may wait before an await raises `Overloaded`."""
        return self._with("max_queue", runs)

    def with_max_queue_bytes(self, size: int) -> Self:
        """Limit the total size of the inputs of waiting async runs."""
        return self._with("max_queue_bytes", size)

    def with_profiling(self, prefix: bool | _source.Path = True) -> Self:
        """Time every node of every run. A path is what the name of the trace starts with."""
        return self._with("profiling", prefix)

    def with_dimension_overrides(self, sizes: Mapping[str, int]) -> Self:
        """Fix named dimensions of the inputs, which lets the engine optimize further."""
        return self._with("dimension_overrides", sizes)

    def with_initializers(self, weights: Mapping[str, Any]) -> Self:
        """Use these arrays for the model's weights. They are not copied: do not change them."""
        return self._with("initializers", weights)

    def with_external_data(self, data: Mapping[str, Any]) -> Self:
        """Supply external weights: a buffer or a path by file name, or an array by tensor name."""
        return self._with("external_data", data)

    def with_prepacked_weights(self, container: PrepackedWeights) -> Self:
        """Share the rearranged copies of `initializers` with other sessions."""
        return self._with("prepacked_weights", container)

    def with_operator_libraries(self, paths: _source.Path | Sequence[_source.Path]) -> Self:
        """Load custom operators from shared libraries."""
        return self._with("operator_libraries", paths)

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

    def with_cache(self, folder: bool | _source.Path = True) -> Self:
        """Keep the optimized model on disk, so that later loads are quick and share memory."""
        return self._with("cache", folder)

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

    def commit_from_url(
        self,
        url: str,
        *,
        sha256: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        refresh: bool = False,
        max_bytes: int | None = None,
    ) -> Session:
        """Load a model from the download cache, fetching it if need be. See `corten.download`."""
        path = download(
            url,
            sha256=sha256,
            headers=headers,
            timeout=timeout,
            refresh=refresh,
            max_bytes=max_bytes,
        )
        return Session._commit(os.fspath(path), False, self._options)

    def edit_from_file(self, path: _source.Path) -> EditableSession:
        """Open an `.onnx` file to add nodes to. The file itself is never changed."""
        return EditableSession._open(_source.path_of(path), self._options)

    def edit_from_memory(self, model: _source.Memory) -> EditableSession:
        """Open a model in a buffer or a binary file to add nodes to."""
        return EditableSession._open(_source.bytes_of(model), self._options)
