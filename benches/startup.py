"""From a bare interpreter to a first result: the import, a small session and one run."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import models
from harness import ROUNDS, Figure, heading, row, take_turns, verdict

PROGRAM = """
import re, time
start = time.perf_counter()
import numpy
{body}
took = time.perf_counter() - start
print(took, *re.findall(r"(?:VmHWM|RssAnon):\\s*(\\d+)", open("/proc/self/status").read()))
"""
ROW = "{'x': numpy.ones((1, 32), 'float32')}"
BODIES = {
    "corten": f"import corten; corten.Session('model.onnx').run({ROW})",
    "peer": f"import onnxruntime; onnxruntime.InferenceSession('model.onnx').run(None, {ROW})",
}


def start(body: str, folder: str) -> list[float]:
    command = [sys.executable, "-c", PROGRAM.format(body=body)]
    return [float(word) for word in subprocess.check_output(command, cwd=folder).split()]


def forget_cached_pages(package: str) -> None:
    """How much of a library counts as resident depends on how it came into the page cache."""
    for library in Path(importlib.util.find_spec(package).origin).parent.rglob("*.so*"):
        with library.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    forget_cached_pages("corten")
    forget_cached_pages("onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(models.small_mlp())
        contestants = {
            name: functools.partial(start, body, folder) for name, body in BODIES.items()
        }
        samples = take_turns(contestants, 3 * ROUNDS)
    heading("Import and a first small session", "", "corten", "onnxruntime", "ratio", "target")
    measures = [
        ("time, ms", 1e3, 1),
        ("peak memory, MB", 1 / 1024, 1),
        ("unshared memory, MB", 1 / 1024, 0),
    ]
    for index, (label, scale, target) in enumerate(measures):
        ours, theirs = (Figure.of([one[index] for one in taken]) for taken in samples.values())
        ratio = ours.median / theirs.median
        row(label, ours.show(scale), theirs.show(scale), *verdict(ratio, target, at_most=True))


if __name__ == "__main__":
    main()
