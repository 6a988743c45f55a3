"""Loads in a fresh process, and the memory of several workers."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import corten
import models
import peer
import real_models
from harness import SPEED_COLUMNS, heading, per_call, row, verdict, versus

# The engine's start is the import's for the peer, so it is left out for both.
LOAD = """
import sys, time, numpy
def megabytes(field):
    return int(open("/proc/self/status").read().partition(field + ":")[2].split()[0]) * 1024 / 1e6
{start}
before = megabytes("VmRSS")
began = time.perf_counter()
session = {load}
print(time.perf_counter() - began, flush=True)
"""
MEMORY = 'print(*(round(megabytes(it) - before) for it in ("VmRSS", "VmHWM")))'
WORK = """
ids = numpy.ones((1, 25), "int64")
session.run({before}{{"input_ids": ids, "attention_mask": ids, "token_type_ids": ids}})
print(flush=True)
sys.stdin.read()
"""
PROGRAMS = {
    "cached": ("import corten; corten.init()", "corten.Session(sys.argv[1], cache=True)"),
    "uncached": ("import corten; corten.init()", "corten.Session(sys.argv[1])"),
    **{
        precision: (
            "import corten; corten.init()",
            f"corten.Session(sys.argv[1], precision='{precision}')",
        )
        for precision in ("high", "medium")
    },
    "peer": ("import onnxruntime", "onnxruntime.InferenceSession(sys.argv[1])"),
}
MILLISECONDS = [column.replace("µs", "ms") for column in SPEED_COLUMNS]


def command(kind: str, path: Path, more: str = "") -> list[str]:
    start, load = PROGRAMS[kind]
    return [sys.executable, "-c", LOAD.format(start=start, load=load) + more, str(path)]


def compare(name: str, kind: str, path: Path, target: float) -> None:
    ours, theirs = (functools.partial(seconds, it, path) for it in (kind, "peer"))
    versus(f"{name}, {kind}", ours, {"default": theirs}, target, 1e3)


def seconds(kind: str, path: Path) -> float:
    return float(subprocess.check_output(command(kind, path)))


def four_workers(kind: str) -> float:
    """Their total proportional set size, in megabytes."""
    work = WORK.format(before="None, " if kind == "peer" else "")
    arguments, pipe = command(kind, real_models.path("MiniLM"), work), subprocess.PIPE
    workers = [subprocess.Popen(arguments, stdin=pipe, stdout=pipe) for _ in range(4)]
    for worker in workers:
        worker.stdout.readline(), worker.stdout.readline()
    sizes = [Path(f"/proc/{worker.pid}/smaps_rollup").read_text() for worker in workers]
    for worker in workers:
        worker.communicate()
    return sum(int(text.partition("Pss:")[2].split()[0]) for text in sizes) / 1024


def main(folder: Path) -> None:
    names = ["MiniLM", "Piper", "PP-OCR recognition"]
    heading("Loading in a fresh process", "load", *MILLISECONDS)
    for name in names:
        compare(name, "cached", real_models.path(name), 3)
    for name in [*names, "PP-OCR detection"]:
        compare(name, "uncached", real_models.path(name), 1)
    for precision in ("high", "medium"):
        compare("MiniLM", precision, real_models.path("MiniLM"), 1)
    weights = real_models.path("MiniLM").read_bytes()
    external = models.save_with_external_weights(weights, folder / "m.onnx", smallest=1024)
    compare("MiniLM with external weights", "uncached", external, 0)

    ours, theirs = four_workers("cached"), four_workers("peer")
    heading("Four MiniLM workers", "", "corten, cached", "onnxruntime", "ratio", "target")
    row("total PSS, MB", f"{ours:.0f}", f"{theirs:.0f}", *verdict(ours / theirs, 0.5, at_most=True))

    heading(
        "Memory after a load of MiniLM, whose products have 42 MB of its weights",
        "session",
        "MB",
        "peak, MB",
    )
    for kind in ("peer", "uncached", "high", "medium"):
        row(
            kind,
            *subprocess.check_output(
                command(kind, real_models.path("MiniLM"), MEMORY), text=True
            ).split()[1:],
        )

    heading("Runs of a cached model", "model", *SPEED_COLUMNS)
    for name in names:
        path, inputs = real_models.path(name), real_models.inputs(name)
        cached, plain = corten.Session(path, cache=True), peer.session(path)
        peer.assert_close(list(cached.run(inputs).values()), plain.run(None, inputs))
        versus(name, per_call(cached.run, inputs), {"run": per_call(plain.run, None, inputs)}, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CORTEN_CACHE"] = scratch
        main(Path(scratch))
