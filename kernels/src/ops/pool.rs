//! Pools and depthwise convolutions: windows that keep the channels apart.

use super::{
    Context, Output, Program, Slot, Tensor, Window,
    map::{self, STRIP},
    program::{Bound, Strip},
    share,
    tensor::zeros,
    turned::channels_second,
    window::{check_channels, shape_like, sizes_of},
};
use crate::{
    Result,
    error::fail,
    math::{self, Pictures, Reduction, Sweep},
};

/// A whole picture is summed in parts of this many pixels. Threads can share those, and the sum rounds less.
const PART: usize = 64;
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
    pub fn run(&self, context: &Context) -> Result<()> {
        let input = &context.inputs[self.input];
        let how = match self.taps {
            Taps::Weighted(weights, bias, channels) => {
                check_channels(input, channels)?;
                let bias = bias.map(|bias| context.inputs[bias].floats()).transpose()?;
                Reduction::Weighted(context.inputs[weights].floats()?, bias)
            }
            Taps::Max => Reduction::Max,
            Taps::Mean { counts_padding } => Reduction::Mean { counts_padding },
        };
        let [batch, height, width, channels] = sizes_of(input)?;
        if batch > 0 && height * width == 0 && !matches!(how, Reduction::Weighted(..)) {
            fail!("invalid input shape: cannot pool {:?}", channels_second(input.shape));
        }
        let Some(window) = &self.window else { return self.run_whole(context, input) };
        let (pictures, shape) = window.over(input, channels)?;
        map::with_tail(context, &shape, channels, &self.tail, |tail, out| slide(context, &pictures, how, tail, out))
    }

    fn run_whole(&self, context: &Context, input: &Tensor) -> Result<()> {
        let [count, height, width, channels] = sizes_of(input)?;
        let shape = if self.drops_axes { [count, channels].into() } else { shape_like(input, [count, 1, 1, channels]) };
        let how = |divisor| if let Taps::Max = self.taps { Reduction::Max } else { Reduction::Share(divisor) };
        map::with_tail(context, &shape, channels, &self.tail, |tail, out| {
            let mut parts;
            let (mut data, mut len) = (input.floats()?, height * width);
            if len > PART {
                let (pictures, nothing) = (in_parts(data, [count, len, channels], PART), Program::default());
                parts = zeros(pictures.outputs() * channels)?;
                slide(context, &pictures, how(1.0), &nothing.bind_closed(context.level)?, &Output::new(&mut parts))?;
                (data, len) = (&parts, pictures.across.outputs);
            }
            slide(context, &in_parts(data, [count, len, channels], len), how((height * width) as f32), tail, out)
        })
    }
}

/// Sees each picture as one row, under a window that moves on by its own length.
fn in_parts(data: &[f32], [count, inputs, channels]: [usize; 3], taps: usize) -> Pictures<'_> {
    let across = Sweep { outputs: inputs.div_ceil(taps), taps, stride: taps, ..Sweep::still(inputs) };
    Pictures { data, count, channels, down: Sweep::still(1), across }
}

fn slide(context: &Context, pictures: &Pictures, how: Reduction, tail: &Bound, out: &Output) -> Result<()> {
    let (&Pictures { down, across, channels, .. }, level, count) = (pictures, context.level, pictures.outputs());
    let pitch = channels.next_multiple_of(level.lanes());
    let workers = context.threads.worth((count * pitch).saturating_mul((down.taps * across.taps + 2) * TAP));
    // A task has whole rows, or an even part of one, so that few outputs are left over from a block.
    let most = (2 * STRIP / (pitch * across.stride)).max(8).min(count.div_ceil(workers));
    let (parts, together) = (across.outputs.div_ceil(most), (most / across.outputs).max(1));
    let (part, rows) = (across.outputs.div_ceil(parts).next_multiple_of(4), pictures.output_rows());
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
