//! Whether a merged run gave a request what it gets alone, and whether such a check shows anything.

use half::{bf16, f16};

use super::layout::Layout;
use crate::{Call, Element, Result, Value, value::TensorView, words::bracketed};

/// The difference that rounding may make, as a share of an output's largest magnitude. Other types must be equal.
fn tolerance(element: Element, on_cpu: bool) -> f64 {
    match element {
        Element::Float64 => 1e-9,
        Element::Float32 if on_cpu => 1e-4,
        // GPUs multiply float32 in ten bits of mantissa.
        Element::Float32 | Element::Float16 => 5e-3,
        _ => 3e-2,
    }
}

/// The elements of a tensor of floats.
fn floats(tensor: TensorView<'_>) -> Option<impl Iterator<Item = f64> + Clone> {
    fn fixed<const N: usize>(bytes: &[u8]) -> [u8; N] {
        bytes.first_chunk().copied().unwrap_or([0; N])
    }
    let read: fn(&[u8]) -> f64 = match tensor.element {
        Element::Float32 => |bytes| f32::from_ne_bytes(fixed(bytes)).into(),
        Element::Float64 => |bytes| f64::from_ne_bytes(fixed(bytes)),
        Element::Float16 => |bytes| f16::from_ne_bytes(fixed(bytes)).into(),
        Element::Bfloat16 => |bytes| bf16::from_ne_bytes(fixed(bytes)).into(),
        _ => return None,
    };
    Some(tensor.bytes().chunks_exact(tensor.element.byte_len(1)).map(read))
}

fn largest(numbers: impl Iterator<Item = f64>) -> f64 {
    numbers.map(f64::abs).filter(|number| number.is_finite()).fold(0.0, f64::max)
}

/// The usual magnitude of an output. A result that cancels to nearly 0 still has rounding errors of that order.
pub fn usual_magnitude<'a>(samples: impl Iterator<Item = &'a Value>) -> f64 {
    let mut magnitudes: Vec<_> = samples.filter_map(|value| floats(value.tensor().ok()?)).map(largest).collect();
    magnitudes.sort_by(f64::total_cmp);
    magnitudes.get(magnitudes.len() / 2).copied().unwrap_or(0.0)
}

/// How `merged` differs from `alone`, if by more than rounding.
pub fn difference(alone: &Value, merged: &Value, usual: f64, on_cpu: bool) -> Result<Option<String>> {
    let (ours, theirs) = (alone.tensor()?, merged.tensor()?);
    if ours.shape != theirs.shape {
        return Ok(Some(format!("has the shape {}, not {}", bracketed(theirs.shape), bracketed(ours.shape))));
    }
    let (Some(expected), Some(got)) = (floats(ours), floats(theirs)) else {
        return Ok((!same(alone, merged)).then(|| "differs".into()));
    };
    let gap = |(a, b): (f64, f64)| match a == b || a.is_nan() && b.is_nan() {
        true => 0.0,
        false => (a - b).abs().min(f64::INFINITY),
    };
    let worst = expected.clone().zip(got).map(gap).fold(0.0, f64::max);
    Ok((worst > tolerance(ours.element, on_cpu) * largest(expected).max(usual))
        .then(|| format!("differs by {worst:.2e}")))
}

fn same(a: &Value, b: &Value) -> bool {
    match (a.tensor(), b.tensor()) {
        (Ok(a), Ok(b)) if a.element != Element::String => a.bytes() == b.bytes(),
        _ => a.joined().is_ok_and(|a| b.joined().is_ok_and(|b| a.iter().eq(b.iter()))),
    }
}

fn is_blank(value: &Value) -> bool {
    value.tensor().is_ok_and(|tensor| match tensor.element {
        Element::String => value.string_bytes().is_ok_and(|bytes| bytes == 0),
        _ => tensor.bytes().iter().all(|&byte| byte == 0),
    })
}

impl Layout {
    fn columns<'a>(&'a self, members: &'a [&Call]) -> impl Iterator<Item = (usize, impl Iterator<Item = &'a Value>)> {
        let batched = self.inputs.iter().enumerate().filter(|(_, input)| input.axis.is_some());
        batched.map(|(index, _)| (index, members.iter().filter_map(move |member| Some(member.input(index)?.0))))
    }

    /// A bit for each input in which the members differ.
    pub fn varied_inputs(&self, members: &[&Call]) -> u128 {
        let varies = |(index, values): (usize, _)| any_differ(values).then_some(1 << (index % 128));
        self.columns(members).filter_map(varies).fold(0, |bits, bit| bits | bit)
    }

    /// Whether two members differ and neither is blank. Rows that are equal or zero can mix and not show it.
    pub fn is_telling(&self, members: &[&Call]) -> bool {
        self.columns(members).any(|(_, values)| any_differ(values.filter(|value| !is_blank(value))))
    }
}

fn any_differ<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    values.next().is_some_and(|first| values.any(|value| !same(first, value)))
}
