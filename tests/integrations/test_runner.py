import pickle

import numpy as np
import pydantic
import pytest
from onnx.helper import make_node as node

import corten
import models
import peer
import real_models

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@pytest.fixture
def folder(tmp_path):
    inputs = [models.tensor(name, shape=[1]) for name in ("b", "a", "Z")]
    nodes = [node("Concat", ["Z", "a", "b"], ["y"], axis=0), node("Neg", ["b"], ["minus"])]
    (tmp_path / "inference.onnx").write_bytes(
        models.build(nodes, inputs, [models.tensor("y"), models.tensor("minus")])
    )
    return tmp_path


@pytest.mark.parametrize("name", [name for name in real_models.NAMES if "OCR" in name])
def test_the_ocr_models_give_the_peers_outputs(name):
    path, inputs = real_models.path(name), real_models.inputs(name)
    runner = corten.Runner(path.parent, path.stem)
    for x in (inputs["x"], [inputs["x"]]):
        expected = list(peer.outputs(path, inputs).values())
        peer.assert_same(runner(x=x), expected, real_models.rounding(name))


def test_inputs_go_in_alphabetical_order_with_capitals_first(folder):
    runner, arrays = corten.Runner(str(folder)), tuple(np.float32([n]) for n in (1, 2, 3))
    for copy in (runner, pickle.loads(pickle.dumps(runner))):
        assert [it.tolist() for it in copy(arrays)] == [[1, 2, 3], [-3]]
    with pytest.raises(ValueError, match='3 inputs, in the order "Z", "a", "b"; got 1'):
        runner(arrays[0])
    with pytest.raises(TypeError):
        runner()
    runner.close()
    with pytest.raises(corten.Closed):
        runner(arrays)


def test_the_config_reaches_the_session(folder):
    config = corten.RunnerConfig(
        device_type="CPU",
        provider_options={"ignored": 1},
        graph_optimization_level=1,
        intra_op_num_threads=3,
        inter_op_num_threads=2,
        execution_mode="ort_Parallel",
        log_severity_level=3,
        enable_mem_pattern=False,
        enable_cpu_mem_arena=False,
        session_options={
            "use_deterministic_compute": True,
            "graph_optimization_level": peer.onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
        },
    )
    expected = {
        "optimization_level": "extended",
        "intra_threads": 3,
        "inter_threads": 2,
        "parallel_execution": True,
        "log_level": "error",
    }
    expected |= {
        "memory_pattern": False,
        "memory_pool": False,
        "deterministic_compute": True,
        "providers": [CPU],
    }
    for given in (config, config.model_dump()):
        assert expected.items() <= corten.Runner(folder, config=given).session.config.items()


@pytest.mark.parametrize(
    ("config", "providers"),
    [
        ({"device_type": "GPU"}, [(CUDA, {"device_id": 0}), (CPU, {})]),
        (
            {"device_type": "gpu", "device_id": 2, "provider_options": {"k": 1}},
            [(CUDA, {"device_id": 2, "k": 1}), (CPU, {})],
        ),
        (
            {"providers": [CUDA], "device_id": 2, "provider_options": {"device_id": 1}},
            [(CUDA, {"device_id": 1})],
        ),
        (
            {"providers": [CPU, CUDA], "device_type": "npu", "provider_options": [{}, {"k": 1}]},
            [(CPU, {}), (CUDA, {"device_id": 0, "k": 1})],
        ),
    ],
)
def test_devices_become_providers(monkeypatch, config, providers):
    monkeypatch.setattr("corten._runner.available_providers", lambda: [CUDA, CPU])
    assert corten.RunnerConfig(**config)._providers() == providers


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        ({"threads": 1}, pydantic.ValidationError, "threads"),
        ({"device_type": "npu"}, ValueError, "npu"),
        ({"execution_mode": "fast"}, ValueError, "execution_mode"),
        ({"graph_optimization_level": 7}, ValueError, "graph_optimization_level"),
        (
            {"session_options": {"intra_op_threads": 1}},
            ValueError,
            "did you mean 'intra_op_num_threads'",
        ),
        ({"providers": [CPU], "provider_options": [{}, {}]}, ValueError, "2 items"),
        ({"providers": [CPU, CUDA], "provider_options": {}}, ValueError, "must be a list"),
        ({"device_type": "gpu"}, RuntimeError, f"{CUDA}.*{CPU}"),
        ({"providers": ["nonsense"]}, RuntimeError, f"nonsense.*{CPU}"),
    ],
)
def test_a_wrong_config_is_refused(folder, config, error, message):
    with pytest.raises(error, match=message):
        corten.Runner(folder, config=config)


def test_a_missing_model_is_also_a_runtime_error(folder):
    with pytest.raises(corten.ModelNotFound, match=r"other\.onnx") as raised:
        corten.Runner(folder, "other")
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), RuntimeError)
