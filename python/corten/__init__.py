"""ONNX Runtime for long-lived Python workers."""

import os

# The engine reads this when it starts, and has no other switch for it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from ._builder import SessionBuilder
from ._corten import RunOptions, Session, __version__, engine_info, init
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
from ._records import EngineInfo, Metadata, ValueInfo

__all__ = [
    "Closed",
    "ConfigError",
    "DownloadError",
    "EngineInfo",
    "Error",
    "InputError",
    "Metadata",
    "ModelError",
    "ModelNotFound",
    "Overloaded",
    "ProviderError",
    "RunError",
    "RunOptions",
    "RunTerminated",
    "RunTimeout",
    "Session",
    "SessionBuilder",
    "ValueInfo",
    "__version__",
    "engine_info",
    "init",
]
