"""`Tensor` and `IoBinding` on the host."""

import asyncio
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import corten
import models
import peer


@pytest.fixture
def binding():
    binding = corten.Session(models.sum_and_difference()).create_binding()
    binding.bind_input("b", [1, 1])
    return binding


@pytest.mark.parametrize("size", [2, 100_000])
def test_each_run_reads_afresh_and_leaves_earlier_results(size):
    binding, x = corten.Session(models.identity()).create_binding(), np.zeros(size, "f4")
    binding.bind_input("x", x)
    binding.bind_output("y")
    results = [(x.fill(step), binding.run()["y"])[1] for step in range(300)]
    assert [result[-1] for result in results] == list(range(300))
    binding.bind_input("x", np.arange(6.0)[::2])
    assert asyncio.run(binding.run_async())["y"].tolist() == [0, 2, 4]


@pytest.mark.parametrize("wrap", [np.asarray, corten.Tensor])
def test_bound_outputs_are_chosen_and_filled(binding, wrap):
    target = wrap(np.zeros(2, "f4"))
    binding.bind_input("a", wrap(np.float32([5, 6])))
    assert list(binding.run()) == ["sum", "difference"]
    binding.bind_output("difference", target)
    binding.synchronize()
    assert binding.run()["difference"] is target
    assert np.asarray(target).tolist() == [4, 5]
    binding.bind_output_to_device("sum", "cpu")
    assert list(binding.run()) == ["difference", "sum"]
    binding.clear_outputs()
    assert binding.run()["difference"] is not target
    binding.clear_inputs()
    with pytest.raises(corten.InputError, match="missing"):
        binding.run()


def test_mistakes_show_at_the_bind(binding):
    for bind, name, value, message in [
        (binding.bind_input, "A", [1], 'did you mean "a"'),
        (binding.bind_input, "a", np.ones(2, "i4"), r'"a" must be float32 \[n\], got int32'),
        (binding.bind_output, "sum", np.ones(4, "f4")[::2], "contiguous"),
        (binding.bind_output, "sum", np.ones(2), "got float64"),
    ]:
        with pytest.raises(corten.InputError, match=message):
            bind(name, value)
    binding.bind_input("a", [1, 2])
    assert binding.run()["sum"].tolist() == [2, 3]


def test_a_binding_gives_any_kind_of_output():
    model, x = models.zipmap(["a", "b"]), models.rows(2, 2)
    binding = corten.Session(model).create_binding()
    binding.bind_input("x", x)
    peer.assert_close(binding.run(), peer.outputs(model, {"x": x}))


def test_a_tensor_shares_a_packed_array_and_keeps_it_alive():
    array = np.arange(6, dtype="f4")
    tensor, alive = corten.Tensor(array), weakref.ref(array)
    assert np.shares_memory(tensor.to("cpu").numpy(), array)
    assert (tensor.shape, tensor.dtype, tensor.device) == ((6,), np.float32, "cpu")
    exported, untaken = np.from_dlpack(tensor), tensor.__dlpack__()
    del array, tensor
    gc.collect()
    assert exported.tolist() == list(range(6))
    del exported, untaken
    corten.engine_info()
    assert alive() is None


@pytest.mark.parametrize(
    "array",
    [np.arange(12.0).reshape(3, 4).T[::-1], np.arange(3, dtype=">i4"), np.array(["a", "é"])],
)
def test_any_layout_gives_the_right_values(array):
    dtype = object if array.dtype.kind == "U" else array.dtype.newbyteorder("=")
    assert (
        corten.Session(models.identity(dtype)).run(corten.Tensor(array))["y"].tolist()
        == array.tolist()
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float16, bool])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_dlpack_carries_types_that_numpy_does_not(dtype, version):
    array = np.arange(6).reshape(2, 3).astype(dtype)

    class Foreign:
        def __dlpack__(self, **_):
            return corten.Tensor(array).__dlpack__(max_version=version)

        def __dlpack_device__(self):
            return 1, 0

    assert np.shares_memory(corten.Tensor.from_dlpack(Foreign()).numpy(), array)
    assert (
        corten.Session(models.cast(dtype, np.float32)).run(Foreign())["y"].tolist()
        == array.tolist()
    )


def test_the_allocator_makes_tensors():
    allocator = corten.Session(models.relu()).allocator
    assert repr(allocator.empty((2, 3), "bfloat16")) == "<corten.Tensor bfloat16 [2, 3] on cpu>"
    with pytest.raises(corten.ConfigError, match='did you mean "cuda"'):
        corten.Session(models.relu(), allocator="cudda")
    with pytest.raises(corten.InputError, match="a dict"):
        corten.Tensor({})
