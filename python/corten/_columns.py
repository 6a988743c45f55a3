"""A column of pandas, polars or Arrow as an array, and what a table's numbers mean to an input."""

import functools
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]


def read(column: Any) -> Column:
    """Give the values, with NaN, `None` or `pandas.NA` for a missing one, and text as objects."""
    kind: type = type(column)
    return (reader(kind) or _from_other)(column)


@functools.lru_cache(256)
def reader(kind: type) -> Callable[[Any], Column] | None:
    """Give `None` for a type that is not a column of one of the three libraries."""
    bases = bases_of(kind)
    if bases & {"pyarrow.Array", "pyarrow.ChunkedArray"}:
        return _from_arrow
    if "polars.Series" in bases:
        # Its `__array__` pads every text to the longest.
        return methodcaller("to_numpy")
    if bases & {"pandas.Series", "pandas.Index"}:
        return methodcaller("__array__")
    return np.asarray if "pandas.ExtensionArray" in bases else None


def bases_of(kind: type) -> set[str]:
    """Names such as "pandas.Series", by which a type is known without importing its library."""
    return {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__}


def _from_arrow(column: Any) -> Column:
    kind = column.type
    if column.null_count and hasattr(kind, "index_type"):
        # pyarrow would look a null up in the dictionary, and give the last category.
        column = column.cast(kind.value_type)
    elif hasattr(kind, "storage_type") and hasattr(column, "chunks"):
        # Tensors, whether Arrow's or Ray's, would lose their shape in chunks.
        column = column.combine_chunks()
    if hasattr(column, "to_numpy_ndarray") and not column.null_count:
        return np.asarray(column.to_numpy_ndarray())
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _from_other(column: Any) -> Column:
    is_text = isinstance(column, list | tuple) and any(type(it) is str for it in column)
    return np.asarray(column, object if is_text else None)


def as_numbers(column: Column, element: str) -> Column:
    """Widen counts and flags, which a table keeps as integers and bools whatever they measure."""
    kind = column.dtype.kind
    if kind in "iub" and "float" in element:
        return column.astype(np.float64)
    return column.astype(np.uint8) if kind == "b" and "int" in element else column


def for_input(column: Column, element: str) -> Column:
    """Give a column the kind of number that an input takes, with any lists in it as more axes."""
    while holds_arrays(column):
        column = _stack(column, element)
    # Rows of bytes are images, which need more than a cast.
    is_image = column.ndim > 1 and column.itemsize == 1 and column.dtype.kind in "iu"
    return column if is_image else as_numbers(column, element)


def holds_arrays(column: Column) -> bool:
    return column.dtype.kind == "O" and column.size > 0 and is_row(column.flat[0])


def is_row(item: object) -> bool:
    return isinstance(item, list) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _stack(column: Column, element: str) -> Column:
    rows = list(column.flat)
    size = len(rows[0])
    for index, row in enumerate(rows):
        if not is_row(row) or len(row) != size:
            odd = f"has {len(row)}" if is_row(row) else f"is {row!r}"
            raise ValueError(f"the column's first list has {size} items, but list {index} {odd}")
    stacked = np.array(rows, object if element == "string" else None)
    return stacked.reshape(column.shape + stacked.shape[1:])
