"""Inputs and models that no target names, to find what is slow where nobody looks."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from onnx import helper

import corten
import models
import peer
import serving
from calls import compare, peer_runs
from harness import SPEED_COLUMNS, heading, per_call, timed, versus

FLOATS = helper.make_tensor_type_proto(models.T.FLOAT, None)


def many_outputs(count: int) -> bytes:
    names = [f"y{index}" for index in range(count)]
    nodes = [models.node("Split", ["x"], names, axis=1, num_outputs=count)]
    return models.build(nodes, [models.tensor("x", shape=[1, count])], [*map(models.tensor, names)])


def from_a_map() -> bytes:
    words = [f"key{index}" for index in range(100)]
    nodes = [
        models.node("DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", string_vocabulary=words)
    ]
    given = helper.make_value_info("x", helper.make_map_type_proto(models.T.STRING, FLOATS))
    return models.build(nodes, [given], [models.tensor("y")])


def cases() -> dict[str, tuple[bytes, dict[str, Any]]]:
    mlp, identity = models.small_mlp(), models.identity()
    sequence = models.of_type(helper.make_sequence_type_proto(FLOATS))
    return {
        **{f"small MLP, {n:,} rows": (mlp, {"x": models.rows(n, 32)}) for n in (10, 1000, 100_000)},
        "500 inputs": (models.concat(500), {f"feature_{n}": models.rows(1, 1) for n in range(500)}),
        "500 outputs": (many_outputs(500), {"x": models.rows(1, 500)}),
        "a 100 MB tensor": (identity, {"x": np.ones(25_000_000, np.float32)}),
        "a strided row": (mlp, {"x": models.rows(1, 64)[:, ::2]}),
        "a transposed 4 MB tensor": (identity, {"x": models.rows(1000, 1000).T}),
        "a list of 32": (mlp, {"x": models.rows(1, 32).tolist()}),
        "lists of 320,000": (mlp, {"x": models.rows(10_000, 32).tolist()}),
        "a list of 64 arrays": (mlp, {"x": list(models.rows(64, 32))}),
        "1,000 fixed-width strings": (
            models.identity(object),
            {"x": models.sentences(1000).astype(str)},
        ),
        "an empty sequence": (sequence, {"x": []}),
        "a sequence of 3": (sequence, {"x": list(models.rows(3, 8))}),
        "a sequence of 1,000": (sequence, {"x": list(models.rows(1000, 8))}),
        "a map of 100": (from_a_map(), {"x": {f"key{index}": index / 2 for index in range(100)}}),
        **{
            f"boosted trees, {n:,} rows": (models.boosted_trees(), {"X": models.rows(n, 32)})
            for n in (1, 1000)
        },
        **{
            f"a text pipeline, {n:,} rows": (models.text_pipeline(), {"X": models.sentences(n)})
            for n in (1, 1000)
        },
        "ResNet-18": (
            models.residual_network(),
            {"x": models.rows(3 * 224, 224).reshape(1, 3, 224, 224)},
        ),
    }


def other_ways() -> None:
    """Each against the same thing written by hand."""
    heading("Other ways to call", "call", *SPEED_COLUMNS)
    mlp, row = models.small_mlp(), {"x": models.rows(1, 32)}
    ours, theirs = corten.Session(mlp), peer.session(mlp, threads=1)
    wide, their_wide = corten.Session(models.concat(10)), peer.session(models.concat(10), threads=1)
    frame = pd.DataFrame(models.rows(100, 10), columns=wide.input_names)
    matrix, table = pd.DataFrame(row["x"]), pa.table(frame)
    options, their_options = corten.RunOptions(), peer.onnxruntime.RunOptions()
    y, bound = np.empty((1, 1), np.float32), theirs.io_binding()
    bound.bind_cpu_input("x", row["x"])
    bound.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    varied, names = [{"x": models.rows(count, 32)} for count in range(1, 9)], wide.input_names

    def by_column(source: Any) -> Any:
        return their_wide.run(None, {name: source[name].to_numpy()[:, None] for name in names})

    for name, mine, by_hand in [
        (
            "1 to 8 rows in turn",
            lambda: [*map(ours.run, varied)],
            lambda: [theirs.run(None, it) for it in varied],
        ),
        (
            "with RunOptions",
            lambda: ours.run(row, options=options),
            lambda: theirs.run(None, row, their_options),
        ),
        (
            "out=, against a standing binding",
            lambda: ours.run(row, out={"y": y}),
            lambda: theirs.run_with_iobinding(bound),
        ),
        (
            "a frame for one input",
            lambda: ours.run(matrix),
            lambda: theirs.run(None, {"x": matrix.to_numpy()}),
        ),
        ("a frame for 10 inputs", lambda: wide.run(frame), lambda: by_column(frame)),
        ("an Arrow table for 10 inputs", lambda: wide.run(table), lambda: by_column(table)),
        ("loading the small MLP", lambda: corten.Session(mlp), lambda: peer.session(mlp)),
    ]:
        versus(name, per_call(mine), {"by hand": per_call(by_hand)}, 1)


def main() -> None:
    heading("`run` on other inputs", "input", *SPEED_COLUMNS)
    for name, (model, inputs) in cases().items():
        compare(name, model, inputs, 1)

    mlp = models.small_mlp()
    ours, theirs = corten.Session(mlp), peer.session(mlp)
    for count in (1, 10_000):
        x = models.rows(count, 32).astype(np.float64)
        by_hand = per_call(lambda x=x: theirs.run(None, {"x": x.astype(np.float32)}))
        versus(
            f"float64, {count:,} rows",
            per_call(lambda x=x: ours.run({"x": x})),
            {"astype": by_hand},
            1,
        )

    other_ways()

    heading("The Batcher's other calls, small MLP", "call", *SPEED_COLUMNS)
    batcher, rows = corten.Batcher(ours), [{"x": row} for row in models.rows(10_000, 32)[:, None]]
    for name, inputs in [
        ("run, 1 row", rows[0]),
        ("run, 100,000 rows", {"x": models.rows(100_000, 32)}),
    ]:
        versus(name, per_call(batcher.run, inputs), peer_runs(mlp, inputs), 1)
    one_by_one = timed(lambda: sum(1 for row in rows if theirs.run(None, row)))
    versus(
        "map, 10,000 rows",
        timed(lambda: sum(1 for _ in batcher.map(rows))),
        {"a loop": one_by_one},
        1,
    )

    serving.table("Other loads under asyncio")
    for name, model, inputs, loads in [
        ("small MLP", mlp, rows[0], {8: 2, 1000: 2}),
        ("small MLP, 1,000 rows", mlp, {"x": models.rows(1000, 32)}, {1: 1, 64: 1}),
        ("a text pipeline", models.text_pipeline(), {"X": models.sentences(1)}, {1: 1, 1000: 1}),
    ]:
        serving.compare(
            name, corten.Session(model).run_async, serving.peers(model), [inputs], loads
        )


if __name__ == "__main__":
    main()
