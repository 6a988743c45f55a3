"""The small models that tests and benchmarks share. Each function gives a serialized model."""

import functools
import itertools

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.helper import make_node as node


def element(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def tensor(name, dtype=np.float32, shape=None):
    return helper.make_tensor_value_info(name, element(dtype), shape)


def weight(name, value, dtype=None):
    return numpy_helper.from_array(np.asarray(value, dtype), name)


def proto(nodes, inputs, outputs, weights=(), opset=21, domains=()):
    opsets = [("", opset), ("ai.onnx.ml", 3), *((domain, 1) for domain in domains)]
    return helper.make_model(
        helper.make_graph(nodes, "test", inputs, outputs, weights),
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets],
        ir_version=10 if opset <= 21 else 13,
    )


def build(*args, **kwargs):
    return proto(*args, **kwargs).SerializeToString()


def unary(op, dtype=np.float32, shape=None):
    return build([node(op, ["x"], ["y"])], [tensor("x", dtype, shape)], [tensor("y", dtype, shape)])


def identity(dtype=np.float32, shape=None):
    return unary("Identity", dtype, shape)


def relu():
    return unary("Relu", shape=["batch", 32])


def cast(source, target):
    nodes = [node("Cast", ["x"], ["y"], to=element(target))]
    return build(nodes, [tensor("x", source)], [tensor("y", target)], opset=25)


def of_type(value_type, op="Identity"):
    ends = [[helper.make_value_info(name, value_type)] for name in "xy"]
    return build([node(op, ["x"], ["y"])], *ends)


def pass_through(dtype=np.float32):
    """The input is also the output."""
    return build([], [tensor("x", dtype)], [tensor("x", dtype)])


def sum_and_difference():
    nodes = [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["difference"])]
    ends = [
        [tensor(name, shape=["n"]) for name in names] for names in ("ab", ("sum", "difference"))
    ]
    return build(nodes, *ends)


def gather():
    """Fails in the engine on an index past 2."""
    inputs, outputs = [tensor("x", np.int64, ["n"])], [tensor("y", shape=["n"])]
    table = weight("table", [10, 20, 30], np.float32)
    return build([node("Gather", ["table", "x"], ["y"])], inputs, outputs, [table])


def mlp(*widths, seed=0):
    rng, nodes, weights, last = np.random.default_rng(seed), [], [], "x"
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        matrix = rng.normal(size=(fan_in, fan_out)) / fan_in**0.5
        weights.append(weight(f"w{layer}", matrix, np.float32))
        weights.append(weight(f"b{layer}", rng.normal(size=fan_out), np.float32))
        if layer:
            nodes.append(node("Relu", [last], [f"relu{layer}"]))
            last = f"relu{layer}"
        result = "y" if layer == len(widths) - 2 else f"dense{layer}"
        nodes.append(node("Gemm", [last, f"w{layer}", f"b{layer}"], [result]))
        last = result
    ends = [tensor("x", shape=["batch", widths[0]])], [tensor("y", shape=["batch", widths[-1]])]
    return build(nodes, *ends, weights)


def small_mlp():
    return mlp(32, 64, 32, 1)


def large_mlp():
    return mlp(512, 1024, 512, 256, 1)


def concat(count=40):
    names = [f"feature_{index}" for index in range(count)]
    inputs = [tensor(name, shape=["batch", 1]) for name in names]
    outputs = [tensor("y", shape=["batch", count])]
    return build([node("Concat", names, ["y"], axis=1)], inputs, outputs)


def counter():
    """Counts to its input "n" in a Loop, so the data decides the cost."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["again"]), node("Add", ["so_far", "one"], ["next"])],
        "body",
        [tensor("step", np.int64, []), tensor("go", bool, []), tensor("so_far", np.int64, [])],
        [tensor("again", bool, []), tensor("next", np.int64, [])],
    )
    weights = [weight("zero", 0, np.int64), weight("one", 1, np.int64), weight("true", True)]
    loop = node("Loop", ["n", "true", "zero"], ["y"], body=body)
    return build([loop], [tensor("n", np.int64, [])], [tensor("y", np.int64, [])], weights)


def powers(nodes=40):
    """A chain of square products, so the size of the input decides the cost."""
    names = ["x", *(f"power{index}" for index in range(1, nodes)), "y"]
    chain = [node("MatMul", [before, "x"], [after]) for before, after in itertools.pairwise(names)]
    return build(chain, [tensor("x", shape=["n", "n"])], [tensor("y", shape=["n", "n"])])


def sum_of_ones():
    """Makes as many ones as its input says, so a value decides the memory."""
    nodes = [
        node("ConstantOfShape", ["n"], ["ones"], value=weight("one", [1], np.float32)),
        node("ReduceMax", ["ones"], ["y"], keepdims=0),
    ]
    return build(nodes, [tensor("n", np.int64, [1])], [tensor("y", shape=[])])


def zipmap(labels):
    """Labels the columns of "x". The map is the first output, before a plain one."""
    is_text = isinstance(labels[0], str)
    attribute = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    scores = helper.make_tensor_type_proto(T.FLOAT, None)
    rows = helper.make_map_type_proto(T.STRING if is_text else T.INT64, scores)
    nodes = [node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", **attribute)]
    outputs = [helper.make_value_info("maps", helper.make_sequence_type_proto(rows)), tensor("y")]
    return build([*nodes, node("Neg", ["x"], ["y"])], [tensor("x")], outputs)


@functools.cache
def classifier(kind, zipmap, classes=2):
    """A scikit-learn "logistic" or "forest" model from 32 features "x"."""
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression

    x, y = make_classification(2000, 32, n_informative=12, n_classes=classes, random_state=0)
    estimator = {
        "logistic": LogisticRegression(max_iter=500),
        "forest": RandomForestClassifier(100, max_depth=8, random_state=0),
    }[kind].fit(x, y)
    inputs = [("x", FloatTensorType([None, 32]))]
    model = to_onnx(estimator, initial_types=inputs, options={"zipmap": zipmap}, target_opset=21)
    return model.SerializeToString()


def save_with_external_weights(model, path, location="weights.bin", smallest=0):
    loaded = onnx.load_from_string(model)
    onnx.save(loaded, path, save_as_external_data=True, location=location, size_threshold=smallest)
    return path


def rows(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def small_models():
    """The models whose cost is the call, each with one row of input."""
    row = {"x": rows(1, 32)}
    features = {f"feature_{index}": rows(1, 1, index) for index in range(40)}
    return {
        "Relu": (relu(), row),
        "small MLP": (small_mlp(), row),
        "40 inputs": (concat(), features),
        "logistic": (classifier("logistic", False), row),
        "logistic, ZipMap": (classifier("logistic", True), row),
        "forest": (classifier("forest", False), row),
        "forest, ZipMap": (classifier("forest", True), row),
        "forest, 3 classes": (classifier("forest", False, 3), row),
    }


def rowwise(*nodes, weights=(), shape=("batch", 4), out_shape=None, dtype=np.float32, **more):
    """A model from "x" to "y", both with a batch axis."""
    ends = [tensor("x", dtype, shape)], [tensor("y", dtype, out_shape or shape)]
    return build(list(nodes), *ends, list(weights), **more)


def dense(matrix, *more_nodes, inputs=(), outputs=()):
    """Multiplies "x" by the weight "w"."""
    ends = [tensor("x"), *inputs], [tensor("y"), *outputs]
    nodes = [node("MatMul", ["x", "w"], ["y"]), *more_nodes]
    return build(nodes, *ends, [weight("w", matrix, np.float32)])


def accumulator():
    """Adds the table's entry for "x" to its "state". It fails on an index past 2."""
    nodes = [node("Gather", ["table", "x"], ["step"]), node("Add", ["state", "step"], ["total"])]
    nodes.append(node("Neg", ["total"], ["negated"]))
    inputs = [tensor("x", np.int64, ["batch", 1]), tensor("state", shape=["batch", 1])]
    outputs = [tensor(name, shape=["batch", 1]) for name in ("negated", "total")]
    return build(nodes, inputs, outputs, [weight("table", [1, 10, 100], np.float32)])


@functools.cache
def boosted_trees():
    """Gradient-boosted regression trees on 32 features "x"."""
    from skl2onnx import to_onnx
    from sklearn.ensemble import GradientBoostingRegressor

    x = rows(500, 32)
    estimator = GradientBoostingRegressor(n_estimators=100, random_state=0).fit(x, x[:, :8].prod(1))
    return to_onnx(estimator, x[:1], target_opset=21).SerializeToString()


@functools.cache
def text_pipeline():
    """TF-IDF and a logistic regression, on strings "X"."""
    from skl2onnx import to_onnx
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    texts = sentences(200)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, np.arange(200) % 2)
    options = {TfidfVectorizer: {"locale": "C"}}
    return to_onnx(pipeline, texts[:1], target_opset=21, options=options).SerializeToString()


def sentences(count):
    words = np.random.default_rng(0).integers(0, 500, (count, 6))
    return np.array([" ".join(f"word{number}" for number in row) for row in words], object)


def residual_network():
    """The layers of ResNet-18, with random weights."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(op, *inputs, **attributes):
        nodes.append(node(op, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(source, fan_in, fan_out, size, stride):
        kernel = rng.normal(size=(fan_out, fan_in, size, size)) / (fan_in * size * size) ** 0.5
        weights.append(weight(f"w{len(weights)}", kernel, np.float32))
        return add("Conv", source, weights[-1].name, strides=[stride] * 2, pads=[size // 2] * 4)

    last = add(
        "MaxPool",
        add("Relu", conv("x", 3, 64, 7, 2)),
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
    )
    for before, after in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = after // before
        block = conv(add("Relu", conv(last, before, after, 3, stride)), after, after, 3, 1)
        last = add(
            "Relu", add("Add", block, last if stride == 1 else conv(last, before, after, 1, 2))
        )
    ends = [tensor("x", shape=["batch", 3, 224, 224])], [tensor(add("GlobalAveragePool", last))]
    return build(nodes, *ends, weights)
