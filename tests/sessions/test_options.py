import inspect

import numpy as np
import onnx
import pytest

import corten
import models
import peer

MODEL, INPUTS = models.small_mlp(), {"x": models.rows(3, 32)}
CHANGED = {
    "optimization_level": "basic",
    "precision": "high",
    "kernels": "engine",
    "intra_threads": 3,
    "inter_threads": 2,
    "parallel_execution": True,
    "providers": ["CPUExecutionProvider"],
    "memory_pool": False,
    "memory_pattern": False,
    "max_queue": 5,
    "max_queue_bytes": 1000,
    "dimension_overrides": {"batch": 3},
    "deterministic_compute": True,
    "log_level": "error",
    "config_entries": {"session.disable_prepacking": "1"},
}


@pytest.mark.parametrize("name", CHANGED)
def test_each_option_by_keyword_and_by_builder(name):
    builder = getattr(corten.Session.builder(), f"with_{name}")(CHANGED[name])
    for session in (
        corten.Session(MODEL, **{name: CHANGED[name]}),
        builder.commit_from_memory(MODEL),
    ):
        assert session.config[name] == CHANGED[name]
        expected = peer.outputs(MODEL, INPUTS)["y"]
        np.testing.assert_allclose(
            session.run(INPUTS)["y"], expected, rtol=1e-3 if name == "precision" else 1e-5
        )


def test_config_is_the_keywords_and_each_has_a_builder_method():
    config = corten.Session(MODEL, **CHANGED).config
    assert corten.Session(MODEL, **config).config == config
    methods = {name for name, _ in inspect.getmembers(corten.SessionBuilder)}
    assert {f"with_{name}" for name in config} == {m for m in methods if m.startswith("with_")}


def test_a_builder_is_unchanged_by_what_is_built_on_it():
    base = corten.Session.builder().with_intra_threads(1)
    assert not base.with_memory_pool(False).commit_from_memory(MODEL).config["memory_pool"]
    assert base.commit_from_memory(MODEL).config["memory_pool"]


@pytest.mark.parametrize(("level", "fused"), [("disable", False), ("extended", True)])
def test_the_optimization_level_shows_in_the_saved_model(tmp_path, level, fused):
    corten.Session(MODEL, optimization_level=level, optimized_model_path=tmp_path / "saved.onnx")
    operators = {node.op_type for node in onnx.load(tmp_path / "saved.onnx").graph.node}
    assert ("FusedGemm" in operators) == fused


def test_the_saved_model_may_not_replace_the_original(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    with pytest.raises(corten.ConfigError, match="overwrite"):
        corten.Session(path, optimized_model_path=path)
    assert path.read_bytes() == MODEL


def test_a_dimension_override_fixes_the_signature():
    session = corten.Session(MODEL, dimension_overrides={"batch": 2})
    assert session.inputs[0].shape == (2, 32)
    with pytest.raises(corten.InputError, match=r"float32 \[2, 32\]"):
        session.run(INPUTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"intra_thread": 1}, 'no option "intra_thread"; did you mean "intra_threads"'),
        ({"optimization_level": "extnded"}, 'did you mean "extended"'),
        ({"optimization_level": 99}, "must be a name, got 99"),
        ({"log_level": "warn"}, 'did you mean "warning"'),
        ({"intra_threads": -1}, "got -1"),
        ({"intra_threads": 1.5}, "got 1.5"),
        ({"intra_threads": True}, "got True"),
        ({"intra_threads": 10**6}, "at most 1024"),
        ({"memory_pool": "no"}, "True or False"),
        ({"providers": ["cdua"]}, 'did you mean "cuda"'),
        ({"providers": [("cpu", {"fast": 1})]}, "takes no options"),
        ({"providers": 3}, "list of names"),
        ({"dimension_overrides": {"bach": 1}}, 'did you mean "batch"'),
        ({"dimension_overrides": {"batch": -1}}, "batch"),
        ({"config_entries": {"a\0b": "1"}}, "NUL"),
        ({"config_entries": {"": "1"}}, "engine refuses"),
        ({"config_entries": {"a": None}}, "got None"),
        ({"optimized_model_path": "no/such/folder/x.onnx"}, "folder that exists"),
        ({"optimized_model_path": "x\0.onnx"}, "NUL"),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(corten.ConfigError, match=message):
        corten.Session(MODEL, **options)


def test_a_builder_checks_each_value_at_once():
    with pytest.raises(corten.ConfigError):
        corten.Session.builder().with_optimization_level("most")


@pytest.mark.parametrize("name", ["cuda", "CUDAExecutionProvider", ("cuda", {"device_id": 0})])
def test_a_provider_that_cannot_start_is_an_error_and_not_the_cpu(name):
    with pytest.raises(corten.ProviderError, match=r"CUDAExecutionProvider.*onnxruntime-gpu"):
        corten.Session(MODEL, providers=[name, "cpu"])


def test_workload_type():
    session = corten.Session(MODEL, providers="cpu")
    assert session.providers == ["CPUExecutionProvider"]
    for name in ("efficient", "default"):
        session.set_workload_type(name)
    with pytest.raises(corten.ConfigError, match='did you mean "efficient"'):
        session.set_workload_type("eficient")
