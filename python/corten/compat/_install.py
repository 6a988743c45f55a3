"""Puts `corten.compat` in the place of `onnxruntime`."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .._builder import Kernels, Precision
from .._corten import check_options
from .._errors import ConfigError
from .._imports import without_fork
from ._options import SESSION_DEFAULTS
from .capi import onnxruntime_pybind11_state as exceptions

_NAME = "onnxruntime"
_STATE = "onnxruntime_pybind11_state"


def install(*, precision: Precision | None = None, kernels: Kernels | None = None) -> None:
    """Make `import onnxruntime` give this API, whether or not Microsoft's package is installed.

    Submodules such as `onnxruntime.quantization` still come from that package. `precision` and
    `kernels` are the options of `corten.Session`, for every session that is made from now on.
    """
    given = {"precision": precision, "kernels": kernels}
    chosen = {name: value for name, value in given.items() if value is not None}
    check_options(chosen)
    _take_the_name()
    SESSION_DEFAULTS.update(chosen)


def _take_the_name() -> None:
    if (present := sys.modules.get(_NAME)) is not None:
        if getattr(present, "__corten__", False):
            return
        raise ConfigError(
            "onnxruntime has been imported already, so corten cannot take its place; call "
            "corten.compat.install() before importing whatever uses it, or run the program with "
            "`python -m corten.compat`"
        )
    api = sys.modules[__name__.rpartition(".")[0]]
    real = PathFinder.find_spec(_NAME)
    folders = list(real.submodule_search_locations or []) if real and real.origin else []
    capi_folders = [os.path.join(folder, "capi") for folder in folders]

    def from_state(name: str) -> Any:
        sources = (exceptions, api)
        source = next((it for it in sources if name in vars(it)), None)
        if source is None and not name.startswith("__"):
            source = without_fork(lambda: _real_state(*capi_folders))
        return getattr(source or api, name)

    package = _add(_NAME, functools.partial(getattr, api), folders)
    vars(package).update({name: getattr(api, name) for name in api.__all__ if name != "capi"})
    vars(package)["__corten__"] = True
    _add(f"{_NAME}.capi", None, capi_folders)
    for name in (_STATE, "_pybind_state", "onnxruntime_inference_collection"):
        _add(f"{_NAME}.capi.{name}", from_state, None)
    if not folders:
        sys.meta_path.append(_Metadata())


def _add(name: str, find: Callable[[str], Any] | None, folders: list[str] | None) -> ModuleType:
    spec = ModuleSpec(name, None, origin=os.path.join(os.path.dirname(__file__), "__init__.py"))
    spec.submodule_search_locations, spec.has_location = folders, True
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if find is not None:
        vars(module)["__getattr__"] = find
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


@functools.cache
def _real_state(*folders: str) -> ModuleType | None:
    """Microsoft's extension, whose tools need some functions that are not about inference."""
    spec = PathFinder.find_spec(_STATE, folders)
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Metadata:
    """Answers programs that ask `importlib.metadata` whether the package is there."""

    def find_spec(self, *_arguments: object, **_keywords: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[object]:
        from importlib.metadata import Distribution

        from ._engine import get_version_string

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                about = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {get_version_string()}\n"
                return about if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                raise FileNotFoundError(path)

        if getattr(context, "name", None) == _NAME:
            yield StandIn()
