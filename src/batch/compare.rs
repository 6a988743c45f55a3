//! Whether two tensors differ by more than rounding. Each element is judged by its own size.

use half::{bf16, f16};

use crate::{Element, Result, Value, value::TensorView, words::bracketed};

/// The difference that rounding may make, as a share of an element's magnitude. Other types must be equal.
pub fn tolerance(element: Element, on_cpu: bool) -> f64 {
    match element {
        Element::Float64 => 1e-9,
        Element::Float32 if on_cpu => 1e-4,
        // GPUs multiply float32 in ten bits of mantissa.
        Element::Float32 | Element::Float16 => 5e-3,
        _ => 3e-2,
    }
}

/// The elements of a tensor of floats.
pub fn floats(tensor: TensorView<'_>) -> Option<impl Iterator<Item = f64> + Clone> {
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

/// What the elements of one output may differ by.
#[derive(Clone)]
pub struct Yardstick {
    pub tolerance: f64,
    /// One for each column, or one for all. An element under its floor counts as that large, since a sum that cancels
    /// to nearly 0 keeps the rounding errors of its terms.
    pub floors: Vec<f64>,
}

impl Yardstick {
    /// The gap between the elements at `place`, as a share of the magnitude of the `expected` one.
    pub fn gap(&self, place: usize, expected: f64, got: f64) -> f64 {
        if expected == got || expected.is_nan() && got.is_nan() {
            return 0.0;
        }
        ((expected - got).abs() / expected.abs().max(self.floors[place % self.floors.len()])).min(f64::INFINITY)
    }

    pub fn worst_gap(&self, expected: impl Iterator<Item = f64>, got: impl Iterator<Item = f64>) -> f64 {
        expected.zip(got).enumerate().map(|(place, (a, b))| self.gap(place, a, b)).fold(0.0, f64::max)
    }

    /// How `merged` differs from `alone`, if by more than rounding.
    pub fn difference(&self, alone: &Value, merged: &Value) -> Result<Option<String>> {
        let (ours, theirs) = (alone.tensor()?, merged.tensor()?);
        if ours.shape != theirs.shape {
            return Ok(Some(format!("has the shape {}, not {}", bracketed(theirs.shape), bracketed(ours.shape))));
        } else if same(alone, merged) {
            return Ok(None);
        }
        let (Some(expected), Some(got)) = (floats(ours), floats(theirs)) else { return Ok(Some("differs".into())) };
        let worst = self.worst_gap(expected, got);
        Ok((worst > self.tolerance).then(|| format!("differs by {worst:.2e} of an element's size")))
    }
}

pub fn same(a: &Value, b: &Value) -> bool {
    match (a.tensor(), b.tensor()) {
        (Ok(a), Ok(b)) if a.element != Element::String => a.bytes() == b.bytes(),
        _ => a.joined().is_ok_and(|a| b.joined().is_ok_and(|b| a.iter().eq(b.iter()))),
    }
}
