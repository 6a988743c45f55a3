//! Products with constant weights, each with its bias and the elementwise work after it.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    Context, Output, Program, Slot, Tensor,
    map::STRIP,
    program::{Bound, Strip},
    share,
    workers::part_of,
};
use crate::{
    Result,
    math::{self, Columns, Finish, Level, Packing, Pictures, Rows, Wanted},
};

/// A task's rows stay in the cache while the weights go by, once.
const MOST_ROWS: usize = 128;
/// With this many rows each, workers gain more by having their own rows than by having their own weights.
const OWN_ROWS: usize = 48;
const LEAST_ROWS: usize = 12;
/// The columns of a task.
const GROUP: usize = 64;
/// Reading a weight from memory takes as long as multiplying it with this many rows.
pub const READING: usize = 4;

/// How many rows a task has, if it lays out this many floats for each.
pub fn most_rows(patch: usize) -> usize {
    ((1 << 16) / patch.max(1)).clamp(OWN_ROWS + LEAST_ROWS, MOST_ROWS)
}

#[derive(Debug)]
pub struct Layer {
    pub weights: Slot,
    pub bias: Option<Slot>,
    pub depth: usize,
    pub width: usize,
    pub packing: Packing,
    pub tail: Program,
}

#[derive(Debug)]
pub struct Layers {
    /// Small layers that come first. A few rows at a time go through them all, and their tails read no tensor.
    pub hidden: Vec<Layer>,
    pub last: Layer,
}

/// A layer with the inputs of one run.
#[derive(Clone, Copy)]
pub struct Ready<'a> {
    pub layer: &'a Layer,
    pub weights: &'a [f32],
    pub bias: Option<&'a [f32]>,
    /// Where its columns start in a row of the output, and that row's width.
    pub place: (usize, usize),
}

/// The left side of the first product.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    Rows(Rows<'a>),
    Patches(&'a Pictures<'a>),
    /// What a chain makes of the strips that `fill` writes.
    Made {
        count: usize,
        fill: &'a (dyn Fn(&Strip, &mut [f32]) + Sync),
        chain: &'a Bound<'a>,
    },
}

impl<'a> Left<'a> {
    /// Some of its rows, which have this depth. It may lay them out in `room`.
    #[inline]
    fn rows(self, level: Level, rows: Range<usize>, depth: usize, room: &'a mut [f32], spare: &mut [f32]) -> Rows<'a> {
        match self {
            Self::Rows(Rows { words, stride, .. }) => {
                Rows { words: &words[rows.start * stride..], count: rows.len(), stride }
            }
            Self::Patches(pictures) => pictures.patches(level, rows, 0..pictures.channels, room),
            Self::Made { fill, chain, .. } => {
                let pitch = depth.next_multiple_of(level.lanes());
                let (together, strip) = ((STRIP / pitch).max(1), |rows| Strip { rows, columns: 0..depth, pitch });
                fill(&strip(rows.clone()), room);
                for (top, values) in rows.clone().step_by(together).zip(room.chunks_mut(together * pitch)) {
                    chain.run_in_place(&strip(top..rows.end.min(top + together)), values, spare);
                }
                Rows { words: room, count: rows.len(), stride: pitch }
            }
        }
    }
}

impl Layer {
    pub fn ready<'a>(&'a self, inputs: &[Tensor<'a>]) -> Result<Ready<'a>> {
        let bias = self.bias.map(|slot| inputs[slot].floats()).transpose()?;
        Ok(Ready { layer: self, weights: inputs[self.weights].floats()?, bias, place: (0, self.width) })
    }

    pub fn panels(&self) -> usize {
        self.width.div_ceil(self.packing.width())
    }

    pub fn pitch(&self) -> usize {
        self.panels() * self.packing.width()
    }

    /// Gives `floats` in the layer's format, which may take `room`.
    pub fn convert<'a>(&self, floats: Rows<'a>, room: &'a mut [f32]) -> Rows<'a> {
        let stride @ 1.. = self.packing.quantized_len() else { return floats };
        math::quantize_rows(&self.packing, floats.words, self.depth, floats.stride, &mut room[..floats.count * stride]);
        Rows { words: room, stride, ..floats }
    }
}

impl Ready<'_> {
    /// Multiplies the rows from `top` on by some panels, and writes what the tail makes of that to `out`. It
    /// prefetches some more of the `next` rows meanwhile.
    ///
    /// # Safety
    /// No other thread uses those rows and columns of `out`.
    #[inline]
    pub unsafe fn run(
        &self,
        (rows, top): (Rows, usize),
        panels: Range<usize>,
        tail: &Bound,
        [products, spare]: [&mut [f32]; 2],
        out: &Output,
        next: &mut Wanted,
    ) {
        let (Layer { packing, width, .. }, (first, whole)) = (self.layer, self.place);
        let (left, pitch) = (panels.start * packing.width(), panels.len() * packing.width());
        let columns = left..(left + pitch).min(*width);
        let (weights, bias) =
            (Columns::packed(packing, self.weights, columns.clone()), self.bias.map(|bias| &bias[left..]));
        let all = Strip { rows: top..top + rows.count, columns: first + left..first + columns.end, pitch };
        // Sums that go straight to the output wait for its memory while the next are made.
        let is_direct = all.columns.len().is_multiple_of(packing.level.lanes());
        let sums = match is_direct {
            true => (all.within(out, whole), whole),
            false => (products[..rows.count * pitch].as_mut_ptr(), pitch),
        };
        let (limits, tail) = tail.without_limits();
        let mut wanted = [tail.wanted(&all), *next];
        let first_wanted = wanted.iter().take_while(|it| it.rows == 0).count();
        // SAFETY: either place has rows of whole vectors, which are this thread's own.
        unsafe {
            math::multiply_into(packing, rows, weights, Finish { bias, limits }, sums, &mut wanted[first_wanted..])
        };
        *next = wanted[1];
        let height = (STRIP / pitch).max(1);
        for first in (0..rows.count).step_by(height) {
            let strip = Strip {
                rows: top + first..all.rows.end.min(top + first + height),
                columns: all.columns.clone(),
                pitch,
            };
            // SAFETY: as the caller promised.
            unsafe { tail.run(&strip, (!is_direct).then(|| &mut products[first * pitch..]), spare, out, whole) };
        }
    }
}

impl Layers {
    pub fn first(&self) -> &Layer {
        self.hidden.first().unwrap_or(&self.last)
    }

    pub fn all(&self) -> impl Iterator<Item = &Layer> {
        self.hidden.iter().chain([&self.last])
    }

    /// Cuts the work into blocks of rows and groups of columns, in a number that the workers can share evenly. Where
    /// the rows are few, they share the columns, and each reads only its part of the weights.
    fn split(&self, rows: usize, most_rows: usize, workers: usize) -> (usize, usize) {
        let panels = self.last.panels();
        let groups = self.last.width.div_ceil(GROUP * (8 / rows).max(1));
        let wanted = if self.hidden.is_empty() { workers.div_ceil(groups) } else { workers };
        let least = rows.div_ceil(most_rows);
        let even = least.next_multiple_of(workers).min(rows / OWN_ROWS);
        let blocks = least.max(even).max(wanted.min(rows / LEAST_ROWS));
        (blocks, if blocks < workers { groups.next_multiple_of(workers).min(panels) } else { groups })
    }

    pub fn multiply(&self, context: &Context, left: Left, tail: &Bound, out: &Output) -> Result<()> {
        let level = context.level;
        let (count, patch) = match left {
            Left::Rows(rows) => (rows.count, 0),
            Left::Patches(pictures) => (pictures.outputs(), self.first().depth),
            Left::Made { count, .. } => (count, self.first().depth.next_multiple_of(level.lanes())),
        };
        let last = self.last.ready(context.inputs)?;
        let mut hidden = SmallVec::<_, 4>::new();
        for layer in &self.hidden {
            hidden.push((layer.ready(context.inputs)?, layer.tail.bind_closed(context.level)?));
        }
        let weights: usize = self.all().map(|layer| layer.depth * layer.pitch()).sum();
        let workers = context.threads.worth(weights.saturating_mul(count + READING));

        let (panels, (blocks, groups)) = (self.last.panels(), self.split(count, most_rows(patch), workers));
        let height = count.div_ceil(blocks);

        let widest_hidden = self.hidden.iter().map(Layer::pitch).max().unwrap_or(0);
        let widest = widest_hidden.max(panels.div_ceil(groups) * self.last.packing.width());
        let strip = widest.max(STRIP).min(height * widest);
        let spare = hidden.iter().fold(tail.spare(strip), |most, (_, tail)| most.max(tail.spare(strip)));
        let spare = spare.max(if let Left::Made { chain, .. } = left { chain.spare(patch.max(STRIP)) } else { 0 });
        let quantized = self.all().map(|layer| layer.packing.quantized_len()).max().unwrap_or(0);
        let between = height * widest_hidden;
        let scratch = [spare, height * patch, height * quantized, height * widest, between, between];
        share(
            context.threads,
            workers,
            blocks * groups,
            scratch,
            |tasks, [spare, patches, quantized, products, mut given, mut made]| {
                let mut tasks = tasks.peekable();
                while let Some(block) = tasks.peek().map(|task| task / groups) {
                    let range = part_of(count, blocks, block);
                    let (mut rows, mut next) =
                        (left.rows(level, range.clone(), self.first().depth, patches, spare), Wanted::NOTHING);
                    if let Left::Rows(Rows { words, stride, .. }) = left
                        && !(block + 1).is_multiple_of(blocks.div_ceil(workers))
                    {
                        next = Wanted::span(words[range.end * stride..].as_ptr(), range.len() * stride);
                    }
                    for (ready @ Ready { layer, .. }, tail) in &hidden {
                        let (converted, made_here) = (layer.convert(rows, quantized), Output::new(made));
                        // SAFETY: the output is this thread's own.
                        unsafe {
                            ready.run((converted, 0), 0..layer.panels(), tail, [products, spare], &made_here, &mut {
                                Wanted::NOTHING
                            })
                        };
                        std::mem::swap(&mut given, &mut made);
                        rows = Rows { words: given, count: range.len(), stride: layer.width };
                    }
                    let rows = self.last.convert(rows, quantized);
                    while let Some(task) = tasks.next_if(|task| task / groups == block) {
                        // SAFETY: no other task has these rows and columns.
                        unsafe {
                            last.run(
                                (rows, range.start),
                                part_of(panels, groups, task % groups),
                                tail,
                                [products, spare],
                                out,
                                &mut next,
                            )
                        };
                    }
                }
            },
        )
    }
}
