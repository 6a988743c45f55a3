"""Random graphs give what the engine gives, whether the kernels claim them or only nearly do."""

import numpy as np
import pytest

import corten
import models
import peer
import spellings
from agreement import check, outcome
from spellings import Graph, fused

pytestmark = pytest.mark.usefixtures("level", "never_falls_back")


def test_every_spelling_of_an_encoder_is_claimed_whole():
    for seed in range(100):
        g, output = spellings.encoder(seed, heads=1 + seed % 3, size=(17, 16, 24, 40)[seed % 4])
        assert check(g, output), seed
        ours, left = fused(g.build(output), g.feed)
        assert (ours.count("Attention"), ours.count("Norm")) == (1, 2), seed
        assert not left & {"MatMul", "Gemm", "Transpose", "Softmax", "Erf", "Tanh", "Div"}, seed


@pytest.mark.parametrize("miss", spellings.NORM_MISSES)
def test_near_misses_of_a_norm(miss):
    for seed in range(30):
        g = Graph(seed, (13, 18)[seed % 2])
        x = spellings.linear(g, g.input(g.noise(6, 6, 6)), 6, 6)
        assert check(g, spellings.norm(g, x, 6, miss)), seed


@pytest.mark.parametrize("miss", [None, *spellings.ATTENTION_MISSES])
def test_attention_and_its_near_misses(miss):
    for seed in range(40):
        g = Graph(seed, (11, 14, 23)[seed % 3])
        batch, heads, size = g.pick(1, 3), g.pick(1, 2), g.pick(1, 7, 16, 32)
        queries, keys, past = g.pick(1, 4, 50), g.pick(1, 9, 70), g.pick(0, 0, 5)
        sources = [g.input(g.noise(batch, count, heads * size)) for count in (queries, keys, keys)]
        shape = [g.pick(1, size) for size in (batch, heads, queries)]
        bias = g.noise(*shape, keys + past)
        bias[g.rng.random(bias.shape) < 0.2] = g.pick(-np.inf, -1e4, 0)
        mask = g.either(bias) if g.pick(True, False) else None
        output = spellings.attention(g, sources, heads, size, mask, miss, past)
        assert check(g, output), seed
        assert miss or fused(g.build(output), g.feed)[0] == ["Attention"], seed


def test_attention_on_any_broadcast_of_its_inputs():
    valid = 0
    for seed in range(300):
        g = Graph(seed)
        sizes = {axis: g.pick(*[1, 2, 3, 17] * 3, 0) for axis in "abqkdv"}

        def tensor(last_two, g=g, sizes=sizes):
            axes = [g.pick(sizes[axis], 1) for axis in "ab"][g.pick(0, 0, 1, 2) :]
            return g.noise(*axes, *(g.pick(*[sizes[axis]] * 9, 1) for axis in last_two))

        scores = g.MatMul(g.input(tensor("qd")), g.input(tensor("dk")))
        masked = g.pick(
            lambda g=g, scores=scores: g.Add(scores, g.input(tensor("qk"))),
            lambda g=g, scores=scores: g.Where(g.input(tensor("qk") > -1), scores, -np.inf),
            lambda g=g, scores=scores: g.Mul(g.Tanh(g.Div(scores, 5.0)), 5.0),
        )()
        result = g.MatMul(g.Softmax(masked), g.input(tensor("kv")))
        valid += check(g, g.pick(result, result, g.Transpose(result, perm=g.rng.permutation(4))))
    assert valid > 100


def test_the_attention_operator_with_shared_heads_and_each_mask():
    for seed in range(80):
        g = Graph(seed, 23)
        shared, queries, keys = g.pick(1, 2, 4), g.pick(1, 6), g.pick(6, 19)
        inputs = [
            g.noise(2, 4, queries, 8),
            g.noise(2, shared, keys, 8),
            g.noise(2, shared, keys, 3),
        ]
        keep = g.rng.random(g.pick((queries, keys), (2, 1, queries, keys))) < g.pick(0.1, 0.8)
        bias = np.where(keep, 0, g.pick(-np.inf, -1e4)).astype(np.float32)
        inputs += g.pick([], [keep], [bias])
        scale = g.pick({}, {"scale": 0.1}, {"softcap": 2.0})
        output = g.Attention(*map(g.input, inputs), is_causal=g.pick(0, 1), **scale)
        assert check(g, output), seed
        assert fused(g.build(output), g.feed)[0] == ["Attention"] * ("softcap" not in scale), seed


def test_keys_that_heads_share_by_expansion():
    g = Graph()
    queries, keys, values = (g.input(g.noise(2, heads, 60, 16)) for heads in (6, 2, 2))
    keys, values = (
        g.Reshape(g.Expand(g.unsqueeze(it, 2), [2, 2, 3, 60, 16]), [2, 6, 60, 16])
        for it in (keys, values)
    )
    output = g.MatMul(g.Softmax(g.MatMul(queries, g.Transpose(keys, perm=(0, 1, 3, 2)))), values)
    assert check(g, output)
    assert fused(g.build(output), g.feed) == (["Attention"], set())


def test_a_chain_of_moves_that_needs_a_copy():
    for seed in range(60):
        g = Graph(seed)

        def shuffled(g=g):
            x = g.input(g.noise(2, 3, 4, 6))
            for _ in range(2):
                x = g.Transpose(x, perm=g.rng.permutation(4))
                x = g.Reshape(x, g.input(g.rng.permutation([2, 3, 4, 6])))
            return g.Reshape(x, [2, 2, 6, 6])

        assert check(g, g.MatMul(g.Softmax(g.MatMul(shuffled(), shuffled())), shuffled())), seed


def test_gemm_in_all_its_forms():
    for seed in range(150):
        g = Graph(seed, (11, 21)[seed % 2])
        rows, depth, width = (g.pick(1, 2, 7, 33, 70) for _ in range(3))
        across, down = g.pick(0, 0, 1), g.pick(0, 1)
        x = g.input(g.noise(*(rows, depth)[:: 1 - 2 * across]))
        addend = g.pick(None, (), (1,), (width,), (1, width), (rows, 1), (rows, width))
        more = [] if addend is None else [g.either(g.noise(*addend))]
        factors = {"alpha": g.pick(1.0, -0.5), "beta": g.pick(1.0, 0.0, 2.0)}
        weights = g.noise(*(depth, width)[:: 1 - 2 * down])
        y = g.Gemm(x, weights, *more, transA=across, transB=down, **factors)
        y = g.pick(y, g.Reshape(y, g.pick([-1], [1, rows, width], [width, rows])))
        assert check(g, g.Tanh(g.Mul(y, 0.1))), seed


def random_chain(g, values, shape):
    def operand():
        sizes = [g.pick(size, 1) for size in (g.pick(1, 1, 1, 2), *shape)]
        return g.noise(*sizes[g.rng.integers(len(sizes) + 1) :])

    for _ in range(g.rng.integers(1, 9)):
        a, b = g.pick(*values[-2:]), g.pick(*values, *values, None) or g.either(operand())
        op = g.pick(
            *("Add", "Sub", "Mul", "Div", "Max", "Min", "Where", "Clip", "Pow", "Sqrt", "Gelu"),
            *("Abs", "Neg", "Erf", "Tanh", "Sigmoid", "Relu", "LeakyRelu", "Softplus", "Sin"),
        )
        match op:
            case "Add" | "Sub" | "Mul" | "Max" | "Min":
                values.append(g.commuted(op, a, b))
            case "Div":
                values.append(g.Div(a, g.Add(g.Abs(b), 0.5)))
            case "Where":
                values.append(g.Where(g.either(operand() > 0), a, b))
            case "Clip":
                values.append(g.Clip(a, *g.pick((-0.5, 1.0), (0.0,), ("", 0.3), (1.0, -1.0))))
            case "Pow":
                values.append(g.Pow(g.Tanh(a), g.pick(2.0, 3.0, 2, 4.0, [[[[[2.0]]]]])))
            case "Sqrt":
                values.append(g.Reciprocal(g.Sqrt(g.Add(g.Abs(a), 0.1))))
            case "Gelu":
                values.append(spellings.gelu(g, a))
            case _:
                values.append(getattr(g, op)(a))
    return values[-1]


def test_random_chains_between_products():
    for seed in range(400):
        g = Graph(seed)
        stack, width = g.pick((), (5,), (2, 3), (0, 2), (130,)), g.pick(1, 3, 16, 40, 72)
        values = [g.input(g.noise(*stack, width))]
        for _ in range(g.pick(1, 2, 3)):
            values.append(spellings.linear(g, values[-1], width, width))
            if g.pick(0, 0, 1):
                values.append(g.Reshape(values[-1], g.Shape(values[-1])))
            random_chain(g, values, (*stack, width))
        # The sum keeps a chain that cancels from being judged by its rounding alone.
        ends = {g.Add(it, np.full(width, 5.5)) for it in (values[-1], g.pick(*values[1:]))}
        assert check(g, *sorted(ends)), seed
        if seed % 4 == 0:
            model = g.build(*sorted(ends))
            peer.assert_same(outcome(model, g.feed, cache=True), outcome(model, g.feed))


def test_inputs_that_do_not_fit_are_errors():
    g = Graph()
    y = g.Add(g.MatMul(g.input(g.noise(2, 4), "x"), g.noise(4, 9)), g.input(g.noise(2, 9), "z"))
    session = corten.Session(g.build(y))
    for x, z, words in [((2, 5), (2, 9), "cannot multiply"), ((2, 4), (3, 9), "cannot broadcast")]:
        with pytest.raises(corten.Error, match=words):
            session.run({"x": g.noise(*x), "z": g.noise(*z)})


@pytest.mark.parametrize("external", [False, True])
def test_branches_and_loops_with_weights_from_outside(tmp_path, external):
    def body(name, op, *more):
        nodes = [
            models.node("MatMul", [more[-1].name if more else "x", "w"], [f"{name}_product"]),
            models.node("Mul", [f"{name}_product", "half"], [f"{name}_scaled"]),
            models.node(op, [f"{name}_scaled"], [name]),
            *[models.node("Identity", ["go"], ["again"])] * bool(more),
        ]
        ends = [*[models.tensor("again", bool, [])] * bool(more), models.tensor(name)]
        return models.helper.make_graph(nodes, name, more, ends)

    state = models.tensor("step", np.int64, []), models.tensor("go", bool, []), models.tensor("h")
    nodes = [
        models.node(
            "If", ["c"], ["y"], then_branch=body("a", "Tanh"), else_branch=body("b", "Erf")
        ),
        models.node("Loop", ["n", "", "y"], ["z"], body=body("next", "Tanh", *state)),
    ]
    # The bool leaves the floats unaligned in an external file.
    weights = [("unused", [True], bool), ("w", models.rows(64, 64) / 8, "f4"), ("half", 0.5, "f4")]
    ends = [models.tensor("x", shape=["n", 64]), models.tensor("c", bool, [])], [models.tensor("z")]
    model = models.build(nodes, *ends, [models.weight(*it) for it in [*weights, ("n", 3, "i8")]])
    source = models.save_with_external_weights(model, tmp_path / "m.onnx") if external else model
    for choice, cache in [(True, False), (False, True)]:
        feed = {"x": models.rows(3, 64), "c": np.array(choice)}
        ours = corten.Session(source, cache=cache).run(feed)
        peer.assert_close(ours, peer.outputs(model, feed))
        assert fused(source, feed, cache=cache)[0] == ["Linear"] * 4


def test_a_product_with_one_hot_rows_is_a_lookup():
    for seed in range(60):
        g = Graph(seed)
        depth, dtype = g.pick(2, 40), g.pick(np.int32, np.int64)
        ids = g.rng.integers(-2, depth + 2, (*g.pick((5,), (2, 70), (0,)), g.pick(1, 1, depth)))
        keys = g.pick(np.arange(depth), g.rng.integers(0, depth, depth))
        g.weights.append(models.weight("keys", keys.reshape(*g.pick((), (1, 1, 1)), depth), dtype))
        rows = g.Cast(g.commuted("Equal", g.input(ids.astype(dtype)), "keys"), to=1)
        output = g.Tanh(spellings.linear(g, rows, depth, g.pick(1, 20)))
        assert check(g, output), seed
        assert fused(g.build(output), g.feed)[0][-1] == "Lookup", seed


def test_a_graph_that_folds_to_nothing():
    g = Graph()
    assert check(g, g.MatMul(g.noise(2, 3), g.noise(3, 4)))
