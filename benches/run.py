"""Runs the benchmark suites that are named, or all of them, and prints Markdown tables."""

import importlib
import os
import platform
import re
import sys
from pathlib import Path

import corten

SUITES = ["calls", "startup", "serving", "threads"]


def main() -> None:
    names = sys.argv[1:] or SUITES
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no suite named {', '.join(unknown)}; the suites are {', '.join(SUITES)}")
    cpu = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    print(
        f"{cpu.get('model name')} (family {cpu.get('cpu family')}),",
        f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()},",
        f"ONNX Runtime {corten.engine_info().version}",
    )
    for name in names:
        importlib.import_module(name).main()


if __name__ == "__main__":
    main()
