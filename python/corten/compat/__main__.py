"""Runs a program unchanged, with `import onnxruntime` giving `corten.compat`."""

import os
import runpy
import sys

from . import install


def main() -> None:
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            install()
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            sys.argv, sys.path[0] = sys.argv[1:], os.path.dirname(os.path.realpath(script))
            install()
            runpy.run_path(script, run_name="__main__")
        case other:
            problem = f"there is no script {other[0]!r}; " if other and other[0][0] != "-" else ""
            sys.exit(f"{problem}usage: python -m corten.compat (SCRIPT | -m MODULE) [ARGUMENTS]")


if __name__ == "__main__":
    main()
