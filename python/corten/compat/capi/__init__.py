"""Where programs find the exception classes of `onnxruntime`."""

from . import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
