"""Inputs from the columns of a table: pandas, polars, Arrow, or a batch of Ray Data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._columns import Column, as_numbers, bases_of, for_input, is_row, read
from ._errors import InputError
from ._records import ValueInfo


def by_input(table: Any, ends: list[ValueInfo]) -> dict[str, Column]:
    """Give each input the column of its name. Other columns are left out."""
    columns = names_in(table)
    known, feed = set(columns), {}
    if len(known) < len(columns):
        require_once([end.name for end in ends], columns)
    for end in ends:
        name = end.name
        if name in known:
            try:
                feed[name] = fit(read(table[name]), end)
            except (TypeError, ValueError, LookupError, NotImplementedError) as error:
                raise InputError(f"input {name!r}: {error}") from error
        elif end.kind != "optional":
            require(end, [name], columns)
    return feed


def names_in(table: Any) -> list[Any]:
    if hasattr(type(table), "column_names"):
        return list(table.column_names)
    _require_rows(table)
    return list(table.columns)


def _require_rows(table: Any) -> None:
    kind = type(table)
    if not hasattr(kind, "__array__") and not hasattr(kind, "__len__"):
        step = "call collect()" if hasattr(kind, "collect") else "fetch them into a frame"
        raise InputError(f"a {kind.__name__} is a query, and holds no rows yet; {step} first")


def require(end: ValueInfo, wanted: list[str], columns: list[str]) -> None:
    if missing := [name for name in wanted if name not in columns]:
        raise InputError(f"input {end.name!r} needs the column {missing[0]!r}; there are {columns}")


def require_once(wanted: list[str], columns: list[str]) -> None:
    for name in wanted:
        if (count := columns.count(name)) > 1:
            raise InputError(f"the table has {count} columns named {name!r}; drop the duplicates")


def fit(column: Column, end: ValueInfo) -> Column:
    """Give a column the axes and the kind of number that an input takes."""
    if column.dtype.kind != "f":
        column = for_input(column, end.element or "")
    shape = end.shape
    return column[:, None] if shape and shape[1:] == (1,) and column.ndim == 1 else column


def matrix_reader(kind: type) -> Callable[[Any, str], Column]:
    """What gives all of a table's columns, side by side, to one input of some element."""
    readers = {
        "pandas.DataFrame": _pandas_matrix,
        "polars.DataFrame": _polars_matrix,
        "pyarrow.Table": _arrow_matrix,
        "pyarrow.RecordBatch": _arrow_matrix,
    }
    return next((readers[base] for base in bases_of(kind) if base in readers), _other_matrix)


def _pandas_matrix(table: Any, element: str) -> Column:
    # Several times quicker than numpy's way in, or than a column at a time.
    whole: Column = table.to_numpy()
    # Where pandas joins integers in a new array, it makes a number of a missing category.
    may_be_wrong = whole.dtype.kind in "iub" and whole.flags.writeable
    if may_be_wrong and any(dtype == "category" for dtype in set(table.dtypes)):
        return side_by_side([read(column) for _, column in table.items()], element)
    return _joined(whole, element)


def _polars_matrix(table: Any, element: str) -> Column:
    # Beside numbers, polars would make numbers of dates.
    if any(dtype.is_temporal() for dtype in table.dtypes):
        return side_by_side([read(column) for column in table], element)
    return _joined(table.to_numpy(), element)


def _arrow_matrix(table: Any, element: str) -> Column:
    return side_by_side([read(column) for column in table.columns], element)


def _other_matrix(table: Any, element: str) -> Column:
    _require_rows(table)
    return _joined(np.asarray(table), element)


def _joined(whole: Column, element: str) -> Column:
    if whole.dtype.kind == "O" and whole.ndim == 2 and any(map(is_row, whole[:1].flat)):
        return side_by_side(list(whole.T), element)
    return as_numbers(whole, element)


def side_by_side(columns: Sequence[Column], element: str) -> Column:
    columns = [for_input(column, element) for column in columns]
    for index, column in enumerate(columns):
        # Beside objects, numpy would turn these into integers.
        if column.dtype.kind in "mM":
            raise InputError(f"column {index} holds {column.dtype}; turn it into numbers first")
    return np.column_stack(columns) if columns else np.empty((0, 0))
