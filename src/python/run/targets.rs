//! `out=`: the caller's arrays that a run fills in place.

use std::ops::Range;

use numpy::{PyUntypedArray, prelude::*};
use pyo3::{
    prelude::*,
    types::{PyMapping, PyString},
};

use crate::{
    Call, Element, Error, ErrorKind, Value,
    error::fail,
    python::{
        arrays::{self, Array},
        errors::a_type,
    },
    session::{Port, Signature},
    value::ValueType,
    words::quoted,
};

struct Target {
    /// The output's place in the signature.
    index: usize,
    array: Py<PyUntypedArray>,
    /// Set if the engine can write the array itself. Otherwise we copy into it afterwards.
    direct: Option<Element>,
}

#[derive(Default)]
pub struct Targets(Vec<Target>);

impl Targets {
    /// Reads `out`, and adds the memory of its arrays to `written`.
    #[inline]
    pub fn check(
        signature: &Signature,
        out: Option<&Bound<'_, PyAny>>,
        written: &mut Vec<Range<usize>>,
    ) -> PyResult<Self> {
        let Some(out) = out else { return Ok(Self::default()) };
        let Ok(out) = out.cast::<PyMapping>() else {
            fail!(Input, "out must map output names to arrays, got {}", a_type(out))
        };
        let target = |item: Bound<'_, PyAny>| {
            let (name, object): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
            let Ok(name) = name.cast::<PyString>() else {
                fail!(Input, "output names must be str, got {}", a_type(&name))
            };
            let index = signature.output_index(&name.to_string_lossy())?;
            let port = &signature.outputs()[index];
            let (array, element) = writable_array(port, &object)?;
            let memory = arrays::memory(&array);
            let span = memory.addr()..memory.addr() + memory.len();
            if written.iter().any(|other| other.start < span.end && span.start < other.end) {
                fail!(Input, "out[{:?}] shares memory with another output", port.name);
            }
            written.push(span);
            let direct = element.is_plain() && !port.passes_through && !memory.is_empty();
            Ok(Target { index, array: array.unbind(), direct: direct.then_some(element) })
        };
        out.items()?.iter().map(target).collect::<PyResult<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hands the arrays to a sealed call.
    #[inline]
    pub fn bind(&self, py: Python<'_>, call: &mut Call) -> PyResult<()> {
        for target in &self.0 {
            let Some(position) = call.selection().iter().position(|&index| index == target.index) else {
                fail!(
                    Input,
                    "out has {:?}, which is not among the outputs asked for",
                    call.signature().outputs()[target.index].name
                );
            };
            if let Some(element) = target.direct {
                // Checked again, since converting the inputs may have run the caller's code.
                let (array, _) = writable_array(&call.signature().outputs()[target.index], target.array.bind(py))?;
                // SAFETY: the array is packed, writable and of this type, and `self` outlives the run.
                call.write_into(position, unsafe {
                    Value::borrow(element, array.shape(), arrays::memory(&array).cast())
                }?);
            }
        }
        Ok(())
    }

    /// The caller's array for an output, filled, or else what `read` gives.
    #[inline]
    pub fn deliver<'py>(
        &self,
        py: Python<'py>,
        index: usize,
        port: &Port,
        read: impl FnOnce() -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Some(target) = self.0.iter().find(|target| target.index == index) else { return read() };
        let array = target.array.bind(py);
        if target.direct.is_none() {
            let made = read()?.cast_into::<PyUntypedArray>()?;
            if made.shape() != array.shape() {
                fail!(
                    Input,
                    "out[{:?}] must be {}, got {}",
                    port.name,
                    arrays::describe(&made),
                    arrays::describe(array)
                );
            }
            array.set_item(py.Ellipsis(), made)?;
        }
        Ok(array.clone().into_any())
    }

    /// Blames `out` for a failed run, if the engine found one of its arrays to have the wrong shape.
    #[cold]
    pub fn explain(&self, signature: &Signature, error: Error) -> Error {
        let symptoms =
            ["shape verification failed", "Shape mismatch attempting to re-use", "invalid dimensions for output"];
        if self.is_empty() || !symptoms.iter().any(|symptom| error.message().contains(symptom)) {
            return error;
        }
        let names = quoted(self.0.iter().map(|target| &*signature.outputs()[target.index].name));
        ErrorKind::Input.error(format_args!("an array in out ({names}) does not have the shape of its output: {error}"))
    }
}

fn writable_array<'py>(port: &Port, object: &Bound<'py, PyAny>) -> PyResult<(Array<'py>, Element)> {
    let (name, wanted) = (&port.name, &port.value_type);
    let &ValueType::Tensor { element, .. } = wanted else {
        fail!(Input, "out[{name:?}] cannot be filled: it is {wanted}")
    };
    let Ok(array) = object.cast::<PyUntypedArray>() else {
        fail!(Input, "out[{name:?}] must be a numpy array, got {}", a_type(object));
    };
    if !arrays::holds(array, element)? || !wanted.allows_shape(array.shape()) {
        fail!(Input, "out[{name:?}] must be {wanted}, got {}", arrays::describe(array));
    } else if !arrays::is_packed(array) {
        fail!(Input, "out[{name:?}] must be C-contiguous and aligned, got an array with strides {:?}", array.strides());
    } else if !arrays::is_writable(array) {
        fail!(Input, "out[{name:?}] must be writable, got a read-only array");
    }
    Ok((array.clone(), element))
}
