//! Windows that keep the channels apart: depthwise convolutions and pools. Each result takes its taps in order.

use std::{ops::Range, slice::from_raw_parts_mut};

use fearless_simd::prelude::*;

use super::{
    Level, Pictures, Sweep,
    level::with_token,
    vector::{larger, load_padded, splat, vector_at},
};

/// What a window makes of its taps.
#[derive(Clone, Copy)]
pub enum Reduction<'a> {
    /// Panels of floats with a row for each tap, and a bias that is padded to whole vectors.
    Weighted(&'a [f32], Option<&'a [f32]>),
    Max,
    Mean {
        counts_padding: bool,
    },
    /// The sum, divided by this.
    Share(f32),
}

const WEIGHTED: u8 = 0;
const MAX: u8 = 1;
const SUM: u8 = 2;
/// Neighbours share each load of the weights.
const TOGETHER: usize = 4;

/// Writes the channels of these `outputs`, in rows of whole vectors that are `pitch` apart.
pub fn slide(level: Level, pictures: &Pictures, how: Reduction, outputs: Range<usize>, out: &mut [f32], pitch: usize) {
    let (Pictures { down, across, .. }, lanes) = (pictures, level.lanes());
    let padded = pictures.channels.next_multiple_of(lanes);
    assert!(pictures.data.len() >= pictures.count * down.inputs * pictures.row_len());
    assert!(outputs.end <= pictures.outputs() && pitch >= padded && out.len() >= outputs.len() * pitch);
    if let Reduction::Weighted(weights, bias) = how {
        assert!(weights.len() >= padded.next_multiple_of(2 * lanes) * down.taps * across.taps);
        assert!(bias.is_none_or(|bias| bias.len() >= padded));
    }
    let mut job = Job { pictures, how, outputs, out: out.as_mut_ptr(), pitch, vector: 0 };
    while job.vector < padded / lanes {
        let width = match padded / lanes - job.vector {
            4 => 2,
            left => left.min(3),
        };
        macro_rules! shapes {
            ($($pattern:pat => $kind:ident),+) => {
                // SAFETY: the sizes have just been checked, and the vectors are among the padded channels.
                with_token!(level, simd => unsafe { match (how, width) {
                    $(($pattern, 1) => job.run::<_, $kind, 1>(simd),
                    ($pattern, 2) => job.run::<_, $kind, 2>(simd),
                    ($pattern, _) => job.run::<_, $kind, 3>(simd),)+
                }})
            };
        }
        shapes!(Reduction::Weighted(..) => WEIGHTED, Reduction::Max => MAX, _ => SUM);
        job.vector += width;
    }
}

/// A few vectors of channels go through all the outputs, while their weights and inputs are in the first cache.
struct Job<'a> {
    pictures: &'a Pictures<'a>,
    how: Reduction<'a>,
    outputs: Range<usize>,
    out: *mut f32,
    pitch: usize,
    vector: usize,
}

/// What the outputs of one row have in common. Steps are in floats.
struct Row<'a, S: Simd, const V: usize> {
    data: &'a [f32],
    starts: [S::f32s; V],
    weights: [*const f32; V],
    /// The taps down the picture that are not in its padding.
    lines: usize,
    line_step: usize,
    line_taps: usize,
    tap_step: usize,
    output_step: usize,
    pitch: usize,
}

impl Job<'_> {
    /// # Safety
    /// The sizes are as [`slide`] checks them.
    #[inline(never)]
    unsafe fn run<S: Simd, const KIND: u8, const V: usize>(&self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: as the caller promised.
            || unsafe { self.run_with::<S, KIND, V>(simd) },
        )
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    unsafe fn run_with<S: Simd, const KIND: u8, const V: usize>(&self, simd: S) {
        let (&Pictures { data, channels, down, across, .. }, lanes) = (self.pictures, S::f32s::LEN);
        let (mut starts, mut panels) = ([splat(simd, 0.0); V], [std::ptr::null(); V]);
        for (place, vector) in (self.vector..self.vector + V).enumerate() {
            match self.how {
                Reduction::Weighted(weights, bias) => {
                    panels[place] = weights[(vector / 2 * 2 * down.taps * across.taps + vector % 2) * lanes..].as_ptr();
                    starts[place] = load_padded(simd, bias.unwrap_or_default(), vector * lanes);
                }
                Reduction::Max => starts[place] = splat(simd, f32::NEG_INFINITY),
                _ => {}
            }
        }
        let (inner, mut out) = (across.inner(), self.out.wrapping_add(self.vector * lanes));
        for (picture, y, columns) in self.pictures.runs(self.outputs.clone()) {
            let lines = down.taps_of(y);
            let row = Row::<S, V> {
                data,
                starts,
                weights: panels.map(|panel: *const f32| panel.wrapping_add(lines.start * across.taps * 2 * lanes)),
                lines: lines.len(),
                line_step: down.dilation * self.pictures.row_len(),
                line_taps: across.taps,
                tap_step: across.dilation * channels,
                output_step: across.stride * channels,
                pitch: self.pitch,
            };
            let top = ((picture * down.inputs) as isize + down.place(y, lines.start)) * across.inputs as isize;
            let at = |x, tap| ((top + across.place(x, tap)) * channels as isize) as usize + self.vector * lanes;
            // The last vector of a pixel runs on into the next, which the last pixels of all do not have.
            let reach = lines.len().saturating_sub(1) * row.line_step + V * lanes;
            let is_within = |x, taps: &Range<usize>| at(x, taps.end - 1) + reach <= data.len();
            let (mut x, all) = (columns.start, 0..across.taps);
            let blocks = inner.start.max(columns.start)..inner.end.min(columns.end);
            while x < columns.end {
                let out_at = |x: usize| out.wrapping_add((x - columns.start) * self.pitch);
                let divisor = |x| if KIND == SUM { self.divisor([(&down, y), (&across, x)]) } else { 1.0 };
                // A last block may do some outputs again.
                let first = x.min(blocks.end.saturating_sub(TOGETHER));
                let is_block = blocks.len() >= TOGETHER && x >= blocks.start && x + 1 < blocks.end && !lines.is_empty();
                // SAFETY: the taps are within the picture, and so are the vectors unless they are guarded.
                unsafe {
                    if is_block && is_within(first + TOGETHER - 1, &all) {
                        row.add::<KIND, TOGETHER, false>(simd, at(first, 0), all.clone(), divisor(x), out_at(first));
                        x = first + TOGETHER;
                        continue;
                    }
                    match across.taps_of(x) {
                        taps if taps.is_empty() || lines.is_empty() => {
                            row.add::<KIND, 1, true>(simd, 0, 0..0, divisor(x), out_at(x))
                        }
                        taps if is_within(x, &taps) => {
                            row.add::<KIND, 1, false>(simd, at(x, taps.start), taps, divisor(x), out_at(x))
                        }
                        taps => row.add::<KIND, 1, true>(simd, at(x, taps.start), taps, divisor(x), out_at(x)),
                    }
                }
                x += 1;
            }
            out = out.wrapping_add(columns.len() * self.pitch);
        }
    }

    #[inline(always)]
    fn divisor(&self, places: [(&Sweep, usize); 2]) -> f32 {
        let taps = |(sweep, output): (&Sweep, usize)| match self.how {
            Reduction::Mean { counts_padding: true } => {
                sweep.taps.min((sweep.inputs as isize + sweep.pads[1] - sweep.place(output, 0)) as usize)
            }
            _ => sweep.taps_of(output).len(),
        };
        if let Reduction::Share(divisor) = self.how { divisor } else { (taps(places[0]) * taps(places[1])) as f32 }
    }
}

impl<S: Simd, const V: usize> Row<'_, S, V> {
    /// Writes `P` neighbours from these `taps` of each line. The first of all is `at` that place in the data.
    ///
    /// # Safety
    /// The weights have the taps, `out` has room, and unless it is `GUARDED` the data has whole vectors for them.
    #[inline(always)]
    unsafe fn add<const KIND: u8, const P: usize, const GUARDED: bool>(
        &self,
        simd: S,
        at: usize,
        taps: Range<usize>,
        divisor: f32,
        out: *mut f32,
    ) {
        let (lanes, mut sums) = (S::f32s::LEN, [self.starts; P]);
        // SAFETY: as the caller promised.
        unsafe {
            for line in 0..self.lines {
                let mut at = at + line * self.line_step;
                for tap in taps.clone() {
                    for vector in 0..V {
                        let weight = match KIND {
                            WEIGHTED => {
                                vector_at(simd, self.weights[vector].add((line * self.line_taps + tap) * 2 * lanes))
                            }
                            _ => self.starts[vector],
                        };
                        for (output, sums) in sums.iter_mut().enumerate() {
                            let at = at + output * self.output_step + vector * lanes;
                            let value = match GUARDED {
                                true => load_padded(simd, self.data, at),
                                false => vector_at(simd, self.data.as_ptr().add(at)),
                            };
                            sums[vector] = match KIND {
                                WEIGHTED => value.mul_add(weight, sums[vector]),
                                MAX => larger::<S>(sums[vector], value),
                                _ => sums[vector] + value,
                            };
                        }
                    }
                    at += self.tap_step;
                }
            }
            for (output, sums) in sums.into_iter().enumerate() {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let result = if KIND == SUM { sum / divisor } else { sum };
                    result.store_slice(from_raw_parts_mut(out.add(output * self.pitch + vector * lanes), lanes));
                }
            }
        }
    }
}
