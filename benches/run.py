"""Runs the benchmark suites that are named, or all of them, and prints Markdown tables."""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

SUITES = [
    "kernels",
    "convolutions",
    "calls",
    "interfaces",
    "sweep",
    "startup",
    "serving",
    "threads",
    "batching",
    "loading",
    "tools",
    "cluster",
    "latency",
]


def main() -> None:
    names = sys.argv[1:] or SUITES
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no suite named {', '.join(unknown)}; the suites are {', '.join(SUITES)}")
    cpu = dict(
        re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    )
    print(
        f"{cpu.get('model name')} (family {cpu.get('cpu family')}),",
        f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()},",
        f"ONNX Runtime {version('onnxruntime')}",
        flush=True,
    )
    scripts = [Path(__file__).with_name(f"{name}.py") for name in names]
    if failed := [it.stem for it in scripts if subprocess.run([sys.executable, it]).returncode]:
        sys.exit(f"these suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
