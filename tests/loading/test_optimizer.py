"""The engine's optimizer changes no result, and keeps the fusions that are right."""

import collections

import numpy as np
import onnx
import pytest

import child
import corten
import corten.compat
import near_misses
import peer
import real_models

DISABLED = "optimization.disable_specified_optimizers"
SQUARE = np.float32([[1, 2, 4], [8, 3, 1], [0, 5, 9]])


def transposed_times_vector(g):
    matrix = g.Transpose(g.input(np.float32([[1, 2, 3], [4, 5, 6]])), perm=[1, 0])
    return g.MatMul(matrix, g.input(np.float32([1, 10]))), [41, 52, 63]


def norm_that_drops_its_axis(g):
    x = g.input(SQUARE)
    centered = g.Sub(x, g.mean(x, keepdims=0))
    root = g.Sqrt(g.Add(g.mean(g.Pow(centered, 2.0), keepdims=0), 1e-5))
    y = g.Add(g.Mul(g.Div(centered, root), [2.0] * 3), [1.0] * 3)
    centered = SQUARE - SQUARE.mean(-1)
    return y, centered / np.sqrt((centered**2).mean(-1) + 1e-5) * 2 + 1


def integer_reciprocal(g):
    return g.Mul(g.Div(1, g.input([2, 3, 1])), g.input([10, 9, 7])), [0, 0, 7]


def reshaped_shape(g):
    shape = g.Reshape(g.input([[1, 9]]), [2])
    y = g.Reshape(g.input(SQUARE), shape)
    g.described.append(near_misses.models.tensor(y, shape=[1, 9]))
    return g.Neg(y), -SQUARE.reshape(1, 9)


def plain(opset=21):
    g = near_misses.Graph(0, opsets=[opset])
    g.is_disguised, g.sizes = False, "fixed"
    return g


@pytest.mark.parametrize("place", near_misses.PLACES)
@pytest.mark.parametrize(
    "case", [transposed_times_vector, norm_that_drops_its_axis, integer_reciprocal, reshaped_shape]
)
def test_the_values_are_those_of_the_graph(case, place, caplog):
    for opset in (13, 21):
        y, expected = case(g := plain(opset))
        model = g.build(y, place=place)
        cached = [{"cache": True}] * 2
        for options in ({}, {"kernels": "engine"}, {"optimization_level": "basic"}, *cached):
            got, *_ = corten.Session(model, **options).run(g.feed).values()
            np.testing.assert_allclose(got, expected, 1e-5)
        got, *_ = corten.compat.InferenceSession(model).run(None, g.feed)
        np.testing.assert_allclose(got, expected, 1e-5)
    assert "optimization level" not in caplog.text


@pytest.mark.parametrize("family", near_misses.FAMILIES)
def test_random_graphs_give_the_same_with_optimization_off(family):
    code = f"import near_misses; print(near_misses.compare({family!r}, range(150)))"
    # A graph that loads only with less optimization gives a warning.
    assert int(child.run(code, quiet=False)) > 50


def test_graphs_that_a_wider_search_found():
    child.run("""
        import near_misses
        found = {"scaled_product": [1176], "gelu": [372, 730], "moves": [750], "convolution": [968]}
        assert sum(near_misses.compare(*family) for family in found.items()) == 5
    """)


def test_a_picture_too_small_for_a_pool_is_refused_and_no_other():
    child.run("""
        import near_misses
        refused = 0
        for seed in range(60):
            g = near_misses.Graph(seed, opsets=[21])
            g.is_disguised, is_last = False, seed % 2
            y = g.Transpose("x", perm=[0, 3, 1, 2]) if is_last else "x"
            for _ in range(g.pick(1, 2)):
                edge = g.pick({}, {"pads": [1, 0, 0, 1]}, {"auto_pad": "SAME_UPPER"})
                y = g.Conv(y, g.constant(np.ones((16, 16, 3, 3), "f4")), strides=[g.pick(1, 2), 1], **edge)
                y = g.pick(g.Relu, lambda y: g.Add(y, g.Sigmoid(y)))(y)
                pool = g.pick(g.MaxPool, g.AveragePool)
                y = pool(y, kernel_shape=[g.pick(2, 3, 5), 2], strides=[g.pick(1, 2, 3), 1], ceil_mode=g.pick(0, 1))
            g.inputs.append(models.tensor("x", shape=[1, "h", 12, 16] if is_last else [1, 16, "h", 12]))
            plain, usual = (corten.Session(g.build(y), optimization_level=it) for it in ("disable", "all"))
            for height in range(1, 40):
                x = np.ones((1, height, 12, 16) if is_last else (1, 16, height, 12), "f4")
                try:
                    fits = plain.run(x)[y].size > 0
                except corten.Error:
                    fits = False
                if fits:
                    assert usual.run(x)[y].size
                else:
                    refused += "too small" in str(raises(corten.Error, usual.run, x))
        assert refused > 100
    """)


def operators(session, feed):
    session.run(feed)
    return {it.op_type for it in session.profiling_results()}


def test_the_users_own_list_of_disabled_passes_is_joined():
    y, expected = integer_reciprocal(g := plain())
    x = g.data(2, 3)
    model = g.build(y, g.Mul(x, g.Sigmoid(x)))
    for entries, is_fused in [({}, True), ({DISABLED: "QuickGeluFusion"}, False)]:
        session = corten.Session(model, kernels="engine", profiling=True, config_entries=entries)
        assert session.run(g.feed)[y].tolist() == expected
        assert ("QuickGelu" in operators(session, g.feed)) == is_fused
    theirs = corten.compat.InferenceSession(model, disabled_optimizers=["QuickGeluFusion"])
    assert theirs.run([y], g.feed)[0].tolist() == expected


def test_a_model_that_loads_only_with_less_optimization_loads():
    child.run("""
        import logging, near_misses
        logging.getLogger("corten").addHandler(handler := logging.Handler())
        logging.getLogger("corten").propagate, handler.emit = False, (records := []).append
        # Folding makes the divisor of a branch that is never taken a constant 0, which the engine refuses.
        nodes = [models.node("Sub", ["one", "one"], ["zero"]), models.node("Div", ["x", "zero"], ["a"])]
        def branch(nodes, name):
            return near_misses.helper.make_graph(nodes, name, [], [models.tensor(name, "i8")])
        choice = models.node("If", ["go"], ["y"], then_branch=branch(nodes, "a"), else_branch=branch([models.node("Neg", ["x"], ["b"])], "b"))
        ends = [models.tensor("go", bool, []), models.tensor("x", "i8")], [models.tensor("y", "i8")]
        for cache in (False, True):
            session = corten.Session(models.build([choice], *ends, [models.weight("one", 1)]), cache=cache, intra_threads=2)
            def check(session=session):
                assert session.run({"go": False, "x": [3]})["y"].tolist() == [-3]
            check(), in_fork(check), check(pickle.loads(pickle.dumps(session)))
        assert any('at optimization level "disable"' in record.getMessage() for record in records)
    """)


def saved_operators(path):
    def count(graph):
        inner = (count(it.g) for node in graph.node for it in node.attribute if it.HasField("g"))
        return sum(inner, collections.Counter(node.op_type for node in graph.node))

    return count(onnx.load(path).graph)


@pytest.mark.parametrize("name", real_models.NAMES)
def test_real_models_keep_every_fusion(name, tmp_path):
    options = peer.onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "theirs.onnx"), 3
    peer.onnxruntime.InferenceSession(real_models.path(name), options, ["CPUExecutionProvider"])
    corten.Session(real_models.path(name), optimized_model_path=tmp_path / "ours.onnx")
    assert saved_operators(tmp_path / "ours.onnx") == saved_operators(tmp_path / "theirs.onnx")
