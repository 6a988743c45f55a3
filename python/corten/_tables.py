"""Inputs from the columns of a table: pandas, polars, Arrow, or a batch of Ray Data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError
from ._records import ValueInfo

Column = NDArray[Any]


def by_input(table: Any, ends: list[ValueInfo]) -> dict[str, Column]:
    """Give each input the column of its name. Other columns are left out."""
    columns = list(table.column_names if hasattr(table, "column_names") else table.columns)
    needed = [end for end in ends if end.name in columns or end.kind != "optional"]
    for end in needed:
        require(end, [end.name], columns)
    return {end.name: fit(np.asarray(table[end.name]), end) for end in needed}


def require(end: ValueInfo, wanted: list[str], columns: list[str]) -> None:
    if missing := [name for name in wanted if name not in columns]:
        raise InputError(f"input {end.name!r} needs the column {missing[0]!r}; there are {columns}")


def fit(column: Column, end: ValueInfo) -> Column:
    """Give a column the axes and the kind of number that an input takes."""
    if holds_arrays(column) and end.shape and all(type(size) is int for size in end.shape[1:]):
        shapes = {np.shape(row) for row in column}
        column = np.stack(list(column)) if len(shapes) == 1 else column
    if column.ndim == 1 and end.shape and end.shape[1:] == (1,) and not holds_arrays(column):
        column = column[:, None]
    # A table keeps whole numbers as integers, whatever they measure.
    is_count = column.dtype.kind in "iu" and column.dtype.itemsize > 1
    return column.astype(np.float64) if is_count and "float" in (end.element or "") else column


def holds_arrays(column: Column) -> bool:
    return column.dtype == object and len(column) > 0 and isinstance(column[0], np.ndarray | list)
