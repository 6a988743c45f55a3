use std::sync::Arc;

use numpy::{PyArrayDescr, PyUntypedArray, prelude::*};
use pyo3::{
    exceptions::{PyBufferError, PyValueError},
    prelude::*,
    types::PyTuple,
};

use super::{
    arrays::{self, Array},
    dlpack, engine,
    errors::a_type,
    imported, inputs,
    interpreter::{detach, enter},
    options::read,
    outputs,
};
use crate::{Element, Value, engine::Device, error::fail};

pub enum Storage {
    /// Packed, and in native byte order.
    Host(Py<PyUntypedArray>, Element),
    Device(Arc<Value>),
}

/// A tensor on the host or on a device.
///
/// `data` is an array of any kind, whose memory is shared where that can be done. `device` is a name such as `"cpu"`,
/// `"cuda:0"` or `"webgpu"`; by default the tensor stays where `data` is.
#[pyclass(frozen, weakref, name = "Tensor", module = "corten")]
pub struct PyTensor(pub Storage);

fn name_of(device: Option<&Device>) -> String {
    device.map_or_else(|| "cpu".into(), ToString::to_string)
}

impl Storage {
    /// The value of a tensor or a DLPack object that is on a device.
    pub fn on_device(object: &Bound<'_, PyAny>) -> PyResult<Option<Arc<Value>>> {
        if let Ok(tensor) = object.cast::<PyTensor>() {
            return Ok(if let Self::Device(value) = &tensor.get().0 { Some(value.clone()) } else { None });
        }
        let py = object.py();
        // Asked of the type, since a table takes long to say that it has no such column.
        let Some(place) = object.get_type().getattr_opt(crate::python::interned!(py, "__dlpack_device__"))? else {
            return Ok(None);
        };
        // Some libraries have the method and raise from it. Their `__array__` may still work.
        if !place.call1((object,)).and_then(|place| place.get_item(0)?.eq(dlpack::CUDA)).unwrap_or(false) {
            return Ok(None);
        }
        let (memory, owner) = dlpack::import(object)?;
        if memory.strides.is_some() {
            fail!(Input, "a tensor on a device must be contiguous");
        }
        let device = engine::device(py, &format!("cuda:{}", memory.device.1))?;
        // SAFETY: the producer says that this memory is so, and `owner` keeps it alive.
        let value = unsafe { Value::borrow_on(device, memory.element, &memory.shape, memory.address) }?;
        Ok(Some(Arc::new(value.keeping(owner.unbind()))))
    }

    fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        super::first_use::import_numpy(object.py())?;
        if let Some(value) = Self::on_device(object)? {
            return Ok(Self::Device(value));
        }
        match inputs::own_array(object)? {
            Some((array, element)) => Ok(Self::Host(array.unbind(), element)),
            None => fail!(Input, "a Tensor needs an array of a type that ONNX has, got {}", a_type(object)),
        }
    }

    fn device(&self) -> Option<&'static Device> {
        if let Self::Device(value) = self { value.device() } else { None }
    }

    /// A copy, in any place.
    fn copy_to(&self, py: Python<'_>, device: Option<&'static Device>) -> PyResult<Self> {
        let copy = match self {
            Self::Host(array, _) if device.is_none() => return Self::of(&array.bind(py).call_method0("copy")?),
            Self::Host(array, element) => {
                let (value, _loans) = inputs::borrow(array.bind(py), *element)?;
                detach(py, || value.copy_to(device))?
            }
            Self::Device(value) => detach(py, || value.copy_to(device))?,
        };
        if device.is_some() {
            Ok(Self::Device(copy.into()))
        } else {
            Self::of(outputs::to_array(py, copy, "the tensor")?.as_any())
        }
    }

    fn memory(&self, py: Python<'_>) -> PyResult<dlpack::Memory> {
        let (element, shape, address, writable) = match self {
            Self::Host(array, element) => {
                let array = array.bind(py);
                (*element, array.shape().into(), arrays::memory(array).cast(), arrays::is_writable(array))
            }
            Self::Device(value) => {
                value.layout().map(|layout| (layout.element, layout.shape.into(), layout.address, true))?
            }
        };
        let kind = |device: &Device| match &*device.provider {
            "CUDAExecutionProvider" => dlpack::CUDA,
            "WebGpuExecutionProvider" => dlpack::WEBGPU,
            _ => dlpack::OTHER,
        };
        let device = self.device().map_or((dlpack::CPU, 0), |device| (kind(device), device.index as i32));
        Ok(dlpack::Memory { element, shape, strides: None, address, device, writable })
    }
}

#[pymethods]
impl PyTensor {
    #[new]
    #[pyo3(signature = (data, device = None))]
    fn new(data: &Bound<'_, PyAny>, device: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let py = data.py();
        enter(py, || {
            let storage = Storage::of(data)?;
            match device.map(|name| engine::device(py, &read::<String>("device", name)?)).transpose()? {
                Some(device) if name_of(device) != name_of(storage.device()) => storage.copy_to(py, device).map(Self),
                _ => Ok(Self(storage)),
            }
        })
    }

    /// Share the memory of an object that has `__dlpack__`.
    #[staticmethod]
    fn from_dlpack(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(data, None)
    }

    /// For `compat`, whose callers pass raw pointers.
    #[staticmethod]
    fn _from_address(
        py: Python<'_>,
        address: usize,
        dtype: &Bound<'_, PyAny>,
        shape: Vec<usize>,
        device: &str,
    ) -> PyResult<Self> {
        enter(py, || {
            let (element, data) = (read::<Element>("dtype", dtype)?, std::ptr::with_exposed_provenance_mut(address));
            if !element.is_plain() || address == 0 && !shape.contains(&0) {
                fail!(Input, "cannot use the address {address:#x} for a tensor of {element}");
            }
            // SAFETY: not checkable. As with `ctypes`, whoever passes an address answers for the memory there.
            Ok(Self(unsafe {
                match engine::device(py, device)? {
                    None => Storage::Host(
                        arrays::view(element, &shape, None, data, py.None().into_bound(py), true)?.unbind(),
                        element,
                    ),
                    device => Storage::Device(Value::borrow_on(device, element, &shape, data)?.into()),
                }
            }))
        })
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.memory(py)?.shape)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        enter(py, || arrays::dtype(py, self.0.memory(py)?.element).cloned())
    }

    /// `"cpu"`, or a name such as `"cuda:0"`.
    #[getter]
    fn device(&self) -> String {
        name_of(self.0.device())
    }

    /// The address of the data. On WebGPU it is the handle of a buffer.
    fn data_ptr(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.0.memory(py)?.address.expose_provenance())
    }

    /// Give the values as an array: the same memory on the host, and a copy from a device.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        match &self.0 {
            Storage::Host(array, _) => Ok(array.bind(py).clone()),
            elsewhere => enter(py, || Self(elsewhere.copy_to(py, None)?).numpy(py)),
        }
    }

    /// Give this tensor on `device`: the same memory if it is there, and otherwise a copy.
    fn to(this: &Bound<'_, Self>, device: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(this, Some(device))
    }

    /// Overwrite the values with those of an array or a tensor of the same dtype and shape.
    fn copy_from(&self, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = data.py();
        enter(py, || {
            let source = Self(Storage::of(data)?);
            let (ours, theirs) = (self.0.memory(py)?, source.0.memory(py)?);
            if (ours.element, &ours.shape) != (theirs.element, &theirs.shape) {
                fail!(
                    Input,
                    "the tensor is {} {:?}, got {} {:?}",
                    ours.element,
                    ours.shape,
                    theirs.element,
                    theirs.shape
                );
            }
            match (&self.0, &source.0) {
                (Storage::Host(array, _), _) => array.bind(py).set_item(py.Ellipsis(), source.numpy(py)?),
                (Storage::Device(target), Storage::Device(value)) => Ok(detach(py, || target.copy_from(value))?),
                (Storage::Device(target), Storage::Host(array, element)) => {
                    let (value, _loans) = inputs::borrow(array.bind(py), *element)?;
                    Ok(detach(py, || target.copy_from(&value))?)
                }
            }
        })
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) && self.0.device().is_some() {
            return Err(PyValueError::new_err(format!(
                "a tensor on {} cannot be an array without a copy",
                self.device()
            )));
        }
        let convert =
            if copy == Some(true) { imported!(py, "numpy", "array")? } else { imported!(py, "numpy", "asarray")? };
        convert.call1((self.numpy(py)?, dtype))
    }

    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        Ok(self.0.memory(py)?.device)
    }

    /// Runs and copies are over when they return, so there is nothing for the consumer's `stream` to wait for.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        #[expect(unused_variables, reason = "the protocol names it")] stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, storage) = (this.py(), &this.get().0);
        enter(py, || {
            let copied = |device| Bound::new(py, Self(storage.copy_to(py, device)?));
            let exported = match dl_device.filter(|&wanted| Some(wanted) != storage.memory(py).ok().map(|it| it.device))
            {
                Some((dlpack::CPU, _)) if copy != Some(false) => copied(None)?,
                Some(other) => {
                    return Err(PyBufferError::new_err(format!("cannot export to the DLPack device {other:?}")));
                }
                None if copy == Some(true) => copied(storage.device())?,
                None => this.clone(),
            };
            dlpack::export(&exported.get().0.memory(py)?, &exported, max_version.is_some_and(|(major, _)| major >= 1))
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Array<'py>, String))> {
        Ok((this.get_type().into_any(), (this.get().numpy(this.py())?, this.get().device())))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        self.0
            .memory(py)
            .map(|memory| format!("<corten.Tensor {} {:?} on {}>", memory.element, memory.shape, self.device()))
    }
}

/// Makes tensors on one device.
#[pyclass(frozen, name = "Allocator", module = "corten")]
pub struct PyAllocator(pub Option<&'static Device>);

#[pymethods]
impl PyAllocator {
    #[new]
    #[pyo3(signature = (device = "cpu"))]
    fn new(py: Python<'_>, device: &str) -> PyResult<Self> {
        enter(py, || engine::device(py, device).map(Self))
    }

    /// `"cpu"`, or a name such as `"cuda:0"`.
    #[getter]
    fn device(&self) -> String {
        name_of(self.0)
    }

    /// Make a tensor whose values are not set. The dtype is float32 by default.
    #[pyo3(signature = (shape, dtype = None))]
    fn empty(&self, shape: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<PyTensor> {
        let py = shape.py();
        enter(py, || {
            super::first_use::import_numpy(py)?;
            let shape: Vec<usize> = shape.extract().map(|size| vec![size]).or_else(|_: PyErr| read("shape", shape))?;
            let element = dtype.map_or(Ok(Element::Float32), |dtype| read("dtype", dtype))?;
            Ok(PyTensor(match self.0 {
                None => Storage::of(&imported!(py, "numpy", "empty")?.call1((shape, arrays::dtype(py, element)?))?)?,
                device => Storage::Device(detach(py, || Value::allocate_on(device, element, &shape))?.into()),
            }))
        })
    }

    fn __repr__(&self) -> String {
        format!("<corten.Allocator on {}>", self.device())
    }
}

/// An array over the host memory of a DLPack object.
#[pyfunction]
pub fn array_from_dlpack<'py>(data: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    let (memory, owner) = dlpack::import(data)?;
    if memory.device.0 != dlpack::CPU {
        return Err(PyBufferError::new_err(format!("cannot use memory on the DLPack device {:?} here", memory.device)));
    }
    // SAFETY: the producer says that this host memory is so, and `owner` keeps it alive.
    unsafe {
        arrays::view(
            memory.element,
            &memory.shape,
            memory.strides.as_deref(),
            memory.address,
            owner.into_any(),
            memory.writable,
        )
    }
}
