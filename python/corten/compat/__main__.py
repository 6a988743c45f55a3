"""Runs a program unchanged, with `import onnxruntime` giving `corten.compat`."""

import os
import runpy
import sys
from typing import Any

from .._errors import ConfigError
from . import install

_USAGE = (
    "usage: python -m corten.compat [--precision highest|high|medium] [--kernels auto|engine] "
    "(SCRIPT | -m MODULE) [ARGUMENTS]"
)


def _take_options(arguments: list[str]) -> dict[str, Any]:
    """Remove those in front. What follows the script's name is the script's own."""
    options = {}
    while arguments and arguments[0].partition("=")[0] in ("--precision", "--kernels"):
        name, equals, value = arguments.pop(0).partition("=")
        options[name.removeprefix("--")] = value if equals or not arguments else arguments.pop(0)
    return options


def main() -> None:
    given = sys.argv[1:]
    try:
        install(**_take_options(given))
    except ConfigError as error:
        sys.exit(f"{error}\n{_USAGE}")
    match given:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            sys.argv, sys.path[0] = given, os.path.dirname(os.path.realpath(script))
            runpy.run_path(script, run_name="__main__")
        case other:
            problem = f"there is no script {other[0]!r}; " if other and other[0][0] != "-" else ""
            sys.exit(problem + _USAGE)


if __name__ == "__main__":
    main()
