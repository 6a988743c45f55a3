import collections
import math
import random
import shutil
import subprocess
import xml.etree.ElementTree as xml

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node as node

import child
import corten
import models
import real_models


def count_with_onnx(model):
    operators, tensors = collections.Counter(), []

    def walk(nodes, initializers=()):
        tensors.extend(initializers)
        for one in nodes:
            operators[one.op_type] += 1
            for attribute in one.attribute:
                tensors.extend(
                    [attribute.t] * (one.op_type == "Constant" and attribute.name == "value")
                )
                if attribute.HasField("g"):
                    walk(attribute.g.node, attribute.g.initializer)

    walk(model.graph.node, model.graph.initializer)
    sizes = [onnx.numpy_helper.to_array(tensor).nbytes for tensor in tensors]
    return (
        operators.total(),
        dict(operators),
        sum(math.prod(it.dims) for it in tensors),
        sum(sizes),
        model.ir_version,
    )


@pytest.mark.parametrize("name", [*real_models.NAMES, *models.small_models()])
def test_counts_agree_with_onnx(name):
    source = real_models.path(name) if name in real_models.NAMES else models.small_models()[name][0]
    info, session = corten.inspect(source).model_info(), corten.Session(source)
    theirs = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)
    assert (
        info.node_count,
        info.op_histogram,
        info.parameter_count,
        info.weight_bytes,
        info.ir_version,
    ) == count_with_onnx(theirs)
    assert info.opsets == {it.domain or "ai.onnx": it.version for it in theirs.opset_import}
    assert info.inputs == session.inputs
    assert session.model_info()[:9] == info[:9]


def unusual_model():
    """It cannot run, and holds a weight of every kind."""
    values, indices = (
        models.weight("sparse", [1, 2], np.float32),
        models.weight("at", [0, 9], np.int64),
    )
    outside = onnx.TensorProto(name="outside", data_type=1, dims=[10, 10], data_location=1)
    outside.external_data.add(key="location", value="absent.bin")
    weights = [
        models.weight("nibbles", [1, 2, 3], ml_dtypes.int4),
        models.weight("words", ["ab", "cde"], object),
        outside,
    ]
    model = models.proto(
        [node("Mine", ["x"], ["y"], domain="mine"), node("Nope", [], ["z"])],
        [models.tensor("x")],
        [models.tensor("y")],
        weights,
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [5, 2]))
    body = [
        node("Constant", [], ["c"], value=models.weight("", [1, 2], np.float16)),
        node("Add", ["a", "c"], ["b"]),
    ]
    model.functions.append(helper.make_function("mine", "Mine", ["a"], ["b"], body, []))
    return model.SerializeToString()


def test_weights_of_every_kind_in_a_model_that_cannot_run():
    inspection = corten.inspect(unusual_model())
    assert [tuple(it) for it in inspection.weights()] == [
        ("nibbles", (3,), ml_dtypes.int4, 3, 2, False, False),
        ("words", (2,), object, 2, 5, False, False),
        ("outside", (10, 10), np.float32, 100, 400, True, False),
        ("c", (2,), np.float16, 2, 4, False, False),
        ("sparse", (5, 2), np.float32, 2, 24, False, True),
    ]
    assert (inspection.model_info().node_count, inspection.subnormal_count()) == (4, None)


def test_inspection_starts_no_engine_and_skips_the_weights():
    child.run(
        f"""
        import corten, re, sys
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        before = peak()
        assert corten.inspect("{real_models.path("MiniLM")}").model_info().weight_bytes > 80e6
        assert peak() - before < 20
        assert "libonnxruntime" not in open("/proc/self/maps").read() and "numpy" not in sys.modules
        """,
        prelude="",
    )


def test_an_ort_file_says_what_cannot_be_known(tmp_path):
    corten.Session(
        models.small_mlp(), optimized_model_path=(path := tmp_path / "m.ort"), log_level="error"
    )
    inspection = corten.inspect(path)
    assert inspection.model_info()[:3] == ("ort", path.stat().st_size, None)
    assert corten.Session(path).model_info().inputs[0].name == "x"
    assert inspection.estimated_memory_bytes() is None
    for method in (inspection.weights, inspection.export_dot):
        with pytest.raises(corten.ModelError, match=r"use the \.onnx file"):
            method()


def test_damage_gives_a_model_error_or_an_answer():
    rng, refused = random.Random(0), 0
    for _ in range(6000):
        data = bytearray(rng.choice([unusual_model(), models.counter(), models.zipmap([1, 2])]))
        for _ in range(rng.randrange(4)):
            data[rng.randrange(len(data))] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        try:
            it = corten.inspect(data[: rng.choice([None, rng.randrange(len(data))])])
            (
                it.model_info(),
                it.weights(),
                it.export_dot(),
                it.estimated_memory_bytes(),
                it.subnormal_count(),
            )
        except corten.ModelError:
            refused += 1
    assert 2000 < refused < 5500


def field(number, body):
    length, size = bytearray(), len(body)
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + body


def test_the_limits_of_nesting_and_of_records():
    graph = b""
    for _ in range(1000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(corten.ModelError, match="100 levels"):
        corten.inspect(b"\x08\x0a" + field(7, graph))
    with pytest.raises(corten.ModelError, match="over 10000000"):
        corten.inspect(b"\x08\x0a" + field(7, field(1, field(1, b"") * 10_000_001)))


def test_the_peak_counts_only_what_is_live():
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("Concat", ["a", "a"], ["b"], axis=1),
        node("ReduceMax", ["b"], ["y"]),
    ]
    model = models.rowwise(*nodes, out_shape=[1, 1])
    session, shapes = corten.Session(model), {"x": (10, 4)}
    assert session.estimated_memory_bytes(shapes) == 160 + 320
    assert (
        session.estimated_memory_bytes()
        is corten.inspect(model).estimated_memory_bytes(shapes)
        is None
    )
    recorded = onnx.shape_inference.infer_shapes(onnx.load_from_string(model)).SerializeToString()
    assert corten.inspect(recorded).estimated_memory_bytes(shapes) == 480
    for wrong, message in [({"X": (1, 4)}, "did you mean"), ({"x": (1, 5)}, "must be")]:
        with pytest.raises(corten.InputError, match=message):
            session.estimated_memory_bytes(wrong)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("MiniLM", (16, 256)),
        ("PP-OCR detection", (1, 3, 960, 960)),
        ("PP-OCR recognition", (16, 3, 48, 640)),
        ("PP-OCR direction", (256, 3, 48, 192)),
    ],
)
def test_the_estimate_is_near_a_measured_run(name, shape):
    ratio = child.run(
        f"""
        session = corten.Session("{real_models.path(name)}", optimization_level="basic", memory_pool=False, memory_pattern=False, log_level="error")
        feed = {{end.name: np.ones({shape}, end.dtype) for end in session.inputs}}
        open("/proc/self/clear_refs", "w").write("5")
        before = megabytes("VmRSS")
        session.run(feed)
        measured = megabytes("VmHWM") - before
        print(session.estimated_memory_bytes(dict.fromkeys(feed, {shape})) / 2**20 / measured)
        """,
        env={"MALLOC_MMAP_THRESHOLD_": "65536"},
    )
    assert 0.5 < float(ratio) < 1.5


def texts_drawn(dot):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not svg.stderr
    return [text.text for text in xml.fromstring(svg.stdout).iterfind(".//{*}text")]


@pytest.mark.parametrize("name", ['a"];b', "a\\", "\\N\\l", "<b>&amp;</b>", "{a|b}", "é\nb\x1b"])
def test_names_stay_text_in_the_drawing(name):
    nodes = [node("Relu", [name], ["y"], name=f"node {name}")]
    model = models.build(nodes, [models.tensor(name, shape=[name, 2])], [models.tensor("y")])
    shown = name.replace("\n", "\\n").replace("\x1b", "\\u{1b}")
    assert set(texts_drawn(corten.inspect(model).export_dot())) == {
        shown,
        f"node {shown}",
        "Relu",
        "float32",
        "y",
        f"float32 [{shown}, 2]",
    }


def test_a_session_draws_inner_shapes_subgraphs_and_times():
    session = corten.Session(models.small_mlp(), profiling=True, optimization_level="disable")
    assert "ms" not in session.export_dot()
    session.run(models.rows(1, 32))
    assert "float32 [batch, 64]" in texts_drawn(session.export_dot())
    assert "float32 [7, 64]" in session.export_dot({"x": (7, 32)})
    assert session.export_dot().count(" ms") == 5
    assert {"Loop", "Add", "so_far"} <= set(
        texts_drawn(corten.inspect(models.counter()).export_dot())
    )
