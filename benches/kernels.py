"""Transformers at each precision, against the engine, OpenVINO and `quantize_dynamic`."""

import functools
import json
import logging
import math
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import corten
import peer
import real_models
from exported import DECODING, FOLDER, OTHERS, TARGETED, Case, Inputs
from harness import (
    ROUNDS,
    SPEED_COLUMNS,
    Figure,
    built,
    heading,
    per_call,
    race,
    row,
    verdict,
    versus,
)

PRECISIONS = ("highest", "high", "medium")
RIVALS = {"highest": "OpenVINO f32", "high": "OpenVINO bf16", "medium": "quantize_dynamic"}
Run = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Result:
    times: dict[str, Figure]
    errors: dict[str, float]
    operations: int

    def speed_up(self, name: str, over: str = "onnxruntime") -> float:
        return self.times[over].median / self.times[name].median

    def cell(self, name: str) -> str:
        if name not in self.times:
            return "none"
        return f"{self.speed_up(name):.2f} ±{self.times[name].spread:.0%} ({self.errors[name]:.0e})"


def operations(path: Path, inputs: Inputs) -> int:
    """The multiplications and additions in a run's products, from the shapes in a profile."""
    options, total = peer.onnxruntime.SessionOptions(), 0
    options.graph_optimization_level = peer.onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/run"
        session = peer.onnxruntime.InferenceSession(str(path), options)
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    for node in (event["args"] for event in events if "output_type_shape" in event.get("args", {})):
        given, made = (
            [shape for typed in node[side] for shape in typed.values()]
            for side in ("input_type_shape", "output_type_shape")
        )
        match node["op_name"]:
            case "MatMul" | "Gemm":
                total += 2 * math.prod(made[0]) * given[0][-1]
            case "Conv":
                total += 2 * math.prod(made[0]) * math.prod(given[1][1:])
            case "Attention":
                total += 4 * math.prod(made[0]) * given[1][2]
    return total


def engine(path: bytes | Path, inputs: Inputs) -> Run:
    """`onnxruntime` at its best thread count."""
    runs = [
        lambda session=session: session.run(None, inputs)[0]
        for session in (peer.session(path), peer.session(path, threads=1))
    ]
    times = race({str(at): per_call(run, least=1) for at, run in enumerate(runs)}, 2)
    return runs[int(min(times, key=lambda at: times[at].median))]


def quantized(path: Path) -> Path:
    from onnxruntime.quantization import quantize_dynamic

    copy = FOLDER / "quantized" / f"{path.parent.name}-{path.name}"
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        # Its integer convolution is far slower than the float one, so users leave that out.
        kinds = ["MatMul", "Gemm", "Gather"]
        quantize_dynamic(path, copy, per_channel=True, op_types_to_quantize=kinds)
    return copy


def openvino(path: Path, inputs: Inputs) -> dict[str, Run]:
    core, runs = peer.openvino().Core(), {}
    has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for numbers in ("f32", "bf16") if has_bfloat16 else ("f32",):
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": numbers}
        request = core.compile_model(core.read_model(path), "CPU", settings).create_infer_request()
        runs[f"OpenVINO {numbers}"] = lambda request=request: request.infer(inputs)[0]
    return runs


def first_output(session: Any, inputs: Inputs) -> np.ndarray:
    return next(iter(session.run(inputs).values()))


def measure(case: Case, with_rivals: bool) -> Result:
    path, inputs = case.path, case.inputs()
    runs = {"onnxruntime": engine(path, inputs)}
    for precision in PRECISIONS:
        session = corten.Session(path, precision=precision)
        runs[precision] = functools.partial(first_output, session, inputs)
    if with_rivals:
        runs |= openvino(path, inputs) | {"quantize_dynamic": engine(quantized(path), inputs)}
    expected = runs["onnxruntime"]()
    errors = {name: peer.relative_error(run(), expected) for name, run in runs.items()}
    assert errors["highest"] < 1e-4, errors
    times = race({name: per_call(run, least=1) for name, run in runs.items()}, 2 * ROUNDS)
    return Result(times, errors, operations(path, inputs))


def table(title: str, cases: dict[str, Case], peak: float, with_rivals: bool) -> list[Result]:
    names = [it for ours in PRECISIONS for it in (ours, RIVALS[ours])[: 1 + with_rivals]]
    heading(title, "speed-up (error)", "onnxruntime, ms", "limit", "share of peak", *names)
    results = []
    for name, case in cases.items():
        results.append(result := measure(case, with_rivals))
        least, times = result.operations / peak, result.times
        limit, share = times["onnxruntime"].median / least, least / times["highest"].median
        cells = times["onnxruntime"].show(1e3), f"{limit:.2f}", f"{share:.0%}"
        row(name, *cells, *map(result.cell, names))
    return results


def targets(results: list[Result], decoding: Result) -> None:
    heading("Against the targets", "precision", "figure", "value", "target")
    mean = statistics.geometric_mean
    for name, wanted_mean, least, over_rival, step, most_error in [
        ("highest", 1.4, 1.1, 1.0, 1.0, 2e-5),
        ("high", 2.5, 1.9, 1.2, 1.7, 1e-3),
        ("medium", 3.6, 2.8, 1.5, 2.8, None),
    ]:
        speeds, rival = [result.speed_up(name) for result in results], RIVALS[name]
        row(name, "geometric mean", *verdict(mean(speeds), wanted_mean))
        row(name, "least", *verdict(min(speeds), least))
        if rival in results[0].times:
            how, pick = ("least", min) if name == "highest" else ("mean", mean)
            leads = [result.speed_up(name, over=rival) for result in results]
            row(name, f"{how} over {rival}", *verdict(pick(leads), over_rival))
        worst = max(it.errors[name] / (most_error or it.errors[rival]) for it in results)
        share = f"largest error, as a share of {most_error or rival}"
        row(name, share, *verdict(worst, 1 if most_error else 0.5, at_most=True))
        row(name, "a distilgpt2 step", *verdict(decoding.speed_up(name), step))


def left_alone() -> None:
    """Models in other number types, which the engine fuses in its own way."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.float16 import convert_float_to_float16

    source, inputs = real_models.path("MiniLM"), real_models.tokens(64)
    (four_bits := MatMulNBitsQuantizer(onnx.load(source), block_size=32)).process()
    halves = convert_float_to_float16(onnx.load(source), keep_io_types=True)
    heading("MiniLM in other number types, 1 x 64", "weights", *SPEED_COLUMNS)
    for name, model in {
        "int8": real_models.path("MiniLM int8"),
        "4-bit": four_bits.model.model.SerializeToString(),
        "float16": halves.SerializeToString(),
    }.items():
        ours, theirs = corten.Session(model), engine(model, inputs)
        peer.assert_same(first_output(ours, inputs), theirs())
        versus(name, per_call(ours.run, inputs), {"run": per_call(theirs)}, 1)


def main() -> None:
    logging.disable(logging.WARNING)  # `quantize_dynamic` gives advice for every model.
    cores = len(os.sched_getaffinity(0))
    peak = cores * float(subprocess.check_output(built("peak")))
    print(f"\nThe peak of {cores} cores is {peak / 1e9:.0f} GFLOP/s in float32.")
    print("The kernels' level is", corten._corten.kernel_level(), "by default.")
    cases = TARGETED | {"distilgpt2, a step": DECODING}
    *results, decoding = table("Transformers", cases, peak, with_rivals=True)
    targets(results, decoding)
    table("Transformers that the kernels were not tuned on", OTHERS, peak, with_rivals=False)
    left_alone()


if __name__ == "__main__":
    main()
