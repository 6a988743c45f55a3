//! Transposed convolutions. The outputs fall into cells as large as the strides, and a plain convolution makes all of a
//! cell at once.

use std::ops::Range;

use super::{
    Context, Layer, Output, Slot, Window,
    layers::{READING, most_rows},
    program::Strip,
    share,
    turned::channels_second,
    window::{check_channels, shape_like, sizes_of},
    workers::part_of,
};
use crate::{
    Result,
    error::fail,
    math::{self, BAND, Columns, Filter, Finish, Level, Matrix, Pictures, Sweep},
};

#[derive(Debug)]
pub struct Transposed {
    pub input: Slot,
    /// Its pads are cut off the output, after the `extra` is added.
    pub window: Window,
    pub extra: [usize; 2],
    pub filter: Filter,
    /// With a column for each output of a cell, a bias for one pixel, and a tail that reads no tensor.
    pub layer: Layer,
}

impl Transposed {
    pub fn run(&self, context: &Context) -> Result<()> {
        let level = context.level;
        let (input, layer, axes) = (&context.inputs[self.input], &self.layer, &self.window.axes);
        check_channels(input.shape, self.filter.inputs)?;
        let ([count, height, len, channels], width) = (sizes_of(input)?, self.filter.outputs);
        let size = |axis: usize, inputs: usize| {
            let whole = inputs.checked_sub(1)?.checked_mul(axes[axis].stride)? + axes[axis].span() + self.extra[axis];
            whole.checked_sub(axes[axis].pads[0] + axes[axis].pads[1]).filter(|&size| size > 0)
        };
        let (Some(rows), Some(pixels)) = (size(0, height), size(1, len)) else {
            fail!("invalid input shape: {:?} is too small for a transposed convolution", channels_second(input.shape))
        };
        let out = (context.output)(&shape_like(input, [count, rows, pixels, width]))?;
        // How much of the first cell is cut off.
        let [top, left] = axes.map(|axis| axis.pads[0] % axis.stride);
        let [down, across] = [(0, height, top + rows), (1, len, left + pixels)].map(|(axis, inputs, outputs)| {
            let (taps, stride) = (self.filter.window()[axis], axes[axis].stride);
            let pad = (taps - 1) as isize - (axes[axis].pads[0] / stride) as isize;
            Sweep { outputs: outputs.div_ceil(stride), taps, pads: [pad, 0], ..Sweep::still(inputs) }
        });
        let pictures = Pictures { data: input.floats()?, count, channels, down, across };
        let (ready, tail, cells) = (layer.ready(context.inputs)?, layer.tail.bind_closed(level)?, pictures.outputs());
        let (limits, tail) = tail.without_limits();
        let mut bias = ready.bias.map(|bias| bias[..width].repeat(layer.width / width));
        bias.iter_mut().for_each(|bias| bias.resize(layer.pitch(), 0.0));

        let workers = context.threads.worth((layer.depth * layer.pitch()).saturating_mul(cells + READING));
        let (blocks, bands) = (cells.div_ceil(most_rows(layer.depth)), layer.width.div_ceil(BAND));
        let (pitch, line) = (layer.width.min(BAND).next_multiple_of(level.lanes()), axes[1].stride * width);
        let [patches, quantized, products] =
            [layer.depth, layer.packing.quantized_len(), pitch].map(|len| cells.div_ceil(blocks.max(1)) * len);
        let cut = Cut { line, kept: left * width..(left + pixels) * width };
        let scratch = [patches, quantized, products, tail.spare(products)];
        share(context.threads, workers, blocks * bands, scratch, |tasks, [patches, quantized, products, spare]| {
            let mut tasks = tasks.peekable();
            while let Some(block) = tasks.peek().map(|task| task / bands) {
                let range = part_of(cells, blocks, block);
                let given = layer.convert(pictures.patches(level, range.clone(), 0..channels, patches), quantized);
                while let Some(band) = tasks.next_if(|task| task / bands == block).map(|task| task % bands * BAND) {
                    let columns = band..layer.width.min(band + BAND);
                    let weights = Columns::packed(&layer.packing, ready.weights, columns.clone());
                    let finish = Finish { bias: bias.as_ref().map(|bias| &bias[band..]), limits };
                    let sums = (products[..given.count * pitch].as_mut_ptr(), pitch);
                    // SAFETY: the products have those rows of whole vectors, and are this thread's own.
                    unsafe { math::multiply_into(&layer.packing, given, weights, finish, sums, &mut []) };
                    tail.run_in_place(&Strip { rows: 0..given.count, columns: 0..pitch, pitch }, products, spare);
                    let mut made = &*products;
                    for (picture, row, run) in pictures.runs(range.clone()) {
                        for y in columns.start / line..columns.end.div_ceil(line) {
                            let Some(at) = (row * axes[0].stride + y).checked_sub(top).filter(|&at| at < rows) else {
                                continue;
                            };
                            let part = columns.start.max(y * line) - y * line..line.min(columns.end - y * line);
                            let (from, to) =
                                (&made[y * line + part.start - band..], (picture * rows + at) * cut.kept.len());
                            // SAFETY: no other task has this band of these cells.
                            unsafe { cut.write(level, (from, pitch), run.clone(), part, &out, to) };
                        }
                        made = &made[run.len() * pitch..];
                    }
                }
            }
        })
    }
}

/// A row of the output, in floats: a line of each cell in turn, less the padding at both ends.
struct Cut {
    line: usize,
    kept: Range<usize>,
}

impl Cut {
    /// Writes a `part` of the line of each of these `cells`, to the row that starts at `row`.
    ///
    /// # Safety
    /// No other thread uses those floats of `out`.
    unsafe fn write(
        &self,
        level: Level,
        (made, pitch): (&[f32], usize),
        cells: Range<usize>,
        part: Range<usize>,
        out: &Output,
        row: usize,
    ) {
        let Self { line, ref kept } = *self;
        let first = kept.start.div_ceil(line).clamp(cells.start, cells.end);
        let last = (kept.end / line).clamp(first, cells.end);
        for alike in [cells.start..first, first..last, last..cells.end] {
            let [start, end] = [part.start, part.end].map(|at| (alike.start * line + at).clamp(kept.start, kept.end));
            if alike.is_empty() || start == end {
                continue;
            }
            let from = &made[(alike.start - cells.start) * pitch + start - alike.start * line - part.start..];
            let to = out.span(row + start - kept.start..row + (alike.len() - 1) * line + end - kept.start);
            // SAFETY: as the caller promised.
            unsafe { math::copy(level, &Matrix::dense(from, [alike.len(), end - start], pitch), to, line) };
        }
    }
}
