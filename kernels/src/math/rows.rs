//! Functions of a whole row.

use fearless_simd::prelude::*;

use super::{
    Level, Matrix,
    level::vectorized,
    vector::{lanes, load, splat, total},
};

/// Writes each row of `matrix` times its factor.
///
/// # Safety
/// `out` has as many rows and columns, with these strides, and nothing else uses them.
pub unsafe fn scale(level: Level, matrix: &Matrix, factors: &[f32], out: *mut f32, strides: [usize; 2]) {
    let Matrix { data, rows, columns, row_stride, column_stride } = *matrix;
    vectorized!(level, simd => {
        let lanes = lanes(simd);
        let whole = if (column_stride, strides[1]) == (1, 1) { columns / lanes * lanes } else { 0 };
        for (row, &factor) in factors[..rows].iter().enumerate().filter(|_| columns > 0) {
            let (from, to) = (&data[row * row_stride..], out.wrapping_add(row * strides[0]));
            // SAFETY: as the caller promised.
            unsafe {
                for at in (0..whole / lanes).map(|vector| vector * lanes) {
                    (load(simd, from, at) * factor).store_slice(std::slice::from_raw_parts_mut(to.add(at), lanes));
                }
                (whole..columns).for_each(|at| *to.add(at * strides[1]) = from[at * column_stride] * factor);
            }
        }
    })
}

/// Writes the point between four rows that is these shares of the way down and across.
#[inline]
pub fn blend(level: Level, [[a, b], [c, d]]: [[&[f32]; 2]; 2], [down, across]: [f32; 2], out: &mut [f32]) {
    if down == 0.0 && across == 0.0 {
        return out.copy_from_slice(a);
    }
    let shares = [1.0 - down, down].map(|share| [share * (1.0 - across), share * across]);
    vectorized!(level, _simd => for (out, ((a, b), (c, d))) in out.iter_mut().zip(a.iter().zip(b).zip(c.iter().zip(d))) {
        *out = (a * shares[0][0] + b * shares[0][1]) + (c * shares[1][0] + d * shares[1][1]);
    })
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
    let vectors = chunks.remainder().chunks_exact(lanes);
    let rest = vectors.remainder().iter().map(|value| if squares { (value - mean).powi(2) } else { value - mean });
    for chunk in chunks {
        for (chain, sum) in sums.iter_mut().enumerate() {
            *sum = add_distance::<S>(*sum, load(simd, chunk, chain * lanes) - mean, squares);
        }
    }
    for vector in vectors {
        sums[0] = add_distance::<S>(sums[0], load(simd, vector, 0) - mean, squares);
    }
    total::<S>((sums[0] + sums[1]) + (sums[2] + sums[3])) + rest.sum::<f32>()
}

#[inline(always)]
fn add_distance<S: Simd>(sum: S::f32s, distance: S::f32s, squares: bool) -> S::f32s {
    if squares { distance.mul_add(distance, sum) } else { sum + distance }
}
