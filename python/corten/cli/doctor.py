import os
import platform
import sys

import click

from .. import Error, Session, __version__, devices, engine_info
from .._corten import allowed_cores, cache_entries, kernel_level, tiny_model
from .._text import table
from . import arguments

_PROVIDERS = ("cpu", "cuda", "tensorrt", "openvino", "webgpu", "coreml", "directml")
_ONLY_ON = {"coreml": ("darwin", "macOS"), "directml": ("win32", "Windows")}


@click.command()
@arguments.as_json
def doctor(as_json: bool) -> None:
    """Show the engine, the cores allowed, and which providers start and why the others do not."""
    engine, hardware = engine_info(), devices()
    problems = {name: _problem(name) for name in _PROVIDERS}
    cache, _ = cache_entries(None, False)
    kernels = kernel_level()
    facts = {
        "corten": __version__,
        "python": platform.python_version(),
        "engine": engine._asdict(),
        "cores_allowed": allowed_cores(),
        "kernels": kernels,
        "cache": cache,
        "providers": {name: {"works": not why, "why": why} for name, why in problems.items()},
        "devices": [device._asdict() for device in hardware],
    }
    rows = [
        ("corten", f"{__version__} on Python {platform.python_version()}"),
        ("engine", f"ONNX Runtime {engine.version} ({engine.origin}), {engine.path}"),
        ("cores allowed", f"{allowed_cores()}, of the machine's {os.cpu_count()} CPUs"),
        ("kernels", f"corten's own, for {kernels}" if kernels else "the engine's, on this CPU"),
        ("cache", cache),
    ]
    providers = [("", name, why or "works") for name, why in problems.items()]
    found = [("", device.provider, device.kind, device.vendor, device.name) for device in hardware]
    text = f"{table(rows)}\n\nproviders\n{table(providers)}\n\ndevices\n{table(found)}"
    arguments.show(as_json, facts, text)


def _problem(provider: str) -> str | None:
    """Why a provider cannot run a model of one node."""
    system, name = _ONLY_ON.get(provider, (sys.platform, ""))
    if sys.platform != system:
        return f"it exists only on {name}"
    try:
        Session(tiny_model(), providers=provider, log_level="fatal").run({"x": [1.0]})
    except Error as error:
        return " ".join(str(error).split())
    return None
