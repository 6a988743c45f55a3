import numpy as np
import pytest
from onnx import TensorProto as T
from onnx import helper

import corten
import models
import peer
from models import node, tensor


def of(element, shape=None):
    return helper.make_tensor_type_proto(element, shape)


sequence, optional = helper.make_sequence_type_proto, helper.make_optional_type_proto


def passing(value_type):
    ends = [helper.make_value_info("x", value_type)]
    return corten.Session(models.build([], ends, ends))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.float16, bool, object])
@pytest.mark.parametrize("sizes", [[], [2], [0, 3, 50_000]])
def test_sequences_are_lists(dtype, sizes):
    session = corten.Session(models.of_type(sequence(of(models.element(dtype)))))
    items = [np.full(size, "a" if dtype is object else 1, dtype) for size in sizes]
    result = session.run({"x": items})["y"]
    peer.assert_same(result, items)
    assert not any(map(np.shares_memory, result, items, strict=True))


def test_a_sequence_converts_and_checks_each_item():
    session = corten.Session(models.of_type(sequence(of(T.FLOAT))))
    peer.assert_same(
        session.run([([1, 2], np.ones(1))])["y"], [np.float32([1, 2]), np.float32([1])]
    )
    with pytest.raises(corten.InputError, match=r"sequence<float32>, got int64 \[1\] in item 1"):
        session.run({"x": [np.ones(1), np.ones(1, int)]})
    with pytest.raises(corten.InputError, match="pass a list"):
        session.run({"x": np.ones((2, 2))})


@pytest.mark.parametrize("keys", [[1, 2**40], ["a", "é"], []])
@pytest.mark.parametrize(
    ("element", "values"),
    [(T.FLOAT, [0.5, 2.0]), (T.DOUBLE, [0.1, 2.0]), (T.INT64, [3, -4]), (T.STRING, ["x", ""])],
)
def test_maps_are_dicts(keys, element, values):
    key = T.STRING if "a" in keys else T.INT64
    mapping = dict(zip(keys, values, strict=False))
    session = passing(helper.make_map_type_proto(key, of(element, [])))
    peer.assert_same(session.run({"x": mapping})["x"], mapping)


def test_a_map_feeds_an_operator():
    features = helper.make_value_info("x", helper.make_map_type_proto(T.STRING, of(T.FLOAT, [])))
    vectorize = node(
        "DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", string_vocabulary=["a", "b"]
    )
    session = corten.Session(models.build([vectorize], [features], [tensor("y")]))
    assert session.run({"x": {"b": 2}})["y"].tolist() == [[0, 2]]
    with pytest.raises(corten.InputError, match=r"map<string, float32>, got an int .* in the keys"):
        session.run({"x": {1: 2}})


def test_sequences_of_maps():
    session = passing(sequence(helper.make_map_type_proto(T.INT64, of(T.FLOAT, []))))
    rows = [{1: 0.5}, {2: 1.0, 3: 2.0}]
    assert session.run({"x": rows})["x"] == rows


@pytest.mark.parametrize("inner", [of(T.FLOAT), sequence(of(T.FLOAT))], ids=["tensor", "sequence"])
def test_optionals(inner):
    value = np.ones(50_000, np.float32)
    value = [value] if inner.HasField("sequence_type") else value
    session = corten.Session(models.of_type(optional(inner)))
    for _ in range(3):
        peer.assert_same(session.run({"x": value})["y"], value)
        assert session.run({"x": None}) == session.run({}) == session.run([None]) == {"y": None}
    assert not np.shares_memory(session.run({"x": value})["y"][0:1][0], value[0])


def test_an_optional_that_the_model_leaves_empty():
    output = helper.make_value_info("y", optional(of(T.FLOAT)))
    model = models.build([node("Optional", [], ["y"], type=of(T.FLOAT))], [], [output])
    assert corten.Session(model).run({}) == {"y": None}


@pytest.mark.parametrize("labels", [[7, -1, 3], ["b", "é", "a"], [1, 1, 2]])
@pytest.mark.parametrize("shape", [(3,), (0, 3), (1, 3), (2000, 3)])
@pytest.mark.parametrize("saved", [False, True])
def test_zipmap_gives_the_peers_dicts_in_the_peers_order(labels, shape, saved, tmp_path):
    model, inputs = models.zipmap(labels), {"x": np.random.default_rng(0).random(shape, np.float32)}
    session = corten.Session(model, optimized_model_path=tmp_path / "o.onnx" if saved else None)
    assert [output.kind for output in session.outputs] == ["sequence", "tensor"]
    for _ in range(3):
        peer.assert_same(session.run(inputs), peer.outputs(model, inputs))
    if saved:
        peer.assert_same(peer.outputs(tmp_path / "o.onnx", inputs), peer.outputs(model, inputs))


def test_zipmap_refuses_scores_of_the_wrong_width():
    with pytest.raises(corten.RunError, match="2 labels"):
        corten.Session(models.zipmap([1, 2])).run(np.ones((2, 3), np.float32))


@pytest.mark.parametrize("kind", ["logistic", "forest"])
def test_scikit_learn_classifiers(kind):
    model, inputs = models.classifier(kind, True), {"x": models.rows(9, 32)}
    peer.assert_same(corten.Session(model).run(inputs), peer.outputs(model, inputs))
