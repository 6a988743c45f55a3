import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corten
import models
import peer

SESSION = corten.Session(models.identity(object))
WORDS = ["ab", "", "naïve 🙂"]


def same(value):
    return SESSION.run({"x": value})["y"]


@given(st.lists(st.text()))
def test_any_text_comes_back_as_an_object_array(texts):
    peer.assert_same(same(texts), np.array(texts, object))


@pytest.mark.parametrize(
    "value",
    [
        np.array(WORDS),
        np.array(WORDS, ">U9"),
        np.array(WORDS[::-1])[::-1],
        np.array([word.encode() for word in WORDS]),
        np.array([word.encode() for word in WORDS], object),
        [np.str_(word) for word in WORDS],
        pd.Series(WORDS),
        pd.Series(WORDS, dtype="category"),
    ],
)
def test_every_way_to_hold_text(value):
    assert same(value).tolist() == WORDS


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="needs numpy 2")
def test_string_dtype():
    assert same(np.array(WORDS, np.dtypes.StringDType())).tolist() == WORDS


def test_items_that_fill_their_width_do_not_run_together():
    assert same(np.array([b"ab", b"cd", b"ef"])).tolist() == ["ab", "cd", "ef"]


def test_shapes_and_nuls_are_kept():
    assert same("a\0b").shape == ()
    assert same("a\0b").item() == "a\0b"
    assert same(np.array([["a", "b"], ["c", "d"]], object).T).tolist() == [["a", "c"], ["b", "d"]]
    assert same([np.array(["a"]), np.array(["bc"])]).tolist() == [["a"], ["bc"]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array(["a", None], object), r"None at index \[1\]"),
        (pd.Series(["a", None]), r"at index \[1\]"),
        ([["a"], [3]], r"an int at index \[1, 0\]"),
        ([b"\xff"], "not UTF-8"),
        (np.array([b"\xff"]), "not UTF-8"),
        (["\ud800"], "surrogate"),
        (np.array(["\ud800"]), "surrogate"),
        (np.arange(2), "int64"),
    ],
)
def test_what_is_not_text_is_refused(value, message):
    with pytest.raises(corten.InputError, match=f'^input "x" must be string, got .*{message}'):
        same(value)
