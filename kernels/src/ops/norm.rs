//! Layer norm and RMS norm over the last axis. Their scale and bias are in the tail.

use super::{Context, Program, Slot, map, tensor::count};
use crate::{Result, error::fail, math};

#[derive(Debug)]
pub struct Norm {
    pub input: Slot,
    /// Whether the mean is taken off first.
    pub centers: bool,
    pub epsilon: f32,
    /// The length that the operator's scale demands of a row.
    pub width: Option<usize>,
    pub tail: Program,
}

impl Norm {
    pub fn run(&self, context: &Context) -> Result<()> {
        let (level, input) = (context.level, &context.inputs[self.input]);
        let (data, Some(&width)) = (input.floats()?, input.shape.last()) else { fail!("cannot normalize a scalar") };
        if let Some(wanted) = self.width.filter(|&wanted| wanted != width) {
            fail!("size mismatch: cannot normalize {:?} with a scale of [{wanted}]", input.shape);
        }
        map::with_tail(context, input.shape, width, &self.tail, |tail, out| {
            map::by_strips(context, tail, [count(input.shape) / width, width], width, out, |strip, values| {
                for (row, values) in strip.rows.clone().zip(values.chunks_exact_mut(strip.pitch)) {
                    math::normalize(level, &data[row * width..][..width], self.centers, self.epsilon, values);
                }
            })
        })
    }
}
