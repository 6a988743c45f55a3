//! Windows that keep the channels apart: depthwise convolutions and pools. Each result takes its taps in order.

use std::{hint::black_box, ops::Range};

use fearless_simd::prelude::*;

use super::{
    Finish, Level, Pictures, Sweep,
    level::with_token,
    vector::{clamp, larger, load_padded, splat, store_at, vector_at},
};

/// What a window makes of its taps.
#[derive(Clone, Copy)]
pub enum Reduction<'a> {
    /// Panels of floats with a row for each tap.
    Weighted(&'a [f32], Finish<'a>),
    Max,
    Mean {
        counts_padding: bool,
    },
}

const WEIGHTED: u8 = 0;
const MAX: u8 = 1;
const MEAN: u8 = 2;
/// This many neighbours share each load of a weight, and of an input where their windows overlap.
pub const NEIGHBOURS: usize = 8;

/// Writes the channels of these `outputs`, in rows of whole vectors that are `pitch` apart.
pub fn slide(level: Level, pictures: &Pictures, how: Reduction, outputs: Range<usize>, out: &mut [f32], pitch: usize) {
    let (Pictures { down, across, channels, data, .. }, lanes) = (pictures, level.lanes());
    let padded = channels.next_multiple_of(lanes);
    assert!(data.len() >= pictures.count * down.inputs * pictures.row_len());
    assert!(outputs.end <= pictures.outputs() && pitch >= padded && out.len() >= outputs.len() * pitch);
    if let Reduction::Weighted(weights, Finish { bias, .. }) = how {
        assert!(weights.len() >= padded.next_multiple_of(2 * lanes) * down.taps * across.taps);
        assert!(bias.is_none_or(|bias| bias.len() >= padded));
    }
    let mut out = out.as_mut_ptr();
    for (picture, y, columns) in pictures.runs(outputs) {
        let lines = down.taps_of(y);
        let top = if lines.is_empty() { 0 } else { picture * down.inputs + down.place(y, lines.start) as usize };
        let (data, line_step) = (&data[top * pictures.row_len()..], down.dilation * pictures.row_len());
        let is_cut = lines.len().saturating_sub(1) * line_step + pictures.row_len() + padded - channels > data.len();
        let row = Row { pictures, how, data, y, lines, line_step, columns, out, pitch };
        // SAFETY: the sizes have just been checked. The last vector of a pixel runs on into the next, which the last
        // of all lacks, so its loads are guarded.
        with_token!(level, simd => unsafe {
            let first = if is_cut { padded - lanes } else { padded };
            match (how, across.taps, across.stride, across.dilation) {
                (Reduction::Weighted(..), 3, 1, 1) => row.run::<_, WEIGHTED, 3, 1, false>(simd, 0..first),
                (Reduction::Weighted(..), 3, 2, 1) => row.run::<_, WEIGHTED, 3, 2, false>(simd, 0..first),
                (Reduction::Weighted(..), 5, 1, 1) => row.run::<_, WEIGHTED, 5, 1, false>(simd, 0..first),
                (Reduction::Weighted(..), 5, 2, 1) => row.run::<_, WEIGHTED, 5, 2, false>(simd, 0..first),
                (Reduction::Weighted(..), 7, 1, 1) => row.run::<_, WEIGHTED, 7, 1, false>(simd, 0..first),
                _ => row.run_any::<_, false>(simd, 0..first),
            }
            if is_cut {
                row.run_any::<_, true>(simd, first..padded);
            }
        });
        out = out.wrapping_add(row.columns.len() * pitch);
    }
}

/// Some outputs of one row.
struct Row<'a> {
    pictures: &'a Pictures<'a>,
    how: Reduction<'a>,
    /// From the first of the lines on.
    data: &'a [f32],
    y: usize,
    /// The taps down the picture that are not in its padding.
    lines: Range<usize>,
    line_step: usize,
    columns: Range<usize>,
    out: *mut f32,
    pitch: usize,
}

impl Row<'_> {
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_any<S: Simd, const GUARDED: bool>(&self, simd: S, channels: Range<usize>) {
        // SAFETY: as the caller promised.
        unsafe {
            match self.how {
                Reduction::Weighted(..) => self.run::<S, WEIGHTED, 1, 1, GUARDED>(simd, channels),
                Reduction::Max => self.run::<S, MAX, 1, 1, GUARDED>(simd, channels),
                Reduction::Mean { .. } => self.run::<S, MEAN, 1, 1, GUARDED>(simd, channels),
            }
        }
    }

    /// Takes `TAPS` taps of a line at once, with this `STRIDE`. One at a time suits any window.
    ///
    /// # Safety
    /// The sizes are as [`slide`] checks them. Unless it is `GUARDED`, each pixel has whole vectors for the `channels`.
    #[inline(never)]
    unsafe fn run<S: Simd, const KIND: u8, const TAPS: usize, const STRIDE: usize, const GUARDED: bool>(
        &self,
        simd: S,
        channels: Range<usize>,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (mut x, inner) = (self.columns.start, self.pictures.across.inner());
                while x < self.columns.end {
                    // SAFETY: as the caller promised, and only inner blocks skip the tests for padding.
                    unsafe {
                        match !GUARDED && inner.start <= x && x + NEIGHBOURS <= inner.end.min(self.columns.end) {
                            true => self.block::<S, KIND, TAPS, STRIDE, false, true>(simd, x, channels.clone()),
                            false => self.block::<S, KIND, TAPS, STRIDE, GUARDED, false>(simd, x, channels.clone()),
                        }
                    }
                    x += NEIGHBOURS;
                }
            },
        )
    }

    /// Writes the neighbours from `x` on.
    ///
    /// # Safety
    /// As for [`Self::run`]. If it is `INNER`, all the neighbours are wanted, and none reaches the padding.
    #[inline(always)]
    unsafe fn block<
        S: Simd,
        const KIND: u8,
        const TAPS: usize,
        const STRIDE: usize,
        const GUARDED: bool,
        const INNER: bool,
    >(
        &self,
        simd: S,
        x: usize,
        channels: Range<usize>,
    ) {
        let (&Pictures { down, across, channels: pixel, .. }, lanes) = (self.pictures, S::f32s::LEN);
        let (step, passes) = if TAPS == 1 { (across.stride, across.taps) } else { (1, 1) };
        let (weights, Finish { bias, limits }) = match self.how {
            Reduction::Weighted(weights, finish) if KIND == WEIGHTED => (weights, finish),
            _ => Default::default(),
        };
        let (&Self { data, line_step, pitch, .. }, lines) = (self, self.lines.len());
        let (wanted, out) = (self.columns.end - x, self.out.wrapping_add((x - self.columns.start) * pitch));
        let (mut shares, left) = ([1.0; NEIGHBOURS], across.place(x, 0) as usize);
        if KIND == MEAN {
            for (x, share) in (x..self.columns.end).zip(&mut shares) {
                *share = ((self.counted(&down, self.y) * self.counted(&across, x)) as f32).recip();
            }
        }
        for vector in channels.start / lanes..channels.end / lanes {
            let start = match (KIND, bias) {
                // SAFETY: as the caller promised.
                (WEIGHTED, Some(bias)) => unsafe { vector_at(simd, bias.as_ptr().add(vector * lanes)) },
                (MAX, _) => splat(simd, f32::NEG_INFINITY),
                _ => splat(simd, 0.0),
            };
            let first_tap = (vector / 2 * down.taps + self.lines.start) * across.taps;
            let mut weight = weights.as_ptr().wrapping_add((2 * first_tap + vector % 2) * lanes);
            let (mut sums, mut factors) = ([start; NEIGHBOURS], [start; TAPS]);
            for line in 0..lines {
                for pass in 0..passes {
                    // If the compiler sees how this follows from the loops, it keeps a pointer for each input in memory.
                    let start = black_box(line * line_step + vector * lanes);
                    for factor in factors.iter_mut().filter(|_| KIND == WEIGHTED) {
                        // SAFETY: as the caller promised.
                        *factor = unsafe { vector_at(simd, weight) };
                        weight = weight.wrapping_add(2 * lanes);
                    }
                    // A column in the padding before the row has wrapped around.
                    let mut column = left.wrapping_add(pass * across.dilation);
                    let mut at = start.wrapping_add(column.wrapping_mul(pixel));
                    macro_rules! unrolled {
                        ($($input:literal)+) => {$(if $input < (NEIGHBOURS - 1) * STRIDE + TAPS {
                            if INNER || column < across.inputs {
                                let value = match GUARDED {
                                    true => load_padded(simd, data, at),
                                    // SAFETY: as the caller promised.
                                    false => unsafe { vector_at(simd, data.as_ptr().add(at)) },
                                };
                                take::<S, KIND, TAPS, STRIDE, $input>(value, &factors, &mut sums);
                            }
                            (column, at) = (column.wrapping_add(step), at.wrapping_add(step * pixel));
                        })+};
                    }
                    const { assert!((NEIGHBOURS - 1) * STRIDE + TAPS <= 19) };
                    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                    _ = (column, at);
                }
            }
            if let Some([least, most]) = limits {
                for sum in &mut sums {
                    *sum = clamp::<S>(*sum, splat(simd, least), splat(simd, most));
                }
            }
            let out = black_box(out.wrapping_add(vector * lanes));
            for output in 0..NEIGHBOURS {
                if INNER || output < wanted {
                    let result = if KIND == MEAN { sums[output] * shares[output] } else { sums[output] };
                    // SAFETY: as the caller promised.
                    unsafe { store_at(simd, result, out.add(output * pitch)) };
                }
            }
        }
    }

    /// The taps along an axis that a mean is over.
    #[inline(always)]
    fn counted(&self, sweep: &Sweep, output: usize) -> usize {
        match self.how {
            Reduction::Mean { counts_padding: true } => {
                sweep.taps.min((sweep.inputs as isize + sweep.pads[1] - sweep.place(output, 0)) as usize)
            }
            _ => sweep.taps_of(output).len(),
        }
    }
}

/// Gives one input to each neighbour whose window it is in.
#[inline(always)]
fn take<S: Simd, const KIND: u8, const TAPS: usize, const STRIDE: usize, const INPUT: usize>(
    value: S::f32s,
    factors: &[S::f32s; TAPS],
    sums: &mut [S::f32s; NEIGHBOURS],
) {
    for (output, sum) in sums.iter_mut().enumerate() {
        if let Some(&factor) = factors.get(INPUT.wrapping_sub(output * STRIDE)) {
            *sum = match KIND {
                WEIGHTED => value.mul_add(factor, *sum),
                MAX => larger::<S>(*sum, value),
                _ => *sum + value,
            };
        }
    }
}
