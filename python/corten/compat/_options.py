"""Session and run options, and their enums."""

import os
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from .. import _corten
from .._attributes import to_options
from ._values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


# corten's own options, which `install` sets.
SESSION_DEFAULTS: dict[str, Any] = {}

_DEFAULTS: dict[str, Any] = {
    "enable_cpu_mem_arena": True,
    "enable_mem_pattern": True,
    "enable_mem_reuse": True,
    "enable_profiling": False,
    "execution_mode": ExecutionMode.ORT_SEQUENTIAL,
    "execution_order": ExecutionOrder.DEFAULT,
    "graph_optimization_level": GraphOptimizationLevel.ORT_ENABLE_ALL,
    "inter_op_num_threads": 0,
    "intra_op_num_threads": 0,
    "log_severity_level": -1,
    "log_verbosity_level": 0,
    "logid": "",
    "optimized_model_filepath": "",
    "profile_file_prefix": "onnxruntime_profile_",
    "use_deterministic_compute": False,
    "use_per_session_threads": True,
}


class SessionOptions:
    """Has the attributes of the original, and refuses others."""

    def __init__(self) -> None:
        vars(self).update(_DEFAULTS)
        self._entries: dict[str, str] = {}
        self._dimensions: dict[str, int] = {}
        self._initializers: dict[str, Any] = {}
        self._external_data: dict[str, Any] = {}
        self._libraries: list[str] = []
        self._providers: list[tuple[str, dict[str, str]]] = []

    def __setattr__(self, name: str, value: Any) -> None:
        default = _DEFAULTS.get(name)
        if default is None and not name.startswith("_") and type(self) is SessionOptions:
            raise AttributeError(f"SessionOptions has no attribute {name!r}")
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if default is not None and isinstance(default, str) != isinstance(value, str):
            raise TypeError(f"{name} must be {type(default).__name__}, got {value!r}")
        vars(self)[name] = value if default is None else type(default)(value)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dimensions[name] = size

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        self._initializers[name] = value.numpy()

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        self._external_data.update(zip(names, [value.numpy() for value in values], strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._external_data[name] = memoryview(buffer).cast("B")[:length]

    def register_custom_ops_library(self, path: str, /) -> None:
        self._libraries.append(os.fspath(path))

    def add_provider(self, name: str, options: dict[str, str], /) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def _keywords(self) -> dict[str, Any]:
        return {
            **SESSION_DEFAULTS,
            **to_options({name: vars(self)[name] for name in _DEFAULTS}),
            "config_entries": self._entries,
            "dimension_overrides": self._dimensions,
            "initializers": self._initializers,
            "external_data": self._external_data,
            "operator_libraries": self._libraries,
        }


class LoraAdapter:
    def Load(self, path: str, /) -> None:
        self._native = _corten.Adapter(path)


class RunOptions:
    log_verbosity_level = 0
    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        self._native = _corten.RunOptions()
        self._severity = -1

    @property
    def terminate(self) -> bool:
        return self._native.terminated

    @terminate.setter
    def terminate(self, stop: bool) -> None:
        (self._native.terminate if stop else self._native.unterminate)()

    @property
    def logid(self) -> str:
        return self._native.tag

    @logid.setter
    def logid(self, tag: str) -> None:
        self._native.tag = tag

    @property
    def log_severity_level(self) -> int:
        return self._severity

    @log_severity_level.setter
    def log_severity_level(self, severity: int) -> None:
        self._native.log_level = to_options({"log_severity_level": severity})["log_level"]
        self._severity = severity

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._native.config_entries = {**self._native.config_entries, key: value}

    def get_run_config_entry(self, key: str, /) -> str:
        if key not in self._native.config_entries:
            raise RuntimeError(f"RunOptions does not have configuration with key: {key}")
        return str(self._native.config_entries[key])

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        self._native.adapters = [*self._native.adapters, adapter._native]
