import gc
import gzip
import io
import logging
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import child
import corten
import models
import peer

MODEL, INPUTS = models.small_mlp(), {"x": models.rows(3, 32)}
EXPECTED = peer.outputs(MODEL, INPUTS)


def check(session):
    peer.assert_same(session.run(INPUTS), EXPECTED)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "модель 模型.onnx"
    path.write_bytes(MODEL)
    return path


def test_from_a_path_or_a_file(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    for source in (path, str(path), path.name):
        for session in (corten.Session(source), corten.Session.builder().commit_from_file(source)):
            check(session)
            assert session.model_path == path
    with path.open("rb") as file:
        check(corten.Session(file))


@pytest.mark.linux
def test_a_path_that_is_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"\xff.onnx")
    path.write_bytes(MODEL)
    check(corten.Session(path))


def written_to(content):
    buffer = io.BytesIO()
    buffer.write(content)
    return buffer


@pytest.mark.parametrize(
    "wrap", [bytes, bytearray, memoryview, io.BytesIO, written_to, lambda b: np.frombuffer(b, "u1")]
)
def test_from_memory(wrap):
    session = corten.Session(wrap(MODEL))
    check(session)
    assert session.model_path is None
    check(corten.Session.builder().commit_from_memory(wrap(MODEL)))
    check(corten.Session.builder().commit_from_memory_directly(wrap(MODEL)))


def test_ort_format_by_every_route(tmp_path):
    builder, saved = corten.Session.builder(), tmp_path / "model.ort"
    builder.with_optimization_level("extended").with_optimized_model_path(saved).commit_from_memory(
        MODEL
    )
    assert saved.read_bytes()[4:8] == b"ORTM"
    mutable = bytearray(saved.read_bytes())
    sessions = [
        builder.commit_from_memory_directly(saved.read_bytes()),
        builder.commit_from_memory_directly(mutable),
        builder.commit_from_memory(mutable),
        corten.Session(saved.rename(tmp_path / "misnamed.onnx")),
    ]
    mutable[:] = bytes(len(mutable))
    gc.collect()
    for session in sessions:
        check(session)
    with pytest.raises(corten.ModelError):
        corten.Session((tmp_path / "misnamed.onnx").read_bytes()[:500])


def test_external_weights_come_from_beside_the_model(tmp_path):
    path = models.save_with_external_weights(MODEL, tmp_path / "model.onnx")
    check(corten.Session(path))
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(corten.ModelError):
        corten.Session(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(corten.ModelNotFound, match=r"external weights.*weights\.bin"):
        corten.Session(path)


@pytest.mark.linux
def test_the_symbolic_links_of_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    models.save_with_external_weights(MODEL, blobs / "model.onnx")
    for name, blob in [("model.onnx", "1f"), ("weights.bin", "2e")]:
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    check(corten.Session(snapshot / "model.onnx"))


def test_bytes_never_read_weights_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = models.save_with_external_weights(MODEL, tmp_path / "model.onnx").read_bytes()
    with pytest.raises(corten.ModelError, match=r'external file "weights\.bin"'):
        corten.Session(content)


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin"])
def test_weights_outside_the_models_folder_are_refused(tmp_path, location):
    path = models.save_with_external_weights(MODEL, tmp_path / "model.onnx")
    model = onnx.load(path, load_external_data=False)
    for weight in model.graph.initializer:
        weight.external_data[0].value = location.format(tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(corten.ModelError, match="outside its folder"):
        corten.Session(tmp_path / "inner" / "model.onnx")


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model.onnx", MODEL)
    return buffer.getvalue()


MISTAKES = {
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "an HTML page": b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>Sign in</title>",
    "a JSON document": b'{"error": "not found"}',
    "empty": b"",
    "an ONNX model that is cut short": MODEL[: len(MODEL) // 2],
    "a zip archive": zipped(),
    "a gzip archive": gzip.compress(MODEL),
    "a safetensors file": (2).to_bytes(8, "little") + b"{}",
    "a Python pickle": pickle.dumps({}),
    "not an ONNX model": b"Not Found",
}


@pytest.mark.parametrize("what", MISTAKES)
def test_an_error_says_what_the_file_is(path, what):
    path.write_bytes(MISTAKES[what])
    with pytest.raises(corten.ModelError, match=f'{path.name}" is {what}'):
        corten.Session(path)
    with pytest.raises(corten.ModelError, match=f"the buffer is {what}"):
        corten.Session(MISTAKES[what])


@pytest.mark.linux
def test_sources_that_are_no_model_file(path):
    os.mkfifo(path.with_name("pipe"))
    with path.open() as text:
        for source, message in [
            (path.parent, "a folder"),
            (path.with_name("pipe"), "a pipe"),
            (f"{path}\0.txt", "NUL"),
            (text, "open as text"),
            (None, "NoneType"),
            (onnx.load(path), "SerializeToString"),
        ]:
            with pytest.raises(corten.ModelError, match=message):
                corten.Session(source)
    for missing in (path.with_name("missing.onnx"), path / "below", ""):
        with pytest.raises(corten.ModelNotFound):
            corten.Session(missing)


def test_the_engines_reason_for_refusing_a_model_is_kept_as_text():
    with pytest.raises(corten.ModelError, match="Novel") as raised:
        corten.Session(models.unary("Novel\x1b[2J"))
    assert "\x1b" not in str(raised.value)


@given(st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_model_loads_or_is_a_model_error(place, patch):
    model = models.zipmap([1, 2, 3])
    place %= len(model)
    try:
        session = corten.Session(model[:place] + patch + model[place + 1 :], log_level="fatal")
    except corten.ModelError:
        return
    assert len(session.outputs) == len(session.output_names)


def test_the_signature():
    inputs = [
        models.tensor("fixed", np.int64, [2, "batch", None, "?", -1]),
        models.tensor("scalar", object, []),
        models.tensor("any", np.float16),
    ]
    session = corten.Session(models.build([], inputs, inputs[:1]))
    assert [(i.name, i.kind, i.dtype, i.shape) for i in session.inputs] == [
        ("fixed", "tensor", np.int64, (2, "batch", None, "?", None)),
        ("scalar", "tensor", object, ()),
        ("any", "tensor", np.float16, None),
    ]
    assert repr(session) == '<corten.Session: ("fixed", "scalar", "any") -> ("fixed")>'
    maps = corten.Session(models.zipmap(["a"])).outputs[0]
    assert repr(maps) == "<'maps': sequence<map<string, float32>>>"


def test_metadata():
    model = onnx.load_from_string(MODEL)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about", "the graph"
    onnx.helper.set_model_props(model, {"labels": "é,b", "empty": ""})
    fields = (
        "test",
        "about",
        "the graph",
        "maker",
        "org.example",
        7,
        {"labels": "é,b", "empty": ""},
    )
    assert corten.Session(model.SerializeToString()).metadata == fields


def test_load_warnings_reach_logging_at_the_sessions_level(caplog):
    ends = [models.tensor("x")]
    model = models.build([], ends, ends, [models.weight("unused_weight", [1])])
    corten.Session(model, log_level="error")
    assert not caplog.records
    corten.Session(model)
    [record] = caplog.records
    assert (record.name, record.levelno) == ("corten", logging.WARNING)
    assert "unused_weight" in record.getMessage()


@pytest.mark.linux
def test_a_file_rewritten_during_loads_never_crashes(tmp_path):
    code = """
        content, done = models.mlp(1024, 1024, 512), threading.Event()
        def rewrite():
            while not done.is_set():
                with open("model.onnx", "wb") as file:
                    file.write(content)
                time.sleep(0.004)
        (writer := threading.Thread(target=rewrite)).start()
        for _ in range(150):
            try:
                assert corten.Session("model.onnx").input_names == ["x"]
            except corten.ModelError:
                time.sleep(0.001)
        done.set()
        writer.join()
        assert corten.Session("model.onnx").input_names == ["x"]
    """
    child.run(code, cwd=tmp_path)
