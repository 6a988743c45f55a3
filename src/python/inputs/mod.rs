//! The one input conversion: from what the caller passed to the values of a [`Call`].

mod cast;
mod feeder;
mod nested;
mod numbers;
mod refusal;
mod strings;

pub use feeder::{Copying, Feeder};
use numpy::prelude::*;
use pyo3::{
    prelude::*,
    types::{PyBool, PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple},
};

use super::{
    arrays::{self, Array},
    errors::a_type,
    imported,
    run::Plan,
};
use crate::{
    Call, Element, Value,
    error::fail,
    session::{Port, Signature},
    value::ValueType,
    words::quoted,
};

/// Feeds `call` from a mapping, from a list or tuple in the model's order, from a table, or from one array.
#[inline]
pub fn feed<'py>(
    call: &mut Call,
    signature: &Signature,
    plan: &Plan,
    inputs: &Bound<'py, PyAny>,
    feeder: &mut Feeder,
) -> PyResult<()> {
    let keys = &plan.input_keys;
    if let Ok(named) = inputs.cast_exact::<PyDict>() {
        feed_named(call, signature, keys, named, feeder)
    } else if arrays::as_plain(inputs).is_some() {
        feed_positional(call, signature, [inputs.clone()].into_iter(), feeder)
    } else if let Ok(list) = inputs.cast::<PyList>() {
        feed_positional(call, signature, list.iter(), feeder)
    } else if let Ok(tuple) = inputs.cast::<PyTuple>() {
        feed_positional(call, signature, tuple.iter(), feeder)
    } else if let Ok(mapping) = inputs.cast::<PyMapping>() {
        let named = PyDict::new(inputs.py());
        named.update(mapping)?;
        feed_named(call, signature, keys, &named, feeder)
    } else if signature.inputs().len() > 1 && inputs.get_type().hasattr(super::interned!(inputs.py(), "columns"))? {
        let ends = plan.input_records(inputs.py(), signature)?;
        let named = imported!(inputs.py(), "corten._tables", "by_input")?.call1((inputs, ends))?;
        feed_named(call, signature, keys, named.cast()?, feeder)
    } else {
        feed_positional(call, signature, [inputs.clone()].into_iter(), feeder)
    }
}

#[inline]
fn feed_named(
    call: &mut Call,
    signature: &Signature,
    keys: &[Py<PyString>],
    named: &Bound<'_, PyDict>,
    feeder: &mut Feeder,
) -> PyResult<()> {
    let mut unmatched = named.len();
    for (index, (key, port)) in keys.iter().zip(signature.feeds()).enumerate() {
        if unmatched == 0 {
            break;
        } else if let Some(value) = named.get_item(key)? {
            unmatched -= 1;
            feeder.feed(call, index, port, &value)?;
        }
    }
    if unmatched > 0 {
        for key in named.keys() {
            let Ok(name) = key.cast::<PyString>() else {
                fail!(Input, "input names must be str, got {}", a_type(&key))
            };
            signature.input_index(&name.to_string_lossy())?;
        }
    }
    Ok(())
}

fn feed_positional<'py>(
    call: &mut Call,
    signature: &Signature,
    values: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
    feeder: &mut Feeder,
) -> PyResult<()> {
    let (ports, given) = (signature.inputs(), values.len());
    let values: smallvec::SmallVec<_, 4> = values.take(ports.len() + 1).collect();
    let takes_a_tensor = |index: usize| ports.get(index).is_none_or(|port| port.value_type.element().is_some());
    if let Some((_, value)) =
        values.iter().enumerate().find(|(index, value)| takes_a_tensor(*index) && is_literal(value))
        && let Some(first) = ports.first()
    {
        let (got, name) = (a_type(value), &first.name);
        fail!(
            Input,
            "inputs without names must be arrays, got {got}; for Python values use a mapping: {{{name:?}: ...}}"
        );
    }
    if given != ports.len() {
        let (count, names) = (ports.len(), quoted(ports.iter().map(|port| &*port.name)));
        fail!(Input, "the model takes {count} input{} ({names}), got {given}", if count == 1 { "" } else { "s" });
    }
    ports.iter().zip(&values).enumerate().try_for_each(|(index, (port, value))| feeder.feed(call, index, port, value))
}

/// `object` as a packed array in native byte order, with its element, if it is an array of a type that ONNX has.
pub fn own_array<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<(Array<'py>, Element)>> {
    let py = object.py();
    super::first_use::import_numpy(py)?;
    let converted = match is_literal(object) || arrays::is_numpy_scalar(object) {
        _ if arrays::as_plain(object).is_some() => object.clone(),
        true => imported!(py, "numpy", "asarray")?.call1((object,))?,
        false => imported!(py, "corten._arrays", "to_array")?.call1((object,))?,
    };
    let typed = arrays::as_plain(&converted).and_then(|array| Some((array, arrays::element_of(&array.dtype())?)));
    let Some((array, element)) = typed else { return Ok(None) };
    let dtype = if element == Element::String { &array.dtype() } else { arrays::dtype(py, element)? };
    Ok(Some((arrays::pack_as(array, dtype)?, element)))
}

/// A value over a packed array of `element`, and what must outlive it.
pub fn borrow(array: &Array<'_>, element: Element) -> PyResult<(Value, Feeder)> {
    let mut feeder = Feeder::new(Copying::IfNeeded);
    match feeder.value(array, &ValueType::Tensor { element, shape: None }) {
        Ok(value) => Ok((value, feeder)),
        Err(_) => fail!(Input, "a device cannot hold {}", arrays::describe(array)),
    }
}

/// A copy of `object` as a tensor of `port`'s element, in any shape.
pub fn convert(object: &Bound<'_, PyAny>, port: &Port) -> PyResult<Value> {
    let Some(element) = port.value_type.element() else { fail!(Config, "input {:?} is not a tensor", port.name) };
    let value = Feeder::new(Copying::Always).value(object, &ValueType::Tensor { element, shape: None });
    value.map_err(|refusal| refusal.raise(object.py(), port))
}

/// `mapping` as a plain dict: itself if it is one.
pub fn as_dict<'py>(mapping: &Bound<'py, PyMapping>) -> PyResult<Bound<'py, PyDict>> {
    mapping.cast_exact::<PyDict>().cloned().or_else(|_| PyDict::from_sequence(mapping.items()?.as_any()))
}

/// Whether `object` is Python's own number, text or list, and not an array of any kind.
fn is_literal(object: &Bound<'_, PyAny>) -> bool {
    let is_scalar = || {
        object.is_instance_of::<PyInt>()
            || object.is_instance_of::<PyFloat>()
            || object.is_instance_of::<PyBool>()
            || object.is_instance_of::<PyComplex>()
            || object.is_instance_of::<PyString>()
            || object.is_instance_of::<PyBytes>()
    };
    arrays::as_plain(object).is_none()
        && (nested::is_nesting(object) || is_scalar() && !arrays::is_numpy_scalar(object))
}
