"""The inference API of `onnxruntime`, on corten's core. `install()` puts it in that one's place."""

from typing import Any

from . import capi
from ._binding import IOBinding
from ._engine import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    register_execution_provider_library,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
)
from ._install import install
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    LoraAdapter,
    OrtAllocatorType,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from ._session import InferenceSession
from ._signature import ModelMetadata, NodeArg
from ._values import OrtDevice, OrtValue

SessionIOBinding = IOBinding

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtDevice",
    "OrtMemType",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
]


def __getattr__(name: str) -> Any:
    """The version is the engine's, and asking starts it."""
    if name in ("__version__", "version"):
        return get_version_string()
    raise AttributeError(f"corten.compat, which stands in for onnxruntime, has no {name!r}")
