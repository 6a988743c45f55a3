"""Each program runs on both packages, and must give the same result or the same error."""

import ctypes.util
import json
import pickle
import queue
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper

import child
import corten
import models
import peer
import real_models
from corten import compat

A, B = np.float32([1, 2]), np.float32([10, 20])
BOTH, TWO = {"a": A, "b": B}, models.sum_and_difference()


def outcome(program, ort):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return program(ort)
    except Exception as error:
        return error


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return options


def with_options(ort, **attributes):
    options = ort.SessionOptions()
    for name, value in attributes.items():
        setattr(options, name, value)
    return options


def bound(ort, ask):
    session = ort.InferenceSession(TWO)
    binding, target = session.io_binding(), np.zeros(2, "f4")
    binding.bind_cpu_input("a", A)
    binding.bind_input("b", "cpu", 0, np.float32, [2], B.ctypes.data)
    binding.bind_output("difference")
    binding.bind_output("sum", "cpu", 0, onnx.TensorProto.FLOAT, [2], target.ctypes.data)
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return ask(binding), target


def in_background(ort, feed):
    session, replies = (
        ort.InferenceSession(TWO, with_options(ort, intra_op_num_threads=2)),
        queue.Queue(),
    )
    session.run_async(None, feed, lambda *reply: replies.put(reply), "mine")
    outputs, data, problem = replies.get(timeout=10)
    return outputs, data, bool(problem)


def replaced_weight(ort):
    options, value = (
        ort.SessionOptions(),
        ort.OrtValue.ortvalue_from_numpy(np.eye(2, dtype="f4") * 3),
    )
    options.add_initializer("w", value)
    return ort.InferenceSession(models.dense(np.eye(2)), options).run(None, {"x": A[None]})


def overridden(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("unused", 1)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(TWO, options)
    return session.get_inputs()[0].shape, session.get_session_options().get_session_config_entry(
        "session.intra_op.allow_spinning"
    )


def with_providers(*arguments):
    def program(ort):
        (session := ort.InferenceSession(TWO)).set_providers(*arguments)
        return session.get_providers(), session.run(None, BOTH)

    return program


def with_a_stale_binding(ort):
    binding = (session := ort.InferenceSession(TWO)).io_binding()
    session.set_providers(["CPUExecutionProvider"])
    session.run_with_iobinding(binding)


def describe(value):
    return (
        value.shape(),
        value.data_type(),
        value.element_type(),
        value.device_name(),
        value.is_tensor(),
        value.tensor_size_in_bytes(),
        value.numpy(),
    )


def run(*arguments, model=TWO):
    return lambda ort: ort.InferenceSession(model).run(*arguments)


RESULTS = {
    "all outputs": run(None, BOTH),
    "an empty list": run([], BOTH),
    "chosen, twice": run(("difference", "sum", "difference"), BOTH),
    "keywords": lambda ort: ort.InferenceSession(path_or_bytes=TWO).run(
        input_feed=BOTH, output_names=["sum"]
    ),
    "lists": run(None, {"a": [1, 2.5], "b": [3, 4]}),
    "a strided input": run(None, {"a": np.arange(4, dtype="f4")[::2], "b": B}),
    "a list for a scalar": run(None, {"x": np.float32([1, 2, 3])}, model=models.identity(shape=[])),
    "strings": run(None, {"x": np.array(["é", "b"])}, model=models.identity(object)),
    "maps": run(None, {"x": models.rows(2, 2)}, model=models.zipmap([3, 1])),
    "writable outputs": lambda ort: run(None, BOTH)(ort)[0].flags.writeable,
    "values in run": lambda ort: run(None, {"a": ort.OrtValue.ortvalue_from_numpy(A), "b": B})(ort),
    "ort values": lambda ort: [
        *map(
            describe,
            ort.InferenceSession(TWO).run_with_ort_values(
                None, {k: ort.OrtValue.ortvalue_from_numpy(v) for k, v in BOTH.items()}
            ),
        )
    ],
    "update in place": lambda ort: (
        value := ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32),
        value.update_inplace(B),
        describe(value),
    )[2],
    "a binding's arrays": lambda ort: bound(ort, lambda it: it.copy_outputs_to_cpu()),
    "a binding's values": lambda ort: bound(ort, lambda it: [*map(describe, it.get_outputs())]),
    "run_async": lambda ort: in_background(ort, BOTH),
    "run_async failing": lambda ort: in_background(ort, {"a": A, "b": np.ones(3, "f4")})[1:],
    "run_async with a wrong dtype": lambda ort: in_background(ort, {"a": A, "b": np.ones(2)})[1:],
    "an initializer": replaced_weight,
    "overrides": overridden,
    "every provider": lambda ort: ort.InferenceSession(
        TWO, providers=ort.get_available_providers()
    ).get_providers(),
    "a missing provider": lambda ort: ort.InferenceSession(
        TWO, providers=["CUDAExecutionProvider", "CPUExecutionProvider"]
    ).get_providers(),
    "an unknown provider": lambda ort: ort.InferenceSession(TWO, providers=["Foo"]).get_providers(),
    "options for the CPU": lambda ort: ort.InferenceSession(
        TWO, providers=[("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    ).get_provider_options(),
    "set_providers": with_providers(["CPUExecutionProvider"], [{}]),
    "setting a missing provider": with_providers(["CUDAExecutionProvider"]),
    "defaults": lambda ort: [
        int(it) if hasattr(it, "value") else it
        for name in sorted(compat._options._DEFAULTS)
        for it in [getattr(ort.SessionOptions(), name)]
    ],
    "enums": lambda ort: [
        (it.name, it.value)
        for it in (ort.GraphOptimizationLevel(99), ort.ExecutionMode(1), ort.ExecutionOrder.DEFAULT)
    ],
    "the module": lambda ort: (
        ort.__version__,
        ort.get_device(),
        ort.get_available_providers(),
        ort.get_all_providers(),
        ort.preload_dlls(),
    ),
    "no profile": lambda ort: ort.InferenceSession(TWO).end_profiling(),
}
SAME_TEXT = {
    "a missing input": run(None, {"a": A}),
    "an unknown input": run(None, {**BOTH, "c": A}),
    "an unknown output": run(["z"], BOTH),
    "float64": run(None, {"a": A, "b": np.ones(2)}),
    "int32 for int64": run(None, {"x": np.int32([0])}, model=models.gather()),
    "text for numbers": run(None, {"a": A, "b": np.array(["x", "y"])}),
    "numbers for text": run(None, {"x": A}, model=models.identity(object)),
    "a wrong rank": run(None, {"a": A, "b": B[None]}),
    "a wrong size": run(None, {"x": models.rows(1, 3)}, model=models.relu()),
    "a failing node": run(None, {"x": np.int64([9])}, model=models.gather()),
    "terminated": lambda ort: run(None, BOTH, terminated(ort))(ort),
    "no file": lambda ort: ort.InferenceSession("nope.onnx"),
    "no such operator": lambda ort: ort.InferenceSession(models.unary("Nope")),
    "no such kernel": lambda ort: ort.InferenceSession(models.unary("Acos", np.float64)),
    "a number for a model": lambda ort: ort.InferenceSession(3),
    "no such entry": lambda ort: ort.SessionOptions().get_session_config_entry("x"),
    "setting a misspelt provider": with_providers(
        ["CudaExecutionProvider", "CPUExecutionProvider"]
    ),
    "setting too many options": with_providers(["CPUExecutionProvider"], [{}, {}]),
    "a misspelt provider and no fallback": lambda ort: ort.InferenceSession(
        TWO, providers=["Foo"], enable_fallback=False
    ),
    "a binding of another session": with_a_stale_binding,
    "no bound output": lambda ort: (session := ort.InferenceSession(TWO)).run_with_iobinding(
        session.io_binding()
    ),
}
SAME_CLASS = {
    "junk": lambda ort: ort.InferenceSession(b"junk"),
    "nothing": lambda ort: ort.InferenceSession(b""),
    "a text file": lambda ort: ort.InferenceSession(__file__),
    "None": run(None, {"a": A, "b": None}),
    "a ragged list": run(None, {"a": A, "b": [[1], [1, 2]]}),
    "one name": run("sum", BOTH),
    "an unknown attribute": lambda ort: with_options(ort, threads=1),
    "text for a count": lambda ort: with_options(ort, intra_op_num_threads="2"),
    "binding an unknown input": lambda ort: (
        ort.InferenceSession(TWO).io_binding().bind_cpu_input("z", A)
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_same_result(name):
    ours, theirs = (outcome(RESULTS[name], ort) for ort in (compat, peer.onnxruntime))
    assert not isinstance(ours, Exception), repr(ours)
    peer.assert_same(ours, theirs)


@pytest.mark.parametrize("name", SAME_TEXT | SAME_CLASS)
def test_the_same_error(name):
    ours, theirs = (
        outcome((SAME_TEXT | SAME_CLASS)[name], ort) for ort in (compat, peer.onnxruntime)
    )
    assert isinstance(theirs, Exception)
    assert type(ours).__name__ == type(theirs).__name__, ours
    assert name in SAME_CLASS or str(ours) == str(theirs)


FLOATS = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, "n", 2])
TYPED = [
    *(
        models.cast(np.float32, helper.tensor_dtype_to_np_dtype(code))
        for code in (*range(1, 14), *range(16, 23))
    ),
    models.of_type(helper.make_sequence_type_proto(FLOATS)),
    models.of_type(helper.make_optional_type_proto(FLOATS)),
    models.zipmap(["a"]),
    models.dense(np.eye(2), inputs=[models.tensor("w", shape=[2, 2])]),
]


@pytest.mark.parametrize(
    "model", [*TYPED, *real_models.NAMES], ids=lambda it: it if isinstance(it, str) else ""
)
def test_the_same_signature_and_metadata(model):
    def signature(ort):
        session = ort.InferenceSession(real_models.path(model) if isinstance(model, str) else model)
        ends = session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
        about = session.get_modelmeta()
        fields = [
            getattr(about, name) for name in dir(compat.ModelMetadata(*[0] * 7)) if name[0] != "_"
        ]
        return [(end.name, end.type, end.shape) for end in ends], fields, session._model_path

    assert signature(compat) == signature(peer.onnxruntime)


def test_the_originals_wrong_results_stay_fixed():
    assert run(None, {"x": np.array([b"ab", b"cd"])}, model=models.identity(object))(compat)[
        0
    ].tolist() == ["ab", "cd"]
    assert run(None, {"x": np.array([1, 2], ">f4")}, model=models.identity())(compat)[
        0
    ].tolist() == [1, 2]
    with pytest.raises(RuntimeError, match=r"1\.9"):
        run(None, {"x": [1.9]}, model=models.gather())(compat)


def bind_sum(value):
    binding = (session := compat.InferenceSession(TWO)).io_binding()
    binding.bind_cpu_input("a", A)
    binding.bind_cpu_input("b", B)
    binding.bind_ortvalue_output("sum", value)
    return session, binding


WRAPPERS = {
    "numpy": compat.OrtValue.ortvalue_from_numpy,
    "dlpack": compat.OrtValue.from_dlpack,
    "typed": lambda it: compat.OrtValue.ortvalue_from_numpy_with_onnx_type(it, 1),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("part", [np.s_[:2], np.s_[::2], np.s_[:1:-1]], ids=str)
def test_a_bound_output_is_filled_or_refused(wrap, part):
    target = np.zeros(4, "f4")[part]
    session, binding = bind_sum(value := wrap(target))
    session.run_with_iobinding(binding)
    assert target.tolist() == value.numpy().tolist() == [11, 22]
    target[:] = 0
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    assert not target.any()
    target.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        bind_sum(wrap(target))


@pytest.mark.parametrize(
    "target", [np.zeros(2, ">f4"), np.zeros(9, "u1")[1:].view("f4")], ids=["swapped", "unaligned"]
)
def test_a_bound_output_of_another_layout_is_filled(target):
    session, binding = bind_sum(compat.OrtValue.ortvalue_from_numpy(target))
    session.run_with_iobinding(binding)
    assert target.tolist() == [11, 22]


def test_a_model_from_bytes_is_held_once(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.dense(models.rows(2048, 4096)))
    code = """
        import ctypes, corten.compat
        feed, _ = {"x": models.rows(1, 2048)}, corten.Session(models.relu())
        before, session = megabytes(), corten.compat.InferenceSession(open("m.onnx", "rb").read())
        [expected] = session.run(None, feed)
        ctypes.CDLL(None).malloc_trim(0)
        assert megabytes() - before < 32 * 1.5
        assert len(pickle.dumps(session)) < 33 << 20
        assert session._model_bytes == open("m.onnx", "rb").read()
        session._model_bytes = None
        session.set_providers(["CPUExecutionProvider"])
        assert np.array_equal(session.run(None, feed)[0], expected)
    """
    child.run(code, cwd=tmp_path)


class Counting(compat.InferenceSession):
    def __init__(self, model, name):
        super().__init__(model, providers=["CPUExecutionProvider"])
        self.name, self.runs = name, 0

    def run(self, *arguments):
        self.runs += 1
        return super().run(*arguments)


def test_a_subclass_runs_and_pickles():
    copy = pickle.loads(pickle.dumps(Counting(TWO, "mine")))
    assert (copy.run(["sum"], BOTH)[0].tolist(), copy.name, copy.runs) == ([11, 22], "mine", 1)


def test_a_missing_provider_warns_and_a_profile_is_written(tmp_path):
    options = with_options(compat, enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = compat.InferenceSession(TWO, options, ["CUDAExecutionProvider"])
    session.run(None, BOTH)
    with open(session.end_profiling()) as trace:
        assert {event["args"]["op_name"] for event in json.load(trace)} == {"Add", "Sub"}


def test_install_serves_every_way_to_import(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.dense(models.rows(8, 8)))
    child.run(
        """
        import corten.compat, importlib.util
        corten.compat.install(), corten.compat.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions
        from onnxruntime.capi._pybind_state import get_available_providers
        assert onnxruntime.InferenceSession is corten.compat.InferenceSession
        assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
        raises(InvalidArgument, onnxruntime.InferenceSession(models.relu()).run, None, {"x": np.ones((1, 32))})
        from onnxruntime.quantization import quantize_dynamic
        quantize_dynamic("m.onnx", "q.onnx")
        assert "DynamicQuantizeLinear" in corten.inspect("q.onnx").model_info().op_histogram
        assert "pybind11_state" not in open("/proc/self/maps").read()
        """,
        cwd=tmp_path,
        quiet=False,
    )


def test_a_tool_that_needs_microsofts_extension_works(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.dense(models.rows(64, 16)))
    code = """
        import corten.compat, onnx
        corten.compat.install()
        import onnxruntime
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
        (quantizer := MatMulNBitsQuantizer(onnx.load("m.onnx"), block_size=32)).process()
        model, x = quantizer.model.model.SerializeToString(), models.rows(4, 64, 1)
        assert corten.inspect(model).model_info().op_histogram == {"MatMulNBits": 1}
        assert onnxruntime.InferenceSession is corten.compat.InferenceSession
        [y], exact = onnxruntime.InferenceSession(model).run(None, {"x": x}), x @ models.rows(64, 16)
        assert np.linalg.norm(y - exact) < 0.2 * np.linalg.norm(exact)
    """
    child.run(code, cwd=tmp_path, quiet=False)


def test_installing_too_late_is_an_error():
    with pytest.raises(corten.ConfigError, match="imported already"):
        compat.install()


MAGIKA = """
import sys, magika
detector = magika.Magika()
for path in sys.argv[1:]:
    result = detector.identify_path(path)
    print(result.output.label, result.score > 0.9)
"""
RAPIDOCR = """
import cv2, numpy, rapidocr
image = cv2.putText(numpy.full((96, 480, 3), 255, "u1"), "Corten steel", (10, 64), 0, 2, (0, 0, 0), 4)
result = rapidocr.RapidOCR()(image)
assert "steel" in " ".join(result.txts)
print(result.txts, [score > 0.9 for score in result.scores], result.boxes.tolist())
"""


@pytest.mark.parametrize("client", [MAGIKA, RAPIDOCR], ids=["magika", "rapidocr"])
def test_real_clients_run_unchanged(client, tmp_path):
    if client is RAPIDOCR and not ctypes.util.find_library("GL"):
        pytest.skip("OpenCV needs libGL")
    (script := tmp_path / "client.py").write_text(
        f"{client}import sys; print('corten' in sys.modules['onnxruntime'].InferenceSession.__module__)"
    )
    ours, theirs = (
        subprocess.check_output(
            [sys.executable, *through, script, __file__, sys.executable], text=True
        ).splitlines()
        for through in (["-m", "corten.compat"], [])
    )
    assert (ours.pop(), theirs.pop()) == ("True", "False")
    assert ours == theirs != []
