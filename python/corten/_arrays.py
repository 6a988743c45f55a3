"""The rare turns of input conversion, which are easier said in numpy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _columns, _tables
from ._corten import Tensor, array_from_dlpack, onnx_type
from ._errors import ConfigError
from ._imports import load


def to_array(value: Any, element: str = "") -> NDArray[Any] | None:
    """View `value` as a plain array, or give `None` if it is no kind of array.

    A table or a column is made to suit an input of `element`.
    """
    kind: type = type(value)
    if convert := _converter(kind):
        return convert(value, element)
    if isinstance(value, list | tuple):
        # Text stays in objects, or numpy would pad it to the longest, and spell out any numbers.
        items = [_item(item, element) for item in value]
        return np.asarray(items, object if element == "string" else None)
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise ValueError("the array has masked values; choose what they mean with .filled()")
        return np.asarray(value)
    if isinstance(value, Tensor):
        return value.numpy()
    if hasattr(value, "__dlpack__"):
        # Not numpy's import, which knows no bfloat16 or float8.
        try:
            return array_from_dlpack(value)
        except BufferError, RuntimeError, TypeError, AttributeError:
            if not hasattr(value, "__array__"):
                raise
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None


@functools.lru_cache(256)
def _converter(kind: type) -> Callable[[Any, str], NDArray[Any]] | None:
    if hasattr(kind, "columns"):
        return _tables.matrix_reader(kind)
    if read := _columns.reader(kind):
        return lambda column, element: _columns.for_input(read(column), element)
    return None


def _item(item: Any, element: str) -> Any:
    array = None if type(item) is np.ndarray or np.isscalar(item) else to_array(item, element)
    return item if array is None else array


def largest_finite(array: NDArray[Any]) -> Any:
    parts = np.abs([array.real, array.imag])
    return parts.max(initial=0, where=np.isfinite(parts))


def dtype_named(element: str) -> np.dtype[Any]:
    if element == "string" or hasattr(np, element):
        return np.dtype(object if element == "string" else element)
    scalar: type[np.generic] = getattr(load("ml_dtypes"), element)
    return np.dtype(scalar)


def plain_attribute(name: str, value: Any) -> Any:
    """A node's attribute as Python's own number, text or list, or else as a copied array."""
    if isinstance(value, np.dtype | type):
        return onnx_type(value)
    if isinstance(value, list | tuple):
        return [plain_attribute(name, item) for item in value]
    if isinstance(value, np.generic | bytes):
        return value.decode() if isinstance(value, bytes) else value.item()
    if value is None:
        raise ConfigError(f"{name} is None; leave it out instead")
    return value if isinstance(value, int | float | str) else np.array(value)
