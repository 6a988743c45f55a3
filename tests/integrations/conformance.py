"""Runs the node cases of the `onnx` package on corten and on the peer, and prints each verdict as JSON."""

import json
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import corten
import peer


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [*map(plain, value)]
    return None if value is None else np.asarray(value)


def check(got, expected, case):
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            check(*pair, case)
    elif expected is None:
        assert got is None
    elif expected.dtype.kind in "OSUT":
        assert got.tolist() == expected.astype(str).tolist()
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        wide = complex if got.dtype.kind == "c" else float
        np.testing.assert_allclose(got.astype(wide), expected.astype(wide), case.rtol, case.atol)


def on_corten(model):
    session = corten.Session(model, intra_threads=1, log_level="fatal")
    return lambda feed: list(session.run(feed).values())


def on_the_peer(model):
    session = peer.session(model, threads=1)
    return lambda feed: session.run(None, feed)


def verdict(case, load):
    stage = "load"
    try:
        run = load(case.model.SerializeToString())
        for inputs, expected in case.data_sets:
            stage = "run"
            got = run(
                {
                    end.name: plain(it)
                    for end, it in zip(case.model.graph.input, inputs, strict=False)
                }
            )
            stage = "compare"
            check(got, plain(list(expected)), case)
    except Exception as error:
        return f"{stage}: {type(error).__name__}: {error}"[:300]
    return "passed"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer.onnxruntime.set_default_logger_severity(4)
    cases = collect_testcases(None)
    print(
        json.dumps(
            {case.name: [verdict(case, on_corten), verdict(case, on_the_peer)] for case in cases}
        )
    )
