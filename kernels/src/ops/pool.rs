//! Pools and depthwise convolutions: windows that keep the channels apart.

use std::borrow::Cow;

use super::{
    Context, Output, Program, Slot, Tensor, Window,
    map::{self, PASS, STRIP},
    program::{Bound, Strip},
    share,
    tensor::{Shape, zeros},
    turned::channels_second,
    window::{check_channels, shape_like, sizes_of},
};
use crate::{
    Result,
    error::fail,
    math::{self, Finish, NEIGHBOURS, Pictures, Reduction},
};

/// A whole picture is summed in parts of this many pixels. Threads can share those, and the sum rounds less.
const PART: usize = 128;
/// What a tap costs, in products.
const TAP: usize = 3;

#[derive(Debug, Clone, Copy)]
pub enum Taps {
    /// The weights, the bias, and the channels that they are for.
    Weighted(Slot, Option<Slot>, usize),
    Max,
    Mean {
        counts_padding: bool,
    },
}

#[derive(Debug)]
pub struct Pool {
    pub input: Slot,
    pub taps: Taps,
    /// `None` for the whole picture.
    pub window: Option<Window>,
    /// Whether the axes of a whole picture are left out of the result.
    pub drops_axes: bool,
    pub tail: Program,
}

impl Pool {
    /// Its input under its window, and the shape of its result.
    pub fn pictures<'a>(&self, context: &Context<'a>) -> Result<(Pictures<'a>, Shape)> {
        let input = &context.inputs[self.input];
        let [batch, height, width, channels] = sizes_of(input)?;
        match self.taps {
            Taps::Weighted(.., channels) => check_channels(input.shape, channels)?,
            _ if batch > 0 && height * width == 0 => {
                fail!("invalid input shape: cannot pool {:?}", channels_second(input.shape))
            }
            _ => {}
        }
        self.window.unwrap_or(Window::POINT).over(input, channels)
    }

    /// Also gives what is then left of its `tail`.
    pub fn reduction<'a, 'c: 'a>(
        &self,
        context: &Context<'c>,
        tail: &'a Bound,
    ) -> Result<(Reduction<'a>, Cow<'a, Bound<'a>>)> {
        Ok(match self.taps {
            Taps::Weighted(weights, bias, _) => {
                let (bias, (limits, rest)) =
                    (bias.map(|it| context.inputs[it].floats()).transpose()?, tail.without_limits());
                (Reduction::Weighted(context.inputs[weights].floats()?, Finish { bias, limits }), rest)
            }
            Taps::Max => (Reduction::Max, Cow::Borrowed(tail)),
            Taps::Mean { counts_padding } => (Reduction::Mean { counts_padding }, Cow::Borrowed(tail)),
        })
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        let (pictures, shape) = self.pictures(context)?;
        if self.window.is_none() {
            return self.run_whole(context, &context.inputs[self.input]);
        }
        map::with_tail(context, &shape, pictures.channels, &self.tail, |tail, out| {
            let (how, tail) = self.reduction(context, tail)?;
            slide(context, &pictures, how, &tail, out)
        })
    }

    fn run_whole(&self, context: &Context, input: &Tensor) -> Result<()> {
        let [count, height, width, channels] = sizes_of(input)?;
        let shape = if self.drops_axes { [count, channels].into() } else { shape_like(input, [count, 1, 1, channels]) };
        let (data, level, len, takes_largest) =
            (input.floats()?, context.level, height * width, matches!(self.taps, Taps::Max));
        let (parts, pitch) = (len.div_ceil(PART), channels.next_multiple_of(level.lanes()));
        map::with_tail(context, &shape, channels, &self.tail, |tail, out| {
            let mut folded = zeros(count * parts * pitch)?;
            let (places, workers) = (Output::new(&mut folded), context.threads.worth(data.len() * PASS / 2));
            share(context.threads, workers, count * parts, [], |tasks, []| {
                for task in tasks {
                    let (picture, first) = (task / parts * len, task % parts * PART);
                    let rows = &data[(picture + first) * channels..(picture + len.min(first + PART)) * channels];
                    // SAFETY: each task has a row of its own.
                    math::fold_columns(level, rows, channels, takes_largest, unsafe {
                        places.part(task * pitch, pitch)
                    });
                }
            })?;
            map::by_strips(context, tail, [count, channels], channels, out, |strip, values| {
                for (picture, values) in strip.rows.clone().zip(values.chunks_exact_mut(pitch)) {
                    math::fold_columns(
                        level,
                        &folded[picture * parts * pitch..][..parts * pitch],
                        pitch,
                        takes_largest,
                        values,
                    );
                    values.iter_mut().filter(|_| !takes_largest).for_each(|sum| *sum /= len as f32);
                }
            })
        })
    }
}

fn slide(context: &Context, pictures: &Pictures, how: Reduction, tail: &Bound, out: &Output) -> Result<()> {
    let (&Pictures { down, across, channels, .. }, level, count) = (pictures, context.level, pictures.outputs());
    let pitch = channels.next_multiple_of(level.lanes());
    let workers = context.threads.worth((count * pitch).saturating_mul((down.taps * across.taps + 2) * TAP));
    // A task has whole rows, or an even part of one, so that few outputs are left over from a block.
    let most = (2 * STRIP / pitch).max(NEIGHBOURS).min(count.div_ceil(workers));
    let (parts, together) = (across.outputs.div_ceil(most), (most / across.outputs).max(1));
    let (part, rows) = (across.outputs.div_ceil(parts).next_multiple_of(NEIGHBOURS), pictures.output_rows());
    let (parts, len) = (across.outputs.div_ceil(part), (together * across.outputs).min(together * part) * pitch);
    let scratch = [if pitch == channels { 0 } else { len }, tail.spare(len)];
    share(context.threads, workers, rows.div_ceil(together) * parts, scratch, |tasks, [values, spare]| {
        for (top, left) in tasks.map(|task| (task / parts * together, task % parts * part)) {
            let last = rows.min(top + together) - 1;
            let outputs = top * across.outputs + left..last * across.outputs + across.outputs.min(left + part);
            let strip = Strip { rows: outputs.clone(), columns: 0..channels, pitch };
            // SAFETY: no other task has these outputs.
            unsafe {
                if pitch == channels {
                    let place = out.part(outputs.start * pitch, outputs.len() * pitch);
                    math::slide(level, pictures, how, outputs, place, pitch);
                    tail.run(&strip, None, spare, out, channels);
                } else {
                    math::slide(level, pictures, how, outputs, values, pitch);
                    tail.run(&strip, Some(values), spare, out, channels);
                }
            }
        }
    })
}
