"""Small transformer layers in the ways that exporters spell them, and near misses of those."""

import numpy as np

import corten
import models

SQRT_2, LOWEST = np.sqrt(2), np.finfo(np.float32).min


class Graph:
    """Collects nodes. `g.Add(a, 1.0)` gives the name of the sum, and makes 1.0 a constant."""

    def __init__(self, seed=0, opset=21):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.weights, self.inputs, self.feed = [], [], [], {}
        self.also_outputs = []

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [it if isinstance(it, str) else self.constant(it) for it in inputs]
            name = f"{op}{len(self.nodes)}"
            self.nodes.append(models.node(op, names, [name], name, **attributes))
            return name

        return add

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def noise(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def constant(self, value):
        value = np.asarray(value)
        dtype = {"f": np.float32, "i": np.int64, "b": bool}[value.dtype.kind]
        self.weights.append(models.weight(f"w{len(self.weights)}", value, dtype))
        return self.weights[-1].name

    def input(self, value, name=None):
        """An input of free sizes, which is fed `value`."""
        name = name or f"x{len(self.inputs)}"
        shape = [f"{name}_{axis}" for axis in range(value.ndim)]
        self.inputs.append(models.tensor(name, value.dtype, shape))
        self.feed[name] = value
        return name

    def either(self, value):
        return self.pick(self.input, self.constant)(np.asarray(value))

    def commuted(self, op, a, b):
        return getattr(self, op)(*self.pick((a, b), (b, a)))

    def build(self, *outputs):
        ends = [models.tensor(name) for name in dict.fromkeys([*outputs, *self.also_outputs])]
        return models.build(self.nodes, self.inputs, ends, self.weights, opset=self.opset)

    def mean(self, x, axis=-1, keepdims=1):
        if self.opset >= 18:
            return self.ReduceMean(x, [axis], keepdims=keepdims)
        return self.ReduceMean(x, axes=[axis], keepdims=keepdims)

    def unsqueeze(self, x, axis):
        return self.Unsqueeze(x, [axis]) if self.opset >= 13 else self.Unsqueeze(x, axes=[axis])


def fused(model, feed, **options):
    """The kernels that run the model, by name, and the operators that are left to the engine."""
    session = corten.Session(model, profiling=True, **options)
    session.run(feed)
    nodes = session.profiling_results()
    return sorted(it.op_type for it in nodes if it.fused), {
        it.op_type for it in nodes if not it.fused
    }


def linear(g, x, depth, width):
    product = g.MatMul(x, g.noise(depth, width) / depth**0.5)
    return g.pick(lambda: product, lambda: g.commuted("Add", product, g.noise(width)))()


def gelu(g, x):
    def with_erf():
        scaled = g.pick(lambda: g.Div(x, SQRT_2), lambda: g.commuted("Mul", x, 1 / SQRT_2))()
        factors = x, 0.5, g.commuted("Add", g.Erf(scaled), 1.0)
        a, b, c = (factors[at] for at in g.rng.permutation(3))
        return g.commuted("Mul", g.Mul(a, b), c)

    def with_tanh():
        inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.7978845608)
        return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))

    def whole():
        return g.Gelu(x, approximate=g.pick("none", "tanh"))

    return g.pick(with_erf, with_tanh, *[whole] * (g.opset >= 20))()


NORM_MISSES = ["axis", "dropped axis", "cube", "other input", "reversed", "wide epsilon", "read"]


def norm(g, x, width, miss=None):
    """A near miss needs an `x` whose axes are all of one size."""
    kind = g.pick("layer", "rms", *["operator"] * (g.opset >= 17 and miss in (None, "axis")))
    if kind == "operator" and miss:
        return g.LayerNormalization(x, g.noise(width, width), axis=-2)
    if kind == "operator" and g.opset >= 23 and g.pick(True, False):
        return g.RMSNormalization(x, g.noise(width), epsilon=1e-3)
    if kind == "operator":
        return g.LayerNormalization(x, *g.noise(g.pick(1, 2), width), epsilon=1e-3)
    axis, keepdims = -2 if miss == "axis" else -1, int(miss != "dropped axis")
    top = x
    if kind == "layer":
        mean = g.mean(x, g.pick(-1, axis), g.pick(1, keepdims))
        x = top = g.Sub(mean, x) if miss == "reversed" else g.Sub(x, mean)
    square = (
        g.Pow(x, 4.0) if miss == "cube" else g.pick(lambda: g.Pow(x, 2.0), lambda: g.Mul(x, x))()
    )
    epsilon = np.abs(g.noise(width)) if miss == "wide epsilon" else 1e-3
    root = g.Sqrt(g.commuted("Add", g.mean(square, axis, keepdims), epsilon))
    g.also_outputs += [g.pick(x, square, root)] * (miss == "read")
    top = g.Abs(top) if miss == "other input" else top
    normalized = g.pick(
        lambda: g.Div(top, root),
        lambda: g.commuted("Mul", top, g.Reciprocal(root)),
        lambda: g.commuted("Mul", top, g.Div(1.0, root)),
    )()
    return g.Add(g.commuted("Mul", normalized, g.noise(width)), g.noise(width))


ATTENTION_MISSES = ["axis", "read", "wide scale", "nan to one", "swapped", "wide mask", "inverse"]


def attention(g, sources, heads, size, mask=None, miss=None, past=0):
    """Takes queries, keys and values of [batch, tokens, heads * size]. `mask` is added to the scores."""
    batch = g.Slice(g.Shape(sources[0]), [0], [1])

    def split(x, order=(0, 2, 1, 3)):
        computed = g.Concat(batch, [-1, heads, size], axis=0)
        return g.Transpose(g.Reshape(x, g.pick([0, 0, heads, size], computed)), perm=order)

    def cached(x):
        rows = len(next(iter(g.feed.values())))
        return g.Concat(g.input(g.noise(rows, heads, past, size)), x, axis=2) if past else x

    def through_three_axes():
        flat = g.Reshape(split(sources[1]), g.Concat(g.Mul(batch, [heads]), [-1, size], axis=0))
        return g.Reshape(
            g.Transpose(flat, perm=(0, 2, 1)), g.Concat(batch, [heads, size, -1], axis=0)
        )

    queries, values = split(sources[0]), cached(split(sources[2]))
    if g.opset >= 23 and not miss and g.pick(True, False):
        masks = (
            []
            if mask is None
            else [
                g.Expand(mask, g.Concat([1, 1], g.Shape(sources[0], start=1, end=2), [1], axis=0))
            ]
        )
        result = g.Attention(queries, cached(split(sources[1])), values, *masks)
    else:
        keys = g.pick(
            lambda: g.Transpose(cached(split(sources[1])), perm=(0, 1, 3, 2)),
            *[lambda: split(sources[1], (0, 2, 3, 1)), through_three_axes] * (not past),
        )()
        scale, where = size**-0.5, g.pick("after", "queries", "both")
        if miss == "wide scale":
            queries = g.Mul(queries, g.noise(size))
        if where == "both":
            queries, keys = (g.commuted("Mul", it, [scale**0.5]) for it in (queries, keys))
        scores = g.MatMul(g.Mul(queries, scale) if where == "queries" else queries, keys)
        if miss == "inverse":
            scores = g.Div(3.0, g.Add(g.Abs(scores), 1.0))
        elif where == "after":
            scores = g.pick(lambda: g.Div(scores, 1 / scale), lambda: g.Mul(scale, scores))()
        scores = scores if mask is None else g.commuted("Add", scores, mask)
        if miss == "wide mask":
            scores = g.Add(scores, g.either(g.noise(2, 1, 1, 1, 1)))
        weights = g.Softmax(
            scores, axis=g.pick(1, 2) if miss == "axis" else -1 if miss else g.pick(-1, 3)
        )
        g.also_outputs += [g.pick(scores, weights, keys, queries)] * (miss == "read")
        if miss == "nan to one" or g.pick(True, False):
            weights = g.Where(g.IsNaN(weights), float(miss == "nan to one"), weights)
        if miss == "swapped":
            return g.MatMul(
                g.Transpose(values, perm=(0, 1, 3, 2)), g.Transpose(weights, perm=(0, 1, 3, 2))
            )
        result = g.MatMul(weights, values)
        if miss == "wide mask":
            return result
    return g.Reshape(
        g.Transpose(result, perm=(0, 2, 1, 3)), g.pick([0, 0, -1], [0, 0, heads * size])
    )


def encoder(seed, heads=3, size=24, layers=1, opset=None):
    """A graph from "x" and a "mask" of [batch, tokens], with 1 for each real token, and its output."""
    g, width = Graph(seed, opset or (11, 14, 17, 20, 23)[seed % 5]), heads * size
    x = g.input(g.noise(2, 5, width), "x")
    g.inputs[0] = models.tensor("x", shape=["batch", "tokens", width])
    keep = g.input(np.float32([[1] * 5, [1, 1, 1, 0, 0]]), "mask")
    g.inputs[1] = models.tensor("mask", shape=["batch", "tokens"])
    mask = g.unsqueeze(g.unsqueeze(g.Mul(g.Sub(1.0, keep), g.pick(-1e4, LOWEST)), 1), 1)
    for _ in range(layers):
        attended = attention(g, [linear(g, x, width, width) for _ in "qkv"], heads, size, mask)
        x = norm(g, g.Add(linear(g, attended, width, width), x), width)
        inner = gelu(g, linear(g, x, width, 2 * width))
        x = norm(g, g.Add(x, linear(g, inner, 2 * width, width)), width)
    return g, x
