//! Python numbers, read exactly. numpy would guess a dtype from them, and lose large integers on the way.

use pyo3::{
    prelude::*,
    types::{PyBool, PyComplex, PyFloat, PyInt},
};

use super::{
    nested::{self, Flat},
    refusal::{Fed, Refusal},
};
use crate::{
    Element,
    python::{
        arrays::{self, Array},
        errors::a_type,
        imported,
    },
    value::Class,
};

/// The numbers as an array of the widest type of `element`'s class.
pub fn widest_array<'py>(py: Python<'py>, flat: &Flat<'py>, element: Element) -> Fed<Array<'py>> {
    // SAFETY: each reader gives the item type of the element beside it.
    unsafe {
        match element.class() {
            Class::Signed => fill(py, flat, Element::Int64, |leaf| i64::try_from(whole(leaf)?).ok()),
            Class::Unsigned => fill(py, flat, Element::Uint64, |leaf| u64::try_from(whole(leaf)?).ok()),
            Class::Float => fill(py, flat, Element::Float64, real),
            Class::Complex => fill(py, flat, Element::Complex128, complex),
            Class::Bool | Class::String => {
                fill(py, flat, Element::Bool, |leaf| leaf.cast::<PyBool>().ok().map(|flag| u8::from(flag.is_true())))
            }
        }
    }
}

/// The same for an array of objects, which is how tables give decimals, mixed columns and some missing values.
pub fn of_objects<'py>(array: &Array<'py>, element: Element) -> Fed<Array<'py>> {
    let (py, flat) = (array.py(), nested::of_objects(array)?);
    if element.class() != Class::Float {
        return widest_array(py, &flat, element);
    }
    let real_or_nan = |leaf: &Bound<'py, PyAny>| real(leaf).or_else(|| nested::is_missing(leaf).then_some(f64::NAN));
    // SAFETY: the reader gives `f64`s.
    unsafe { fill(py, &flat, Element::Float64, real_or_nan) }
}

/// # Safety
/// `T` is the item type of `element`.
unsafe fn fill<'py, T>(
    py: Python<'py>,
    flat: &Flat<'py>,
    element: Element,
    read: impl Fn(&Bound<'py, PyAny>) -> Option<T>,
) -> Fed<Array<'py>> {
    let write_all = |items: &mut [T]| {
        if items.len() != flat.leaves.len() {
            return Err(Refusal::Got("a list that changed while it was read".into()));
        }
        for (index, (item, leaf)) in items.iter_mut().zip(&flat.leaves).enumerate() {
            *item = read(leaf)
                .or_else(|| read(&as_builtin(leaf, element)?))
                .ok_or_else(|| Refusal::element(show(leaf), &flat.shape, index))?;
        }
        Ok(())
    };
    // SAFETY: as the caller promised.
    unsafe { arrays::new_with(py, element, &flat.shape, write_all) }
}

/// A numpy scalar or a `Decimal` as Python's own number. A decimal is rounded only for a float, and never overflows.
fn as_builtin<'py>(leaf: &Bound<'py, PyAny>, element: Element) -> Option<Bound<'py, PyAny>> {
    if arrays::is_numpy_scalar(leaf) || arrays::as_plain(leaf).is_some() && leaf.len().is_err() {
        return leaf.call_method0("item").ok();
    }
    // The float comes first, since the integer of a huge decimal would take hours to make.
    let nearest: f64 = is_decimal(leaf).then(|| leaf.extract().ok())??;
    if nearest.is_infinite() && !leaf.eq(nearest).ok()? {
        None
    } else if element.integer_range().is_some() {
        leaf.call_method0("__int__").ok().filter(|integer| integer.eq(leaf).unwrap_or(false))
    } else {
        Some(PyFloat::new(leaf.py(), nearest).into_any())
    }
}

fn is_decimal(leaf: &Bound<'_, PyAny>) -> bool {
    imported!(leaf.py(), "decimal", "Decimal").is_ok_and(|class| leaf.is_instance(class).unwrap_or(false))
}

fn show(leaf: &Bound<'_, PyAny>) -> String {
    let is_number = leaf.is_instance_of::<PyInt>() || leaf.is_instance_of::<PyFloat>() || is_decimal(leaf);
    match is_number.then(|| leaf.str()) {
        Some(_) if leaf.extract().is_ok_and(f64::is_nan) => "nan (a missing value)".into(),
        Some(Ok(text)) if text.len().is_ok_and(|len| len <= 40) => text.to_string(),
        Some(_) => "a huge number".into(),
        None if leaf.is_none() => "None (a missing float is NaN)".into(),
        None if nested::is_missing(leaf) => format!("the missing value {leaf}"),
        None => a_type(leaf),
    }
}

fn whole(leaf: &Bound<'_, PyAny>) -> Option<i128> {
    if leaf.is_instance_of::<PyInt>() {
        return leaf.extract::<i64>().map(i128::from).or_else(|_| leaf.extract::<u64>().map(i128::from)).ok();
    }
    let value = leaf.cast::<PyFloat>().ok()?.value();
    (value.fract() == 0.0).then_some(value as i128)
}

fn real(leaf: &Bound<'_, PyAny>) -> Option<f64> {
    (leaf.is_instance_of::<PyFloat>() || leaf.is_instance_of::<PyInt>()).then(|| leaf.extract().ok())?
}

fn complex(leaf: &Bound<'_, PyAny>) -> Option<[f64; 2]> {
    leaf.cast::<PyComplex>().map_or_else(|_| Some([real(leaf)?, 0.0]), |number| Some([number.real(), number.imag()]))
}
