//! String tensors, from each of the ways that Python and numpy keep text.

use numpy::{PyArrayDescr, prelude::*};
use pyo3::{
    exceptions::PyUnicodeError,
    prelude::*,
    types::{PyBytes, PyString},
};
use smallvec::SmallVec;

use super::{
    feeder::as_array,
    is_literal,
    nested::{self, Flat},
    refusal::{Fed, Refusal},
};
use crate::{
    Element, Value,
    process::memory,
    python::{
        arrays::{self, Array},
        errors::a_type,
    },
};

const NOT_UTF8: &str = "bytes that are not UTF-8";
const NOT_UNICODE: &str = "text with a lone surrogate";

pub fn tensor(object: &Bound<'_, PyAny>) -> Fed<Value> {
    if is_literal(object)
        && let Some(flat) = nested::flatten(object)?
    {
        return of_objects(&flat);
    }
    let array = as_array(object, Some(Element::String))?;
    match array.dtype().kind() {
        b'O' | b'T' => of_objects(&nested::of_objects(&array)?),
        b'S' => of_fixed_width::<u8>(&array, |bytes, text| {
            str::from_utf8(bytes).map(|valid| text.push_str(valid)).map_err(|_| NOT_UTF8)
        }),
        b'U' => of_fixed_width::<u32>(&array, |points, text| {
            if points.iter().fold(0, |all, point| all | point) < 0x80 {
                // SAFETY: ASCII is UTF-8.
                unsafe { text.as_mut_vec() }.extend(points.iter().map(|&point| point as u8));
                return Ok(());
            }
            points.iter().try_for_each(|&point| char::from_u32(point).map(|c| text.push(c)).ok_or(NOT_UNICODE))
        }),
        _ => Err(Refusal::Got(arrays::describe(&array))),
    }
}

pub fn of_objects(flat: &Flat<'_>) -> Fed<Value> {
    let mut value = Value::allocate(Element::String, &flat.shape)?;
    memory::require::<*const u8>(flat.leaves.len())?;
    let (mut texts, mut any_nul) = (SmallVec::<_, 8>::with_capacity(flat.leaves.len()), false);
    let text_at = |index| utf8(&flat.leaves[index]).map_err(|refusal| refusal.at(&flat.shape, index));
    for index in 0..flat.leaves.len() {
        let text = text_at(index)?;
        texts.push(text.as_ptr().cast());
        any_nul |= text.contains(&0);
    }
    // SAFETY: CPython ends the buffer of a `bytes`, and the UTF-8 of a `str`, with a NUL; `flat` keeps them alive.
    unsafe { value.fill_strings(&texts) }?;
    if any_nul {
        (0..texts.len()).try_for_each(|index| Fed::Ok(value.set_string(index, text_at(index)?)?))?;
    }
    Ok(value)
}

#[inline]
fn utf8<'a>(leaf: &'a Bound<'_, PyAny>) -> Fed<&'a [u8]> {
    if let Ok(text) = leaf.cast::<PyString>() {
        text.to_str().map(str::as_bytes).map_err(|error| match error.is_instance_of::<PyUnicodeError>(leaf.py()) {
            true => Refusal::Got(NOT_UNICODE.into()),
            false => error.into(),
        })
    } else if let Ok(bytes) = leaf.cast::<PyBytes>() {
        str::from_utf8(bytes.as_bytes()).map(str::as_bytes).map_err(|_| Refusal::Got(NOT_UTF8.into()))
    } else if leaf.extract().is_ok_and(f64::is_nan) {
        Err(Refusal::Got("a missing value (NaN)".into()))
    } else if nested::is_missing(leaf) {
        Err(Refusal::Got(format!("the missing value {leaf}")))
    } else {
        Err(Refusal::Got(a_type(leaf)))
    }
}

/// Reads an array whose items are runs of `Unit`, padded with zeros.
fn of_fixed_width<Unit: crate::value::Primitive + Default + PartialEq>(
    array: &Array<'_>,
    decode: impl Fn(&[Unit], &mut String) -> Result<(), &'static str>,
) -> Fed<Value> {
    let native = match array.dtype() {
        dtype if dtype.is_native_byteorder() == Some(false) => {
            PyArrayDescr::new(array.py(), dtype.call_method0("newbyteorder")?)?
        }
        dtype => dtype,
    };
    let array = arrays::pack_as(array, &native)?;
    let width = (array.dtype().itemsize() / size_of::<Unit>()).max(1);
    let (mut value, mut text) = (Value::allocate(Element::String, array.shape())?, String::new());
    text.try_reserve_exact(array.dtype().itemsize()).map_err(|_| memory::shortage())?;
    // SAFETY: the array is packed runs of `Unit`, and no Python code runs while they are read.
    for (index, item) in unsafe { arrays::elements::<Unit>(&array) }.chunks(width).enumerate() {
        let len = item.iter().rposition(|unit| *unit != Unit::default()).map_or(0, |last| last + 1);
        text.clear();
        decode(&item[..len], &mut text).map_err(|got| Refusal::element(got, array.shape(), index))?;
        value.set_string(index, text.as_bytes())?;
    }
    Ok(value)
}
