"""Models that the engine alone cannot load or survive, wherever in the model their nodes are."""

import locale
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper

import child
import corten
import models
import near_misses
from models import node, tensor
from near_misses import PLACES


def only_output(model, feed, **options):
    [output] = corten.Session(model, **options).run(feed).values()
    return output


def has_locale(name):
    before = locale.setlocale(locale.LC_CTYPE)
    try:
        return bool(locale.setlocale(locale.LC_CTYPE, name))
    except locale.Error:
        return False
    finally:
        locale.setlocale(locale.LC_CTYPE, before)


def normalizer(place="graph", **attributes):
    g = near_misses.Graph(0)
    g.is_disguised = False
    x = g.input(np.array(["Red PÉAR", "ÜBER"], object))
    y = g.StringNormalizer(x, case_change_action="LOWER", stopwords=["über"], **attributes)
    return g.build(y, place=place), g.feed


@pytest.mark.linux
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", [None, "en_US.UTF-8", "fo_FO"])
def test_text_changes_case_without_the_locale(place, name):
    model, feed = normalizer(place, locale=name)
    for options in ({}, {"cache": True}, {"optimization_level": "disable"}):
        assert only_output(model, feed, **options).tolist() == ["red péar"]


@pytest.mark.linux
def test_a_locale_that_is_there_or_has_its_own_case_rules_stays():
    assert only_output(*normalizer(locale="C")).tolist() == ["red pÉar", "Über"]
    if not has_locale("tr_TR.UTF-8"):
        with pytest.raises(corten.ModelError, match="tr_TR"):
            only_output(*normalizer(locale="tr_TR.UTF-8"))


def test_the_least_integer_divided_by_minus_one_wraps():
    child.run("""
        import itertools, near_misses
        kinds = [(dtype, 21) for dtype in ("i1", "i2", "i4", "i8")] + [("i4", 11), ("i8", 11)]
        for (dtype, opset), op, place, given in itertools.product(kinds, ["Div", "Mod"], near_misses.PLACES, range(4)):
            least = np.iinfo(dtype).min
            g = near_misses.Graph(0, [dtype], [opset])
            g.is_disguised = False
            a = (g.input if given & 1 else g.constant)(g.typed([least, 7, -7, least, 7]))
            b = (g.input if given & 2 else g.constant)(g.typed([-1, -1, 2, 1, -2]))
            model = g.build(*g.several(op, 1, a, g.Neg(g.Neg(b)) if given == 0 else b), place=place)
            for level in ("all", "disable"):
                got, *_ = corten.Session(model, optimization_level=level, intra_threads=1).run(g.feed).values()
                assert got.tolist() == ([least, -7, -3, least, -3] if op == "Div" else [0, 0, 1, 0, -1])
    """)


def test_divisions_are_guarded_in_loops_old_opsets_and_functions_of_several_types():
    child.run("""
        from onnx import helper
        from models import node, tensor, weight
        def ends(names, dtype):
            return [tensor(name, dtype, []) for name in names]
        least = np.iinfo("i8").min
        feed, div = {"a": np.array(least), "b": np.array(-1)}, node("Div", ["a", "b"], ["y"])
        old = models.build([div], ends("ab", "i8"), ends("y", "i8"), opset=7)
        stored = models.build([div], [], ends("y", "i8"), [weight(*pair) for pair in feed.items()])
        state = [tensor("turn", "i8", []), tensor("go", bool, []), tensor("c", "i8", [])]
        nodes = [node("Div", ["c", "b"], ["d"]), node("Identity", ["go"], ["again"])]
        body = helper.make_graph(nodes, "body", state, [tensor("again", bool, []), tensor("d", "i8", [])])
        loop = node("Loop", ["three", "", "a"], ["y"], body=body)
        looped = models.build([loop], ends("ab", "i8"), ends("y", "i8"), [weight("three", 3)])
        for model, given in [(old, feed), (stored, {}), (looped, feed)]:
            session = corten.Session(model, cache=True)
            for copy in (session, pickle.loads(pickle.dumps(session))):
                assert copy.run(given)["y"] == least

        calls = [node("f", [f"a{it}", f"b{it}"], [f"y{it}"], domain="local") for it in ("i4", "i8", "f4")]
        feed = {"ai4": np.int32(-2**31), "bi4": np.int32(-1), "ai8": np.int64(least), "bi8": np.int64(-1), "af4": np.float32(1.5), "bf4": np.float32(-1)}
        outputs = [tensor(call.output[0], call.output[0][1:], []) for call in calls]
        model = models.proto(calls, [tensor(name, name[1:], []) for name in feed], outputs, domains=["local"])
        model.functions.append(helper.make_function("local", "f", ["a", "b"], ["y"], [div], [helper.make_opsetid("", 21)]))
        assert [*corten.Session(model.SerializeToString()).run(feed).values()] == [-2**31, least, -1.5]
    """)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_division_by_zero_is_an_error(op):
    child.run(
        f"""
        for dtype in ("i1", "i2", "i4", "i8", "u1", "u8"):
            nodes, (a, b, y) = [models.node({op!r}, ["a", "b"], ["y"])], (models.tensor(name, dtype) for name in "aby")
            feed = {{"a": np.ones(2, dtype), "b": np.array([1, 0], dtype)}}
            assert "by zero" in str(raises(corten.RunError, corten.Session(models.build(nodes, [a, b], [y])).run, feed))
            stored = models.build(nodes, [], [y], [models.weight(*pair) for pair in feed.items()])
            assert "by zero" in str(raises(corten.ModelError, corten.Session, stored))
    """,
        quiet=False,
    )


def test_a_division_that_cannot_overflow_gets_no_guard():
    nodes = [
        node("Shape", ["x"], ["sizes"]),
        node("Div", ["x", "two"], ["half"]),
        node("Mod", ["half", "sizes"], ["y"]),
    ]
    ends = [tensor("x", np.int64, ["n"])], [tensor("y", np.int64)]
    session = corten.Session(models.build(nodes, *ends, [models.weight("two", 2)]), profiling=True)
    assert session.run({"x": [2, 10, 12]})["y"].tolist() == [1, 2, 0]
    assert sorted(it.op_type for it in session.profiling_results()) == ["Div", "Mod", "Shape"]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "magnify",
    [
        lambda g, y: g.Log(y),
        lambda g, y: g.Log(g.Relu(g.Add(g.Transpose(y), 0.0))),
        lambda g, y: g.Div(1e-30, y),
        lambda g, y: g.Mul(y, 1e38),
        lambda g, y: g.Pow(y, 0.01),
        lambda g, y: g.Sign(y),
        lambda g, y: g.Greater(y, 0.0),
    ],
)
def test_a_subnormal_weight_stays_where_the_graph_would_show_its_loss(place, magnify):
    g = near_misses.Graph(0)
    g.is_disguised = False
    y = g.MatMul(g.input(np.ones((1, 2), "f4")), np.float32([[1, 1e-40], [0, 0]]))
    model = g.build(magnify(g, y), place=place)
    expected = only_output(model, g.feed, optimization_level="disable")
    for kernels in ("auto", "engine"):
        np.testing.assert_allclose(only_output(model, g.feed, kernels=kernels), expected, 1e-4)
    assert corten.inspect(model).subnormal_count() == 0


def test_a_subnormal_weight_goes_where_a_sum_rounds_it_away():
    after = node("Softmax", ["y"], ["p"]), node("Log", ["p"], ["z"])
    model = models.dense([[1, 1e-40], [0, 0]], *after, outputs=[tensor("z")])
    assert corten.inspect(model).subnormal_count() == 1


def external(name, value):
    stored = models.weight(name, value, np.float32)
    onnx.external_data_helper.set_external_data(stored, "weights.bin", 0, len(stored.raw_data))
    stored.ClearField("raw_data")
    return stored


def referring(op, inputs, **kinds):
    made = node(op, inputs, ["y"])
    for name, kind in kinds.items():
        made.attribute.add(name=name, ref_attr_name="given", type=kind)
    return made


@pytest.mark.parametrize("kind", ["tensor", "graph"])
def test_an_external_tensor_in_a_functions_default_is_beside_the_model(tmp_path, monkeypatch, kind):
    default = external("w", [0, 0])
    nodes = [referring("Constant", [], value=onnx.AttributeProto.TENSOR)]
    if kind == "graph":
        copy = node("Identity", ["w"], ["z"])
        default = helper.make_graph([copy], "branch", [], [tensor("z")], [default])
        branches = dict.fromkeys(["then_branch", "else_branch"], onnx.AttributeProto.GRAPH)
        nodes = [referring("If", ["go"], **branches)]
    opsets, defaults = [helper.make_opsetid("", 21)], [helper.make_attribute("given", default)]
    call = node("f", ["go"], ["y"], domain="local")
    model = models.proto([call], [tensor("go", bool, [])], [tensor("y")], domains=["local"])
    model.functions.append(
        helper.make_function("local", "f", ["go"], ["y"], nodes, opsets, None, defaults)
    )
    for folder, values in [(tmp_path / "model", [1, 2]), (tmp_path / "work", [8, 9])]:
        folder.mkdir()
        (folder / "weights.bin").write_bytes(np.float32(values).tobytes())
    monkeypatch.chdir(tmp_path / "work")
    (path := tmp_path / "model" / "m.onnx").write_bytes(model.SerializeToString())
    session = corten.Session(path)
    for copy in (session, pickle.loads(pickle.dumps(session)), corten.Session(path, cache=True)):
        assert copy.run({"go": True})["y"].tolist() == [1, 2]
    with pytest.raises(corten.ModelError, match=r'external file "weights\.bin"'):
        corten.Session(path.read_bytes())
