//! `out=`: the caller's arrays that a run fills in place.

use std::{ops::Range, sync::Arc};

use numpy::{PyUntypedArray, prelude::*};
use pyo3::{
    prelude::*,
    types::{PyMapping, PyString},
};

use smallvec::SmallVec;

use crate::{
    Call, Element, Error, ErrorKind, Value,
    error::fail,
    python::{
        arrays::{self, Array},
        errors::a_type,
        inputs::as_dict,
        tensor::{PyTensor, Storage},
    },
    session::{Port, Signature},
    value::ValueType,
    words::quoted,
};

struct Target {
    /// The output's place in the signature.
    index: usize,
    /// What the caller gave, and gets back.
    object: Py<PyAny>,
    memory: Memory,
}

enum Memory {
    /// An array that the engine writes itself.
    Direct(Py<PyUntypedArray>),
    /// One that we copy into afterwards.
    Copied(Py<PyUntypedArray>),
    Device(Arc<Value>),
}

/// In the order of the signature.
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
        let mut spans = SmallVec::<_, 4>::new();
        let target = |(name, object): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
            let Ok(name) = name.cast::<PyString>() else {
                fail!(Input, "output names must be str, got {}", a_type(&name))
            };
            let index = signature.output_index(&name.to_string_lossy())?;
            let port = &signature.outputs()[index];
            let memory = match device_value(port, &object)? {
                Some(value) => Memory::Device(value),
                None => {
                    let (array, element) = writable_array(port, &object)?;
                    let bytes = arrays::memory(&array);
                    spans.extend((!bytes.is_empty()).then(|| (bytes.addr(), bytes.addr() + bytes.len(), index)));
                    let is_direct = element.is_plain() && !port.passes_through && !bytes.is_empty();
                    if is_direct { Memory::Direct(array.unbind()) } else { Memory::Copied(array.unbind()) }
                }
            };
            Ok(Target { index, object: object.unbind(), memory })
        };
        // A copy, since the caller's code may change the mapping while its values are looked at.
        let entries: SmallVec<_, 4> = as_dict(out)?.iter().collect();
        let mut targets = entries.into_iter().map(target).collect::<PyResult<Vec<_>>>()?;
        targets.sort_by_key(|target| target.index);
        spans.sort_unstable();
        if let Some(pair) = spans.windows(2).find(|pair| pair[1].0 < pair[0].1) {
            fail!(Input, "out[{:?}] shares memory with another output", signature.outputs()[pair[1].2].name);
        }
        written.extend(spans.into_iter().map(|(start, end, _)| start..end));
        Ok(Self(targets))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn find(&self, index: usize) -> Option<&Target> {
        self.0.binary_search_by_key(&index, |target| target.index).ok().map(|place| &self.0[place])
    }

    /// Hands the arrays to a sealed call.
    #[inline]
    pub fn bind(&self, py: Python<'_>, call: &mut Call) -> PyResult<()> {
        if self.is_empty() {
            return Ok(());
        } else if call.selection().iter().filter_map(|&index| self.find(index)).count() < self.0.len()
            && let Some(target) = self.0.iter().find(|target| !call.selection().contains(&target.index))
        {
            let name = &call.signature().outputs()[target.index].name;
            fail!(Input, "out has {name:?}, which is not among the outputs asked for");
        }
        for position in 0..call.selection().len() {
            let Some(target) = self.find(call.selection()[position]) else { continue };
            match &target.memory {
                Memory::Direct(array) => {
                    // Checked again, since converting the inputs may have run the caller's code.
                    let (array, element) = writable_array(&call.signature().outputs()[target.index], array.bind(py))?;
                    // SAFETY: the array is packed, writable and of this type, and `self` outlives the run.
                    call.write_into(position, unsafe {
                        Value::borrow(element, array.shape(), arrays::memory(&array).cast())
                    }?)?;
                }
                Memory::Device(value) => call.write_into(position, value.share())?,
                Memory::Copied(_) => {}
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
        let Some(target) = self.find(index) else { return read() };
        if let Memory::Copied(array) = &target.memory {
            let array = array.bind(py);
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
        Ok(target.object.bind(py).clone())
    }

    /// Blames `out` for a failed run, if the engine found one of its arrays to have the wrong shape.
    #[cold]
    pub fn explain(&self, signature: &Signature, error: Error) -> Error {
        let symptoms = [
            "but the computed output shape",
            "shape verification failed",
            "Shape mismatch attempting to re-use",
            "invalid dimensions for output",
        ];
        if self.is_empty() || !symptoms.iter().any(|symptom| error.message().contains(symptom)) {
            return error;
        }
        let names = quoted(self.0.iter().map(|target| &*signature.outputs()[target.index].name));
        ErrorKind::Input.error(format_args!("an array in out ({names}) does not have the shape of its output: {error}"))
    }
}

fn device_value(port: &Port, object: &Bound<'_, PyAny>) -> PyResult<Option<Arc<Value>>> {
    let value = if arrays::as_plain(object).is_some() { None } else { Storage::on_device(object)? };
    if let Some(layout) = value.as_deref().map(Value::layout).transpose()?
        && (port.passes_through || port.check_tensor(layout.element, layout.shape).is_err())
    {
        fail!(
            Input,
            "out[{:?}] must be {}, and computed by a node; got {} {:?}",
            port.name,
            port.value_type,
            layout.element,
            layout.shape
        );
    }
    Ok(value)
}

fn writable_array<'py>(port: &Port, object: &Bound<'py, PyAny>) -> PyResult<(Array<'py>, Element)> {
    let (name, wanted) = (&port.name, &port.value_type);
    let &ValueType::Tensor { element, .. } = wanted else {
        fail!(Input, "out[{name:?}] cannot be filled: it is {wanted}")
    };
    let object = match object.cast::<PyTensor>().map(|tensor| &tensor.get().0) {
        Ok(Storage::Host(array, _)) => array.bind(object.py()).as_any(),
        _ => object,
    };
    let Ok(array) = object.cast::<PyUntypedArray>() else {
        fail!(Input, "out[{name:?}] must be a numpy array or a Tensor, got {}", a_type(object));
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
