"""Finds what providers need among the installed packages, and loads it when it is first wanted."""

import contextlib
import ctypes
import functools
import importlib.util
import pkgutil
from pathlib import Path
from types import ModuleType

from ._corten import engine_info, register_provider_library
from ._errors import ProviderError
from ._imports import load
from ._system import CUDA_PROVIDER_FILE, NVIDIA_FILES, NVIDIA_FOLDERS

FOUND_BY_NAME: set[str] = set()
"""The providers that corten registered by itself."""

_PREFIX = "onnxruntime_ep_"
_CUDA = "CUDAExecutionProvider"
# In the order that they need each other.
_NVIDIA_LIBRARIES = ("cudart", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")


def prepare(providers: list[str] | None, engine_path: str) -> None:
    """Make these providers ready. With `None`, make ready all that can be."""
    if providers and any("CUDA" in name or "tensorrt" in name.lower() for name in providers):
        load_nvidia_libraries()
    missing = set(providers or ()) - set(engine_info().providers)
    if providers is None:
        with contextlib.suppress(ProviderError):
            _register_cuda(engine_path)
    for package in packages() if providers is None or missing else ():
        try:
            plugin = _import(package)
            if providers is None or missing & set(plugin.get_ep_names()):
                _register(plugin)
        except ProviderError:
            # Another plugin's trouble is no reason to refuse this provider.
            if any(package.removeprefix(_PREFIX) in name.lower() for name in missing):
                raise


def prepare_device(provider: str, engine_path: str) -> None:
    prepare([provider], engine_path)
    if provider == _CUDA:
        _register_cuda(engine_path)


def packages() -> list[str]:
    return sorted(
        {found.name for found in pkgutil.iter_modules() if found.name.startswith(_PREFIX)}
    )


def _import(package: str) -> ModuleType:
    try:
        plugin: ModuleType = load(package)
        plugin.get_ep_names(), plugin.get_library_path()
    except Exception as error:
        raise ProviderError(f"cannot use the plugin package {package}: {error}") from error
    return plugin


def _register(plugin: ModuleType) -> None:
    name = plugin.get_ep_names()[0]
    if name not in engine_info().providers:
        register_provider_library(name, plugin.get_library_path())
        FOUND_BY_NAME.update(plugin.get_ep_names())


def _register_cuda(engine_path: str) -> None:
    """Sessions find this library themselves. Tensors outside a session need it registered."""
    library = Path(engine_path).with_name(CUDA_PROVIDER_FILE)
    if library.exists():
        load_nvidia_libraries()
        register_provider_library(_CUDA, library)


@functools.cache
def load_nvidia_libraries(folder: str | None = None) -> None:
    """NVIDIA's wheels put them where the system's loader does not look."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    folders = (
        [Path(folder)]
        if folder
        else [it for root in roots for it in Path(root).glob(NVIDIA_FOLDERS)]
    )
    for name in _NVIDIA_LIBRARIES:
        for path in (path for it in folders for path in it.glob(NVIDIA_FILES.format(name))):
            # The provider says which one is missing, if it needs it.
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
