//! From the engine's values to Python objects.

use pyo3::{
    ffi,
    prelude::*,
    types::{PyDict, PyList, PyString},
};

use super::{
    arrays::{self, Array},
    tensor::{PyTensor, Storage},
};
use crate::{
    Call, Element, Value,
    error::fail,
    model::Labels,
    session::Port,
    value::{TensorView, ValueType, packing},
};

/// Outputs up to this size are copied. One that is not pins its block of the engine's memory pool.
const LARGEST_COPIED: usize = 32 << 10;

/// The `base` of an array whose memory is the engine's.
#[pyclass(frozen, module = "corten")]
struct OutputMemory(#[expect(dead_code, reason = "held for its drop")] Value);

/// What stays the same about one output from run to run.
pub struct Prepared {
    pub key: Py<PyString>,
    labels: Option<LabelKeys>,
}

struct LabelKeys {
    columns: Vec<(Py<PyAny>, usize)>,
    /// Copying a dict that has the keys already is quicker than growing one.
    template: Py<PyDict>,
}

impl Prepared {
    pub fn new(py: Python<'_>, port: &Port) -> PyResult<Self> {
        let columns: Option<Vec<(Py<PyAny>, usize)>> = match &port.labels {
            Some(Labels::Integers(labels)) => Some(labels.into_pyobject(py)?.extract()?),
            Some(Labels::Strings(labels)) => Some(labels.into_pyobject(py)?.extract()?),
            None => None,
        };
        let template = PyDict::new(py);
        columns.iter().flatten().try_for_each(|(label, _)| template.set_item(label, py.None()))?;
        let labels = columns.map(|columns| LabelKeys { columns, template: template.unbind() });
        Ok(Self { key: PyString::intern(py, &port.name).unbind(), labels })
    }

    /// The output at `position` of a finished call.
    #[inline]
    pub fn read<'py>(
        &self,
        py: Python<'py>,
        call: &mut Call,
        position: usize,
        port: &Port,
    ) -> PyResult<Bound<'py, PyAny>> {
        let value = call.output(position)?;
        if let Some(labels) = &self.labels {
            return labels.pair(py, value.tensor()?, port);
        }
        if let ValueType::Tensor { element, .. } = port.value_type
            && element.is_plain()
            && value.device().is_none()
            && let tensor = value.tensor()?
            && tensor.byte_len() <= LARGEST_COPIED
        {
            return Ok(copy(py, tensor)?.into_any());
        }
        to_python(py, call.take_output(position)?, &port.value_type, port)
    }
}

impl LabelKeys {
    fn pair<'py>(&self, py: Python<'py>, scores: TensorView<'_>, port: &Port) -> PyResult<Bound<'py, PyAny>> {
        let count = self.columns.len();
        if !matches!(scores.shape, [last] | [_, last] if *last == count) {
            fail!(Run, "output {:?} has {count} labels, but its scores have the shape {:?}", port.name, scores.shape);
        }
        let rows = PyList::empty(py);
        for row in scores.as_slice::<f32>()?.chunks(count) {
            let map = self.template.bind(py).copy()?;
            self.columns.iter().try_for_each(|(label, column)| map.set_item(label, row[*column]))?;
            rows.append(map)?;
        }
        Ok(rows.into_any())
    }
}

fn to_python<'py>(py: Python<'py>, value: Value, value_type: &ValueType, port: &Port) -> PyResult<Bound<'py, PyAny>> {
    Ok(match value_type {
        ValueType::Optional(_) if !value.is_present() => py.None().into_bound(py),
        ValueType::Optional(inner) => to_python(py, value, inner, port)?,
        ValueType::Tensor { .. } if value.device().is_some() => {
            Bound::new(py, PyTensor(Storage::Device(value.into())))?.into_any()
        }
        ValueType::Tensor { .. } => to_array(py, value, &port.name)?.into_any(),
        ValueType::Sequence(item_type) => {
            let list = PyList::empty(py);
            value.parts()?.try_for_each(|item| list.append(to_python(py, item?, item_type, port)?))?;
            list.into_any()
        }
        ValueType::Map { .. } => {
            let columns = value.parts()?.map(|part| scalars(py, &part?, port)).collect::<PyResult<Vec<_>>>()?;
            let map = PyDict::new(py);
            if let [keys, values] = &columns[..] {
                keys.iter().zip(values).try_for_each(|(key, value)| map.set_item(key, value))?;
            }
            map.into_any()
        }
        ValueType::Unsupported => fail!(Run, "output {:?} is sparse or opaque, which corten cannot return", port.name),
    })
}

/// A host tensor as an array. `name` is for errors.
pub fn to_array<'py>(py: Python<'py>, value: Value, name: &str) -> PyResult<Array<'py>> {
    let tensor = value.tensor()?;
    let (element, shape) = (tensor.element, tensor.shape);
    // SAFETY: an object array's items are pointers, each given a reference of its own; the others are filled as bytes;
    // and the view's owner holds the value, whose memory does not move.
    unsafe {
        if element == Element::String {
            arrays::new_with(py, element, shape, |slots: &mut [*mut ffi::PyObject]| {
                let mut slots = slots.iter_mut();
                for_each_text(py, &value, name, |text| {
                    if let Some(slot) = slots.next() {
                        *slot = text.into_ptr();
                    }
                })
            })
        } else if !element.is_plain() {
            arrays::new_with(py, element, shape, |items| {
                packing::unpack(element.bits(), tensor.bytes(), items);
                Ok(())
            })
        } else if tensor.byte_len() <= LARGEST_COPIED {
            copy(py, tensor)
        } else {
            let (shape, data) = (shape.to_vec(), tensor.data());
            arrays::view(element, &shape, None, data, Bound::new(py, OutputMemory(value))?.into_any(), true)
        }
    }
}

#[inline]
fn copy<'py>(py: Python<'py>, tensor: TensorView<'_>) -> PyResult<Array<'py>> {
    // SAFETY: the array is filled as bytes.
    unsafe {
        arrays::new_with(py, tensor.element, tensor.shape, |bytes| {
            bytes.copy_from_slice(tensor.bytes());
            Ok(())
        })
    }
}

fn for_each_text<'py>(
    py: Python<'py>,
    value: &Value,
    name: &str,
    mut visit: impl FnMut(Bound<'py, PyString>),
) -> PyResult<()> {
    const FEWEST_CUT: usize = 8;
    let joined = value.joined()?;
    let decode = |bytes| {
        PyString::from_bytes(py, bytes).or_else(|error| {
            match error.is_instance_of::<pyo3::exceptions::PyUnicodeError>(py) {
                true => fail!(Run, "output {name:?} holds text that is not UTF-8"),
                false => Err(error),
            }
        })
    };
    let starts_a_character = |byte: &u8| byte & 0xc0 != 0x80;
    if joined.iter().len() < FEWEST_CUT
        || joined.bytes.is_ascii()
        || !joined.iter().all(|text| text.first().is_none_or(starts_a_character))
    {
        return joined.iter().try_for_each(|bytes| decode(bytes).map(&mut visit));
    }
    // CPython allocates three times to decode text that is not ASCII, and once to cut it from a longer one.
    let (whole, mut start) = (decode(&joined.bytes)?, 0);
    joined.iter().try_for_each(|bytes| {
        let end = start + bytes.iter().filter(|byte| starts_a_character(byte)).count() as isize;
        // SAFETY: `whole` is a live `str`, and the call gives a new one or null.
        let text = unsafe {
            Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_Substring(whole.as_ptr(), start, end))?
                .cast_into_unchecked()
        };
        start = end;
        visit(text);
        Ok(())
    })
}

/// The keys or the values of a map.
fn scalars<'py>(py: Python<'py>, column: &Value, port: &Port) -> PyResult<Vec<Bound<'py, PyAny>>> {
    use pyo3::IntoPyObjectExt;
    let tensor = column.tensor()?;
    match tensor.element {
        Element::Int64 => tensor.as_slice::<i64>()?.iter().map(|number| number.into_bound_py_any(py)).collect(),
        Element::Float32 => tensor.as_slice::<f32>()?.iter().map(|number| number.into_bound_py_any(py)).collect(),
        Element::Float64 => tensor.as_slice::<f64>()?.iter().map(|number| number.into_bound_py_any(py)).collect(),
        _ => {
            let mut texts = Vec::new();
            for_each_text(py, column, &port.name, |text| texts.push(text.into_any())).map(|()| texts)
        }
    }
}
