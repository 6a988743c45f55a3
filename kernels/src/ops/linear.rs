//! Products with constant weights, each with its bias and the elementwise work after it.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    Context, Output, Program, Reshape, Slot, Tensor, map,
    program::{Bound, Strip},
    share,
    tensor::{Shape, count},
    workers::part_of,
};
use crate::{
    Result,
    error::fail,
    math::{self, Columns, Format, Packing, Rows},
};

/// A task's rows stay in the cache while the weights go by, once.
const MOST_ROWS: usize = 96;
const LEAST_ROWS: usize = 12;
/// The columns of a task.
const GROUP: usize = 64;
/// Reading a weight from memory takes as long as multiplying it with this many rows.
const READING: usize = 4;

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
pub struct Linear {
    pub input: Slot,
    /// Gemm takes nothing else.
    pub needs_matrix: bool,
    /// Small layers that come first. A few rows at a time go through them all, and their tails read no tensor.
    pub hidden: Vec<Layer>,
    pub last: Layer,
    /// Comes between the last layer's bias and its tail.
    pub reshape: Option<Reshape>,
}

/// A layer with the inputs of one run.
struct Ready<'a> {
    layer: &'a Layer,
    weights: &'a [f32],
    bias: Option<&'a [f32]>,
}

impl Layer {
    fn ready<'a>(&'a self, inputs: &[Tensor<'a>]) -> Result<Ready<'a>> {
        let bias = self.bias.map(|slot| inputs[slot].floats()).transpose()?;
        Ok(Ready { layer: self, weights: inputs[self.weights].floats()?, bias })
    }

    fn panels(&self) -> usize {
        self.width.div_ceil(self.packing.width())
    }

    fn pitch(&self) -> usize {
        self.panels() * self.packing.width()
    }

    /// The room for one quantized row.
    fn quantized_len(&self) -> usize {
        if self.packing.format == Format::Float { 0 } else { self.packing.row_len() }
    }

    /// Gives `floats` in the layer's format, which may take `room`.
    fn convert<'a>(&self, floats: Rows<'a>, room: &'a mut [f32]) -> Rows<'a> {
        let stride @ 1.. = self.quantized_len() else { return floats };
        math::quantize_rows(&self.packing, floats.words, self.depth, floats.stride, &mut room[..floats.count * stride]);
        Rows { words: room, stride, ..floats }
    }
}

impl Ready<'_> {
    /// Multiplies the rows from `top` on by some panels, and writes what the tail makes of that to `out`.
    ///
    /// # Safety
    /// No other thread uses those rows and columns of `out`.
    #[inline]
    unsafe fn run(
        &self,
        (rows, top): (Rows, usize),
        panels: Range<usize>,
        tail: &Bound,
        [products, spare]: [&mut [f32]; 2],
        out: &Output,
    ) {
        let Layer { packing, width, .. } = self.layer;
        let (left, pitch) = (panels.start * packing.width(), panels.len() * packing.width());
        let columns = left..(left + pitch).min(*width);
        let (weights, bias) =
            (Columns::packed(packing, self.weights, columns.clone()), self.bias.map(|bias| &bias[left..]));
        math::multiply(packing, rows, weights, bias, products, pitch);
        let height = (map::STRIP / pitch).max(1);
        for (top, values) in (top..).step_by(height).zip(products[..rows.count * pitch].chunks_mut(height * pitch)) {
            let strip = Strip { rows: top..top + values.len() / pitch, columns: columns.clone(), pitch };
            // SAFETY: as the caller promised.
            unsafe { tail.run(&strip, values, spare, Some((out, *width))) };
        }
    }
}

impl Linear {
    pub fn run(&self, context: &Context) -> Result<()> {
        let (input, depth) = (&context.inputs[self.input], self.hidden.first().unwrap_or(&self.last).depth);
        let fits = input.shape.last() == Some(&depth) && (!self.needs_matrix || input.shape.len() == 2);
        let (true, [stack @ .., _]) = (fits, input.shape) else {
            fail!("dimension mismatch: cannot multiply {:?} by weights of {depth} rows", input.shape)
        };
        let mut shape: Shape = stack.iter().copied().chain([self.last.width]).collect();
        if let Some(reshape) = &self.reshape {
            shape = reshape.of(&shape, context.inputs)?;
        }
        let rows = Rows { words: input.floats()?, count: count(stack), stride: depth };
        map::with_tail(context, &shape, self.last.width, &self.last.tail, |tail, out| {
            self.multiply(context, rows, tail, out)
        })
    }

    /// Cuts the work into blocks of rows and groups of columns, in a number that the workers can share evenly. Where
    /// the rows are few, they share the columns, and each reads only its part of the weights.
    fn split(&self, rows: usize, workers: usize) -> (usize, usize) {
        let panels = self.last.panels();
        let groups = self.last.width.div_ceil(GROUP * (8 / rows).max(1));
        let wanted = if self.hidden.is_empty() { workers.div_ceil(groups) } else { workers };
        let blocks = rows.div_ceil(MOST_ROWS).max(wanted.min(rows / LEAST_ROWS));
        (blocks, if blocks < workers { groups.next_multiple_of(workers).min(panels) } else { groups })
    }

    fn multiply(&self, context: &Context, input: Rows, tail: &Bound, out: &Output) -> Result<()> {
        let (last, layers) = (self.last.ready(context.inputs)?, || self.hidden.iter().chain([&self.last]));
        let mut hidden = SmallVec::<[_; 4]>::new();
        for layer in &self.hidden {
            let Some(tail) = layer.tail.bind(context.level, &[], &[], layer.width) else {
                fail!("a hidden layer reads a tensor")
            };
            hidden.push((layer.ready(context.inputs)?, tail));
        }
        let weights: usize = layers().map(|layer| layer.depth * layer.pitch()).sum();
        let workers = context.threads.worth(weights.saturating_mul(input.count + READING));

        let (panels, (blocks, groups)) = (self.last.panels(), self.split(input.count, workers));
        let height = input.count.div_ceil(blocks);

        let widest_hidden = self.hidden.iter().map(Layer::pitch).max().unwrap_or(0);
        let widest = widest_hidden.max(panels.div_ceil(groups) * self.last.packing.width());
        let strip = widest.max(map::STRIP).min(height * widest);
        let spare = hidden.iter().fold(tail.spare(strip), |most, (_, tail)| most.max(tail.spare(strip)));
        let quantized = layers().map(Layer::quantized_len).max().unwrap_or(0);
        let scratch = [height * quantized, height * widest, spare, height * widest_hidden, height * widest_hidden];
        share(
            context.threads,
            workers,
            blocks * groups,
            scratch,
            |tasks, [quantized, products, spare, mut given, mut made]| {
                let mut tasks = tasks.peekable();
                while let Some(block) = tasks.peek().map(|task| task / groups) {
                    let range = part_of(input.count, blocks, block);
                    let mut rows =
                        Rows { words: &input.words[range.start * input.stride..], count: range.len(), ..input };
                    for (ready @ Ready { layer, .. }, tail) in &hidden {
                        let (converted, made_here) = (layer.convert(rows, quantized), Output::new(made));
                        // SAFETY: the output is this thread's own.
                        unsafe { ready.run((converted, 0), 0..layer.panels(), tail, [products, spare], &made_here) };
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
                            )
                        };
                    }
                }
            },
        )
    }
}
