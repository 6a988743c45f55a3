//! Python numbers, read exactly. numpy would guess a dtype from them, and lose large integers on the way.

use pyo3::{
    prelude::*,
    types::{PyBool, PyComplex, PyFloat, PyInt},
};

use super::{
    nested::Flat,
    refusal::{Fed, Refusal},
};
use crate::{
    Element,
    python::{
        arrays::{self, Array},
        errors::a_type,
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

/// # Safety
/// `T` is the item type of `element`.
unsafe fn fill<'py, T>(
    py: Python<'py>,
    flat: &Flat<'py>,
    element: Element,
    read: impl Fn(&Bound<'py, PyAny>) -> Option<T>,
) -> Fed<Array<'py>> {
    let read_numpy = |leaf: &Bound<'py, PyAny>| {
        let is_scalar = arrays::is_numpy_scalar(leaf) || arrays::as_plain(leaf).is_some() && leaf.len().is_err();
        read(&is_scalar.then(|| leaf.call_method0("item").ok())??)
    };
    let write_all = |items: &mut [T]| {
        if items.len() != flat.leaves.len() {
            return Err(Refusal::Got("a list that changed while it was read".into()));
        }
        for (index, (item, leaf)) in items.iter_mut().zip(&flat.leaves).enumerate() {
            *item = read(leaf)
                .or_else(|| read_numpy(leaf))
                .ok_or_else(|| Refusal::element(show(leaf), &flat.shape, index))?;
        }
        Ok(())
    };
    // SAFETY: as the caller promised.
    unsafe { arrays::new_with(py, element, &flat.shape, write_all) }
}

fn show(leaf: &Bound<'_, PyAny>) -> String {
    let is_number = leaf.is_instance_of::<PyInt>() || leaf.is_instance_of::<PyFloat>();
    match is_number.then(|| leaf.str()) {
        Some(Ok(text)) if text.len().is_ok_and(|len| len <= 40) => text.to_string(),
        Some(_) => "a huge number".into(),
        None if leaf.is_none() => "None (a missing float is NaN)".into(),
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
