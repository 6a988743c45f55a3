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
_QNN = "onnxruntime_qnn"
_CUDA = "CUDAExecutionProvider"
# In the order that they need each other.
_NVIDIA_LIBRARIES = ("cudart", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")


def prepare(providers: list[str]) -> None:
    """Make these providers ready."""
    if any(map(_uses_cuda, providers)):
        load_nvidia_libraries()
    missing = set(providers) - set(engine_info().providers)
    for package in packages() if missing else ():
        try:
            plugin = _import(package)
            if missing & set(plugin.get_ep_names()):
                _register(plugin)
        except ProviderError:
            # Another plugin's trouble is no reason to refuse this provider.
            if any(package.rpartition("_")[2] in name.lower() for name in missing):
                raise


def prepare_device(provider: str, engine_path: str) -> None:
    prepare([provider])
    if provider == _CUDA:
        _register_cuda(engine_path)


def prepare_all(engine_path: str) -> None:
    with contextlib.suppress(ProviderError):
        _register_cuda(engine_path)
    for name in available():
        with contextlib.suppress(ProviderError):
            prepare([name])


def available() -> list[str]:
    """Registering a library initializes its driver, and CUDA's would not survive a fork."""
    unregistered = []
    for package in packages():
        with contextlib.suppress(ProviderError):
            plugin = _import(package)
            if _uses_cuda(name := plugin.get_ep_names()[0]):
                unregistered.append(name)
            else:
                _register(plugin)
    *others, cpu = engine_info().providers
    return [*dict.fromkeys([*others, *unregistered, cpu])]


def packages() -> list[str]:
    names = {found.name for found in pkgutil.iter_modules()}
    return sorted(name for name in names if name.startswith(_PREFIX) or name == _QNN)


def _uses_cuda(provider: str) -> bool:
    return "CUDA" in provider or "tensorrt" in provider.lower()


def _import(package: str) -> ModuleType:
    try:
        plugin: ModuleType = load(package)
        plugin.get_ep_names(), plugin.get_library_path()
    except Exception as error:
        raise ProviderError(f"cannot use the plugin package {package}: {error}") from error
    return plugin


def _register(plugin: ModuleType) -> None:
    name, before = plugin.get_ep_names()[0], engine_info().providers
    if name not in before:
        register_provider_library(name, plugin.get_library_path())
        # A plugin may bring more providers than it names, as OpenVINO's does.
        FOUND_BY_NAME.update(set(engine_info().providers) - set(before))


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
