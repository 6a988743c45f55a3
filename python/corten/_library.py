"""Finds engine libraries among the installed packages, without importing any."""

import os
from importlib.machinery import PathFinder

from ._system import is_engine_file

# Each of these installs a folder named `onnxruntime`, as the plain package does.
_ACCELERATOR_BUILDS = ("gpu", "openvino", "directml", "windowsml", "migraphx", "rocm", "webgpu")


def candidates(minimum_minor: int) -> list[tuple[str, str]]:
    """List libraries to try, best first, each with where it comes from."""
    folders = [*_accelerator_builds(minimum_minor)]
    folders.append((os.path.join(os.path.dirname(__file__), "engine"), "bundled"))
    return [
        (os.path.join(folder, name), origin)
        for folder, origin in folders
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if is_engine_file(name)
    ]


def _accelerator_builds(minimum_minor: int) -> list[tuple[str, str]]:
    spec = PathFinder.find_spec("onnxruntime")
    if spec is None or spec.origin is None or not os.path.isfile(spec.origin):
        return []
    package = os.path.dirname(spec.origin)
    found = []
    for entry in os.listdir(os.path.dirname(package)):
        name, _, version = entry.removesuffix(".dist-info").partition("-")
        minor = version.partition(".")[2].partition(".")[0]
        is_build = name.startswith("onnxruntime_") and name.partition("_")[2] in _ACCELERATOR_BUILDS
        if is_build and minor.isdigit() and int(minor) >= minimum_minor:
            found.append((os.path.join(package, "capi"), name.replace("_", "-")))
    return found
