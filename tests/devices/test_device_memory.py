import asyncio
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import child
import corten
import models

MODEL, X = models.mlp(32, 64, 32), models.rows(8, 32)


def on_cpu(x):
    return corten.Session(MODEL).run(x)["y"]


def assert_close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, atol=2e-2)


@pytest.fixture
def session(device):
    return corten.Session(MODEL, providers=device, allocator=device)


def test_a_tensor_stays_on_the_device_across_two_runs(session, device):
    assert session.providers[0].lower().startswith(device)
    binding = session.create_binding()
    binding.bind_input("x", corten.Tensor(X, device))
    binding.bind_output_to_device("y")
    first = binding.run()["y"]
    binding.bind_input("x", first)
    second = binding.run()["y"]
    third = asyncio.run(binding.run_async())["y"]
    session.close()
    del binding
    gc.collect()
    assert {first.device, second.device, third.device} == {f"{device}:0"}
    assert_close(first, on_cpu(X))
    assert_close(second, on_cpu(on_cpu(X)))
    assert_close(third, second.numpy())


def test_run_takes_and_fills_device_tensors(session, device):
    x, y = corten.Tensor(X).to(device), session.allocator.empty((8, 32))
    assert_close(session.run(x)["y"], on_cpu(X))
    assert session.run(X, out={"y": y})["y"] is y
    assert_close(y, on_cpu(X))
    np.testing.assert_array_equal(on_cpu(x), on_cpu(X))
    with pytest.raises(corten.InputError, match=r'"x" must be float32 \[batch, 32\], got int32'):
        session.run(corten.Tensor(X.astype("i4"), device))
    with pytest.raises(corten.InputError, match="does not use"):
        corten.Session(MODEL).run(X, out={"y": y})


def test_an_async_run_has_the_device_values_of_the_call(session, device):
    x = corten.Tensor(X, device)
    pending = session.run_async(x)
    x.copy_from(np.zeros_like(X))
    assert_close(asyncio.run(pending)["y"], on_cpu(X))
    assert not x.numpy().any()


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "u1", "?"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (5, 7)], ids=str)
def test_values_survive_the_trip(device, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype).T
    tensor = corten.Tensor(array, device)
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype)
    for back in (
        tensor.numpy(),
        np.from_dlpack(tensor, device="cpu"),
        pickle.loads(pickle.dumps(tensor)).numpy(),
    ):
        np.testing.assert_array_equal(back, array, strict=True)


def test_what_a_device_cannot_hold_is_refused(device):
    with pytest.raises(corten.InputError, match="cannot hold"):
        corten.Tensor(np.array(["a"]), device)
    with pytest.raises(corten.ProviderError, match="no device"):
        corten.Tensor(X, f"{device}:99")


def test_threads_and_a_batcher_share_a_device(device):
    sessions = [corten.Session(MODEL, providers=device) for _ in range(2)]
    batcher = corten.Batcher(sessions[0])

    def work(seed):
        x = models.rows(2, 32, seed)
        return (batcher if seed % 3 else sessions[1]).run(
            corten.Tensor(x, device) if seed % 4 == 0 else x
        )["y"]

    with ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(work, range(100))))
    assert_close(got, on_cpu(np.concatenate([models.rows(2, 32, seed) for seed in range(100)])))
    assert batcher.stats().merging_off is None


def test_providers_tell_the_truth(device, caplog):
    assert corten.Session(models.unary("Det"), providers=device).providers == [
        "CPUExecutionProvider"
    ]
    assert "runs no node" in caplog.text
    assert corten.Session(MODEL).providers == ["CPUExecutionProvider"]
    assert f"{device}:0" in [it.name for it in corten.devices()]


def test_a_provider_with_no_node_still_lends_its_memory(device):
    """As CUDA's is when TensorRT takes every node."""
    session = corten.Session(models.unary("Det"), providers=device, allocator=device)
    x, y = corten.Tensor(np.float32([np.eye(2) * 3]), device), session.allocator.empty(1)
    assert session.run(x, out={"y": y})["y"].numpy() == 9
    binding = session.create_binding()
    binding.bind_input("x", x)
    binding.bind_output_to_device("y")
    assert binding.run()["y"].numpy() == 9


def test_a_provider_is_named_like_a_device(device):
    name = corten.Tensor(X, device).device
    session = corten.Session(MODEL, providers=name, allocator=device)
    assert session.allocator.device == name
    assert_close(session.run(X)["y"], on_cpu(X))
    with pytest.raises(corten.ProviderError):
        corten.Session(MODEL, providers=f"{device}:99")
    with pytest.raises(corten.ConfigError, match="cannot have the device_id 0"):
        corten.Session(MODEL, providers=[(f"{device}:1", {"device_id": 0})])


def test_init_sets_providers_and_a_fork_refuses_them(device):
    child.run(
        f"""
        corten.init(providers=["{device}"])
        session, x = corten.Session(models.relu()), corten.Tensor(models.rows(1, 32), "{device}")
        assert len(session.providers) == 2
        session.run(x)
        def in_child():
            assert "spawn" in str(raises(corten.ProviderError, session.run, models.rows(1, 32)))
            raises(corten.ProviderError, x.numpy)
            corten.Session(models.relu(), providers="cpu").run(models.rows(1, 32))
        in_fork(in_child)
        session.run(x)
        """,
        quiet=False,
    )


def test_torch_shares_cuda_memory_both_ways(session, device):
    if device != "cuda":
        pytest.skip("torch has no such device")
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X).cuda(), torch.empty(8, 32, device="cuda")
    assert corten.Tensor(x).data_ptr() == x.data_ptr()
    session.run(x * 2, out={"y": y})
    assert_close(y.cpu(), on_cpu(X * 2))
    ours = corten.Tensor(X, "cuda")
    assert torch.from_dlpack(ours).data_ptr() == ours.data_ptr()
    with pytest.raises(corten.InputError, match="contiguous"):
        session.run(torch.ones(32, 8, device="cuda").T)
    halves = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    assert corten.Tensor(halves).numpy().tolist() == halves.tolist()
