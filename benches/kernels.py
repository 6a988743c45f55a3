"""Transformers at each precision, against their targets."""

import logging

import onnx

import corten
import peer
import real_models
from exported import DECODING, OTHERS, TARGETED
from harness import SPEED_COLUMNS, heading, per_call, row, verdict, versus
from speedups import RIVALS, Result, against_targets, engine, first_output, table


def targets(results: list[Result], decoding: Result) -> None:
    heading("Against the targets", "precision", "figure", "value", "target")
    for name, wanted_mean, least, over_rival, step, most_error in [
        ("highest", 1.4, 1.1, 1.0, 1.0, 2e-5),
        ("high", 2.5, 1.9, 1.2, 1.7, 1e-3),
        ("medium", 3.6, 2.8, 1.5, 2.8, None),
    ]:
        against_targets(results, name, wanted_mean, least, over_rival)
        rival = RIVALS[name]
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
    cases = TARGETED | {"distilgpt2, a step": DECODING}
    *results, decoding = table("Transformers", cases, [*RIVALS.values()])
    targets(results, decoding)
    table("Transformers that the kernels were not tuned on", OTHERS)
    left_alone()


if __name__ == "__main__":
    main()
