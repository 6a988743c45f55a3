import collections
import json
import re

import numpy as np
import pytest

import child
import corten
import models

CAST_TO_SUB_BYTE = r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?"


@pytest.fixture(scope="module")
def verdicts():
    code = "import runpy; runpy.run_module('integrations.conformance', run_name='__main__')"
    return json.loads(child.run(code, prelude="", limit=200, quiet=False))


def test_corten_passes_whatever_the_peer_passes(verdicts):
    assert {
        name: ours for name, (ours, theirs) in verdicts.items() if theirs == "passed" != ours
    } == {}


def test_the_counts_are_those_in_the_docs(verdicts):
    stages = collections.Counter(ours.partition(":")[0] for ours, _ in verdicts.values())
    assert (stages.total(), stages["load"], stages["run"]) == (2228, 397, 4)
    # A few cases lie at the edge of their tolerance, and go by the CPU's kernels.
    assert 1748 <= stages["passed"] <= 1754


def test_dtypes_that_the_peer_refuses_pass_wherever_the_engine_computes_them(verdicts):
    refused = {
        name: ours
        for name, (ours, theirs) in verdicts.items()
        if re.match("run: .*[Nn]umpy", theirs)
    }
    failed = [name for name, ours in refused.items() if ours != "passed"]
    assert len(refused) >= 147 - 4
    assert (len(failed), all(re.fullmatch(CAST_TO_SUB_BYTE, name) for name in failed)) == (24, True)


def test_those_casts_differ_only_out_of_range():
    """ONNX leaves that undefined. The cases expect 0 there, and the engine wraps around."""
    int4 = models.helper.tensor_dtype_to_np_dtype(models.T.INT4)
    cast = corten.Session(models.cast(np.float32, int4)).run({"x": [*range(-9, 9)]})["y"]
    assert cast.tolist() == [7, *range(-8, 8), -8]
