"""Who owns which memory: what is borrowed, what is copied, and what `out=` fills."""

import gc

import numpy as np
import pytest

import child
import corten
import models
import peer
from models import node, tensor, weight

SIZES = [4, 100_000]


def test_a_large_input_is_not_copied_unless_asked():
    child.run("""
        nodes = [models.node("ReduceMax", ["x"], ["y"])]
        session = corten.Session(models.build(nodes, [models.tensor("x")], [models.tensor("y")]))
        x = np.ones(50_000_000, np.float32)
        before = megabytes("VmHWM")
        assert session.run(x)["y"] == session.run(x, copy=False)["y"] == 1
        assert megabytes("VmHWM") - before < 20
        session.run(x, copy=True)
        assert megabytes("VmHWM") - before > 150
    """)


def test_a_large_output_is_not_copied():
    child.run("""
        session, x = corten.Session(models.unary("Neg")), np.ones(50_000_000, np.float32)
        before = megabytes("VmHWM")
        y = session.run(x)["y"]
        assert 150 < megabytes("VmHWM") - before < 250
        assert y[-1] == -1 and y.flags.writeable and not y.flags.owndata
    """)


@pytest.mark.parametrize("size", SIZES)
def test_outputs_outlive_later_runs_and_the_session(size):
    session = corten.Session(models.unary("Neg"))
    results = [session.run(np.full(size, step, np.float32))["y"] for step in range(300)]
    session.close()
    del session
    gc.collect()
    assert [(result.min(), result.max()) for result in results] == [(-n, -n) for n in range(300)]


@pytest.mark.parametrize("size", SIZES)
def test_an_input_that_is_an_output_is_not_aliased(size):
    session, x = corten.Session(models.pass_through()), np.ones(size, np.float32)
    first = session.run(x, copy=False)["x"]
    x[:] = 2
    for _ in range(3):
        assert session.run(x)["x"].min() == 2
    assert first.max() == 1


@pytest.mark.parametrize("size", SIZES)
def test_writing_to_a_constant_output_leaves_the_model_alone(size):
    model = models.build([], [], [tensor("w")], [weight("w", np.ones(size), np.float32)])
    session = corten.Session(model)
    for _ in range(3):
        result = session.run({})["w"]
        assert result.min() == 1
        result[:] = 0


@pytest.mark.parametrize("size", SIZES)
def test_two_outputs_of_one_value_are_separate(size):
    nodes = [node("Neg", ["x"], ["a"]), node("Identity", ["a"], ["b"]), node("Neg", ["x"], ["c"])]
    session = corten.Session(models.build(nodes, [tensor("x")], [tensor(name) for name in "abc"]))
    a, b, c = session.run(np.ones(size, np.float32)).values()
    a[:] = 0
    assert b.max() == c.max() == -1


@pytest.mark.parametrize(
    "value", [np.ones(4), np.ones(8, np.float32)[::2], np.ones(4, ">f4"), [1.0]], ids=repr
)
def test_copy_false_raises_where_a_copy_is_needed(value):
    with pytest.raises(corten.InputError, match=r'"x".*copy=False'):
        corten.Session(models.identity()).run({"x": value}, copy=False)


@pytest.mark.parametrize("size", [0, *SIZES])
def test_out_is_filled_and_returned_and_then_left_alone(size):
    session, ones = corten.Session(models.sum_and_difference()), np.ones(size, np.float32)
    target = np.zeros(size, np.float32)
    for _ in range(3):
        session.run([ones, ones])
        result = session.run([ones, ones], out={"sum": target})
    session.run([ones * 5, ones])
    assert result["sum"] is target
    peer.assert_same(result, {"sum": ones * 2, "difference": ones * 0})


@pytest.mark.parametrize("size", SIZES)
def test_out_may_be_an_input(size):
    session, a = corten.Session(models.sum_and_difference()), np.full(size, 5, np.float32)
    result = session.run([a, np.ones_like(a)], out={"sum": a})
    assert (result["sum"].min(), result["difference"].max()) == (6, 4)


def test_out_for_outputs_that_the_engine_cannot_write():
    target = np.zeros(2, np.float32)
    corten.Session(models.pass_through()).run(np.float32([1, 2]), out={"x": target})
    assert target.tolist() == [1, 2]
    words = np.empty(1, object)
    corten.Session(models.identity(object)).run({"x": ["a"]}, out={"y": words})
    assert words.tolist() == ["a"]


SHARED = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"sum": np.zeros(8, np.float32)[::2]}, "C-contiguous"),
        ({"sum": np.zeros(4)}, "got float64"),
        ({"sum": np.zeros(4, ">f4")}, "got >f4"),
        ({"sum": np.zeros(3, np.float32)}, "shape"),
        ({"sum": np.zeros(5, np.float32)}, "shape"),
        ({"sum": np.zeros((2, 2), np.float32)}, r"got float32 \[2, 2\]"),
        ({"sum": np.frombuffer(bytes(16), np.float32)}, "read-only"),
        ({"sum": [0, 0, 0, 0]}, "a list"),
        ({"summ": SHARED}, 'did you mean "sum"'),
        ({"sum": SHARED, "difference": SHARED}, "shares memory"),
        (SHARED, "must map"),
    ],
)
def test_a_bad_out_is_refused(out, message):
    session, ones = corten.Session(models.sum_and_difference()), np.ones(4, np.float32)
    with pytest.raises(corten.InputError, match=message):
        session.run([ones, ones], out=out)
    assert session.run([ones, ones])["sum"].tolist() == [2] * 4


def test_runs_leak_nothing():
    child.run("""
        good = [(corten.Session(model), inputs) for model, inputs in [
            (models.small_mlp(), {"x": models.rows(1, 32)}),
            (models.small_mlp(), {"x": [[0.5] * 32]}),
            (models.zipmap(["a", "b"]), {"x": models.rows(2, 2)}),
            (models.identity(object), {"x": ["a long enough string to be on the heap"]}),
        ]]
        gather = corten.Session(models.gather())
        def churn(times):
            for _ in range(times):
                for session, inputs in good:
                    session.run(inputs, timeout=60)
                raises(corten.RunError, gather.run, {"x": [9]}, timeout=60)
                raises(corten.InputError, gather.run, {"x": [0.5]}, timeout=60)
            return megabytes()
        assert -churn(5_000) + churn(40_000) < 1.5
    """)
