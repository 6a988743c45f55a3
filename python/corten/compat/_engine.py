"""The functions that concern the whole process."""

import os
from typing import Any

from .._attributes import LOG_LEVELS
from .._corten import engine_info, init, register_provider_library
from .._imports import load

_ALL = "Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN"
_ALL += " WebGpu Xnnpack CANN Azure CPU"


def get_available_providers() -> list[str]:
    """The built-in and registered ones. Programs pass them all, so no plugin joins unasked."""
    unasked = load("corten._plugins").FOUND_BY_NAME
    return [name for name in engine_info().providers if name not in unasked]


def get_all_providers() -> list[str]:
    return [f"{name}ExecutionProvider" for name in _ALL.split()]


def get_device() -> str:
    return "GPU" if "CUDAExecutionProvider" in get_available_providers() else "CPU"


def get_version_string() -> str:
    return engine_info().version


def get_build_info() -> str:
    return engine_info().build


def set_default_logger_severity(severity: int) -> None:
    if severity not in range(len(LOG_LEVELS)):
        raise RuntimeError(f"Invalid logging severity {severity}; it goes from 0 to 4")
    init(log_level=LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Only a debug build of the engine has levels of verbosity."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    init(intra_threads=intra_op_num_threads, inter_threads=inter_op_num_threads)


def register_execution_provider_library(name: str, path: str | os.PathLike[str]) -> None:
    register_provider_library(name, path)


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: Any = None
) -> None:
    """Load NVIDIA's libraries from `directory`, or from their wheels, as corten does anyway."""
    if (cuda or cudnn) and get_device() == "GPU":
        load("corten._plugins").load_nvidia_libraries(directory or None)


def disable_telemetry_events() -> None:
    """Telemetry is always off."""


enable_telemetry_events = disable_telemetry_events
