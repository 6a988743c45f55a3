"""Microsoft's `onnxruntime`, which gives the right answers and the speed to beat."""

import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def session(model, threads=0, **entries):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    source = str(model) if isinstance(model, Path) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def openvino():
    # Importing the converter would start OpenVINO's usage reporting.
    sys.modules["openvino_telemetry"] = sys.modules["openvino.tools.ovc"] = None
    import openvino

    return openvino


def relative_error(ours, theirs):
    """The root mean square of the difference, over that of `theirs`."""
    theirs = np.asarray(theirs, np.float64)
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def outputs(model, inputs):
    theirs = session(model)
    names = [output.name for output in theirs.get_outputs()]
    return dict(zip(names, theirs.run(None, inputs), strict=True))


def assert_close(ours, theirs):
    """As `assert_same`, but floats may differ by the rounding of corten's kernels."""
    assert_same(ours, theirs, rounding=2e-5)


def assert_same(ours, theirs, rounding=0.0):
    """Equal in type, order, dtype, shape and every bit."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()), rounding)
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, rounding)
    elif rounding and isinstance(ours, np.ndarray) and ours.dtype == np.float32:
        finite = np.abs(theirs[np.isfinite(theirs)])
        limit = rounding * finite.max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert ours == theirs
