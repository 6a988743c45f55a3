"""The rare turns of input conversion, which are easier said in numpy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._corten import Tensor, array_from_dlpack, onnx_type
from ._errors import ConfigError
from ._imports import load


def to_array(value: Any) -> NDArray[Any] | None:
    """View `value` as a plain array, or give `None` if it is no kind of array."""
    if isinstance(value, list | tuple):
        return np.asarray([_item(item) for item in value])
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise ValueError("the array has masked values; choose what they mean with .filled()")
        return np.asarray(value)
    if isinstance(value, Tensor):
        return value.numpy()
    if _is_frame_or_series(type(value)):
        return np.asarray(value.to_numpy())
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


def _is_frame_or_series(kind: type) -> bool:
    """Their own `to_numpy` is several times quicker than numpy's way in."""
    return (
        hasattr(kind, "to_numpy") and hasattr(kind, "__array__") and not hasattr(kind, "__dlpack__")
    )


def _item(item: Any) -> Any:
    array = None if type(item) is np.ndarray or np.isscalar(item) else to_array(item)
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
