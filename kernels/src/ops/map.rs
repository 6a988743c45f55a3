//! Runs a program by itself, or after another kernel.

use super::{
    Context, Data, Output, Program, Tensor,
    program::{Bound, Broadcast, Strip},
    share,
    tensor::{count, zeros},
};
use crate::{Result, error::fail};

/// A strip of this many floats, and another beside it, fit the first cache.
pub const STRIP: usize = 4096;
/// What a pass over memory costs for each element, in products.
pub const PASS: usize = 16;

/// `head` is there if the program reads one.
pub fn run(context: &Context, head: Option<&Tensor>, program: &Program) -> Result<()> {
    let shape = program.shape(head.map_or(&[], |head| head.shape), context.inputs)?;
    let (out, len) = ((context.output)(&shape)?, count(&shape));
    if len == 0 {
        return Ok(());
    }
    let longest_rows = (0..=shape.len()).map(|axis| count(&shape[axis..])).find_map(|width| {
        let head = if let Some(head) = head { Some(Broadcast::new(head, &shape, width)?) } else { None };
        Some((width, head, program.bind(context.level, context.inputs, &shape, width)?))
    });
    let Some((width, head, program)) = longest_rows else { fail!("cannot lay out {shape:?}") };
    let level = context.level;
    let fill = |strip: &Strip, values: &mut [f32]| head.iter().for_each(|head| head.load(level, strip, values));
    by_strips(context, &program, [len / width, width], STRIP, &out, fill)
}

/// Has `fill` write each strip, of at most `widest` columns, and then runs the program on it.
pub fn by_strips(
    context: &Context,
    program: &Bound,
    [rows, width]: [usize; 2],
    widest: usize,
    out: &Output,
    fill: impl Fn(&Strip, &mut [f32]) + Sync,
) -> Result<()> {
    let pitch = width.min(widest).next_multiple_of(context.level.lanes());
    let (height, across) = ((STRIP / pitch).max(1), width.div_ceil(pitch));
    let (workers, scratch) =
        (context.threads.worth(rows * width * PASS), [height * pitch, program.spare(height * pitch)]);
    share(context.threads, workers, rows.div_ceil(height) * across, scratch, |tasks, [values, spare]| {
        for task in tasks {
            let (top, left) = (task / across * height, task % across * pitch);
            let strip = Strip { rows: top..rows.min(top + height), columns: left..width.min(left + pitch), pitch };
            let values = &mut values[..strip.rows.len() * pitch];
            fill(&strip, values);
            // SAFETY: no other task has this strip.
            unsafe { program.run(&strip, Some(values), spare, out, width) };
        }
    })
}

/// Runs a `kernel` whose result has this `shape`, in rows of this `width`, with `program` as its tail. The kernel is
/// not called for an empty result.
#[inline]
pub fn with_tail(
    context: &Context,
    shape: &[usize],
    width: usize,
    program: &Program,
    kernel: impl Fn(&Bound, &Output) -> Result<()>,
) -> Result<()> {
    let whole = program.shape(shape, context.inputs)?;
    if count(&whole) == 0 {
        return (context.output)(&whole).map(drop);
    } else if count(&whole) == count(shape)
        && let Some(tail) = program.bind(context.level, context.inputs, &whole, width)
    {
        return kernel(&tail, &(context.output)(&whole)?);
    }
    // The tail's other inputs are larger than the result, or cut across its rows.
    let mut head = zeros(count(shape))?;
    kernel(&Bound::nothing(context.level), &Output::new(&mut head))?;
    run(context, Some(&Tensor { shape, data: Data::Floats(&head) }), program)
}
