//! Casts within a class of numbers. A value may be rounded, but never turned into another.

use numpy::prelude::*;
use pyo3::prelude::*;

use super::refusal::{Fed, Refusal};
use crate::{
    Element,
    python::{
        arrays::{self, Array},
        imported,
    },
    system::vectorized,
    value::{Class, Primitive},
};

/// `array` as a packed array of `element`.
pub fn checked<'py>(array: &Array<'py>, element: Element) -> Fed<Array<'py>> {
    let (py, given) = (array.py(), array.dtype());
    let wanted = arrays::dtype(py, element)?;
    if given.num() == wanted.num() {
        return Ok(arrays::pack_as(array, wanted)?);
    }
    let source = match (arrays::class_of(&given), element.integer_range(), element.class()) {
        (Some(Class::Signed), Some((least, most)), _) => {
            let (least, most) = (least as i64, i64::try_from(most).unwrap_or(i64::MAX));
            widened(array, |value: i64| (least <= value) & (value <= most))?
        }
        (Some(Class::Unsigned), Some((_, most)), _) => widened(array, |value: u64| value <= most as u64)?,
        (Some(Class::Float), _, Class::Float) => {
            if given.itemsize() > size_of::<f64>() {
                check_in_python(array, element)?;
            }
            if let Some(narrow) = (element == Element::Float32).then(|| to_float32(array)).transpose()?.flatten() {
                return Ok(narrow);
            }
            let limits = FloatLimits::of(element);
            widened(array, |value: f64| limits.hold(value))?
        }
        (Some(Class::Complex), _, Class::Complex) => check_in_python(array, element).map(|()| array.clone())?,
        // Tables give an integer column that has nulls as floats.
        (Some(Class::Float), Some(_), _)
            if array.call_method1("__ne__", (array,))?.call_method0("any")?.is_truthy()? =>
        {
            return Err(Refusal::Got(format!("{} with missing values (NaN)", arrays::describe(array))));
        }
        _ => return Err(Refusal::Got(arrays::describe(array))),
    };
    Ok(arrays::pack_as(&source, wanted)?)
}

/// Casts and checks in one pass, and gives `None` on overflow. numpy's cast could raise on mere underflow.
fn to_float32<'py>(array: &Array<'py>) -> PyResult<Option<Array<'py>>> {
    let (wide, mut any_infinite) = (arrays::pack_as(array, arrays::dtype(array.py(), Element::Float64)?)?, 0);
    // SAFETY: `wide` is packed float64, the new array is float32, and no Python code runs meanwhile.
    unsafe {
        let values = arrays::elements::<f64>(&wide);
        let narrow = arrays::new_with(array.py(), Element::Float32, wide.shape(), |narrow: &mut [f32]| {
            let convert = |any, (to, &from): (&mut f32, &f64)| {
                *to = from as f32;
                any | u32::from(to.is_infinite())
            };
            any_infinite = vectorized(|| narrow.iter_mut().zip(values).fold(0, convert));
            PyResult::Ok(())
        })?;
        let overflows =
            any_infinite != 0 && values.iter().any(|&value| value.is_finite() && (value as f32).is_infinite());
        Ok((!overflows).then_some(narrow))
    }
}

/// `array` as packed `T`s, all of which `fits` accepts.
fn widened<'py, T: Primitive + std::fmt::Debug>(array: &Array<'py>, fits: impl Fn(T) -> bool) -> Fed<Array<'py>> {
    let wide = arrays::pack_as(array, arrays::dtype(array.py(), T::ELEMENT)?)?;
    // SAFETY: `wide` is packed `T`s, and no Python code runs while they are read.
    let values = unsafe { arrays::elements::<T>(&wide) };
    // With no early exit, the first pass vectorizes.
    if !vectorized(|| values.iter().fold(true, |all, &value| all & fits(value)))
        && let Some(index) = values.iter().position(|&value| !fits(value))
    {
        return Err(Refusal::element(format_args!("the out-of-range value {:?}", values[index]), wide.shape(), index));
    }
    Ok(wide)
}

/// For long doubles and complex numbers, which Rust cannot read as `f64`.
fn check_in_python(array: &Array<'_>, element: Element) -> Fed<()> {
    let largest = imported!(array.py(), "corten._arrays", "largest_finite")?.call1((array,))?;
    if largest.ge(FloatLimits::of(element).overflow)? || !largest.le(f64::MAX)? {
        return Err(Refusal::Got(format!("the out-of-range value {largest}")));
    }
    Ok(())
}

struct FloatLimits {
    /// The least magnitude that rounds past the largest finite value.
    overflow: f64,
    has_infinity: bool,
    has_nan: bool,
    only_positive: bool,
}

impl FloatLimits {
    fn of(element: Element) -> Self {
        let half_a_step_below =
            |power: i32, mantissa_bits: i32| 2f64.powi(power) - 2f64.powi(power - mantissa_bits - 2);
        let (overflow, has_infinity) = match element {
            Element::Float32 | Element::Complex64 => (half_a_step_below(128, 23), true),
            Element::Bfloat16 => (half_a_step_below(128, 7), true),
            Element::Float16 => (half_a_step_below(16, 10), true),
            Element::Float8E5m2 => (half_a_step_below(16, 2), true),
            Element::Float8E5m2fnuz => (half_a_step_below(16, 2), false),
            Element::Float8E4m3fnuz => (half_a_step_below(8, 3), false),
            Element::Float8E4m3fn => (464f64.next_up(), false),
            Element::Float8E8m0 => (half_a_step_below(128, 0), false),
            Element::Float4E2m1 => (half_a_step_below(3, 1), false),
            _ => (f64::INFINITY, true),
        };
        Self {
            overflow,
            has_infinity,
            has_nan: element != Element::Float4E2m1,
            only_positive: element == Element::Float8E8m0,
        }
    }

    #[inline]
    fn hold(&self, value: f64) -> bool {
        let in_range = (value.abs() < self.overflow) & !(self.only_positive & (value <= 0.0));
        in_range | (value.is_infinite() & self.has_infinity) | (value.is_nan() & self.has_nan)
    }
}
