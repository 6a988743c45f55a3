use pyo3::{
    prelude::*,
    types::{PyDict, PyFloat, PyString},
};

use super::{
    imported,
    interpreter::{detach, enter},
    options::{entries, read},
    session::PySession,
    source,
};
use crate::{
    Element,
    model::{AttributeValue, Editor, Model, NewNode},
    value::Dim,
};

/// A model that can be given nodes before its inputs and after its outputs.
///
/// An input that a new node or initializer gives is no longer an input.
#[pyclass(name = "EditableSession", module = "corten")]
pub struct PyEditable {
    editor: Editor,
    options: Py<PyDict>,
}

fn attribute(name: &str, value: &Bound<'_, PyAny>) -> PyResult<AttributeValue> {
    let py = value.py();
    let value = &imported!(py, "corten._arrays", "plain_attribute")?.call1((name, value))?;
    Ok(if value.is_instance_of::<PyString>() {
        AttributeValue::Text(value.extract()?)
    } else if value.is_instance_of::<PyFloat>() {
        AttributeValue::Float(value.extract()?)
    } else if value.is_instance_of::<pyo3::types::PyInt>() {
        AttributeValue::Integer(value.extract()?)
    } else if value.is_instance_of::<pyo3::types::PyList>() {
        let numbers =
            value.extract().map(AttributeValue::Integers).or_else(|_| value.extract().map(AttributeValue::Floats));
        numbers.or_else(|_| read(name, value).map(AttributeValue::Texts))?
    } else {
        AttributeValue::Tensor(read(name, value)?)
    })
}

type Described = (String, Option<Element>, Option<Vec<Dim>>);

fn described(
    name: &Bound<'_, PyAny>,
    dtype: Option<&Bound<'_, PyAny>>,
    shape: Option<&Bound<'_, PyAny>>,
) -> PyResult<Described> {
    super::first_use::import_numpy(name.py())?;
    Ok((
        read("name", name)?,
        dtype.map(|dtype| read("dtype", dtype)).transpose()?,
        shape.map(|shape| read("shape", shape)).transpose()?,
    ))
}

#[pymethods]
impl PyEditable {
    #[staticmethod]
    fn _open(resolved: &Bound<'_, PyAny>, options: Py<PyDict>) -> PyResult<Self> {
        let (py, source) = (resolved.py(), source::resolved(resolved, false)?);
        enter(py, || Ok(Self { editor: detach(py, || Editor::new(Model::open(source)?))?, options }))
    }

    /// Add an input. `shape` has a size, a name or `None` for each axis; without it, the rank is free.
    #[pyo3(signature = (name, dtype, shape = None))]
    fn add_input(
        &mut self,
        name: &Bound<'_, PyAny>,
        dtype: &Bound<'_, PyAny>,
        shape: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (name, _, shape) = described(name, None, shape)?;
        Ok(self.editor.add_input(&name, read("dtype", dtype)?, shape.as_deref())?)
    }

    /// Add a weight, with the values that the array has now.
    fn add_initializer(&mut self, name: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let copy = imported!(name.py(), "numpy", "array")?.call1((value,))?;
        Ok(self.editor.add_initializer(&read::<String>("name", name)?, &read("value", &copy)?)?)
    }

    /// Add a node. Its attributes are keywords, or a mapping: numbers, text, lists of them, arrays or dtypes.
    #[pyo3(signature = (op_type, inputs, outputs, attributes = None, *, name = String::new(), domain = String::new(), **more_attributes))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn add_node(
        &mut self,
        op_type: &Bound<'_, PyAny>,
        inputs: &Bound<'_, PyAny>,
        outputs: &Bound<'_, PyAny>,
        attributes: Option<&Bound<'_, PyAny>>,
        name: String,
        domain: String,
        more_attributes: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let all = PyDict::new(op_type.py());
        attributes
            .into_iter()
            .chain(more_attributes.map(Bound::as_any))
            .try_for_each(|given| all.call_method1("update", (given,)).map(drop))?;
        let attributes = entries("attributes", &all, attribute)?.unwrap_or_default();
        let (op_type, inputs, outputs) =
            (read("op_type", op_type)?, read("inputs", inputs)?, read("outputs", outputs)?);
        Ok(self.editor.add_node(NewNode { op_type, domain, name, inputs, outputs, attributes })?)
    }

    /// Make any value an output, after those that there are. Without a `dtype`, the engine infers its type.
    #[pyo3(signature = (name, dtype = None, shape = None))]
    fn add_output(
        &mut self,
        name: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        shape: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (name, element, shape) = described(name, dtype, shape)?;
        Ok(self.editor.add_output(&name, element, shape.as_deref())?)
    }

    /// Stop giving an output.
    fn remove_output(&mut self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.editor.remove_output(&read::<String>("name", name)?)?)
    }

    /// Load the model with the changes so far, and the builder's options.
    #[expect(clippy::wrong_self_convention, reason = "the name is ort's")]
    fn into_session(&self, py: Python<'_>) -> PyResult<PySession> {
        enter(py, || PySession::load(py, Some(self.options.bind(py)), || self.editor.finish()))
    }
}
