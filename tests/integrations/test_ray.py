from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from ray.data.block import BlockAccessor

import corten
import isolated
import models
import real_models
from corten.ray import Predictor

needs_a_namespace = pytest.mark.skipif(
    not isolated.is_possible(), reason="`unshare -n` is not allowed"
)


def objects(items):
    return np.fromiter(items, object)


def test_columns_map_to_inputs_and_the_rest_are_kept():
    model, x = models.classifier("logistic", True), models.rows(5, 32).round()
    table = pd.DataFrame(x.astype(int)).add_prefix("f").assign(id=range(5))
    scored = Predictor(model, inputs={"x": list(table)[:32]})(table)
    labels, maps = corten.Session(model).run(x).values()
    assert list(scored) == [*table, "output_label", "output_probability"]
    assert (scored["output_label"].tolist(), scored["output_probability"].tolist()) == (
        labels.tolist(),
        maps,
    )
    from_lists = Predictor(model, outputs={"output_label": "label"})(
        {"x": objects(x.astype(float))}
    )
    assert (list(from_lists), from_lists["label"].tolist()) == (["x", "label"], labels.tolist())


def test_ragged_columns_come_back_at_their_own_lengths():
    predictor = Predictor(real_models.path("MiniLM"), pad=real_models.PAD)
    texts = [real_models.tokens(4 + seed % 5, seed=seed) for seed in range(30)]
    scored = predictor({name: objects(text[name][0] for text in texts) for name in real_models.PAD})
    for text, got in zip(texts, scored["last_hidden_state"], strict=True):
        np.testing.assert_allclose(
            got, predictor.session.run(text)["last_hidden_state"][0], atol=1e-4
        )


def test_a_model_of_one_row_runs_on_each():
    x = models.rows(7, 4)
    np.testing.assert_array_equal(Predictor(models.identity(shape=[1, 4]))({"x": x})["y"], x)


def test_tensors_keep_their_shape_in_an_arrow_batch():
    x, ragged = models.rows(2, 6).reshape(2, 2, 3), objects(models.rows(n, 3) for n in (1, 2))
    block = BlockAccessor.batch_to_block({"rays": x, "ragged": ragged})
    block = block.append_column("arrows", pa.FixedShapeTensorArray.from_numpy_ndarray(x))
    for name, rows in [("rays", x), ("arrows", x), ("ragged", ragged)]:
        predictor = Predictor(models.identity(shape=["rows", "length", 3]), inputs={"x": name})
        got = predictor(pa.concat_tables([block, block]))["y"]
        assert [row.tolist() for row in got] == [row.tolist() for row in rows] * 2


def test_mistakes_are_named():
    predictor = Predictor(models.relu())
    with pytest.raises(corten.InputError, match="needs the column 'x'"):
        predictor({"z": [1]})
    with pytest.raises(corten.InputError, match="would replace the column 'y'"):
        predictor({"x": models.rows(1, 32), "y": [1]})
    with pytest.raises(corten.ConfigError, match="no output 'z'"):
        Predictor(models.relu(), outputs=["z"])


@needs_a_namespace
def test_no_row_is_lost_or_doubled_when_an_actor_dies(tmp_path):
    isolated.python(Path(__file__).with_name("ray_job.py"), MARKER=str(tmp_path / "killed"))


@needs_a_namespace
def test_the_example_scores_a_parquet_folder(tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(models.small_mlp())
    (tmp_path / "in").mkdir()
    x, region = models.rows(300, 32), pd.Categorical(["north", None, "south", "west"] * 75)
    for part in range(3):
        pd.DataFrame({"id": range(300), "x": list(x), "region": region})[part::3].to_parquet(
            tmp_path / "in" / f"{part}.parquet"
        )
    isolated.python(
        Path(__file__).parents[2] / "examples/score_parquet.py",
        model,
        tmp_path / "in",
        tmp_path / "out",
    )
    scored = pd.read_parquet(tmp_path / "out").sort_values("id")
    assert scored["region"].isna().tolist() == region.isna().tolist()
    np.testing.assert_allclose(np.stack(scored["y"]), corten.Session(model).run(x)["y"], atol=1e-5)
