"""What differs from one operating system to another."""

import os
import sys
from collections.abc import Callable

if sys.platform == "win32":
    CUDA_PROVIDER_FILE = "onnxruntime_providers_cuda.dll"
    NVIDIA_FOLDERS, NVIDIA_FILES = "*/bin/**/", "{}64_*.dll"
else:
    CUDA_PROVIDER_FILE = "libonnxruntime_providers_cuda.so"
    NVIDIA_FOLDERS, NVIDIA_FILES = "*/lib", "lib{}.so.*"


def is_engine_file(name: str) -> bool:
    return name.removeprefix("lib").startswith("onnxruntime.")


def register_at_fork(**handlers: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**handlers)
