"""Random convolutional networks. Each step takes a feature map, and gives another."""

from dataclasses import dataclass, replace

import numpy as np

import spellings

WIDTHS = (1, 3, 8, 16, 20, 32, 72)


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    axes: int
    """Those after the channels."""

    def then(self, name, channels=None):
        return replace(self, name=name, channels=channels or self.channels)

    def per_channel(self, g):
        return g.noise(*g.pick((), (1,)), self.channels, *[1] * self.axes)


def weights(g, outputs, inputs, taps):
    return g.noise(outputs, inputs, *taps) / (inputs * np.prod(taps)) ** 0.5


def conv(g, x, width=None, taps=None, groups=1, **window):
    """Keeps the size of the map, unless `window` says otherwise."""
    width, taps = width or g.pick(*WIDTHS), taps or [g.pick(1, 1, 3, 3, 5)] * x.axes
    window = window or {"pads": [it // 2 for it in taps] * 2}
    bias = [g.noise(width)] * g.pick(0, 1)
    filters = weights(g, width, x.channels // groups, taps)
    return x.then(g.Conv(x.name, filters, *bias, group=groups, **window), width)


def any_window(g, taps, dilates=True):
    def each(*choices):
        return [g.pick(*choices) for _ in taps]

    strides = {"strides": g.pick(each(1), each(1), each(2), each(1, 2, 3))}
    pads = {"pads": [g.pick(0, it // 2, it - 1) for it in taps * 2]}
    dilations = {"dilations": each(1, 1, 2, 3)} if dilates else {}
    auto = {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return strides | g.pick(pads, pads, pads | dilations, auto)


def any_conv(g, x):
    taps = [g.pick(1, 2, 3, 3, 5, 7) for _ in range(x.axes)]
    groups = g.pick(1, 1, x.channels, np.gcd(x.channels, 4).item())
    width = g.pick(*WIDTHS) if groups == 1 else groups * g.pick(1, 1, 2, 5)
    if g.pick(0, 0, 1):
        pads = [it for _ in "ab" for it in (0, 0, *(g.pick(0, 1, 2) for _ in taps))]
        x = x.then(g.Pad(x.name, pads, g.pick(0.0, 0.0, 1.0), mode=g.pick("constant", "edge")))
    return conv(g, x, width, taps, groups, **any_window(g, taps))


def transposed(g, x):
    taps, width = [g.pick(1, 2, 3, 4) for _ in range(x.axes)], g.pick(*WIDTHS)
    window = any_window(g, taps)
    window["output_padding"] = [g.pick(0, it - 1) for it in window["strides"]]
    filters = weights(g, width, x.channels, taps).swapaxes(0, 1)
    bias = [g.noise(width)] * g.pick(0, 1)
    y = x.then(g.ConvTranspose(x.name, filters, *bias, **window), width)
    return g.pick(y, y.then(g.Add(y.name, y.per_channel(g))))


def activation(g, x):
    def sixfold():
        clipped = g.Clip(g.Add(x.name, 3.0), 0.0, g.pick(6.0, 6.0, 5.0))
        return g.pick(
            lambda: g.Div(g.commuted("Mul", x.name, clipped), 6.0),
            lambda: g.commuted("Mul", x.name, g.Mul(clipped, 1 / 6)),
        )()

    def batch_norm():
        return g.BatchNormalization(x.name, *g.noise(3, x.channels), 0.5 + g.rng.random(x.channels))

    name = g.pick(
        lambda: getattr(g, g.pick("Relu", "LeakyRelu", "HardSwish", "Tanh", "Elu"))(x.name),
        lambda: g.commuted("Mul", x.name, getattr(g, g.pick("Sigmoid", "HardSigmoid"))(x.name)),
        lambda: g.Clip(x.name, 0.0, 6.0),
        lambda: g.PRelu(x.name, x.per_channel(g)),
        lambda: g.commuted(g.pick("Add", "Mul"), x.name, g.either(x.per_channel(g))),
        lambda: spellings.gelu(g, x.name),
        sixfold,
        batch_norm,
    )()
    return x.then(name)


def pool(g, x):
    taps = [g.pick(1, 2, 3) for _ in range(x.axes)]
    window = any_window(g, taps, dilates=False) | {"kernel_shape": taps}
    window["ceil_mode"] = g.pick(0, int("pads" in window))
    if g.pick(0, 1):
        return x.then(g.MaxPool(x.name, **window))
    return x.then(g.AveragePool(x.name, count_include_pad=g.pick(0, 1), **window))


def whole_pool(g, x, keepdims=1):
    axes = g.pick([*range(2, 2 + x.axes)], [*range(-1, -1 - x.axes, -1)])
    reduce = getattr(g, g.pick("ReduceMean", "ReduceMax"))
    if keepdims and g.pick(0, 1):
        return x.then(getattr(g, g.pick("GlobalAveragePool", "GlobalMaxPool"))(x.name))
    if g.opset >= 18:
        return x.then(reduce(x.name, axes, keepdims=keepdims))
    return x.then(reduce(x.name, axes=axes, keepdims=keepdims))


def excite(g, x):
    squeezed = activation(g, conv(g, whole_pool(g, x), taps=[1] * x.axes))
    gate = g.HardSigmoid(conv(g, squeezed, x.channels, [1] * x.axes).name)
    return x.then(g.commuted("Mul", x.name, gate))


def residual(g, x):
    branch = conv(g, activation(g, conv(g, x)), x.channels)
    return x.then(g.commuted("Add", x.name, branch.name))


def joined(g, x):
    parts = [g.pick(x, conv(g, x)) for _ in range(g.pick(1, 2, 3))]
    if g.pick(0, 0, 1):
        return x.then(g.Concat(x.name, activation(g, x).name, axis=g.pick(0, 2, -1)))
    return x.then(g.Concat(*(it.name for it in parts), axis=1), sum(it.channels for it in parts))


def resized(g, x):
    how = {
        "mode": g.pick("nearest", "linear"),
        "nearest_mode": g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": g.pick(
            "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"
        ),
    }
    if g.pick(0, 1):
        scales = [1.0, 1.0, *(g.pick(2.0, 2.0, 1.0, 0.5, 1.7) for _ in range(x.axes))]
        return x.then(g.Resize(x.name, "", scales, **how))
    channels = g.pick(x.channels, x.channels, 5) if how["mode"] == "nearest" else x.channels
    rest = [channels, *(g.pick(1, 6, 11) for _ in range(x.axes))]
    sizes = g.Concat(g.Slice(g.Shape(x.name), [0], [1]), rest, axis=0)
    return x.then(g.Resize(x.name, "", "", sizes, **how), channels)


def channels_last(g, x):
    """As ConvNeXt has it."""
    order, width = [0, *range(2, 2 + x.axes), 1], g.pick(*WIDTHS)
    rows = spellings.linear(g, g.Transpose(x.name, perm=order), x.channels, width)
    return x.then(g.Transpose(rows, perm=np.argsort(order)), width)


def norm(g, x):
    centered = g.Sub(x.name, g.mean(x.name, axis := g.pick(1, 1, -1)))
    root = g.Sqrt(g.Add(g.mean(g.Pow(centered, 2.0), axis), 0.1))
    return x.then(g.Add(g.Div(centered, root), 0.5))


def halved(g, x):
    """A gate as in WaveNet, or a shuffle of the channels."""
    x = conv(g, x, 2 * (half := g.pick(*WIDTHS)))
    if g.pick(0, 1):
        sides = [g.Slice(x.name, *ends, [1]) for ends in (([0], [half]), ([-half], [2**62]))]
        return x.then(g.Mul(g.Tanh(sides[0]), g.Sigmoid(sides[1])), half)
    shuffled = g.Transpose(g.Reshape(x.name, [0, 2, half, -1]), perm=(0, 2, 1, 3))
    return x.then(g.Reshape(shuffled, g.Shape(x.name)))


def other_rank(g, x):
    if x.axes == 1:
        return Map(g.unsqueeze(x.name, g.pick(2, 3)), x.channels, 2)
    return Map(g.Reshape(x.name, [0, 0, -1]), x.channels, 1)


STEPS = [conv, any_conv, any_conv, transposed, activation, activation, pool, excite, residual]
STEPS += [joined, resized, channels_last, norm, halved, other_rank]


def random(seed):
    """The graph, and its outputs."""
    g = spellings.Graph(seed, (14, 21)[seed % 2])
    channels, sizes = g.pick(*WIDTHS), [g.pick(1, 7, 12, 23) for _ in range(g.pick(1, 2, 2))]
    x = Map(g.input(g.noise(g.pick(1, 1, 3), channels, *sizes)), channels, len(sizes))
    maps = [conv(g, x)]
    for _ in range(g.rng.integers(1, 7)):
        maps.append(g.pick(*STEPS)(g, maps[-1]))
    last = g.pick(maps[-1], maps[-1], whole_pool(g, maps[-1], g.pick(0, 1)))
    return g, [last.name, *[g.pick(*maps).name] * g.pick(0, 0, 1)]


def classifier(seed=0):
    """One of each kind of convolution, on pictures of any size."""
    g = spellings.Graph(seed)
    x = conv(g, Map(g.input(g.noise(1, 3, 20, 20), "x"), 3, 2), 64, [3, 3])
    y = conv(g, x.then(g.Relu(x.name)), 64, [3, 3])
    y = conv(g, y.then(g.HardSwish(g.Add(x.name, y.name))), 64, [5, 5], groups=64)
    y = conv(g, y.then(g.Mul(y.name, g.Sigmoid(g.GlobalAveragePool(y.name)))), 128, [1, 1])
    y = conv(g, y.then(g.MaxPool(y.name, kernel_shape=[2, 2], strides=[2, 2])), 128, [3, 3], 2)
    return g, g.ConvTranspose(y.name, weights(g, 128, 16, [2, 2]), strides=[2, 2])
