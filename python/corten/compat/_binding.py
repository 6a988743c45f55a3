"""`IOBinding`, over corten's own."""

from collections.abc import Sequence
from typing import Any

from .._corten import CompatSession, Tensor
from .._errors import Error, InputError
from ._options import RunOptions
from ._values import OrtValue, device_name, dtype_of


class IOBinding:
    def __init__(self, session: CompatSession) -> None:
        self._session = session._session
        self._native = self._session.create_binding()
        self._dtypes = {end.name: end.dtype for end in self._session.inputs if end.kind == "tensor"}
        self._has_outputs = False
        self._results: dict[str, Any] = {}
        # The caller's arrays that the engine cannot write itself, to fill after each run.
        self._copies: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        given, wanted = getattr(arr_on_cpu, "dtype", None), self._dtypes.get(name)
        is_known = given is not None and wanted is not None and wanted.kind != "O"
        if given is not wanted and is_known and given.name != wanted.name:  # type: ignore[union-attr]
            raise RuntimeError(f"Unexpected input data type for {name}: {given}, expected {wanted}")
        try:
            self._native.bind_input(name, arr_on_cpu)
        except InputError as error:
            raise RuntimeError(f"Error when binding input: {error}") from None

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        place = device_name(device_type, device_id)
        self.bind_cpu_input(
            name, Tensor._from_address(buffer_ptr, dtype_of(element_type), shape, place)
        )

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        place = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(self._native.bind_output_to_device, name, place)
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are needed with `buffer_ptr`")
        else:
            target = Tensor._from_address(buffer_ptr, dtype_of(element_type), shape, place)
            self._bind_output(self._native.bind_output, name, target)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        array = ortvalue._copied_array()
        if array is not None and not array.flags.writeable:
            raise RuntimeError(f"Error when binding output: the array for {name!r} is read-only")
        self._bind_output(self._native.bind_output, name, ortvalue._value)
        if array is not None:
            self._copies[name] = array

    def _bind_output(self, bind: Any, name: str, where: object) -> None:
        try:
            bind(name, where)
        except InputError as error:
            raise RuntimeError(f"Error when binding output: {error}") from None
        self._has_outputs = True
        self._copies.pop(name, None)

    def _run(self, options: RunOptions | None) -> None:
        if not self._has_outputs:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        try:
            self._results = self._native.run(options=options._native if options else None)
        except Error as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        for name in self._copies:
            self._copies[name][...] = self._results[name].numpy()

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(value) for value in self._results.values()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        """An array that a run made is the caller's to keep, so only bound tensors need copying."""
        results = self._results.values()
        return [it.__array__(copy=True) if type(it) is Tensor else it for it in results]

    def clear_binding_inputs(self) -> None:
        self._native.clear_inputs()

    def clear_binding_outputs(self) -> None:
        self._native.clear_outputs()
        self._has_outputs, self._results, self._copies = False, {}, {}

    def synchronize_inputs(self) -> None:
        self._native.synchronize()

    synchronize_outputs = synchronize_inputs
