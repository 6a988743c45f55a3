"""Whole models at each precision, against the engine, OpenVINO and `quantize_dynamic`."""

import functools
import json
import math
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import corten
import peer
from exported import FOLDER, Case, Inputs
from harness import ROUNDS, Figure, built, heading, per_call, race, row, verdict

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
    # A profile leaves out the shapes of weights that the engine has packed.
    options.add_session_config_entry("session.disable_prepacking", "1")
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
            case "ConvTranspose":
                total += 2 * math.prod(given[0]) * math.prod(given[1][1:])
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


def error(got: np.ndarray, expected: np.ndarray) -> float:
    """Rounding can change how long a voice speaks."""
    return peer.relative_error(got, expected) if got.shape == expected.shape else math.inf


def measure(case: Case, rivals: Sequence[str]) -> Result:
    path, inputs = case.path, case.inputs()
    runs = {"onnxruntime": engine(path, inputs)}
    for precision in PRECISIONS:
        session = corten.Session(path, precision=precision)
        runs[precision] = functools.partial(first_output, session, inputs)
    if "OpenVINO f32" in rivals:
        runs |= openvino(path, inputs)
    if "quantize_dynamic" in rivals:
        runs["quantize_dynamic"] = engine(quantized(path), inputs)
    expected = runs["onnxruntime"]()
    errors = {name: error(run(), expected) for name, run in runs.items()}
    assert errors["highest"] < case.most_error, errors
    times = race({name: per_call(run, least=1) for name, run in runs.items()}, 2 * ROUNDS)
    return Result(times, errors, operations(path, inputs))


def table(title: str, cases: Mapping[str, Case], rivals: Sequence[str] = ()) -> list[Result]:
    names = [it for ours in PRECISIONS for it in (ours, RIVALS[ours]) if it in (ours, *rivals)]
    rate = peak()
    heading(title, "speed-up (error)", "onnxruntime, ms", "limit", "share of peak", *names)
    results = []
    for name, case in cases.items():
        results.append(result := measure(case, rivals))
        least, times = result.operations / rate, result.times
        limit, share = times["onnxruntime"].median / least, least / times["highest"].median
        cells = times["onnxruntime"].show(1e3), f"{limit:.2f}", f"{share:.0%}"
        row(name, *cells, *map(result.cell, names))
    return results


def against_targets(
    results: Collection[Result], name: str, wanted_mean: float, least: float, over_rival: float
) -> None:
    """Print how the speed-ups at one precision stand."""
    mean, rival = statistics.geometric_mean, RIVALS[name]
    speeds = [result.speed_up(name) for result in results]
    row(name, "geometric mean", *verdict(mean(speeds), wanted_mean))
    row(name, "least", *verdict(min(speeds), least))
    if leads := [result.speed_up(name, rival) for result in results if rival in result.times]:
        how, pick = ("least", min) if name == "highest" else ("mean", mean)
        row(name, f"{how} over {rival}", *verdict(pick(leads), over_rival))


@functools.cache
def peak() -> float:
    """Operations a second in float32, on all the cores."""
    cores = len(os.sched_getaffinity(0))
    rate = cores * float(subprocess.check_output(built("peak")))
    print(f"\nThe peak of {cores} cores is {rate / 1e9:.0f} GFLOP/s in float32.")
    print("The kernels' level is", corten._corten.kernel_level(), "by default.")
    return rate
