"""`OrtValue`, over `corten.Tensor`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._corten import Allocator, Tensor, onnx_dtype, onnx_type
from .._imports import load
from ._signature import tensor_type


def device_name(device_type: str, device_id: int) -> str:
    return f"{'cuda' if device_type == 'gpu' else device_type}:{device_id}"


def dtype_of(element_type: Any) -> Any:
    """A dtype, from one or from ONNX's number for it."""
    return onnx_dtype(element_type) if isinstance(element_type, int) else element_type


@dataclass(frozen=True)
class OrtDevice:
    _type: str
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice(ort_device_name, device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return int(self._type != "cpu")


class OrtValue:
    """A tensor on any device or, as the output of a run, a value of another kind."""

    _origin: Any = None
    """What the caller made it from."""

    def __init__(self, value: Any) -> None:
        self._value: Any = Tensor(value) if hasattr(value, "__array__") else value

    @classmethod
    def _over(cls, data: Any, device: str | None = None) -> OrtValue:
        made = cls(Tensor(data, device))
        if made._value.device == "cpu" and not isinstance(data, Tensor):
            made._origin = data
        return made

    def _copied_array(self) -> Any:
        """The caller's array, if its strides or byte order made the tensor a copy of it."""
        if self._origin is None or self._origin is self._value.numpy():
            return None
        array = load("corten._arrays").to_array(self._origin)
        is_copy = array is not None and array.size and array.ctypes.data != self._value.data_ptr()
        return array if is_copy else None

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls._over(numpy_obj, device_name(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, onnx_element_type: int) -> OrtValue:
        return cls._over(data.view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        allocator = Allocator(device_name(device_type, device_id))
        return cls(allocator.empty(list(shape), dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls._over(data)

    @property
    def _tensor(self) -> Tensor:
        if not isinstance(self._value, Tensor):
            raise RuntimeError("Only OrtValues that are Tensors are currently supported")
        return self._value

    def numpy(self) -> Any:
        return self._tensor.numpy()

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        dtype = self._tensor.dtype
        return tensor_type("string" if dtype.kind in "OSUT" else dtype.name)

    def element_type(self) -> int:
        return onnx_type(self._tensor.dtype)

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def data_ptr(self) -> int:
        return self._tensor.data_ptr()

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._tensor.shape) * self._tensor.dtype.itemsize

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and not any(type(it) is dict for it in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        self._tensor.copy_from(unwrapped(data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._tensor.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value
