"""Each answer is what the request would get alone."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node as node

import corten
import models
import real_models
from batching.crowd import RAGGED, assert_close, assert_each_as_alone, gather, ragged

AXIS_1 = [models.weight("axis", [1], np.int64)]


def rows(count, width=4, size=1):
    return [{"x": models.rows(size, width, seed)} for seed in range(count)]


def in_threads(batcher, requests):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(batcher.run, requests))


@pytest.mark.parametrize(
    "serve",
    [gather, in_threads, lambda it, requests: list(it.map(requests))],
    ids=["async", "threads", "map"],
)
def test_requests_merge_through_each_call(serve):
    session = corten.Session(models.large_mlp())
    batcher, requests = (
        corten.Batcher(session),
        [{"x": models.rows(1 + seed % 3, 512, seed)} for seed in range(1500)],
    )
    answers = serve(batcher, requests)
    assert_each_as_alone(session, requests, answers)
    assert all(answer["y"].base is None and answer["y"].flags.writeable for answer in answers)
    stats = batcher.stats()
    assert (stats.requests, stats.rows, stats.merging_off, stats.padding_waste) == (
        1500,
        3000,
        None,
        0,
    )
    assert stats.batches < 1200
    assert min(stats.checks, stats.queue_time, stats.run_time) > 0


@pytest.mark.parametrize("name", list(models.small_models()))
def test_the_quickest_models_merge_on_the_loop(name):
    model, row = models.small_models()[name]
    session = corten.Session(model)
    batcher = corten.Batcher(session)
    requests = [
        {key: models.rows(*it.shape, seed + at) for at, (key, it) in enumerate(row.items())}
        for seed in range(64)
    ]
    for _ in range(20):
        assert_each_as_alone(session, requests, gather(batcher, requests))
    assert batcher.stats().merging_off is None
    assert batcher.stats().batches < 640


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 6)), min_size=1, max_size=40),
    st.sampled_from([np.float32, np.int8, object]),
    st.sampled_from([0, 1]),
)
def test_any_sizes_types_and_batch_axis_split_back(sizes, dtype, axis):
    shape = ["batch", "length", 2] if axis == 0 else ["length", "batch", 2]
    batcher = corten.Batcher(
        corten.Session(models.identity(dtype, shape)),
        pad={"x": "-" if dtype is object else -1},
        axes={"x": axis, "y": axis},
        max_batch_size=6,
    )
    rng = np.random.default_rng(0)
    arrays = [rng.integers(1, 99, (*size[:: 1 - 2 * axis], 2)) for size in sizes]
    arrays = [
        it.astype(str).astype(object) if dtype is object else it.astype(dtype) for it in arrays
    ]
    for array, answer in zip(arrays, gather(batcher, arrays), strict=True):
        np.testing.assert_array_equal(answer["y"], array, strict=True)
    assert batcher.stats().merging_off is batcher.stats().padding_off is None


def test_ragged_minilm_comes_back_at_each_length():
    session = corten.Session(real_models.path("MiniLM"))
    batcher = corten.Batcher(session, pad=real_models.PAD, max_batch_size=8)
    requests = [real_models.tokens(5 + seed % 40, seed=seed) for seed in range(100)]
    answers = list(batcher.map(requests))
    assert_each_as_alone(session, requests, answers)
    stats = batcher.stats()
    assert stats.merging_off is stats.padding_off is None
    assert stats.batches < 75
    assert 0 < stats.padding_waste < 0.3


def test_only_equal_shapes_shared_values_and_outputs_merge():
    nodes = [node("Mul", ["x", "k"], ["y"]), node("Neg", ["x"], ["z"])]
    ends = (
        [models.tensor("x", shape=RAGGED), models.tensor("k", shape=[])],
        [models.tensor(it, shape=RAGGED) for it in "yz"],
    )
    session = corten.Session(models.build(nodes, *ends))
    batcher = corten.Batcher(session, max_batch_size=16)
    calls = [
        ({"x": models.rows(1, 2 + n % 2, n), "k": n % 3}, [None, ["z"], ["z", "y"]][n % 5 % 3])
        for n in range(900)
    ]

    async def main():
        return await asyncio.gather(*itertools.starmap(batcher.run_async, calls))

    for call, answer in zip(calls, asyncio.run(main()), strict=True):
        assert_close(answer, session.run(*call))
    assert batcher.stats().batches < 800


def test_an_axis_that_names_do_not_settle_needs_trim():
    session = corten.Session(models.rowwise(node("Relu", ["x"], ["y"]), shape=[None, None]))
    with pytest.raises(corten.ConfigError, match=r'trim=\{"y": \{1: "x"\}\}'):
        corten.Batcher(session, pad={"x": 0})
    trim = {"y": {-1: "x"}}
    batcher = corten.Batcher(
        session, pad={"x": 0}, trim=trim, max_batch_size=2, max_delay=0.05, verify=False
    )
    for seed in range(30):
        pair = [{"x": models.rows(1, length, seed)} for length in (3, 4)]
        assert_each_as_alone(session, pair, gather(batcher, pair))
    assert batcher.stats().padding_waste > 0


def test_a_fixed_axis_is_not_cut_because_it_has_the_padded_size():
    nodes = [node("ReduceSum", ["x", "axis"], ["sum"]), node("Concat", ["sum"] * 4, ["y"], axis=1)]
    session = corten.Session(
        models.rowwise(*nodes, weights=AXIS_1, shape=RAGGED, out_shape=["batch", 4])
    )
    batcher = corten.Batcher(session, pad={"x": 0}, max_batch_size=2, max_delay=0.05, verify=False)
    requests = [{"x": models.rows(1, 3 + seed % 2, seed)} for seed in range(60)]
    for pair in zip(requests[::2], requests[1::2], strict=True):
        assert_each_as_alone(session, pair, gather(batcher, pair))
    assert batcher.stats().padding_waste > 0


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (lambda: real_models.path("MiniLM int8"), "DynamicQuantizeLinear"),
        (lambda: real_models.path("Piper"), "random"),
        (
            lambda: models.rowwise(node("ReduceMax", ["x"], ["m"]), node("Min", ["x", "m"], ["y"])),
            "ReduceMax",
        ),
        (
            lambda: models.rowwise(
                node("ReduceMean", ["x", "all"], ["m"]),
                node("Sub", ["x", "m"], ["y"]),
                weights=[models.weight("all", [0, 1], np.int64)],
            ),
            "ReduceMean",
        ),
        (lambda: models.identity(shape=[1, 4]), "batch axis is fixed"),
    ],
)
def test_the_graph_is_screened(source, why, caplog):
    assert why in corten.Batcher(corten.Session(source())).stats().merging_off
    assert caplog.text.count("will not merge") == 1


MIXING = {
    "softmax": ([node("Softmax", ["x"], ["y"], axis=0)], []),
    "running sum": ([node("CumSum", ["x", "zero"], ["y"])], [models.weight("zero", 0, np.int64)]),
    "mean": (
        [
            node("Transpose", ["x"], ["t"]),
            node("ReduceMean", ["t", "axis"], ["m"]),
            node("Transpose", ["m"], ["r"]),
            node("Add", ["x", "r"], ["y"]),
        ],
        AXIS_1,
    ),
    "one row only": (
        [node("Reshape", ["x", "shape"], ["r"]), node("Add", ["r", "x"], ["y"])],
        [models.weight("shape", [1, 4], np.int64)],
    ),
}


@pytest.mark.parametrize("kind", MIXING)
def test_rows_that_mix_are_found_before_any_answer_is_wrong(kind, caplog):
    nodes, weights = MIXING[kind]
    session = corten.Session(models.rowwise(*nodes, weights=weights))
    batcher = corten.Batcher(session, max_batch_size=16)
    for requests in ([{"x": np.zeros((1, 4), "f4")}] * 200, rows(1) * 200, rows(200), rows(200)):
        assert_each_as_alone(session, requests, gather(batcher, requests))
    assert batcher.stats().merging_off
    assert batcher.stats().alone["merging is off"] > 300
    assert caplog.text.count("stopped merging") == 1


def test_sampling_finds_mixing_that_starts_later():
    nodes = [node("Relu", ["x"], ["positive"]), node("CumSum", ["positive", "zero"], ["y"])]
    batcher = corten.Batcher(
        corten.Session(models.rowwise(*nodes, weights=MIXING["running sum"][1])), max_batch_size=8
    )
    gather(batcher, [-abs(it["x"]) for it in rows(500)])
    assert batcher.stats().merging_off is None
    gather(batcher, rows(2000))
    assert '"y" differs' in batcher.stats().merging_off


def test_padding_that_changes_answers_stops_and_plain_merging_goes_on(caplog):
    session = corten.Session(models.rowwise(node("Softmax", ["x"], ["y"]), shape=RAGGED))
    batcher = corten.Batcher(session, pad={"x": 0}, max_batch_size=16, max_delay=0.005)
    equal, unequal = rows(200), ragged(60)
    for requests in (equal, unequal, equal):
        assert_each_as_alone(session, requests, gather(batcher, requests))
    stats = batcher.stats()
    assert (stats.merging_off, "when padded" in stats.padding_off) == (None, True)
    assert stats.batches < 250
    assert caplog.text.count("stopped padding") == 1


def test_verify_false_takes_the_users_word():
    session = corten.Session(models.rowwise(*MIXING["softmax"][0]))
    batcher = corten.Batcher(session, verify=False, max_batch_size=4, max_delay=5)
    assert sum(answer["y"] for answer in gather(batcher, rows(4))) == pytest.approx(np.ones((1, 4)))
    assert batcher.stats()[:4] == (4, 1, 4, 0)


@pytest.mark.parametrize(
    ("model", "batches"),
    [
        (models.small_mlp(), 13),
        (models.classifier("logistic", True), 13),
        (models.rowwise(*MIXING["softmax"][0], shape=["n", 32]), 1),
    ],
    ids=["split", "maps", "whole"],
)
def test_a_large_request_is_split_if_its_rows_are_independent(model, batches):
    session, x = corten.Session(model), models.rows(100, 32)
    batcher = corten.Batcher(session, max_batch_size=8)
    assert_close(batcher.run(x), session.run(x))
    assert batcher.stats()[:3] == (1, batches, 100)


def test_a_model_that_gains_nothing_is_seldom_merged():
    batcher = corten.Batcher(corten.Session(real_models.path("magika")))
    requests = [
        np.random.default_rng(seed).integers(0, 256, (1, 2048), np.int32) for seed in range(300)
    ]
    assert len(list(batcher.map(requests))) == 300
    assert batcher.stats().batches > 60


def test_a_lone_request_waits_only_for_max_delay():
    session = corten.Session(models.small_mlp())
    for delay in (0, 0.3):
        start = time.perf_counter()
        corten.Batcher(session, max_delay=delay).run(models.rows(1, 32))
        assert delay <= time.perf_counter() - start < delay + 0.25


def test_an_odd_length_is_not_starved():
    session = corten.Session(real_models.path("MiniLM"))
    batcher, order = corten.Batcher(session, pad=real_models.PAD), []

    async def client(length):
        await batcher.run_async(real_models.tokens(length, seed=len(order)))
        order.append(length)

    async def main():
        await asyncio.gather(*map(client, [8] * 5 + [40] + [8] * 400))

    asyncio.run(main())
    assert order.index(40) < 200
