"""The rare turns of input conversion, which are easier said in numpy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def to_array(value: Any) -> NDArray[Any] | None:
    """View `value` as a plain array, or give `None` if it is no kind of array."""
    if isinstance(value, list | tuple):
        return np.asarray([_item(item) for item in value])
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise ValueError("the array has masked values; choose what they mean with .filled()")
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            if not hasattr(value, "__array__"):
                raise
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None


def _item(item: Any) -> Any:
    array = None if np.isscalar(item) else to_array(item)
    return item if array is None else array


def largest_finite(array: NDArray[Any]) -> Any:
    parts = np.abs([array.real, array.imag])
    return parts.max(initial=0, where=np.isfinite(parts))
