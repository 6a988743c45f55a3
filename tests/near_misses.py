"""Small random graphs: the patterns that the engine's optimizer rewrites, and near misses of those."""

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

import corten
import models
import spellings

END = np.iinfo(np.int64).max
FAMILIES = {}
PLACES = ["graph", "function", "branch"]


def family(*dtypes, opsets=(11, 13, 17, 18, 21, 23)):
    """Registers a function that adds nodes to a graph, and gives its outputs."""

    def register(function):
        FAMILIES[function.__name__] = function, dtypes or ["f4"], opsets
        return function

    return register


class Graph(spellings.Graph):
    """Python floats take the graph's `dtype`. Some graphs hide their patterns until other passes have run."""

    def __init__(self, seed, dtypes=("f4",), opsets=(21,)):
        super().__init__(seed)
        self.dtype, self.opset = np.dtype(self.pick(*dtypes)), self.pick(*opsets)
        self.is_disguised, self.sizes = self.rarely(), self.pick("fixed", "fixed", "named", "none")
        self.tolerance = {1: 0, 2: 3e-2, 4: 3e-4, 8: 1e-11}[self.dtype.itemsize]
        # One step of a quantized output.
        self.step = 0
        self.described = []

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            [name] = self.several(op, 1, *inputs, **attributes)
            if self.is_disguised and self.rarely():
                name = self.disguise(name)
            if self.is_disguised and self.rng.random() < 0.1:
                self.also_outputs.append(name)
            return name

        return add

    def several(self, op, count, *inputs, **attributes):
        inputs = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        names = [f"{op}{len(self.nodes)}_{place}" for place in range(count)]
        attributes = {key: value for key, value in attributes.items() if value is not None}
        self.nodes.append(models.node(op, inputs, names, **attributes))
        return names

    def disguise(self, name):
        def branch():
            copy = models.node(
                "Identity", [name], [inner := f"{name}_{self.rng.integers(1 << 30)}"]
            )
            return helper.make_graph([copy], inner, [], [onnx.ValueInfoProto(name=inner)])

        if self.pick(True, False):
            return self.several(
                "If", 1, np.array(True), then_branch=branch(), else_branch=branch()
            )[0]
        return self.several(*self.pick(("Identity", 1, name), ("CastLike", 1, name, name)))[0]

    def rarely(self):
        return self.rng.random() < 0.25

    def mostly(self, usual, *others):
        return self.pick(*others) if self.rng.random() < 0.15 else usual

    def noise(self, *shape):
        return self.typed(self.rng.normal(size=shape) * (1 if self.dtype.kind == "f" else 4))

    def typed(self, value):
        return np.asarray(value).astype(self.dtype)

    def constant(self, value):
        if not isinstance(value, np.ndarray | np.generic):
            value = self.typed(value) if np.asarray(value).dtype.kind == "f" else np.array(value)
        self.weights.append(models.weight(name := f"w{len(self.weights)}", value))
        return self.disguise(name) if self.is_disguised and self.rarely() else name

    def input(self, value):
        name, value = f"x{len(self.inputs)}", np.asarray(value)
        shape = {"fixed": value.shape, "named": [f"n{size}" for size in value.shape], "none": None}
        self.inputs.append(models.tensor(name, value.dtype, shape[self.sizes]))
        self.feed[name] = value
        return name

    def data(self, *shape):
        return self.input(self.noise(*shape))

    def cast(self, x, dtype):
        return self.Cast(x, to=models.element(dtype))

    def ordered(self, op, a, b):
        return getattr(self, op)(*self.mostly((a, b), (b, a)))

    def scalar(self, value):
        return self.typed(value).reshape(self.mostly((), (1,), (1, 1, 1, 1)))

    def order(self, rank):
        return self.rng.permutation(rank).tolist()

    def build(self, *outputs, place="graph"):
        """The model, with the nodes in its graph, in a function, or in the branches of an If."""
        nodes, names = self.nodes, list(dict.fromkeys([*outputs, *self.also_outputs]))
        ends = [onnx.ValueInfoProto(name=name) for name in names]
        outer, inputs, functions = [f"y_{name}" for name in names], list(self.inputs), []
        if place == "function":
            given = [it.name for it in (*inputs, *self.weights)]
            opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 4)]
            functions = [helper.make_function("local", "f", given, names, nodes, opsets)]
            functions[0].value_info.extend(self.described)
            nodes = [models.node("f", given, outer, domain="local")]
        elif place == "branch":
            body = helper.make_graph(nodes, "body", [], ends, value_info=self.described)
            nodes = [models.node("If", ["go"], outer, then_branch=body, else_branch=body)]
            inputs.append(models.tensor("go", bool, []))
            self.feed["go"] = np.array(True)
        if place != "graph":
            ends = [onnx.ValueInfoProto(name=name) for name in outer]
        model = models.proto(nodes, inputs, ends, self.weights, self.opset, ["local"])
        model.opset_import[1].version = 4
        model.graph.value_info.extend(self.described if place == "graph" else [])
        model.functions.extend(functions)
        return model.SerializeToString()


def sample(name, seed):
    """A graph of one family, and its model."""
    function, dtypes, opsets = FAMILIES[name]
    g = Graph(seed, dtypes, opsets)
    outputs = function(g)
    place = g.pick("graph", "graph", *PLACES)
    return g, g.build(*[outputs] if isinstance(outputs, str) else outputs, place=place)


def difference(g, got, expected):
    """What is wrong with the outputs, if anything."""
    for name, right in expected.items():
        if (got[name].shape, got[name].dtype) != (right.shape, right.dtype):
            return f"{name} is {got[name].dtype} {got[name].shape}, not {right.dtype} {right.shape}"
        if right.dtype == object:
            same = np.array_equal(got[name], right)
        else:
            ours, right = got[name].astype("f8"), right.astype("f8")
            tolerance = max(
                g.tolerance, {"float32": 3e-4, "float16": 3e-2}.get(got[name].dtype.name, 0)
            )
            floor = tolerance * np.abs(right[np.isfinite(right)]).max(initial=0)
            floor += g.step * (1.01 if got[name].dtype.kind == "f" else 1 / (g.step or 1))
            same = np.allclose(ours, right, 0, floor, equal_nan=True)
        if not same:
            return f"{name} is {got[name].ravel()[:8]}, not {expected[name].ravel()[:8]}"
    return None


def compare(name, seeds):
    """Fails if optimization changes the result of a graph. Gives how many ran without it."""

    def run(model, g, **options):
        return corten.Session(model, intra_threads=1, log_level="fatal", **options).run(g.feed)

    count = 0
    for seed in seeds:
        g, model = sample(name, seed)
        try:
            expected = run(model, g, optimization_level="disable")
        except corten.Error:
            continue
        for kernels in ("engine", "auto"):
            try:
                problem = difference(g, run(model, g, kernels=kernels), expected)
            except corten.InputError as error:
                problem = "too small" not in str(error) or all(it.size for it in expected.values())
            assert not problem, f"{name} with seed {seed} and kernels={kernels!r}: {problem}"
        count += 1
    return count


FLOATS = "f4", "f4", "f4", "f8", "f2"


@family(*FLOATS)
def transposed_product(g):
    def operand():
        rank = g.pick(1, 2, 2, 3, 4)
        x = g.pick(g.input, g.input, g.constant)(g.noise(*[3] * rank))
        if g.pick(True, False):
            x = g.Transpose(x, perm=g.mostly(g.order(rank), None))
        return g.mostly(str, g.Relu, lambda x: g.Mul(x, 0.3), lambda x: g.cast(x, g.dtype))(x)

    product = g.MatMul(operand(), operand())
    return g.pick(str, lambda y: g.Add(y, g.either(g.noise(*g.pick((3,), (3, 1), (1,))))))(product)


@family(*FLOATS)
def scaled_product(g):
    def scaled(x):
        scale = g.scalar(g.mostly(1 / 3, 0.0, 1e-30, 1e30) if g.dtype != "f2" else 0.3)
        return g.pick(
            lambda: x, lambda: g.commuted("Mul", x, scale), lambda: g.ordered("Div", x, scale)
        )()

    size = g.mostly(1, 1e-15, 1e15) if g.dtype != "f2" else 1
    left, right = (g.input(g.noise(*[3] * g.pick(1, 2, 3)) * g.typed(size)) for _ in "ab")
    return scaled(g.MatMul(scaled(left), scaled(right)))


@family("f4", "f4", "f8")
def gemm(g):
    def turned(x):
        return (
            g.Transpose(x, perm=g.pick([1, 0], [1, 0], [0, 1], None)) if g.pick(True, False) else x
        )

    a = turned(g.data(3, 3))
    b = g.mostly(turned(g.either(g.noise(3, 3))), a)
    bias = g.pick([], [], [g.noise(3)], [turned(g.data(3, 3))], [a])
    flags = {"transA": g.pick(0, 1), "transB": g.pick(0, 1), "alpha": g.pick(1.0, 0.5)}
    y = turned(g.Gemm(a, b, *bias, beta=g.pick(1.0, 0.0, 2.0), **flags))
    y = g.pick(
        str, lambda y: g.commuted("Sum", y, g.either(g.noise(*g.pick((3,), (3, 1), (2, 3, 3)))))
    )(y)
    return activation(g, y)


def activation(g, x):
    return g.pick(
        *(str, g.Relu, g.Sigmoid, g.Tanh, g.Softplus, g.Softsign, g.Selu, g.Elu, g.HardSigmoid),
        lambda x: g.LeakyRelu(x, alpha=g.pick(0.1, 2.0, -1.0)),
        lambda x: g.ThresholdedRelu(x, alpha=g.pick(0.5, -1.0)),
        lambda x: g.Clip(x, g.pick(-1.0, 1.0, ""), g.pick(0.5, -0.5, "")),
        lambda x: g.Mul(x, g.HardSigmoid(x, alpha=g.pick(1 / 6, 0.2))),
    )(x)


@family(*FLOATS)
def norm(g):
    shape = [4] * g.mostly(3, 1, 2, 4)
    x = g.input(g.noise(*shape) * g.typed(g.pick(1, 0.01)))
    x = g.pick(str, lambda x: g.Add(x, g.input(g.noise(*shape) * g.typed(0.01))))(x)
    if g.rarely() and g.rarely():
        x = g.cast(g.input((g.noise(*shape) * 9).astype(g.pick("i4", "f2", "f8"))), g.dtype)
    axis = g.mostly(-1, len(shape) - 1, 0)
    if g.pick(True, True, False):
        mean = g.mean(x, axis, g.mostly(1, 0))
        x, other = g.ordered("Sub", x, mean), g.ordered("Sub", x, mean) if g.rarely() else None
    else:
        other = None
    squared = g.mostly(
        str, lambda x: g.cast(x, g.dtype), lambda x: g.cast(g.cast(x, "i4"), g.dtype)
    )(x)
    variance = g.mean(g.Pow(squared, g.scalar(g.mostly(2, 4))), axis, g.mostly(1, 0))
    epsilon = g.mostly(g.constant, g.input)(g.mostly(g.scalar(g.pick(1e-5, 0.01)), abs(g.noise(4))))
    y = g.ordered("Div", other or x, g.Sqrt(g.ordered("Add", variance, epsilon)))
    size = g.mostly((4,), (1,), (), (4, 4))
    y = g.commuted("Mul", y, g.mostly(g.constant, g.input)(g.noise(*size)))
    return g.commuted("Add", y, g.noise(*g.mostly(size, (4,)))) if g.mostly(True, False) else y


@family("f4", "f4", "f2", opsets=(17, 21))
def residual_norm(g):
    x = g.data(4, 4, 4)
    if g.pick(True, False):
        x = g.commuted("Add", g.MatMul(x, g.noise(4, g.mostly(4, 1))), g.noise(g.mostly(4, 1)))
    x = g.commuted("Add", x, g.data(*g.mostly((4, 4, 4), (1, 4, 4), (4, 4))))
    weights = [g.noise(*g.mostly((4,), (1,), (4, 4))) for _ in range(g.pick(1, 2))]
    return g.several("LayerNormalization", g.mostly(1, 2, 3), x, *weights, axis=g.pick(-1, 2, 1, 0))


@family(*FLOATS)
def gelu(g):
    x = g.data(*g.pick((), (4,), (2, 4)))
    x = g.pick(str, lambda x: g.commuted("Add", x, g.noise(g.mostly(4, 1))))(x)
    half, one = g.scalar(g.mostly(0.5, 0.6)), g.scalar(g.mostly(1, 2))

    def with_erf():
        gate = g.commuted("Add", g.Erf(g.ordered("Div", x, g.scalar(g.mostly(2**0.5, 1.4)))), one)
        return g.pick(lambda: g.Mul(g.Mul(x, half), gate), lambda: g.Mul(g.Mul(x, gate), half))()

    def with_tanh():
        cube = g.Mul(g.Pow(x, g.scalar(g.mostly(3, 2))), g.scalar(0.044715))
        gate = g.Add(g.Tanh(g.Mul(g.Add(x, cube), g.scalar(0.7978845608))), one)
        return g.Neg(g.Mul(g.Mul(x, half), gate))

    def with_sigmoid():
        return g.commuted("Mul", x, g.Sigmoid(g.pick(x, g.commuted("Mul", x, g.scalar(1.702)))))

    return g.pick(with_erf, with_tanh, with_sigmoid)()


@family("f4", "f8", "i4", "i8")
def arithmetic(g):
    x, z = (g.input(g.typed(g.rng.integers(1, 4, g.pick((), (3,), (2, 3))))) for _ in "xz")
    near = g.pick(0, 1e-10, 1e-60) if g.dtype.kind == "f" else 0
    return g.Neg(
        g.pick(
            lambda: g.commuted("Mul", g.ordered("Div", g.scalar(g.mostly(1, 2)), x), z),
            lambda: g.ordered(g.pick("Mul", "Div"), x, g.scalar(1 + near)),
            lambda: g.ordered(g.pick("Add", "Sub"), g.Sub(x, x), g.scalar(near)),
        )()
    )


@family("f4", "f4", "f8", "i4", opsets=(14, 21))
def selection(g):
    x, z = g.data(2, 3), g.data(2, 3)
    low, high = (g.pick("", g.either(g.typed(g.pick(-1, 2)))) for _ in "ab")
    test = g.Not(g.Less(x, z))
    return g.pick(
        lambda: g.Clip(g.Relu(x), low, high),
        lambda: g.Clip(x, low, g.Relu(g.input(g.typed(-2)))),
        lambda: g.Where(test, x, g.Where(test, z, g.noise(3))),
        lambda: g.Where(g.Less(z, g.noise(3)), test, g.Where(test, g.Less(x, g.noise(3)), test)),
    )()


@family("f4", "i8")
def moves(g):
    x = g.data(4, 1, 6)

    def ranged():
        ends = g.pick((0, 3, 1), (-3, 0, 1), (3, -1, -1), (-2, 2, 1), (0, -1, 1))
        return g.Gather(x, g.Range(*(g.either(np.int64(it)) for it in ends)), axis=g.pick(0, 2))

    def split():
        return g.Concat(*(g.several("Split", count, x, axis=2)[0] for count in (2, 3)), axis=2)

    def pieces():
        cut = g.pick(1, 2, -1)
        rest = g.Slice(x, [cut], [END], [0], *g.mostly([], [[2]]))
        return g.Concat(rest, g.pick(g.Slice(x, [0], [cut], [0]), g.Gather(x, [0])), axis=0)

    def reshaped():
        size = g.Unsqueeze(g.Gather(g.Shape(g.mostly(x, g.data(2, 12))), g.pick(0, 1)), [0])
        return g.Reshape(x, g.Concat(*g.pick((size, [-1]), ([-1], size), (size, [2, -1])), axis=0))

    return g.Neg(
        g.pick(
            *(ranged, split, pieces, reshaped),
            lambda: g.Slice(x, [0], [END], g.pick("", [0]), [g.pick(1, 2)]),
            lambda: g.Expand(x, g.pick([4, 1, 6], [1, 0, 1], [1, 2, 1], [1], [1, 1, 1, 1])),
            lambda: g.Reshape(x, g.Reshape(g.input(np.array([[6, 4]])), [2])),
            lambda: g.Reshape(g.Reshape(x, [2, -1]), g.pick([0, 3, 4], [24])),
        )()
    )


@family("f4", "f4", "u1")
def transposes(g):
    """One operator between two transpositions."""
    order = g.pick(g.order(4), [0, 3, 1, 2], [0, 2, 3, 1])
    x, axis = g.Transpose(g.data(2, 4, 4, 2), perm=order), g.pick(0, 1, 2, -1)
    other = g.either(g.noise(*g.pick((), (1,), (1, 1))))
    pads, sizes = g.rng.integers(0, 2, 8), np.array([2, 4, 4, 2])[order]
    y = g.pick(
        lambda: g.commuted(g.pick("Add", "Sub", "Max"), x, g.pick(other, g.noise(sizes[-1]))),
        lambda: g.Pad(x, pads),
        lambda: g.Pad(x, pads, "", g.order(4)),
        lambda: g.Pad(x, pads[:2], "", [axis]),
        lambda: g.pick(g.Softmax, g.LogSoftmax)(x, axis=axis),
        lambda: g.Hardmax(g.Sign(x), axis=axis),
        lambda: g.mean(x, axis),
        lambda: g.ArgMax(x, axis=axis),
        lambda: g.Tile(x, pads[:4] + 1),
        lambda: g.Slice(x, [1], [2], *g.pick([], [[axis]])),
        lambda: g.Concat(x, g.either(g.noise(*sizes)), axis=axis),
        lambda: g.Reshape(x, g.rng.permutation(sizes)),
        lambda: g.MaxPool(x, kernel_shape=[2, 2]),
        lambda: resize(g, x),
        lambda: g.DequantizeLinear(x, np.float32(g.rng.random(sizes[axis])), axis=axis),
        lambda: g.DequantizeLinear(
            x, np.float32(g.rng.random(sizes // [1, 2, 1, 1])), block_size=2
        ),
    )()
    return g.Transpose(y, perm=g.mostly(np.argsort(order).tolist(), g.order(4)))


def resize(g, x):
    modes = {
        "mode": g.pick("nearest", "linear"),
        "nearest_mode": g.mostly("floor", "ceil"),
        "coordinate_transformation_mode": g.pick("asymmetric", "half_pixel", "align_corners"),
    }
    scales = np.float32([1, 1, g.pick(1, 2), g.pick(2, 3)])
    if g.opset >= 18 and g.pick(True, False):
        modes["axes"] = g.pick([0, 1, 3, 2], [2, 3])
        scales = scales[-len(modes["axes"]) :]
    if g.opset >= 18 and g.rarely():
        modes["antialias"] = 1
    return g.Resize(x, np.float32([]), scales, **modes)


def batch_norm(g, x, width):
    statistics = g.noise(width), g.noise(width), g.noise(width), abs(g.noise(width)) + 1
    if g.opset >= 14 and g.rarely():
        return g.several("BatchNormalization", 3, x, *statistics, training_mode=1)[0]
    return g.BatchNormalization(x, *statistics)


@family()
def normalized_product(g):
    y = g.MatMul(g.data(4, 3), g.noise(3, 4))
    moves = str, g.Transpose, lambda y: g.Reshape(y, g.pick([1, 4, 4], [4, 4, 1], [2, 4, 2]))
    return batch_norm(g, g.pick(*moves)(y), 4)


@family("f4", "f4", "f4", "f2")
def convolution(g):
    width = g.pick(3, 16, 16, 20)

    def window():
        return {
            "kernel_shape": [g.pick(1, 2, 3)] * 2,
            "pads": g.pick(None, [1] * 4, [0, 1, 1, 0]),
            "strides": g.mostly(None, [2, 2], [3, 1]),
            "dilations": g.mostly(None, [2, 2]),
        }

    def conv(x):
        attributes, group = window(), g.mostly(1, width)
        weights = g.noise(width, width // group, *attributes["kernel_shape"]) / 4
        if g.rarely():
            attributes |= {"pads": None, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        return g.Conv(x, weights, *g.pick([], [g.noise(width)]), group=group, **attributes)

    def pool(x):
        attributes = window() | {"ceil_mode": g.pick(0, 0, 1)}
        if g.pick(True, False):
            return g.MaxPool(x, **attributes)
        return g.AveragePool(x, count_include_pad=g.pick(None, 0, 1), **attributes)

    def pad(x):
        y = g.Pad(x, [0, 0, 1, g.pick(0, 1), 0, 0, g.pick(1, 2), 1], *g.mostly([], [1.0]))
        return g.pick(conv, pool, pool)(g.cast(y, g.dtype) if g.rarely() else y)

    def combine(x):
        shape = g.pick((), (width, 1, 1), (1, width, 1, 1), (1, 1, 1, 1, 1))
        other = g.pick(
            lambda: g.noise(*shape),
            lambda: g.Conv(x, g.noise(width, width, 1, 1) / 4, g.noise(width)),
            lambda: g.GlobalAveragePool(x),
        )()
        return g.commuted(g.pick("Add", "Mul"), x, other)

    x = g.data(2, width, 7, 7)
    if g.rarely() and g.rarely():
        return g.Conv(x, g.Pad(g.data(2, width, 1, 1), [0, 0, 1, 1, 0, 0, 1, 1]))
    x = g.pick(conv, conv, pad, lambda x: pad(g.Relu(x)))(x)
    for _ in range(g.pick(1, 2)):
        others = (
            lambda x: batch_norm(g, x, width),
            lambda x: activation(g, x),
            lambda x: resize(g, x),
        )
        x = g.pick(conv, pool, pad, combine, *others)(x)
    return x


@family(opsets=(13, 21))
def integer_product(g):
    x = g.data(*g.pick((4, 4), (4, 4, 4), (4,)))
    ints, scale, zero = g.several("DynamicQuantizeLinear", 3, x)
    weights = g.rng.integers(-60, 60, (4, g.mostly(4, 1))).astype("i1")
    product = g.cast(g.MatMulInteger(ints, weights, zero, *g.pick([], [np.int8(3)])), "f4")
    shapes = (4,), (1,), (4, 1), (1, 4), (4, 4), (1, 1, 1, 1), (1, 1, 1, 4)
    scale = g.mostly(scale, g.data(*g.pick(*shapes)))
    y = g.commuted(
        "Mul", product, g.commuted("Mul", scale, g.noise(*g.pick((), (4,), g.pick(*shapes))))
    )
    return g.pick(str, lambda y: g.commuted("Add", y, g.noise(*g.pick((4,), g.pick(*shapes)))))(y)


@family(opsets=(13, 21, 21))
def quantized(g):
    """One operator between quantized values."""
    kind = g.mostly(g.pick("u1", "i1"), "u2", "i2", ml_dtypes.int4, ml_dtypes.float8_e4m3fn)
    zero = np.array(g.pick(0, 3) if kind != ml_dtypes.float8_e4m3fn else 0).astype(kind)

    def rounded(x, scale):
        axis = {}
        if g.rarely() and g.rarely():
            scale, axis = scale * g.rng.uniform(0.5, 1, 4), {"axis": g.pick(0, 1)}
        pair = np.float32(scale), np.full(np.shape(scale), zero)
        return g.DequantizeLinear(g.QuantizeLinear(x, *pair, **axis), *pair, **axis)

    def value(*shape):
        return rounded(g.data(*shape), g.mostly(0.05, -0.05, 1.0))

    def weights(*shape):
        if g.rarely():
            return g.noise(*shape) * g.mostly(1, np.float32([100, 1, 1, 1]))
        scale = np.float32(g.pick(0.02, g.rng.uniform(0.01, 0.04, 4)))
        ints = g.rng.integers(-60, 60, shape).astype("i1")
        return g.DequantizeLinear(ints, scale, np.zeros(scale.shape, "i1"), axis=g.pick(0, 1))

    def bias():
        ints = g.rng.integers(-900, 900, 4).astype("i4")
        scale, zeros = np.float32(g.pick(0.001, 0.003)), g.mostly([], [np.int32(500)])
        return g.pick([], [g.noise(4)], [g.DequantizeLinear(ints, scale, *zeros)])

    def gemm():
        factors = {"alpha": g.mostly(1.0, 2.0), "beta": g.mostly(1.0, 2.0)}
        return g.Gemm(value(4, 4), weights(4, 4), *bias(), transB=g.pick(0, 1), **factors)

    y = g.pick(
        *(gemm, gemm),
        lambda: g.Conv(value(4, 4, 4, 4), weights(4, 4, 4, 4), *bias()),
        lambda: g.MatMul(g.pick(value, g.data)(4, 4), weights(4, 4)),
        lambda: g.pick(g.Add, g.Mul, g.MatMul)(value(4, 4), value(4, 4)),
        lambda: g.pick(str, g.Relu, g.Sigmoid, g.Softmax, g.LeakyRelu, g.Transpose)(value(4, 4)),
        lambda: g.pick(g.MaxPool, g.AveragePool)(value(4, 4, 4, 4), kernel_shape=[2, 2]),
        lambda: g.Concat(value(4, 4), value(4, 4), axis=0),
        lambda: g.Where(g.input(g.noise(4, 4) > 0), value(4, 4), g.pick(-1.0, value(4, 4))),
        lambda: g.cast(g.ArgMax(value(4, 4)), "f4"),
        lambda: g.pick(g.Relu, lambda x: g.Clip(x, 0.0, 6.0))(g.data(4, 4)),
    )()
    if g.rarely():
        return y
    g.step = g.pick(0.05, 0.01)
    return rounded(y, g.step)


@family(opsets=(21,))
def labels(g):
    def encoder(x):
        keys, values = g.rng.integers(0, 4, (2, 3)).tolist()
        default = g.pick({"default_int64": 2}, {"default_tensor": models.weight("", [3], "i8")}, {})
        return g.LabelEncoder(
            x, domain="ai.onnx.ml", keys_int64s=keys, values_int64s=values, **default
        )

    return encoder(encoder(g.input(np.arange(5))))


@family(opsets=(13, 21))
def dropout(g):
    """With a seed, the first run of each session drops the same elements."""
    return g.Neg(g.Dropout(g.data(4, 4), 0.5, g.either(np.array(g.pick(True, False))), seed=1))


@family(opsets=(11,))
def attention(g):
    """A layer of BERT, in the one spelling that the engine fuses."""
    g.sizes, g.is_disguised = g.pick("fixed", "named"), False

    def weights(*shape):
        name = g.constant(g.noise(*shape))
        if g.rarely() and g.rarely():
            g.inputs.append(models.tensor(name, shape=shape))
            g.feed[name] = g.noise(*shape)
        return name

    def linear(x):
        return g.Add(g.MatMul(x, weights(8, 8)), weights(8))

    def heads(order):
        return g.Transpose(g.Reshape(linear(x), [0, 0, 2, 4]), perm=order)

    x = g.data(2, 3, 8)
    x = g.Sub(x, g.mean(x))
    x = g.Div(x, g.Sqrt(g.Add(g.mean(g.Pow(x, 2.0)), 1e-5)))
    x = g.Add(g.Mul(x, g.noise(8)), g.noise(8))
    keep = g.pick(np.array([[1, 1, 0], [1, 0, 0]]), np.float32([[1, 0.9999, 0], [1, 0.5, 1]]))
    mask = g.cast(g.unsqueeze(g.unsqueeze(g.input(keep), 1), 2), "f4")
    mask = g.Mul(g.Sub(1.0, mask), g.pick(-1e4, -1.0))
    scores = g.Div(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), g.mostly(2.0, 3.0))
    y = g.MatMul(g.Softmax(g.Add(scores, mask), axis=g.mostly(3, 2)), heads([0, 2, 1, 3]))
    return g.Add(linear(g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, 8])), x)


@family("f4", "f4", "f8")
def anything(g):
    """Random operators on values whose axes all have one size."""
    values = [(g.data(*[3] * rank), rank) for rank in (g.pick(1, 2, 3), g.pick(0, 1, 2))]
    for _ in range(g.pick(3, 6, 9)):
        (x, rank), (z, other) = g.pick(values[-1], g.pick(*values)), g.pick(*values)
        if g.rarely():
            z = g.noise(*[3] * other) if other else g.typed(g.pick(0, 1, 2))
        op = g.pick("Add", "Sub", "Mul", "Max", "MatMul", "Transpose", "Transpose", "mean", "other")
        if op == "MatMul" and rank and other:
            result = g.MatMul(x, z), max(rank, other) - (min(rank, other) == 1)
        elif op == "Transpose" and rank:
            result = g.Transpose(x, perm=g.order(rank)), rank
        elif op == "mean" and rank:
            result = g.mean(x, int(g.rng.integers(rank)), 0), rank - 1
        elif op in ("Add", "Sub", "Mul", "Max"):
            result = g.commuted(op, x, z), max(rank, other)
        else:
            result = g.pick(g.Relu, g.Neg, g.Sigmoid, g.Tanh, g.Abs)(x), rank
        values.append(result)
    return values[-1][0], g.pick(*values[2:])[0]
