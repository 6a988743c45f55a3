//! A convolution by Winograd's method. A task takes a few tiles to the points, multiplies them there, and brings the
//! products back.

use std::{ops::Range, ptr};

use super::{
    Context, Layer, Output, Slot,
    layers::READING,
    map::STRIP,
    program::{Bound, Strip},
    share,
    workers::part_of,
};
use crate::{
    Result,
    math::{self, BAND, Columns, MOST_POINTS, Method, Packing, Pictures, Rows},
};

/// A task's tiles, at all the points, take about this many floats.
const TASK: usize = 1 << 16;
/// Fewer tiles than this wait for the weights.
const LEAST_TILES: usize = 24;
const MOST_TILES: usize = 96;

#[derive(Debug)]
pub struct Winograd {
    pub method: Method,
    pub weights: Slot,
    pub packing: Packing,
    /// A picture with fewer outputs is done directly. Its own size decides, so that its batch has no say in its bits.
    pub least_outputs: usize,
}

/// The tiles of a batch. With a dilation, that many tiles interleave; they make a stretch of a row.
struct Tiles<'a> {
    pictures: &'a Pictures<'a>,
    method: Method,
    /// A tile's outputs, and a picture's stretches, down and across.
    size: [usize; 2],
    grid: [usize; 2],
    dilation: usize,
    level: math::Level,
}

impl Winograd {
    pub fn suits(&self, pictures: &Pictures) -> bool {
        pictures.down.outputs * pictures.across.outputs >= self.least_outputs
    }

    pub fn run(&self, context: &Context, pictures: &Pictures, layer: &Layer, tail: &Bound, out: &Output) -> Result<()> {
        let level = context.level;
        let (&Pictures { down, across, channels, .. }, packing, width) = (pictures, &self.packing, layer.width);
        let is_swapped = [down.taps, across.taps] != self.method.taps;
        let turn = |[a, b]: [usize; 2]| if is_swapped { [b, a] } else { [a, b] };
        let method = Method { points: turn(self.method.points), taps: turn(self.method.taps) };
        let (size, dilation, points) = (method.outputs(), across.dilation, method.count());
        let grid = [down.outputs.div_ceil(size[0]), across.outputs.div_ceil(size[1] * dilation)];
        let tiles = Tiles { pictures, method, size, grid, dilation, level };
        let (weights, bias) = (context.inputs[self.weights].floats()?, layer.ready(context.inputs)?.bias);

        let (stretches, bands) = (pictures.count * grid[0] * grid[1], width.div_ceil(BAND));
        let count = stretches * dilation;
        let workers = context.threads.worth((points * channels * width).saturating_mul(count + READING));
        let most = (TASK / (points * (channels + width.min(BAND)))).clamp(LEAST_TILES * 4 / 3, MOST_TILES);
        // Where the tiles are few, the workers share the bands, and each reads only its part of the weights.
        let parts = if count < 2 * LEAST_TILES * workers && bands >= workers { workers } else { 1 };
        let blocks = count.div_ceil(most).next_multiple_of(workers / parts).min(stretches);
        let height = stretches.div_ceil(blocks) * dilation;

        let pitch = width.min(BAND).next_multiple_of(level.lanes());
        let row_len = packing.quantized_len();
        // A step of an odd number of lines keeps the points out of each other's places in the cache.
        let [given_step, made_step] = [channels, pitch].map(|len| (height * len).next_multiple_of(32) + 16);
        let together = (STRIP / (size[0] * size[1] * dilation * pitch)).max(1);
        let line = together * size[1] * dilation * pitch;
        let scratch = [
            channels.max(BAND),
            points * given_step,
            points * height * row_len,
            points * made_step,
            size[0] * line,
            tail.spare(line),
        ];
        share(
            context.threads,
            workers,
            blocks * parts,
            scratch,
            |tasks, [zeros, given, quantized, made, lines, spare]| {
                zeros.fill(0.0);
                for task in tasks {
                    let range = part_of(stretches, blocks, task % blocks);
                    let count = range.len() * dilation;
                    tiles.spread(range.clone(), zeros, given, given_step);
                    for (point, out) in quantized.chunks_exact_mut((height * row_len).max(1)).enumerate() {
                        let floats = &given[point * given_step..];
                        math::quantize_rows(packing, floats, channels, channels, &mut out[..count * row_len]);
                    }
                    for band in part_of(bands, parts, task / blocks) {
                        let columns = band * BAND..width.min((band + 1) * BAND);
                        let weights = &weights[band * points * packing.len_of(BAND)..];
                        for point in 0..points {
                            let rows = match row_len {
                                0 => Rows { words: &given[point * given_step..], count, stride: channels },
                                stride => Rows { words: &quantized[point * height * stride..], count, stride },
                            };
                            let weights = &weights[point * packing.len_of(columns.len())..];
                            let columns = Columns::packed(packing, weights, 0..columns.len());
                            math::multiply(packing, rows, columns, &mut made[point * made_step..], pitch, &mut []);
                        }
                        let padded = columns.len().next_multiple_of(level.lanes());
                        let (bias, mut made) = (&bias.map_or(&*zeros, |bias| &bias[columns.start..])[..padded], &*made);
                        for (picture, row, run) in math::runs(range.clone(), grid) {
                            for run in run.clone().step_by(together).map(|left| left..run.end.min(left + together)) {
                                tiles.collect(run.len(), (made, made_step), bias, lines, [line, pitch]);
                                made = &made[run.len() * dilation * pitch..];
                                let [left, right] =
                                    [run.start, run.end].map(|at| across.outputs.min(at * size[1] * dilation));
                                for (y, line) in (row * size[0]..down.outputs).zip(lines.chunks_exact_mut(line)) {
                                    let start = (picture * down.outputs + y) * across.outputs;
                                    let strip =
                                        Strip { rows: start + left..start + right, columns: columns.clone(), pitch };
                                    // SAFETY: no other task has this band of these tiles.
                                    unsafe { tail.run(&strip, Some(line), spare, out, width) };
                                }
                            }
                        }
                    }
                }
            },
        )
    }
}

impl Tiles<'_> {
    /// Writes a row for each tile of these stretches, at points that are `step` apart.
    fn spread(&self, stretches: Range<usize>, zeros: &[f32], out: &mut [f32], step: usize) {
        let (&Pictures { data, channels, down, across, .. }, [height, width]) = (self.pictures, self.method.points);
        assert!(zeros.len() >= channels && step >= stretches.len() * self.dilation * channels);
        let (mut out, mut pixels) = (out[..height * width * step].as_mut_ptr(), [ptr::null(); MOST_POINTS]);
        for (picture, row, run) in math::runs(stretches, self.grid) {
            let data =
                &data[picture * down.inputs * self.pictures.row_len()..][..down.inputs * self.pictures.row_len()];
            for left in run.flat_map(|at| (at * self.size[1] * self.dilation..).take(self.dilation)) {
                for (y, pixels) in pixels.chunks_exact_mut(width).take(height).enumerate() {
                    let line = down.input(row * self.size[0], y).map(|y| y * across.inputs);
                    for (x, pixel) in pixels.iter_mut().enumerate() {
                        let start = line.zip(across.input(left, x)).map(|(line, x)| (line + x) * channels);
                        *pixel = start.map_or(zeros.as_ptr(), |start| data.as_ptr().wrapping_add(start));
                    }
                }
                // SAFETY: each pixel is one of the picture's, or zeros, and the rows have been checked.
                unsafe { math::spread(self.level, self.method, &pixels, channels, out, step) };
                out = out.wrapping_add(channels);
            }
        }
    }

    /// Writes the outputs of this many stretches, in lines of pixels.
    fn collect(
        &self,
        count: usize,
        (made, step): (&[f32], usize),
        bias: &[f32],
        out: &mut [f32],
        [line, pitch]: [usize; 2],
    ) {
        let ([height, width], dilation) = (self.size, self.dilation);
        assert!(made.len() >= (self.method.count() - 1) * step + count * dilation * pitch);
        assert!(bias.len() <= pitch && count * width * dilation * pitch <= line);
        let (out, mut pixels) = (out[..height * line].as_mut_ptr(), [ptr::null_mut(); MOST_POINTS]);
        for (tile, left) in (0..count).flat_map(|at| (at * width * dilation..).take(dilation)).enumerate() {
            for (y, pixels) in pixels.chunks_exact_mut(width).take(height).enumerate() {
                for (x, pixel) in pixels.iter_mut().enumerate() {
                    *pixel = out.wrapping_add(y * line + (left + x * dilation) * pitch);
                }
            }
            // SAFETY: the sizes have been checked.
            unsafe { math::collect(self.level, self.method, made[tile * pitch..].as_ptr(), step, bias, &pixels) };
        }
    }
}
