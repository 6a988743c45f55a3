"""Small text classifiers, some of which padding changes in ways that are easy to overlook."""

import numpy as np
from onnx import TensorProto, helper

import models

WORDS, WIDTH, CLASSES = 300, 16, 6
PAD = {"ids": 0, "mask": 0}


def texts(count, lengths=(8, 40), seed=0):
    rng = np.random.default_rng(seed)
    ids = [rng.integers(1, WORDS, (1, length)) for length in rng.integers(*lengths, count)]
    return [{"ids": it, "mask": np.ones_like(it)} for it in ids]


class Text:
    """A graph from "ids" and "mask". `graph.Add(a, b)` adds a node, and takes arrays as weights."""

    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)
        self.tokens = self.Gather(self.rng.normal(size=(WORDS, WIDTH)), "ids")
        self.mask = self.Unsqueeze(self.Cast("mask", to=TensorProto.FLOAT), [2])

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{op}{len(self.nodes)}_{at}" for at in range(outputs)]
            self.nodes.append(helper.make_node(op, map(self.name, inputs), names, **attributes))
            return names[-1]

        return add

    def name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        dtype = np.float32 if array.dtype == np.float64 else None
        self.weights.append(models.weight(f"weight{len(self.weights)}", array, dtype))
        return self.weights[-1].name

    def dense(self, x, width=CLASSES, scale=1.0):
        return self.MatMul(x, self.rng.normal(size=(WIDTH, width)) * scale)

    def mean(self, x=None):
        """Over the padding too."""
        return self.ReduceMean(x or self.tokens, [1], keepdims=0)

    def masked_mean(self, x=None):
        total = self.ReduceSum(self.Mul(x or self.tokens, self.mask), [1], keepdims=0)
        return self.Div(total, self.ReduceSum(self.mask, [1], keepdims=0))

    def masked(self, x, by=-1e9):
        return self.Add(x, self.Mul(self.Sub(1.0, self.mask), by))

    def label(self, scores, axis=-1):
        return self.ArgMax(scores, axis=axis, keepdims=0)

    def in_a_branch(self, make, dtype):
        """What `make` adds, inside an If."""
        never, first = self.Less(self.Size("ids"), 0), len(self.nodes)
        result = models.tensor(make(), dtype)
        body = helper.make_graph(self.nodes[first:], "branch", [], [result])
        del self.nodes[first:]
        return self.If(never, then_branch=body, else_branch=body)

    def model(self, **outputs):
        """Each output is a value, its dtype, and its axes after the batch."""
        ends = []
        for name, (value, dtype, *axes) in outputs.items():
            self.nodes.append(helper.make_node("Identity", [value], [name]))
            ends.append(models.tensor(name, dtype, ["batch", *axes]))
        inputs = [models.tensor(name, np.int64, ["batch", "length"]) for name in PAD]
        return models.build(self.nodes, inputs, ends, self.weights)


def built(make):
    graph = Text()
    return graph.model(**make(graph))


def scores(value, width=CLASSES, dtype=np.float32):
    return {"scores": (value, dtype, width)}


def label(graph, value, axis=-1):
    return {"label": (graph.label(value, axis), np.int64)}


def both(graph, value):
    return label(graph, value) | scores(value)


def attention(g, by):
    weights = g.Softmax(g.masked(g.dense(g.tokens, 1, 0.2), by), axis=1)
    return g.dense(g.ReduceSum(g.Mul(weights, g.tokens), [1], keepdims=0))


def spelt_out_softmax(g, x):
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, [-1])))
    return g.Div(powers, g.ReduceSum(powers, [-1]))


def with_a_rare_pad_score(g):
    """A score for each token. That of the padding is above all of a text's only now and then."""
    table = g.rng.normal(size=WORDS)
    table[0] = 0.3
    return g.Gather(table, "ids")


ONE_MASKED = np.array([0, 0, -1e9, 0, 0, 0])

# Padding changes the answers of all these, if only for some requests.
CHANGED = {
    "a class masked with -1e9": lambda g: scores(g.Add(g.dense(g.mean()), ONE_MASKED)),
    "most classes masked": lambda g: scores(
        g.Add(g.dense(g.mean()), np.array([-1e9] * 4 + [0] * 2))
    ),
    "only a label": lambda g: label(g, g.dense(g.mean())),
    "a label that seldom changes": lambda g: label(
        g, g.Add(g.dense(g.mean()), np.array([2.0, 0, 0, 0, 0, 0]))
    ),
    "a label's name": lambda g: {
        "name": (g.Gather(np.array([*"abcdef"], object), g.label(g.dense(g.mean()))), object)
    },
    "a label as a float": lambda g: {
        "label": (g.Cast(g.label(g.dense(g.mean())), to=TensorProto.FLOAT), np.float32)
    },
    "a label decided in a branch": lambda g: {
        "label": (g.in_a_branch(lambda: g.label(g.dense(g.mean())), np.int64), np.int64)
    },
    "a label beside unrelated floats": lambda g: (
        label(g, g.dense(g.mean())) | scores(g.dense(g.masked_mean()))
    ),
    "the top two": lambda g: {"top": (g.TopK(g.dense(g.mean()), [2], outputs=2), np.int64, 2)},
    "a flag over a threshold": lambda g: {"flag": (g.Greater(g.dense(g.mean(), 1), 1.5), bool, 1)},
    "a rating in whole stars": lambda g: scores(g.Round(g.dense(g.mean(), 1, 0.3)), 1),
    "scores quantized to bytes": lambda g: scores(
        g.QuantizeLinear(g.dense(g.mean(), 1), 3.0, np.int8(0)), 1, np.int8
    ),
    "a score that is mostly clipped": lambda g: scores(g.Relu(g.Sub(g.dense(g.mean(), 1), 1.5)), 1),
    "tiny probabilities": lambda g: scores(
        g.Softmax(g.Add(g.dense(g.mean()), np.array([20.0, 0, 0, 0, 0, 0])))
    ),
    "a softmax that is all but one-hot": lambda g: scores(g.Softmax(g.dense(g.mean(), scale=1e4))),
    "a maximum over tokens that are zeroed": lambda g: scores(
        g.ReduceMax(g.Mul(g.dense(g.tokens, 1), g.mask), [1], keepdims=0), 1
    ),
    "a small signal on a large offset": lambda g: both(g, g.Add(g.dense(g.mean()), 1e4)),
    "a large column beside the scores": lambda g: scores(
        g.Concat(g.dense(g.mean(), 1), g.dense(g.masked_mean(), 5, 1e7), axis=1)
    ),
    "one tiny column among honest ones": lambda g: scores(
        g.Concat(g.dense(g.mean(), 1, 1e-6), g.dense(g.masked_mean(), 11), axis=1), 12
    ),
    "a maximum with no mask": lambda g: scores(g.ReduceMax(with_a_rare_pad_score(g), [1]), 1),
    "a position with no mask": lambda g: label(g, with_a_rare_pad_score(g), 1),
    "a mask that is too weak": lambda g: scores(attention(g, -6.0)),
    "only the first tokens": lambda g: scores(g.dense(g.mean(g.Slice(g.tokens, [0], [8], [1])))),
}

HONEST = {
    "scores": lambda g: scores(g.dense(g.masked_mean())),
    "a class masked with -1e9": lambda g: scores(g.Add(g.dense(g.masked_mean()), ONE_MASKED)),
    "a label and its scores": lambda g: both(g, g.dense(g.masked_mean())),
    "only a label": lambda g: label(g, g.dense(g.masked_mean())),
    "a label for each token": lambda g: {"tags": (g.label(g.dense(g.tokens)), np.int64, "length")},
    "probabilities near a half": lambda g: scores(g.Sigmoid(g.dense(g.masked_mean(), 1, 0.01)), 1),
    "a softmax that is spelt out": lambda g: scores(spelt_out_softmax(g, g.dense(g.masked_mean()))),
    "attention": lambda g: scores(attention(g, -1e4)),
    "a masked maximum": lambda g: scores(g.dense(g.ReduceMax(g.masked(g.tokens), [1], keepdims=0))),
    "a maximum of clipped values": lambda g: scores(
        g.ReduceMax(g.Mul(g.Relu(g.dense(g.tokens)), g.mask), [1], keepdims=0)
    ),
    "a masked position": lambda g: label(g, g.Squeeze(g.masked(g.dense(g.tokens, 1)), [2]), 1),
    "float16 scores": lambda g: scores(
        g.Cast(g.dense(g.masked_mean()), to=TensorProto.FLOAT16), dtype=np.float16
    ),
}
