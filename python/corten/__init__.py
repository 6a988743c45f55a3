"""ONNX Runtime for long-lived Python workers."""

import os
from typing import TYPE_CHECKING, Any

# The engine reads this when it starts, and has no other switch for it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from ._builder import SessionBuilder
from ._corten import (
    Adapter,
    Allocator,
    Batcher,
    EditableSession,
    Inspection,
    IoBinding,
    PrepackedWeights,
    RunOptions,
    Session,
    Stream,
    Tensor,
    __version__,
    available_providers,
    devices,
    download,
    engine_info,
    init,
    inspect,
    register_provider_library,
)
from ._errors import (
    Closed,
    ConfigError,
    DownloadError,
    Error,
    InputError,
    ModelError,
    ModelNotFound,
    Overloaded,
    ProviderError,
    RunError,
    RunTerminated,
    RunTimeout,
)
from ._imports import load as _load
from ._profile import NodeTiming, ProfileSummary
from ._records import BatcherStats, DeviceInfo, EngineInfo, Metadata, ModelInfo, ValueInfo, Weight

if TYPE_CHECKING:
    from ._runner import Runner, RunnerConfig

__all__ = [
    "Adapter",
    "Allocator",
    "Batcher",
    "BatcherStats",
    "Closed",
    "ConfigError",
    "DeviceInfo",
    "DownloadError",
    "EditableSession",
    "EngineInfo",
    "Error",
    "InputError",
    "Inspection",
    "IoBinding",
    "Metadata",
    "ModelError",
    "ModelInfo",
    "ModelNotFound",
    "NodeTiming",
    "Overloaded",
    "PrepackedWeights",
    "ProfileSummary",
    "ProviderError",
    "RunError",
    "RunOptions",
    "RunTerminated",
    "RunTimeout",
    "Runner",
    "RunnerConfig",
    "Session",
    "SessionBuilder",
    "Stream",
    "Tensor",
    "ValueInfo",
    "Weight",
    "__version__",
    "available_providers",
    "devices",
    "download",
    "engine_info",
    "init",
    "inspect",
    "register_provider_library",
]


def __getattr__(name: str) -> Any:
    """Import pydantic and Ray only for those who use them."""
    if name in ("Runner", "RunnerConfig"):
        return getattr(_load("corten._runner"), name)
    if name in ("compat", "ray"):
        return _load(f"corten.{name}")
    raise AttributeError(f"module 'corten' has no attribute {name!r}")
