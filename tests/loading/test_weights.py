"""Where weights come from, what they cost in memory, and what corten does to its own copy."""

import gc
import pickle

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

import child
import corten
import models
import peer
import real_models

ROW = {"x": models.rows(1, 32)}
TINY = np.float32(1e-40)
HUGE = {"x": np.full((1, 2), 1e38, np.float32)}
MIXED = [[1, TINY], [0, -0.0]]


def is_zeroed(source, **options):
    """Whether the subnormal of `MIXED` is gone, which a huge input shows."""
    return corten.Session(source, **options).run(HUGE, ["y"])["y"][0, 1] == 0


def test_subnormals_are_zeroed_in_a_private_copy_at_level_all(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(models.dense(MIXED))
    external = models.save_with_external_weights(models.dense(MIXED), tmp_path / "e.onnx")
    listed = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [2, 2], np.ravel(MIXED))
    nodes = [node("Constant", [], ["w"], value=listed), node("Gemm", ["x", "w"], ["y"])]
    constant = models.build(nodes, [models.tensor("x")], [models.tensor("y")])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for source in (path, external, constant):
        assert corten.inspect(source).subnormal_count() == 1
        assert is_zeroed(source)
        assert not is_zeroed(source, optimization_level="extended")
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert TINY * np.float32(0.5) > 0


@pytest.mark.parametrize(
    "model",
    [
        models.dense([[TINY, TINY], [0, 0]]),
        models.dense(MIXED, node("Neg", ["w"], ["other"]), outputs=[models.tensor("other")]),
        models.dense(MIXED, outputs=[models.tensor("w")]),
        models.dense(MIXED, inputs=[models.tensor("w", shape=[2, 2])]),
    ],
    ids=["no ordinary weight", "read by another", "an output", "overridable"],
)
def test_subnormals_that_may_matter_stay(model):
    assert corten.inspect(model).subnormal_count() == 0
    assert not is_zeroed(model)


def test_the_detector_has_its_known_subnormals():
    # It has 695 more in biases, which are added and not multiplied.
    assert corten.inspect(real_models.path("PP-OCR detection")).subnormal_count() == 255_263


def test_initializers_replace_weights_even_where_the_engine_folds_them():
    nodes = [node("Neg", ["w"], ["folded"]), node("Add", ["x", "folded"], ["y"])]
    model = models.rowwise(*nodes, weights=[models.weight("w", np.ones(4, "f4"))])
    session = (
        corten.Session.builder()
        .with_initializers({"w": np.arange(8, dtype="f4")[::2]})
        .commit_from_memory(model)
    )
    gc.collect()
    for copy in (session, pickle.loads(pickle.dumps(session))):
        assert copy.run(np.zeros((1, 4), "f4"))["y"].tolist() == [[0, -2, -4, -6]]
    for given, message in [
        ({"W": np.ones(4, "f4")}, 'did you mean "w"'),
        ({"w": np.ones(4)}, r"float32 \[4\], got float64"),
    ]:
        with pytest.raises(corten.ConfigError, match=message):
            corten.Session(model, initializers=given)


def test_sessions_share_initializers_and_their_prepacked_copies():
    alone, shared = child.run("""
        import ctypes
        weights = {"w": models.rows(2048, 4096)}
        model, row = models.dense(weights["w"]), models.rows(1, 2048)
        for options in ({}, {"initializers": weights, "prepacked_weights": corten.PrepackedWeights()}):
            options["kernels"] = "engine"  # corten's own share their weights unasked.
            first = corten.Session(model, **options)
            ctypes.CDLL(None).malloc_trim(0)
            before = megabytes()
            second = corten.Session(model, **options)
            assert np.array_equal(first.run(row)["y"], second.run(row)["y"])
            ctypes.CDLL(None).malloc_trim(0)
            print(megabytes() - before)
            del first, second
    """).split()
    assert float(alone) > 30 > 5 > float(shared)


def test_external_data_supplies_files_or_tensors(tmp_path):
    model = models.small_mlp()
    bare = models.save_with_external_weights(model, tmp_path / "m.onnx").read_bytes()
    file = (tmp_path / "weights.bin").rename(tmp_path / "moved.bin")
    tensors = {
        it.name: onnx.numpy_helper.to_array(it)
        for it in onnx.load_from_string(model).graph.initializer
    }
    for given in ({"weights.bin": bytearray(file.read_bytes())}, {"./weights.bin": file}, tensors):
        session = corten.Session(bare, external_data=given)
        for copy in (session, pickle.loads(pickle.dumps(session))):
            peer.assert_close(copy.run(ROW), peer.outputs(model, ROW))
    with pytest.raises(corten.ConfigError, match=r'did you mean "weights\.bin"'):
        corten.Session(bare, external_data={"weight.bin": b""})
    with pytest.raises(corten.ModelError):
        corten.Session(bare, external_data={"weights.bin": b"short"})


@pytest.mark.linux
def test_weights_may_not_link_out_of_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = models.save_with_external_weights(models.small_mlp(), folder / "m.onnx")
    (folder / "weights.bin").symlink_to((folder / "weights.bin").rename(tmp_path / "private"))
    with pytest.raises(corten.ModelError, match="outside its folder"):
        corten.Session(path)


@pytest.mark.parametrize("cached", [False, True])
def test_answers_outlast_the_files(tmp_path, cache, cached):
    child.run(
        f"""
        # A table is used where it lies, with no prepacked copy.
        table = models.weight("table", models.rows(4096, 512))
        model = models.build([models.node("Gather", ["table", "x"], ["y"])], [models.tensor("x", np.int64)], [models.tensor("y")], [table])
        session = corten.Session(models.save_with_external_weights(model, "m.onnx"), cache={cached})
        for harm in (lambda file: open(file, "r+b").write(bytes(os.path.getsize(file))), lambda file: os.truncate(file, 0), os.remove):
            harm("m.onnx"), harm("weights.bin")
            assert np.array_equal(session.run(np.arange(4096))["y"], models.rows(4096, 512))
        """,
        cwd=tmp_path,
    )
    assert not list(cache.glob("scratch/*"))


@pytest.mark.parametrize("kind", ["bytes", "bytearray"])
def test_a_session_keeps_no_second_copy_of_its_buffer(tmp_path, kind):
    (tmp_path / "m.onnx").write_bytes(models.dense(models.rows(4096, 4096)))
    child.run(
        f"""
        import ctypes
        row, _ = models.rows(1, 4096), corten.Session(models.relu())
        before, buffer = megabytes(), {kind}(open("m.onnx", "rb").read())
        session = corten.Session(buffer)
        expected = session.run(row)["y"]
        if isinstance(buffer, bytearray):
            buffer[:] = bytes(len(buffer))
        del buffer
        ctypes.CDLL(None).malloc_trim(0)
        assert megabytes() - before < 64 * 1.4
        def check(session=session):
            assert np.array_equal(session.run(row)["y"], expected)
        check(), in_fork(check), check(pickle.loads(pickle.dumps(session)))
        """,
        cwd=tmp_path,
    )


def test_a_model_over_two_gigabytes(tmp_path):
    count = 550_000_000
    table = onnx.TensorProto(
        name="table",
        data_type=onnx.TensorProto.FLOAT,
        dims=[count],
        data_location=onnx.TensorProto.EXTERNAL,
    )
    table.external_data.add(key="location", value="weights.bin")
    ends = [models.tensor("x", np.int64)], [models.tensor("y")]
    (tmp_path / "m.onnx").write_bytes(
        models.build([node("Gather", ["table", "x"], ["y"])], *ends, [table])
    )
    with open(tmp_path / "weights.bin", "wb") as file:
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    assert corten.inspect(tmp_path / "m.onnx").model_info().weight_bytes == 4 * count
    with corten.Session(tmp_path / "m.onnx") as session:
        assert session.run({"x": [0, count - 1]})["y"].tolist() == [0, 7]


def test_an_initializer_may_be_empty():
    empty = np.zeros(0, np.float32)
    join = models.node("Concat", ["x", "w"], ["y"], axis=0)
    model = models.build(
        [join], [models.tensor("x")], [models.tensor("y")], [models.weight("w", empty)]
    )
    assert corten.Session(model, initializers={"w": empty}).run({"x": [1]})["y"].tolist() == [1]
