"""Inputs from the columns of a table: pandas, polars, Arrow, or a batch of Ray Data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError
from ._records import ValueInfo

Column = NDArray[Any]


def by_input(table: Any, ends: list[ValueInfo]) -> dict[str, Column]:
    """Give each input the column of its name. Other columns are left out."""
    columns = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    known, feed = set(columns), {}
    for end in ends:
        if end.name in known:
            feed[end.name] = fit(table[end.name].__array__(), end)
        elif end.kind != "optional":
            require(end, [end.name], columns)
    return feed


def require(end: ValueInfo, wanted: list[str], columns: list[str]) -> None:
    if missing := [name for name in wanted if name not in columns]:
        raise InputError(f"input {end.name!r} needs the column {missing[0]!r}; there are {columns}")


def fit(column: Column, end: ValueInfo) -> Column:
    """Give a column the axes and the kind of number that an input takes."""
    shape = end.shape
    if holds_arrays(column):
        is_fixed = shape and all(type(size) is int for size in shape[1:])
        is_even = is_fixed and len({np.shape(row) for row in column}) == 1
        if not is_even:
            return column
        column = np.stack(list(column))
    # A table keeps whole numbers as integers, whatever they measure. Arrays of bytes are images.
    is_count = column.dtype.kind in "iu" and (column.itemsize > 1 or column.ndim == 1)
    if shape and shape[1:] == (1,) and column.ndim == 1:
        column = column[:, None]
    return column.astype(np.float64) if is_count and "float" in (end.element or "") else column


def holds_arrays(column: Column) -> bool:
    return column.dtype == object and len(column) > 0 and isinstance(column[0], np.ndarray | list)
