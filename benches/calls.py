"""`Session.run` against `InferenceSession.run`, and against its IO binding where that is faster."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import corten
import models
import peer
import real_models
from harness import SECONDS, SPEED_COLUMNS, built, heading, per_call, race, row, verdict, versus


def through_binding(session: Any, inputs: dict[str, Any]) -> Any:
    binding = session.io_binding()
    for output in session.get_outputs():
        binding.bind_output(output.name)

    def call() -> Any:
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    return call


def peer_runs(model: bytes | Path, inputs: dict[str, Any]) -> dict[str, Callable[[], float]]:
    return {
        "run": per_call(peer.session(model).run, None, inputs),
        "run, 1 thread": per_call(peer.session(model, threads=1).run, None, inputs),
    }


def compare(name: str, model: bytes | Path, inputs: dict[str, Any], target: float) -> None:
    ours, theirs = corten.Session(model), peer.session(model)
    peer.assert_close(list(ours.run(inputs).values()), theirs.run(None, inputs))
    peers = peer_runs(model, inputs)
    # A binding takes only arrays of numbers, and gives no maps.
    plain = all(end.kind == "tensor" and end.dtype != object for end in ours.inputs + ours.outputs)
    if plain and all(isinstance(value, np.ndarray) for value in inputs.values()):
        peers["binding"] = per_call(through_binding(theirs, inputs))
    versus(name, per_call(ours.run, inputs), peers, target)


def against_bare_run() -> None:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(models.small_mlp())
        command = [built("bare_run"), corten.engine_info().path, file.name, "32", str(SECONDS)]
        ours = per_call(corten.Session(file.name).run, {"x": models.rows(1, 32)})
        figures = race({"corten": ours, "bare": lambda: float(subprocess.check_output(command))})
    mine, bare = figures.values()
    heading("Against the engine's bare Run", "model", "corten, µs", "bare, µs", "ratio", "target")
    row("small MLP", mine.show(1e6), bare.show(1e6), *verdict(mine.median / bare.median, 1.2, True))


def main() -> None:
    heading("Small models, one row a call", "model", *SPEED_COLUMNS)
    for name, (model, inputs) in models.small_models().items():
        compare(name, model, inputs, 3 if name == "40 inputs" else 2)
    against_bare_run()

    heading("Strings and ZipMap", "values", *SPEED_COLUMNS)
    for count in (1, 10_000):
        words = np.array([f"naïve word {index}" for index in range(count)], object)
        compare(f"strings, {count:,}", models.identity(object), {"x": words}, 1)
        scored = {"x": models.rows(count, 32)}
        compare(f"ZipMap rows, {count:,}", models.classifier("logistic", True), scored, 1)

    heading("Real models", "model", *SPEED_COLUMNS)
    for name in real_models.NAMES:
        compare(name, real_models.path(name), real_models.inputs(name), 1)


if __name__ == "__main__":
    main()
