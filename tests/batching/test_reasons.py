"""Requests merge whatever their outputs declare, and `stats` says why when they do not."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.helper import make_node as node

import corten
import models
from batching.crowd import RAGGED, assert_each_as_alone, gather, ragged
from corten.cli import commands

ROWS = [{"x": models.rows(1, 32, seed)} for seed in range(600)]


def like_lightgbm(zipmap=True):
    """A tree classifier whose label is declared as [1], as LightGBM's converter declares it."""
    model = onnx.load_from_string(models.classifier("forest", zipmap))
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    return model.SerializeToString()


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("zipmap", [True, False])
def test_a_label_declared_with_one_row_merges(zipmap, verify, caplog):
    session = corten.Session(like_lightgbm(zipmap))
    batcher = corten.Batcher(session, max_batch_size=16, verify=verify)
    assert_each_as_alone(session, ROWS, gather(batcher, ROWS))
    assert batcher.stats().merging_off is None
    assert batcher.stats().batches < 200
    assert not caplog.records


def test_such_a_model_can_be_run_again_and_timed(tmp_path):
    session = corten.Session(like_lightgbm())
    assert [len(session.run(models.rows(8, 32))["output_label"]) for _ in range(3)] == [8] * 3
    (tmp_path / "m.onnx").write_bytes(like_lightgbm())
    result = CliRunner().invoke(commands, ["bench", str(tmp_path / "m.onnx"), "--seconds", "0"])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("shape", [[], [1], [4]], ids=str)
def test_an_output_without_rows_is_named_and_spares_the_others(shape, verify):
    nodes = [node("Neg", ["x"], ["y"]), node("Neg", ["w"], ["version"])]
    outputs = [models.tensor("y", shape=["batch", 32]), models.tensor("version", shape=shape)]
    inputs = [models.tensor("x", shape=["batch", 32])]
    weights = [models.weight("w", np.ones(shape), np.float32)]
    session = corten.Session(models.build(nodes, inputs, outputs, weights))
    batcher = corten.Batcher(session, max_batch_size=4, verify=verify)
    assert_each_as_alone(session, ROWS, gather(batcher, ROWS))
    assert '"version"' in batcher.stats().merging_off
    assert len(list(batcher.map(ROWS, ["y"]))) == 600
    assert batcher.stats().merging_off is None
    assert batcher.stats().batches < 1000


def test_each_request_that_ran_alone_has_a_reason():
    session = corten.Session(models.rowwise(node("Relu", ["x"], ["y"]), shape=RAGGED))

    def reasons(requests, **options):
        batcher = corten.Batcher(session, **options)
        gather(batcher, requests)
        stats = batcher.stats()
        assert sum(stats.alone.values()) == stats.batches == len(requests)
        return max(stats.alone, key=stats.alone.get), stats.merging_off

    assert "no other request" in reasons(ROWS[:1])[0]
    assert "max_batch_size" in reasons(ROWS, max_batch_size=1)[0]
    assert "empty" in reasons([{"x": models.rows(0, 3)}] * 50)[0]
    assert all("other shapes" in why for why in reasons(ragged(200)))
