"""A column means the same in every library, and by every route to an input."""

import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import corten
import models

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
pq = pytest.importorskip("pyarrow.parquet")
Predictor = pytest.importorskip("corten.ray").Predictor
# pandas warns as it garbles a missing category, in an array that corten then discards.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")

LIBRARIES = {
    "arrow": lambda table: table,
    "arrow in chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "arrow batch": lambda table: table.to_batches()[0],
    "pandas": lambda table: table.to_pandas(),
    "pandas, nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
}
in_each_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)


def pair(dtype, shape):
    """Gives its inputs "a" and "b" back, as "y" and "z"."""
    ends = [[models.tensor(name, dtype, shape) for name in names] for names in ("ab", "yz")]
    return models.build([models.node("Identity", [a], [b]) for a, b in ("ay", "bz")], *ends)


def routes(dtype, shape=("rows",)):
    """Ways to pass a table of "a" and "b", each of which gives what the model got for "a"."""
    two, one = corten.Session(pair(dtype, shape)), corten.Session(models.identity(dtype))
    return {
        "by name": lambda table: two.run(table)["y"],
        "a Batcher": lambda table: corten.Batcher(two).run(table)["y"],
        "a mapping": lambda table: two.run({name: table[name] for name in "ab"})["y"],
        "a column": lambda table: one.run(table["a"])["y"],
        "a list of columns": lambda table: one.run({"x": [table["a"], table["a"]]})["y"][0],
        "a matrix": lambda table: one.run(table)["y"][:, : (shape[1:] or [1])[0]].squeeze(),
        "Ray": lambda table: Predictor(pair(dtype, shape))(table)["y"],
    }


def through_parquet(column):
    pq.write_table(pa.table({"a": column}), file := io.BytesIO())
    return pq.read_table(file)["a"].combine_chunks()


NUMBERS = {
    "integers": pa.array([1, 0, 3]),
    "bytes": pa.array([1, 0, 3], pa.uint8()),
    "integers with a null": pa.array([1, None, 3], pa.int32()),
    "flags": pa.array([True, False, True]),
    "flags with a null": pa.array([True, None, False]),
    "decimals": pa.array([Decimal("1.5"), None, Decimal("-2.25")]),
    "categories": through_parquet(pa.array([7, None, 9]).dictionary_encode()),
    "unordered categories": pa.array([7, None, 9]).dictionary_encode(),
    "flag categories": pa.array([True, None, False]).dictionary_encode(),
    "float categories": pa.array([0.5, None, 2]).dictionary_encode(),
    "only nulls": pa.nulls(3),
}


@in_each_library
@pytest.mark.parametrize("column", NUMBERS.values(), ids=NUMBERS)
def test_any_number_goes_to_a_float_input_and_a_null_is_nan(library, column):
    expected = np.float32([np.nan if it is None else it for it in column.to_pylist()])
    for other in (column, [1, 2, 3], [0.5] * 3):
        table = library(pa.table({"a": column, "b": other}))
        for name, route in routes(np.float32).items():
            np.testing.assert_array_equal(route(table), expected, name, strict=True)


@in_each_library
@pytest.mark.parametrize(
    ("dtype", "column"),
    [
        (object, through_parquet(pa.array(["north", None, "south"]).dictionary_encode())),
        (object, pa.array(["north", None, "south"])),
        (np.int64, pa.array([7, None, 9]).dictionary_encode()),
        (np.int64, pa.array([7, None, 9])),
    ],
    ids=["text categories", "text", "integer categories", "integers"],
)
def test_only_a_float_input_takes_a_null(library, dtype, column):
    whole = column.drop_null()
    for name, route in routes(dtype).items():
        assert route(library(pa.table({"a": whole, "b": whole}))).tolist() == whole.to_pylist(), (
            name
        )
        with pytest.raises(corten.InputError, match="missing"):
            route(library(pa.table({"a": column, "b": whole.take([0, 0, 1])})))


@in_each_library
@pytest.mark.parametrize(
    "kind", [pa.list_(pa.int64()), pa.list_(pa.int64(), 2), pa.list_(pa.float32())], ids=str
)
def test_lists_of_numbers_are_rows(library, kind):
    column = pa.array([[1, None], [3, 4]], kind)
    for name, route in routes(np.float32, ["rows", 2]).items():
        got = route(library(pa.table({"a": column, "b": column})))
        np.testing.assert_array_equal(got, [[1, np.nan], [3, 4]], name)


@in_each_library
def test_a_date_is_no_number(library):
    table = library(pa.table({"a": pa.array([1, 2], pa.timestamp("ns")), "b": [0.5, 1.5]}))
    for route in routes(np.float32).values():
        with pytest.raises(corten.InputError):
            route(table)


@in_each_library
def test_one_long_text_does_not_widen_the_others(library):
    texts = ["short"] * 2_000 + ["a" * 10_000]
    table = library(pa.table({"a": texts, "b": texts}))
    for name, route in routes(object).items():
        tracemalloc.start()
        got, peak = route(table), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert got.tolist() == texts
        assert peak < 5 << 20, name


def test_a_decimal_is_an_integer_only_if_it_is_whole():
    integers, floats = (corten.Session(models.identity(it)) for it in (np.int64, np.float64))
    assert integers.run({"x": [Decimal(2**53 + 1)]})["y"].tolist() == [2**53 + 1]
    assert floats.run({"x": [Decimal("-Infinity")]})["y"].tolist() == [-np.inf]
    for session, text in [(integers, "1.00000000000000000001"), (floats, "1E+999999999")]:
        with pytest.raises(corten.InputError, match=text[:2]):
            session.run({"x": [Decimal(text)]})


@pytest.mark.parametrize("library", [LIBRARIES[it] for it in ("arrow", "arrow batch", "pandas")])
def test_duplicate_columns_are_named(library):
    ways = routes(np.float32)
    for name in ("by name", "a Batcher", "Ray"):
        with pytest.raises(corten.InputError, match="2 columns named 'a'"):
            ways[name](library(pa.table([[1.0], [2.0], [3.0]], names=[*"aba"])))
    assert ways["by name"](library(pa.table([[1.0], [2.0], [3], [4]], names=[*"abcc"]))) == 1


@pytest.mark.parametrize("route", ["by name", "a Batcher", "a matrix", "Ray"])
def test_a_lazy_frame_is_named(route):
    with pytest.raises(corten.InputError, match=r"LazyFrame.*collect\(\)"):
        routes(np.float32)[route](pl.LazyFrame({"a": [1.0], "b": [2.0]}))
