"""A replay reads and writes the tensors of the recorded run, whatever it is given."""

import asyncio

import numpy as np
import pytest

import corten
import models
from models import node, tensor

MODEL, X = models.mlp(32, 64, 32), models.rows(8, 32)
SWITCHES = {"cuda": {"enable_cuda_graph": True}, "webgpu": {"enableGraphCapture": "1"}}


def load(device, model=MODEL):
    return corten.Session(model, providers=[(device, SWITCHES[device])], allocator=device)


def assert_right(y, x):
    np.testing.assert_allclose(np.asarray(y), corten.Session(MODEL).run(x)["y"], atol=2e-2)


def graph(number):
    return corten.RunOptions(config_entries={"gpu_graph_id": str(number)})


@pytest.fixture
def recorded(device):
    session = load(device)
    x, y = corten.Tensor(X, device), session.allocator.empty((8, 32))
    session.run(x, out={"y": y})
    return session, x, y


def test_the_recorded_tensors_give_right_values_on_every_route(recorded):
    session, x, y = recorded
    binding = session.create_binding()
    binding.bind_input("x", x)
    binding.bind_output("y", y)
    routes = [
        lambda: session.run(x, out={"y": y}),
        binding.run,
        lambda: asyncio.run(binding.run_async(copy=False)),
    ]
    for seed, run in enumerate(routes * 2, 1):
        x.copy_from(models.rows(8, 32, seed))
        assert_right(run()["y"], models.rows(8, 32, seed))


def test_any_other_run_is_refused(recorded, device):
    session, x, y = recorded
    binding = session.create_binding()
    binding.bind_input("x", x)
    binding.bind_output("y", y)
    leaving = session.create_binding()
    leaving.bind_input("x", x)
    leaving.bind_output_to_device("y")
    for run, why in [
        (lambda: session.run(X), '"x" must be a Tensor'),
        (lambda: asyncio.run(session.run_async(X)), '"x" must be a Tensor'),
        (lambda: corten.Batcher(session).run(X), '"x" must be a Tensor'),
        (lambda: asyncio.run(binding.run_async()), "copy=False"),
        (lambda: session.run(x), '"y" must be a Tensor'),
        (lambda: session.run(x, out={"y": np.empty_like(X)}), '"y" must be a Tensor'),
        (lambda: session.run(corten.Tensor(X, device), out={"y": y}), '"x" is another'),
        (lambda: session.run(x, out={"y": corten.Tensor(X, device)}), '"y" is another'),
        (lambda: session.run(x, out={"y": x}), "cannot overwrite an input"),
        (leaving.run, "left on the device"),
    ]:
        with pytest.raises(corten.InputError, match=why):
            run()
    x.copy_from(-X)
    assert_right(binding.run()["y"], -X)


def test_each_graph_id_has_its_own_tensors_and_minus_one_has_none(recorded, device):
    session, x, y = recorded
    few, fewer = corten.Tensor(X[:2], device), session.allocator.empty((2, 32))
    for sign in (1, -1):
        few.copy_from(sign * X[:2])
        x.copy_from(sign * X)
        assert_right(session.run(few, out={"y": fewer}, options=graph(1))["y"], sign * X[:2])
        assert_right(session.run(sign * X[:3], options=graph(-1))["y"], sign * X[:3])
        assert_right(session.run(x, out={"y": y})["y"], sign * X)


def test_an_input_that_the_cpu_reads_must_keep_its_values(device):
    nodes = [node("Relu", ["x"], ["r"]), node("Reshape", ["r", "shape"], ["s"])]
    inputs = [tensor("x", shape=[6]), tensor("shape", np.int64, [2])]
    model = models.build([*nodes, node("Neg", ["s"], ["y"])], inputs, [tensor("y")])
    session = load(device, model)
    x, out = corten.Tensor(np.ones(6, "f4"), device), {"y": session.allocator.empty((2, 3))}
    for value in (1, 2):
        x.copy_from(np.full(6, value, "f4"))
        assert (session.run({"x": x, "shape": [2, 3]}, out=out)["y"].numpy() == -value).all()
    with pytest.raises(corten.InputError, match=r'"shape".* has changed'):
        session.run({"x": x, "shape": [3, 2]}, out=out)
