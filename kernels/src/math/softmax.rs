//! From attention's scores to its weights.

use fearless_simd::prelude::*;

use super::{
    Level,
    functions::exp_of_negative,
    level::vectorized,
    quantize::{weights_factor, write_shorts},
    vector::{load, splat, store, total},
};

/// The most rows of one call.
pub const SOFTMAX_ROWS: usize = 16;

/// A key that scores this far below the best gets no weight, in place of 1e-26 or less. So a masked key adds nothing to a
/// sum, and no product of a weight is subnormal, which would take Intel's CPUs a hundred times longer.
const FAINTEST: f32 = -60.0;

/// Where 16-bit weights go, as rows of one block, and the scales of [`super::pack_values`] that they take in.
pub struct Quantized<'a> {
    pub scales: &'a [f32],
    pub words: &'a mut [f32],
}

/// Turns each score into e^(score - the greatest of its row), and gives each row's sum, by which a softmax divides.
/// The sum is 0 if all the scores are -inf, and NaN if one is NaN or inf. Row `r` has `len(r)` scores, and gets zeros
/// from there to `pitch`, which is whole panels. The weights are left in `scores`, unless they are `quantized`.
pub fn exponentiate(
    level: Level,
    scores: &mut [f32],
    pitch: usize,
    len: impl Fn(usize) -> usize,
    sums: &mut [f32],
    quantized: Option<Quantized>,
) {
    // Each step goes over all the rows, so that one's wait for its result hides behind the work of the next.
    vectorized!(level, simd => {
        for (row, (scores, greatest)) in scores.chunks_exact_mut(pitch).zip(&mut *sums).enumerate() {
            *greatest = pad_and_find_greatest(simd, scores, len(row));
        }
        let rows = scores.chunks_exact_mut(pitch).zip(sums).enumerate();
        let Some(Quantized { scales, words }) = quantized else {
            for (row, (scores, sum)) in rows {
                *sum = exponentiate_row::<_, false>(simd, scores, len(row), *sum, &[]).0;
            }
            return;
        };
        let mut factors = [0.0; SOFTMAX_ROWS];
        for (row, (scores, sum)) in rows {
            (*sum, factors[row]) = exponentiate_row::<_, true>(simd, scores, len(row), *sum, scales);
        }
        for ((weights, out), factor) in scores.chunks_exact(pitch).zip(words.chunks_exact_mut(1 + pitch / 2)).zip(factors) {
            out[0] = factor.recip();
            write_shorts(simd, weights, factor, &mut out[1..]);
        }
    })
}

/// Fills the last vector with -inf. A NaN that the maximum loses comes back through its own term.
#[inline(always)]
fn pad_and_find_greatest<S: Simd>(simd: S, scores: &mut [f32], len: usize) -> f32 {
    let (lanes, mut greatest) = (S::f32s::LEN, splat(simd, f32::MIN));
    let whole = len / lanes * lanes;
    let fours = scores[..whole].chunks_exact(4 * lanes);
    for vector in fours.remainder().chunks_exact(lanes) {
        greatest = greatest.max(load(simd, vector, 0));
    }
    for four in fours {
        let halves = [
            load(simd, four, 0).max(load(simd, four, lanes)),
            load(simd, four, 2 * lanes).max(load(simd, four, 3 * lanes)),
        ];
        greatest = greatest.max(halves[0].max(halves[1]));
    }
    if whole < len {
        let is_score = S::f32s::from_fn(simd, |lane| lane as f32).simd_lt((len - whole) as f32);
        let last = is_score.select(load(simd, scores, whole), splat(simd, f32::NEG_INFINITY));
        store::<S>(last, scores, whole);
        greatest = greatest.max(last);
    }
    greatest.reduce_max()
}

/// Gives the sum. If `SCALED`, the terms are stored times their `scales`, and it also gives the factor to quantize by.
#[inline(always)]
fn exponentiate_row<S: Simd, const SCALED: bool>(
    simd: S,
    scores: &mut [f32],
    len: usize,
    greatest: f32,
    scales: &[f32],
) -> (f32, f32) {
    // One chain of sums, so that each lane's terms stay together however far padding shifts them.
    let (lanes, [mut sum, mut scaled_sum, mut largest]) = (S::f32s::LEN, [splat(simd, 0.0); 3]);
    let (visible, hidden) = scores.split_at_mut(len.next_multiple_of(lanes));
    let scales = if SCALED { &scales[..visible.len()] } else { scales };
    for at in (0..visible.len() / lanes).map(|vector| vector * lanes) {
        let mut term = exp_of_negative(simd, load(simd, visible, at) - greatest, FAINTEST);
        sum += term;
        if SCALED {
            term *= load(simd, scales, at);
            (scaled_sum, largest) = (scaled_sum + term, largest.max(term));
        }
        store::<S>(term, visible, at);
    }
    hidden.chunks_exact_mut(lanes).for_each(|vector| store::<S>(splat(simd, 0.0), vector, 0));
    let factor = if SCALED { weights_factor(total::<S>(scaled_sum), largest.reduce_max(), len) } else { 0.0 };
    (total::<S>(sum), factor)
}
