//! Transposed convolutions. The outputs fall into cells as large as the strides, and a plain convolution makes all of a
//! cell at once.

use super::{
    Context, Layer, Slot, Window,
    linear::{READING, most_rows},
    program::Strip,
    share,
    turned::channels_second,
    window::{check_channels, shape_like, sizes_of},
    workers::part_of,
};
use crate::{
    Result,
    error::fail,
    math::{self, BAND, Columns, Filter, Finish, Matrix, Pictures, Sweep},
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
        check_channels(input, self.filter.inputs)?;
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
            [layer.depth, layer.quantized_len(), pitch].map(|len| cells.div_ceil(blocks.max(1)) * len);
        let scratch = [patches, quantized, products, tail.spare(products)];
        share(context.threads, workers, blocks * bands, scratch, |tasks, [patches, quantized, products, spare]| {
            let mut tasks = tasks.peekable();
            while let Some(block) = tasks.peek().map(|task| task / bands) {
                let range = part_of(cells, blocks, block);
                let given = layer.convert(pictures.patches(level, range.clone(), 0..channels, patches), quantized);
                while let Some(band) = tasks.next_if(|task| task / bands == block).map(|task| task % bands * BAND) {
                    let columns = band..layer.width.min(band + BAND);
                    let weights = Columns::packed(&layer.packing, ready.weights, columns.clone());
                    let (bias, sums) =
                        (bias.as_ref().map(|bias| &bias[band..]), products[..given.count * pitch].as_mut_ptr());
                    // SAFETY: the products have those rows of whole vectors, and are this thread's own.
                    unsafe {
                        math::multiply_into(
                            &layer.packing,
                            given,
                            weights,
                            Finish { bias, limits },
                            (sums, pitch),
                            &mut [],
                        )
                    };
                    tail.run_in_place(&Strip { rows: 0..given.count, columns: 0..pitch, pitch }, products, spare);
                    let mut made = &*products;
                    for (picture, row, run) in pictures.runs(range.clone()) {
                        for y in columns.start / line..columns.end.div_ceil(line) {
                            let Some(at) = (row * axes[0].stride + y).checked_sub(top).filter(|&y| y < rows) else {
                                continue;
                            };
                            let part = columns.start.max(y * line) - y * line..line.min(columns.end - y * line);
                            // Only the first and the last cell of a row can be cut.
                            let inner = run.start.max(1).min(run.end)
                                ..run.end.min(across.outputs - 1).max(run.start.max(1).min(run.end));
                            for cells in [run.start..inner.start, inner.clone(), inner.end..run.end] {
                                let [start, end] = [part.start, part.end]
                                    .map(|at| (cells.start * line + at).clamp(left * width, (left + pixels) * width));
                                if cells.is_empty() || start == end {
                                    continue;
                                }
                                let from =
                                    (cells.start - run.start) * pitch + y * line + (start - cells.start * line) - band;
                                let (data, columns) = (&made[from..], end - start);
                                let matrix =
                                    Matrix { data, rows: cells.len(), columns, row_stride: pitch, column_stride: 1 };
                                let to = (picture * rows + at) * pixels * width + start - left * width;
                                let to = out.span(to..to + (cells.len() - 1) * line + columns);
                                // SAFETY: no other task has this band of these cells.
                                unsafe { math::copy(level, &matrix, to, line) };
                            }
                        }
                        made = &made[run.len() * pitch..];
                    }
                }
            }
        })
    }
}
