"""What only an NVIDIA card can show."""

import ctypes

import numpy as np
import pytest

import child
import corten
import models
from models import node, tensor, weight


@pytest.fixture(autouse=True)
def _only_cuda(device):
    if device != "cuda":
        pytest.skip("needs CUDA")


def fill_late(target, number):
    """Queue a fill that begins in 0.2 s, on a stream that no other waits for."""
    driver, pointer, NON_BLOCKING = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p, 1
    context, stream, bits = pointer(), pointer(), int(np.float32(number).view("u4"))
    address, count = pointer(target.data_ptr()), ctypes.c_size_t(int(np.prod(target.shape)))
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), NON_BLOCKING) == 0
    assert driver.cuLaunchHostFunc(stream, ctypes.CDLL(None).usleep, pointer(200_000)) == 0
    assert driver.cuMemsetD32Async(address, bits, count, stream) == 0


@pytest.mark.parametrize("first", ["Binarizer", "Relu"], ids=["a CPU node", "a CUDA node"])
def test_a_run_waits_for_the_stream_that_writes_its_input(first):
    domain = "ai.onnx.ml" if first == "Binarizer" else ""
    nodes = [node(first, ["x"], ["a"], domain=domain), node("MatMul", ["a", "w"], ["y"])]
    model = models.build(nodes, [tensor("x")], [tensor("y")], [weight("w", np.ones((4, 1)), "f4")])
    session = corten.Session(model, providers="cuda")
    x = corten.Tensor(np.zeros((1, 4), "f4"), "cuda")
    assert session.run(x)["y"] == 0
    fill_late(x, 1)
    assert session.run(x)["y"] == 4


def test_cuda_works_in_a_fork_of_a_process_that_listed_the_providers():
    code = """
        assert "CUDAExecutionProvider" in corten.available_providers()
        in_fork(lambda: corten.Session(models.relu(), providers="cuda").run(models.rows(1, 32)))
    """
    child.run(code, quiet=False)


def test_the_allocator_follows_the_provider_to_a_second_card():
    if "cuda:1" not in [device.name for device in corten.devices()]:
        pytest.skip("needs two cards")
    session = corten.Session(models.relu(), providers="cuda:1", allocator="cuda")
    binding = session.create_binding()
    binding.bind_input("x", corten.Tensor(np.ones((1, 32), "f4"), "cuda:0"))
    for asked, place in [(None, "cuda:1"), ("cuda:0", "cuda:0")]:
        binding.bind_output_to_device("y", asked)
        y = binding.run()["y"]
        assert (y.device, y.numpy().sum()) == (place, 32)


def on_tensorrt(model, **options):
    try:
        return corten.Session(model, providers=[("tensorrt", options)])
    except corten.ProviderError as error:
        pytest.skip(str(error))


def test_tensorrt_alone_fills_a_cuda_tensor():
    y = corten.Allocator("cuda").empty((1, 32))
    on_tensorrt(models.relu()).run(corten.Tensor(np.ones((1, 32), "f4"), "cuda"), out={"y": y})
    assert y.numpy().sum() == 32


def test_tensorrts_cache_tells_models_with_equal_graphs_apart(tmp_path):
    cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(tmp_path)}
    for seed in (0, 1, 0):
        model, x = models.mlp(32, 8, seed=seed), models.rows(2, 32)
        got, expected = on_tensorrt(model, **cache).run(x), corten.Session(model).run(x)
        np.testing.assert_allclose(got["y"], expected["y"], atol=2e-2)
    assert len([*tmp_path.glob("*.engine")]) == 2
