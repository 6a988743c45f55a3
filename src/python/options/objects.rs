//! Options whose values are arrays, buffers or the engine's objects.

use bytes::Bytes;
use numpy::prelude::*;
use ort::session::builder::PrepackedWeights;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyBytes, PyTuple, PyType},
};

use super::{
    Setting,
    plain::{dict, entries, one_or_more, setting},
    read,
};
use crate::{
    Element,
    model::External,
    process::memory,
    python::{
        arrays, engine, imported, inputs,
        interpreter::{detach, enter},
    },
    run::Adapter,
    value::{Constant, packing},
};

/// Lets sessions share the rearranged copies of the weights that they share through `initializers`.
#[pyclass(frozen, name = "PrepackedWeights", module = "corten")]
pub struct PyPrepackedWeights(PrepackedWeights);

#[pymethods]
impl PyPrepackedWeights {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        enter(py, || engine::started(py).map(|_| Self(PrepackedWeights::new())))
    }

    /// Another process cannot share this memory, so its copy starts empty.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> (Bound<'py, PyType>, Bound<'py, PyTuple>) {
        (this.get_type(), PyTuple::empty(this.py()))
    }
}

/// LoRA weights for `RunOptions`, from the path, the bytes or the open file of an `.onnx_adapter`.
#[pyclass(frozen, name = "Adapter", module = "corten")]
pub struct PyAdapter(Adapter);

#[pymethods]
impl PyAdapter {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = source.py();
        enter(py, || {
            let bytes: PyBackedBytes = imported!(py, "corten._source", "content_of")?.call1((source,))?.extract()?;
            engine::started(py)?;
            Ok(Self(detach(py, || Adapter::new(&bytes))?))
        })
    }
}

/// Keeps a packed array alive for as long as its memory is in use.
struct ArrayMemory(#[expect(dead_code, reason = "held for its drop")] Py<PyAny>, usize, usize);

impl AsRef<[u8]> for ArrayMemory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: this is the memory of the array that we hold, which numpy does not move or free meanwhile.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.1), self.2) }
    }
}

/// The `base` of an array over a constant.
#[pyclass(frozen, module = "corten")]
struct ConstantMemory(#[expect(dead_code, reason = "held for its drop")] Bytes);

fn constant(value: &Bound<'_, PyAny>) -> PyResult<Option<Constant>> {
    let Some((array, element)) = inputs::own_array(value)?.filter(|(_, element)| *element != Element::String) else {
        return Ok(None);
    };
    // SAFETY: the array is packed, and no Python code runs while it is read.
    let bytes = unsafe { arrays::elements::<u8>(&array) };
    let data = if element.is_plain() {
        Bytes::from_owner(ArrayMemory(
            array.clone().into_any().unbind(),
            bytes.as_ptr().expose_provenance(),
            bytes.len(),
        ))
    } else {
        memory::require::<u8>(element.byte_len(bytes.len()))?;
        let mut packed = vec![0; element.byte_len(bytes.len())];
        packing::pack(element.bits(), bytes, &mut packed);
        packed.into()
    };
    Ok(Some(Constant::new(element, array.shape().into(), data)?))
}

fn array_of<'py>(py: Python<'py>, constant: &Constant) -> PyResult<arrays::Array<'py>> {
    let (element, shape, data) = (constant.element(), constant.shape(), constant.data());
    // SAFETY: the new array is filled as bytes; the view's owner holds its data, and the view is made read-only.
    unsafe {
        if !element.is_plain() || data.is_empty() {
            return arrays::new_with(py, element, shape, |items| {
                packing::unpack(element.bits().min(4), data, items);
                Ok(())
            });
        }
        let owner = Bound::new(py, ConstantMemory(data.clone()))?.into_any();
        arrays::view(element, shape, None, data.as_ptr().cast_mut(), owner, false)
    }
}

setting!(Constant, "an array of numbers", |_, value| constant(value)?, |this, py| array_of(py, this)?);
setting!(
    Vec<(String, Constant)>,
    "a mapping of names to arrays",
    |name, value| entries(name, value, read)?,
    |this, py| dict(py, this)?
);
setting!(
    External,
    "a path, a buffer or an array",
    |name, value| match imported!(value.py(), "corten._source", "external")?.call1((value,))? {
        bytes if bytes.is_instance_of::<PyBytes>() =>
            Some(External::Bytes(Bytes::from_owner(bytes.extract::<PyBackedBytes>()?))),
        other => match other.extract() {
            Ok(path) => Some(External::File(path)),
            Err(_) => Constant::from_python(name, value)?.map(External::Tensor),
        },
    },
    |this, py| match this {
        External::Bytes(bytes) => crate::python::source::copied(py, bytes)?.into_any(),
        External::File(path) => path.to_python(py)?,
        External::Tensor(constant) => constant.to_python(py)?,
    }
);
setting!(
    Vec<(String, External)>,
    "a mapping of file or tensor names to data",
    |name, value| entries(name, value, read)?,
    |this, py| dict(py, this)?
);
setting!(
    PrepackedWeights,
    "a corten.PrepackedWeights",
    |_, value| value.cast::<PyPrepackedWeights>().ok().map(|shared| shared.get().0.clone()),
    |this, py| PyPrepackedWeights(this.clone())
);
setting!(
    Adapter,
    "a corten.Adapter",
    |_, value| value.cast::<PyAdapter>().ok().map(|adapter| adapter.get().0.clone()),
    |this, py| PyAdapter(this.clone())
);
setting!(Vec<Adapter>, "a list of corten.Adapter", |name, value| one_or_more(name, value)?, |this, py| {
    PyTuple::new(py, this.iter().cloned().map(PyAdapter))?
});
