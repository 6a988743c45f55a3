//! Functions of a whole row.

use fearless_simd::prelude::*;

use super::{
    Level,
    functions::exp_of_negative,
    level::vectorized,
    vector::{load, splat, store, total},
};

/// Writes `row` times `factor`.
pub fn scale(level: Level, row: &[f32], factor: f32, out: &mut [f32]) {
    vectorized!(level, _simd => out.iter_mut().zip(row).for_each(|(out, value)| *out = value * factor))
}

/// Writes `row`, less its mean if `centers`, over its root mean square. `out` is padded to whole vectors.
pub fn normalize(level: Level, row: &[f32], centers: bool, epsilon: f32, out: &mut [f32]) {
    vectorized!(level, simd => {
        let mean = if centers { sum_over(simd, row, 0.0, false) / row.len() as f32 } else { 0.0 };
        let factor = (sum_over(simd, row, mean, true) / row.len() as f32 + epsilon).sqrt().recip();
        out.iter_mut().zip(row).for_each(|(out, value)| *out = (value - mean) * factor);
    })
}

/// The sum of the distances from `mean`, or of their squares.
#[inline(always)]
fn sum_over<S: Simd>(simd: S, row: &[f32], mean: f32, squares: bool) -> f32 {
    const CHAINS: usize = 4;
    let (lanes, mut sums) = (S::f32s::LEN, [splat(simd, 0.0); CHAINS]);
    let chunks = row.chunks_exact(CHAINS * lanes);
    let rest = chunks.remainder().iter().map(|value| if squares { (value - mean).powi(2) } else { value - mean });
    for chunk in chunks {
        for (chain, sum) in sums.iter_mut().enumerate() {
            let distance = load(simd, chunk, chain * lanes) - mean;
            *sum = if squares { distance.mul_add(distance, *sum) } else { *sum + distance };
        }
    }
    total::<S>((sums[0] + sums[1]) + (sums[2] + sums[3])) + rest.sum::<f32>()
}

/// Turns each score into e^(score - the greatest), and gives their sum, by which a softmax divides. The sum is 0 if all
/// the scores are -inf, and NaN if one is NaN or inf. `scores` is padded with -inf to whole pairs of vectors.
pub fn exponentiate(level: Level, scores: &mut [f32]) -> f32 {
    vectorized!(level, simd => exponentiate_with(simd, scores))
}

#[inline(always)]
fn exponentiate_with<S: Simd>(simd: S, scores: &mut [f32]) -> f32 {
    let lanes = S::f32s::LEN;
    let mut greatest = [splat(simd, f32::MIN); 2];
    for pair in scores.chunks_exact(2 * lanes) {
        greatest = [greatest[0].max(load(simd, pair, 0)), greatest[1].max(load(simd, pair, lanes))];
    }
    // A NaN that this loses comes back through its own term.
    let greatest = greatest[0].max(greatest[1]).reduce_max();
    // One chain of sums, so that each lane's terms stay together however far padding shifts them.
    let mut sum = splat(simd, 0.0);
    for vector in scores.chunks_exact_mut(lanes) {
        let term = exp_of_negative(simd, load(simd, vector, 0) - greatest);
        store::<S>(term, vector, 0);
        sum += term;
    }
    total::<S>(sum)
}
