//! Nested lists and object arrays, as a shape and a flat row of objects.

use numpy::{PyUntypedArray, prelude::*};
use pyo3::{
    ffi,
    prelude::*,
    types::{PyList, PyMapping, PyTuple},
};

use super::refusal::{Fed, Refusal};
use crate::{
    Element,
    process::memory,
    python::arrays::{self, Array},
    words::bracketed,
};

/// numpy's limit.
const DEEPEST: usize = 64;

pub struct Flat<'py> {
    pub shape: Vec<usize>,
    pub leaves: Vec<Bound<'py, PyAny>>,
}

pub fn is_nesting(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

/// Whether `leaf` is what a table puts among objects for a missing value: `None`, or `pandas.NA`.
pub fn is_missing(leaf: &Bound<'_, PyAny>) -> bool {
    leaf.is_none() || !arrays::is_numpy_scalar(leaf) && leaf.get_type().name().is_ok_and(|name| name == "NAType")
}

/// Flattens a scalar, or lists and tuples of them. Gives `None` if there are arrays inside, which are numpy's to stack.
pub fn flatten<'py>(object: &Bound<'py, PyAny>) -> Fed<Option<Flat<'py>>> {
    let (mut shape, mut first) = (Vec::new(), object.clone());
    while is_nesting(&first) {
        shape.push(first.len()?);
        if shape.len() > DEEPEST {
            return Err(Refusal::Got(format!("lists nested over {DEEPEST} deep")));
        }
        let Ok(inner) = first.get_item(0) else { break };
        first = inner;
    }
    // Empty lists count too, since each must be visited.
    let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size.max(1)));
    let Ok(mut leaves) = memory::vec_for(count) else {
        return Err(Refusal::Got(format!("lists of shape {}, which is too large for memory", bracketed(shape))));
    };
    let only_scalars = !is_array(&first)? && collect(object.clone(), &shape, &mut leaves)?;
    Ok(only_scalars.then_some(Flat { shape, leaves }))
}

fn is_array(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(!super::is_literal(object)
        && !arrays::is_numpy_scalar(object)
        && (object.is_instance_of::<PyUntypedArray>() || object.hasattr("__array__")?))
}

fn collect<'py>(object: Bound<'py, PyAny>, shape: &[usize], leaves: &mut Vec<Bound<'py, PyAny>>) -> Fed<bool> {
    let Some((&size, inner)) = shape.split_first() else {
        leaves.push(object);
        return Ok(true);
    };
    let mut each = |items: &mut dyn ExactSizeIterator<Item = Bound<'py, PyAny>>| {
        if items.len() != size {
            return Err(Refusal::Got(format!("ragged lists, one of {size} items and one of {}", items.len())));
        } else if inner.is_empty() {
            leaves.extend(items);
            return Ok(true);
        }
        for item in items {
            if !collect(item, inner, leaves)? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    if let Ok(list) = object.cast::<PyList>() {
        each(&mut list.iter())
    } else if let Ok(tuple) = object.cast::<PyTuple>() {
        each(&mut tuple.iter())
    } else if is_array(&object)? {
        Ok(false)
    } else {
        Err(Refusal::Got("ragged lists, with a single value beside a list".into()))
    }
}

/// A list of packed arrays of `element` and of one shape, as one array. `None` for any other object.
pub fn stack<'py>(object: &Bound<'py, PyAny>, element: Element) -> Fed<Option<Array<'py>>> {
    let Some((list, Ok(first))) = object.cast_exact::<PyList>().ok().map(|list| (list, list.get_item(0))) else {
        return Ok(None);
    };
    let Some(first) = arrays::as_plain(&first).filter(|first| !first.is_empty()) else { return Ok(None) };
    let fits = |row: &Array| {
        row.shape() == first.shape() && arrays::is_packed(row) && arrays::holds(row, element).unwrap_or(false)
    };
    let mut rows = memory::vec_for(list.len())?;
    rows.extend(list.iter().map_while(|item| arrays::as_plain(&item).filter(|row| fits(row)).cloned()));
    if rows.len() != list.len() {
        return Ok(None);
    }
    let shape: Vec<_> = [rows.len()].iter().chain(first.shape()).copied().collect();
    // SAFETY: the new array is filled as bytes, the rows are packed, and no Python code runs while they are read.
    unsafe {
        arrays::new_with(object.py(), element, &shape, |bytes: &mut [u8]| {
            let places = bytes.chunks_exact_mut(bytes.len() / rows.len());
            places.zip(&rows).for_each(|(place, row)| place.copy_from_slice(arrays::elements(row)));
            Ok(())
        })
        .map(Some)
    }
}

/// The keys and the values of a mapping.
pub fn columns<'py>(mapping: &Bound<'py, PyMapping>) -> Fed<(Flat<'py>, Flat<'py>)> {
    let dict = super::as_dict(mapping)?;
    let mut columns = (memory::vec_for(dict.len())?, memory::vec_for(dict.len())?);
    columns.extend(dict.iter());
    let flat = |leaves: Vec<_>| Flat { shape: vec![leaves.len()], leaves };
    Ok((flat(columns.0), flat(columns.1)))
}

/// The items of any array, as Python objects.
pub fn of_objects<'py>(array: &Array<'py>) -> PyResult<Flat<'py>> {
    let py = array.py();
    let objects = arrays::pack_as(array, arrays::dtype(py, Element::String)?)?;
    memory::require::<Bound<PyAny>>(objects.len())?;
    // SAFETY: a packed object array holds pointers to live objects or nulls, and no Python code runs meanwhile.
    let leaves = unsafe {
        let item = |&pointer| Bound::from_borrowed_ptr_or_opt(py, pointer).unwrap_or_else(|| py.None().into_bound(py));
        arrays::elements::<*mut ffi::PyObject>(&objects).iter().map(item).collect()
    };
    Ok(Flat { shape: objects.shape().into(), leaves })
}
