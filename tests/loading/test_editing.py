import pickle

import numpy as np
import pytest

import corten
import models
import peer

MODEL = models.mlp(32, 16, 5)
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32), np.uint8)


@pytest.mark.parametrize("source", ["memory", "file", "external"])
def test_a_cast_and_scale_in_front_and_an_argmax_behind(tmp_path, source):
    builder, path = corten.Session.builder().with_intra_threads(1), tmp_path / "m.onnx"
    models.save_with_external_weights(MODEL, path) if source == "external" else path.write_bytes(
        MODEL
    )
    before = path.read_bytes()
    model = builder.edit_from_memory(MODEL) if source == "memory" else builder.edit_from_file(path)
    model.add_input("pixels", np.uint8, ["batch", 32])
    model.add_initializer("scale", np.float32(1 / 255))
    model.add_node("Cast", ["pixels"], ["floats"], to=np.float32)
    model.add_node("Mul", ["floats", "scale"], ["x"], name="scaling")
    model.add_node("ArgMax", "y", "label", {"axis": -1}, keepdims=False)
    model.add_output("label")
    session = model.into_session()

    scores = peer.outputs(MODEL, {"x": PIXELS * np.float32(1 / 255)})["y"]
    for copy in (session, pickle.loads(pickle.dumps(session))):
        assert [end.type for end in copy.inputs] == ["uint8 [batch, 32]"]
        peer.assert_same(copy.run(PIXELS), {"y": scores, "label": scores.argmax(1)})
    assert session.config["intra_threads"] == 1
    assert session.model_info().op_histogram["ArgMax"] == 1
    model.remove_output("y")
    assert model.into_session().output_names == ["label"]
    assert path.read_bytes() == before


def test_new_inputs_take_the_places_of_those_they_replace():
    model = corten.Session.builder().edit_from_memory(models.sum_and_difference())
    model.add_input("minus_a", "float32")
    model.add_node("Neg", ["minus_a"], ["a"])
    assert model.into_session().run([np.float32([1]), np.float32([5])])["difference"] == -6
    model.add_initializer("b", np.float32([2]))
    assert model.into_session().input_names == ["minus_a"]


def test_every_kind_of_attribute():
    model = corten.Session.builder().edit_from_memory(models.identity(shape=[1, 2]))
    model.add_node("LeakyRelu", "y", "leaky", alpha=0.5)
    model.add_node("Transpose", "y", "turned", perm=(1, 0))
    model.add_node("Constant", [], "table", value=np.int32([[7]]))
    model.add_node("Einsum", "y", "summed", equation="ij->i")
    model.add_node(
        "LabelEncoder",
        "y",
        "words",
        domain="ai.onnx.ml",
        keys_floats=[-2.0, 4],
        values_strings=["a", "b"],
    )
    for name in ("leaky", "turned", "table", "summed", "words"):
        model.add_output(name)
    results = model.into_session().run({"x": [[-2, 4]]})
    assert [it.tolist() for it in results.values()][1:] == [
        [[-1, 4]],
        [[-2], [4]],
        [[7]],
        [2],
        [["a", "b"]],
    ]


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda it: it.add_node("Neg", "x", "y"), corten.ConfigError, 'already has a value "y"'),
        (
            lambda it: it.add_node("Neg", "dense_0", "z"),
            corten.ConfigError,
            'did you mean "dense0"',
        ),
        (lambda it: it.add_input("x", np.uint8), corten.ConfigError, "already has an input"),
        (lambda it: it.add_input("a\0b", np.uint8), corten.ConfigError, "NUL"),
        (lambda it: it.add_input("z", "floaty"), corten.ConfigError, "dtype"),
        (lambda it: it.add_output("y"), corten.ConfigError, "already has an output"),
        (lambda it: it.remove_output("y"), corten.ConfigError, "no output left"),
        (lambda it: it.add_node("Nope", "y", "z"), corten.ModelError, "Nope"),
        (lambda it: it.add_node("Neg", "y", "x"), corten.ModelError, "acyclic"),
    ],
)
def test_a_wrong_edit_is_explained(edit, error, message):
    model = corten.Session.builder().edit_from_memory(MODEL)
    with pytest.raises(error, match=message):
        (edit(model), model.into_session())
