//! Functions of a whole row.

use fearless_simd::prelude::*;

use super::{
    Level, Matrix,
    level::vectorized,
    vector::{lanes, larger, load, load_padded, splat, store, store_at, total, vector_at},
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
                    store_at(simd, load(simd, from, at) * factor, to.add(at));
                }
                (whole..columns).for_each(|at| *to.add(at * strides[1]) = from[at * column_stride] * factor);
            }
        }
    })
}

/// Writes the sum, or the largest, of each column of `rows`. `out` has their `width`, padded to whole vectors.
pub fn fold_columns(level: Level, rows: &[f32], width: usize, takes_largest: bool, out: &mut [f32]) {
    out.fill(if takes_largest { f32::NEG_INFINITY } else { 0.0 });
    vectorized!(level, simd => match takes_largest {
        true => fold_columns_with::<_, true>(simd, rows, width, out),
        false => fold_columns_with::<_, false>(simd, rows, width, out),
    })
}

#[inline(always)]
fn fold_columns_with<S: Simd, const LARGEST: bool>(simd: S, mut rows: &[f32], width: usize, out: &mut [f32]) {
    /// Rows are joined in groups first, so that few wait for the store before them.
    const TOGETHER: usize = 4;
    let (lanes, join) = (
        S::f32s::LEN,
        #[inline(always)]
        |a, b| if LARGEST { larger::<S>(a, b) } else { a + b },
    );
    while rows.len() >= TOGETHER * width + lanes {
        for (vector, out) in out[..width.next_multiple_of(lanes)].chunks_exact_mut(lanes).enumerate() {
            let mut group = [load(simd, out, 0); TOGETHER];
            for (row, value) in group.iter_mut().enumerate() {
                // SAFETY: a vector that starts within these rows ends within the one after them.
                *value = unsafe { vector_at(simd, rows.as_ptr().add(row * width + vector * lanes)) };
            }
            store::<S>(join(load(simd, out, 0), join(join(group[0], group[1]), join(group[2], group[3]))), out, 0);
        }
        rows = &rows[TOGETHER * width..];
    }
    for start in (0..rows.len()).step_by(width) {
        for (vector, out) in out.chunks_exact_mut(lanes).enumerate() {
            store::<S>(join(load(simd, out, 0), load_padded(simd, rows, start + vector * lanes)), out, 0);
        }
    }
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
