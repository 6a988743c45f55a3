//! Joins feature maps.

use smallvec::SmallVec;

use super::{
    Context, Slot,
    map::{PASS, STRIP},
    share,
    tensor::{Shape, count},
    turned::channels_second,
};
use crate::{
    Result,
    error::fail,
    math::{self, Matrix},
};

#[derive(Debug)]
pub struct Concat {
    pub inputs: Vec<Slot>,
    /// Among the turned axes.
    pub axis: usize,
}

impl Concat {
    pub fn run(&self, context: &Context) -> Result<()> {
        let level = context.level;
        let (axis, inputs) = (self.axis, || self.inputs.iter().map(|&slot| &context.inputs[slot]));
        // Like the engine, pass over empty inputs that do not fit.
        let model = inputs().find(|input| count(input.shape) > 0).unwrap_or(&context.inputs[self.inputs[0]]).shape;
        let (mut shape, mut parts, mut width) = (Shape::from(model), SmallVec::<_, 8>::new(), 0);
        shape[axis] = 0;
        for input in inputs() {
            if (0..model.len()).all(|other| other == axis || input.shape[other] == model[other]) {
                parts.push((input.floats()?, width, count(&input.shape[axis..])));
                (shape[axis], width) = (shape[axis] + input.shape[axis], width + count(&input.shape[axis..]));
            } else if count(input.shape) > 0 {
                let [one, other] = [model, input.shape].map(channels_second);
                fail!("dimension mismatch: cannot concatenate {one:?} and {other:?}");
            }
        }
        let (out, len) = ((context.output)(&shape)?, count(&shape));
        if len == 0 {
            return Ok(());
        }
        let (all, height) = (len / width, (STRIP / width).max(1));
        share(context.threads, context.threads.worth(len * PASS), all.div_ceil(height), [], |tasks, []| {
            for (top, rows) in tasks.map(|task| (task * height, height.min(all - task * height))) {
                let place = out.span(top * width..(top + rows) * width);
                for &(data, left, columns) in &parts {
                    let matrix = Matrix::dense(&data[top * columns..], [rows, columns], columns);
                    // SAFETY: no other task has these rows.
                    unsafe { math::copy(level, &matrix, place.add(left), width) };
                }
            }
        })
    }
}
