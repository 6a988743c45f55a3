"""Tables as inputs, missing values, and inputs that do not agree."""

import warnings

import numpy as np
import pandas as pd
import pytest

import corten
import models

pa = pytest.importorskip("pyarrow")
COLUMNS = {"id": ["p", "q"], "feature_1": np.int8([3, 4]), "feature_0": [0.5, None]}


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pa.record_batch])
def test_a_table_gives_each_input_the_column_of_its_name(table):
    session = corten.Session(models.concat(2))
    for run in (session.run, corten.Batcher(session).run):
        np.testing.assert_array_equal(run(table(COLUMNS))["y"], [[0.5, 3], [np.nan, 4]])
    with pytest.raises(corten.InputError, match="needs the column 'feature_2'"):
        corten.Session(models.concat(3)).run(table(COLUMNS))


@pytest.mark.parametrize(("dtype", "rows"), [(object, [["a", "b"]]), (np.float32, [[1, 2]])])
def test_a_column_of_lists_is_a_matrix(dtype, rows):
    ends = [
        [models.tensor(name, dtype, ["rows", size]) for name in names]
        for names, size in [("ab", 2), ("y", 4)]
    ]
    session = corten.Session(models.build([models.node("Concat", "ab", ["y"], axis=1)], *ends))
    assert session.run(pa.table({"a": rows, "b": rows}))["y"].tolist() == [rows[0] * 2]


def test_a_frame_is_a_matrix_to_a_model_of_one_input():
    frame = pd.DataFrame({"x": [1.0], "z": [2.0]})
    assert corten.Session(models.identity()).run(frame)["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("dtype", "column"),
    [
        (object, np.array(["a", np.nan], object)),
        (np.int64, pa.array([1, None])),
        (np.int64, pd.array([1, None])),
    ],
)
def test_a_missing_value_is_called_that(dtype, column):
    with pytest.raises(corten.InputError, match=r"missing|NA"):
        corten.Session(models.identity(dtype)).run(column)


def test_nulls_in_an_arrow_array_of_floats_are_nan_without_a_warning():
    with warnings.catch_warnings(action="error"):
        y = corten.Session(models.identity()).run(pa.array([1.0, None]))["y"]
    np.testing.assert_array_equal(y, [1, np.nan])


def test_a_dtype_that_would_be_converted_is_not_blamed():
    with pytest.raises(corten.InputError, match="the dtype would do"):
        corten.Session(models.relu()).run(np.ones(32))


def test_inputs_that_disagree_are_the_callers_fault_if_the_run_fails():
    session = corten.Session(models.sum_and_difference())
    assert session.run({"a": [1, 2], "b": [1]})["sum"].tolist() == [2, 3]
    with pytest.raises(corten.InputError, match='"b" has 3 along "n", but "a" has 2'):
        session.run({"a": [1, 2], "b": [1, 2, 3]})
    ends = [models.tensor(name, shape=[None, 1]) for name in "ab"], [models.tensor("y")]
    session = corten.Session(models.build([models.node("Concat", "ab", ["y"], axis=1)], *ends))
    with pytest.raises(corten.InputError, match='"b" has 2 rows, but "a" has 1'):
        corten.Batcher(session).run({"a": [[1]], "b": [[1], [2]]})


def test_map_says_which_request_failed():
    requests = [{"x": [0]}, {"x": [1]}, {"x": [9]}]
    with pytest.raises(corten.RunError, match="request 2 of map"):
        list(corten.Batcher(corten.Session(models.gather())).map(requests))
