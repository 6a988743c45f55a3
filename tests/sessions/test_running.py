import logging
import pickle
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corten
import models
import peer
import real_models
from models import node, tensor, weight

A, B = np.float32([5, 7]), np.float32([1, 2])
BOTH = {"sum": A + B, "difference": A - B}


@pytest.fixture
def session():
    return corten.Session(models.sum_and_difference())


@pytest.mark.parametrize("inputs", [{"b": B, "a": A}, [A, B], (A, B)], ids=type)
def test_inputs_by_name_or_in_order(session, inputs):
    peer.assert_same(session.run(inputs), BOTH)


@pytest.mark.parametrize(
    ("outputs", "names"),
    [
        (["difference", "sum"], ["difference", "sum"]),
        (("sum", "sum"), ["sum"]),
        ("difference", ["difference"]),
    ],
)
def test_chosen_outputs_come_in_the_order_asked(session, outputs, names):
    peer.assert_same(session.run([A, B], outputs), {name: BOTH[name] for name in names})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"a": A},), r'input "b" is missing; it must be float32 \[n\]'),
        (({},), 'inputs "a", "b" are missing'),
        (({"a": A, "b": B, "c\0": A},), r'no input "c\\0"'),
        (({"a": A, "B": B},), 'no input "B"; did you mean "b"'),
        (({0: A},), "names must be str"),
        ((A,), r'takes 2 inputs \("a", "b"\), got 1'),
        (([A, B, B],), "got 3"),
        (([[1, 2], [3, 4]],), r'use a mapping: \{"a": \.\.\.\}'),
        ((1.5,), "use a mapping"),
        (([A, B], ["summ"]), 'did you mean "sum"'),
        (([A, B], []), "no outputs"),
        ((None, {"a": A, "b": B}), r"the order is run\(inputs, outputs\)"),
        ((["sum"], {"a": A, "b": B}), r"the order is run\(inputs, outputs\)"),
        (([A, B[None]],), r'"b" must be float32 \[n\], got float32 \[1, 2\]'),
    ],
)
def test_a_wrong_call_is_explained_and_the_session_goes_on(session, arguments, message):
    session.run([A, B])
    with pytest.raises(corten.InputError, match=message):
        session.run(*arguments)
    peer.assert_same(session.run([A, B]), BOTH)


REUSED = corten.Session(models.sum_and_difference())
CALLS = st.tuples(
    st.sampled_from([0, 1, 2, 2000]), st.sampled_from([None, ["sum"], ["difference"]])
)


@given(st.lists(st.tuples(CALLS, st.booleans()), max_size=30))
def test_no_call_is_affected_by_those_before_it(calls):
    for step, ((size, outputs), broken) in enumerate(calls):
        a = np.arange(size, dtype=np.float32) + step
        if broken:
            with pytest.raises(corten.InputError):
                REUSED.run({"a": a}, outputs)
        else:
            expected = {"sum": a + 2 * a, "difference": a - 2 * a}
            expected = {name: expected[name] for name in outputs or expected}
            peer.assert_same(REUSED.run([a, 2 * a], outputs), expected)


def test_an_output_whose_shape_depends_on_the_data():
    model = models.build([node("NonZero", ["x"], ["y"])], [tensor("x")], [tensor("y", np.int64)])
    session = corten.Session(model)
    for count in [1, 1, 1, 3, 0, 2]:
        assert session.run(np.float32(np.arange(3) < count))["y"].shape == (1, count)


def test_an_engine_failure_keeps_its_text_and_is_not_also_logged(caplog):
    session = corten.Session(models.gather())
    with pytest.raises(corten.RunError, match="out of data bounds"):
        session.run({"x": [3]})
    assert session.run({"x": [2]})["y"].tolist() == [30]
    assert not caplog.records


def test_asking_for_more_memory_than_exists_is_an_error():
    session = corten.Session(models.sum_of_ones())
    with pytest.raises(corten.RunError, match=r"(?i)alloc"):
        session.run({"n": [2**48]})
    assert session.run({"n": [2]})["y"] == 1


def test_overridable_initializers_may_be_fed():
    inputs = [tensor("x", shape=[1]), tensor("w", shape=[1])]
    nodes, weights = [node("Mul", ["x", "w"], ["y"])], [weight("w", [2], np.float32)]
    session = corten.Session(models.build(nodes, inputs, [tensor("y")], weights))
    assert session.input_names == ["x"]
    assert [(w.name, w.shape) for w in session.overridable_initializers] == [("w", (1,))]
    for _ in range(3):
        assert session.run({"x": [3], "w": [5]})["y"] == 15
        assert session.run({"x": [3]})["y"] == 6


def test_terminate_stops_a_run_from_another_thread_until_undone():
    session, options = corten.Session(models.counter()), corten.RunOptions()
    threading.Timer(0.05, options.terminate).start()
    for count in (2**60, 1):
        with pytest.raises(corten.RunTerminated):
            session.run({"n": count}, options=options)
    assert options.terminated
    options.unterminate()
    assert session.run({"n": 3}, options=options)["y"] == 3


def test_terminated_options_stop_even_the_quickest_run(session):
    options = corten.RunOptions()
    for _ in range(100):
        session.run([A, B], options=options)
    options.terminate()
    with pytest.raises(corten.RunTerminated):
        session.run([A, B], options=options)


def test_timeout():
    session, start = corten.Session(models.counter()), time.perf_counter()
    for timeout in (0.05, 0, -1):
        with pytest.raises(corten.RunTimeout):
            session.run({"n": 2**60}, timeout=timeout)
    assert time.perf_counter() - start >= 0.05
    for timeout in (60, 1e300, float("inf")):
        assert session.run({"n": 3}, timeout=timeout)["y"] == 3
    with pytest.raises(corten.ConfigError, match="nan"):
        session.run({"n": 3}, timeout=float("nan"))


def test_run_options_reach_the_engine_and_its_records_reach_logging(session, caplog):
    options = corten.RunOptions(tag="100% mine", log_level="verbose")
    with caplog.at_level(logging.DEBUG, "corten"), pytest.raises(corten.RunError):
        corten.Session(models.gather()).run({"x": [9]}, options=options)
    assert any("100% mine" in record.getMessage() for record in caplog.records)
    assert {record.name for record in caplog.records} == {"corten"}

    options.config_entries = {"memory.enable_memory_arena_shrinkage": "nonsense"}
    with pytest.raises(corten.RunError, match="nonsense"):
        session.run([A, B], options=options)
    with pytest.raises(corten.ConfigError, match='did you mean "tag"'):
        corten.RunOptions(tags="x")


def test_close(session):
    with session:
        assert not session.closed
    session.close()
    for use in (lambda: session.run([A, B]), lambda: pickle.dumps(session)):
        with pytest.raises(corten.Closed):
            use()
    assert session.closed
    assert session.input_names == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "also"),
    [
        (corten.InputError, ValueError),
        (corten.ConfigError, ValueError),
        (corten.ModelNotFound, FileNotFoundError),
        (corten.ModelNotFound, corten.ModelError),
        (corten.ProviderError, RuntimeError),
        (corten.DownloadError, OSError),
        (corten.RunTerminated, corten.RunError),
        (corten.RunTimeout, TimeoutError),
        (corten.RunTimeout, RuntimeError),
        (corten.Overloaded, RuntimeError),
        (corten.Closed, RuntimeError),
    ],
)
def test_errors_have_their_bases_and_pickle(kind, also):
    error = pickle.loads(pickle.dumps(kind("why")))
    assert (type(error), str(error)) == (kind, "why")
    assert isinstance(error, also)
    assert isinstance(error, corten.Error)


@pytest.mark.parametrize("name", real_models.NAMES)
def test_real_models_give_the_peers_outputs(name):
    path, inputs = real_models.path(name), real_models.inputs(name)
    session, expected = corten.Session(path), peer.outputs(path, inputs)
    exact = corten.Session(path, kernels="engine")
    for _ in range(3):
        peer.assert_same(session.run(inputs), expected, real_models.rounding(name))
        peer.assert_same(exact.run(inputs), expected)


def test_quick_runs_of_many_shapes_in_turn_heed_their_options():
    session, options = corten.Session(models.small_mlp(), intra_threads=1), corten.RunOptions()
    feeds = [{"x": models.rows(count, 32, count)} for count in range(1, 9)]
    expected = [session.run(feed) for feed in feeds]
    peer.assert_close(expected, [peer.outputs(models.small_mlp(), feed) for feed in feeds])
    for _ in range(300):
        peer.assert_same([session.run(feed, options=options) for feed in feeds], expected)
    options.terminate()
    with pytest.raises(corten.RunTerminated):
        session.run(feeds[0], options=options)
