"""Vision and speech models at each precision, against their targets, and in programs."""

import contextlib
import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import corten
import peer
from exported import CONVOLUTIONAL, OTHER_NETWORKS
from harness import Figure, heading, row, take_turns, verdict
from real_models import MAGNIFIERS
from speedups import PRECISIONS, RIVALS, Result, against_targets, first_output, table


def targets(results: dict[str, Result], others: list[Result]) -> None:
    heading("Convolutional models against the targets", "precision", "figure", "value", "target")
    for name, wanted_mean, least, over_rival, most_error in [
        ("highest", 1.8, 1.15, 1.0, 2e-5),
        ("high", 2.5, 1.8, 1.2, 1e-3),
        ("medium", 0, 1.8, 0, 0),
    ]:
        against_targets(results.values(), name, wanted_mean, least, over_rival)
        if most_error:
            judged = [it for model, it in results.items() if not model.startswith(MAGNIFIERS)]
            worst = max(it.errors[name] for it in judged) / most_error
            row(
                name, f"largest error, as a share of {most_error}", *verdict(worst, 1, at_most=True)
            )
        row(name, "least of the others", *verdict(min(it.speed_up(name) for it in others), 1))


def spectrum(sound: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 512)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(512))).mean(axis=0)


def voice() -> None:
    heading("Piper's sound", "precision", "samples", "onnxruntime's", "error of the mean spectrum")
    case = CONVOLUTIONAL["Piper, 60 phonemes"]
    [expected] = peer.outputs(case.path, case.inputs()).values()
    for name in PRECISIONS:
        sound = first_output(corten.Session(case.path, precision=name), case.inputs())
        error = peer.relative_error(spectrum(sound), spectrum(expected))
        row(name, f"{sound.size:,}", f"{expected.size:,}", f"{error:.0e}")


def one_pass(worker: subprocess.Popen[str]) -> tuple[float, list[str]]:
    print(file=worker.stdin, flush=True)
    seconds, answers = json.loads(worker.stdout.readline())
    return seconds, answers


def programs() -> None:
    columns = "precision", "onnxruntime, ms", "corten, ms", "same answers", "speed-up", "target"
    heading("Programs under compat: the time in their models", "program", *columns)
    wanted = {"highest": 1.6, "high": 2.3}
    ways = {name: ["-m", "corten.compat", "--precision", name] for name in wanted} | {"peer": []}
    for program in ("rapidocr", "magika"):
        with contextlib.ExitStack() as workers:
            passes = {}
            for name, way in ways.items():
                command = [sys.executable, *way, Path(__file__).with_name("programs.py"), program]
                worker = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
                passes[name] = functools.partial(one_pass, workers.enter_context(worker))
            taken = take_turns(passes)
        times = {name: Figure.of([it[0] for it in rounds]) for name, rounds in taken.items()}
        for name, target in wanted.items():
            same = [a == b for a, b in zip(taken[name][0][1], taken["peer"][0][1], strict=True)]
            cells = times["peer"].show(1e3), times[name].show(1e3), f"{sum(same)} of {len(same)}"
            row(program, name, *cells, *verdict(times["peer"].median / times[name].median, target))


def main() -> None:
    results = table("Convolutional models", CONVOLUTIONAL, [RIVALS["highest"], RIVALS["high"]])
    others = table("Other networks", OTHER_NETWORKS)
    targets(dict(zip(CONVOLUTIONAL, results, strict=True)), others)
    voice()
    programs()


if __name__ == "__main__":
    main()
