//! Moves a matrix of floats to rows, whatever its strides.

use fearless_simd::{f32x4, prelude::*};

use super::{
    Level, Matrix,
    level::vectorized,
    prefetch::CACHE_LINE,
    vector::{store_at, vector_at},
};

/// Squares of four take the fewest shuffles that cross the halves of a register: none.
#[inline(always)]
pub(super) fn transposed<S: Simd>([a, b, c, d]: [f32x4<S>; 4]) -> [f32x4<S>; 4] {
    let (even, odd) = (a.interleave(c), b.interleave(d));
    let (top, bottom) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    [top.0, top.1, bottom.0, bottom.1]
}

/// Copies `count` runs, each side with its own pitch. Most are so short that a call would take longer.
///
/// # Safety
/// Both sides have those runs, apart from each other, and nothing else uses those written.
#[inline(always)]
pub(super) unsafe fn copy_runs<S: Simd>(
    simd: S,
    from: (*const f32, usize),
    to: (*mut f32, usize),
    [count, len]: [usize; 2],
) {
    let (lanes, runs) =
        (S::f32s::LEN, (0..count).map(|run| (from.0.wrapping_add(run * from.1), to.0.wrapping_add(run * to.1))));
    // The last piece of a run overlaps those before it.
    macro_rules! both_ends {
        ($piece:literal) => {
            for (from, to) in runs {
                from.copy_to_nonoverlapping(to, $piece);
                from.add(len - $piece).copy_to_nonoverlapping(to.add(len - $piece), $piece);
            }
        };
    }
    // SAFETY: every piece is within its run.
    unsafe {
        match len {
            0 => {}
            1..=2 => both_ends!(1),
            3..=4 => both_ends!(2),
            5..=8 => both_ends!(4),
            9..=16 => both_ends!(8),
            17..=32 => both_ends!(16),
            _ => {
                for (from, to) in runs {
                    for at in (0..(len - 1) / lanes).map(|vector| vector * lanes) {
                        store_at(simd, vector_at(simd, from.add(at)), to.add(at));
                    }
                    store_at(simd, vector_at(simd, from.add(len - lanes)), to.add(len - lanes));
                }
            }
        }
    }
}

/// Writes `matrix` in rows that are `pitch` apart.
///
/// # Safety
/// `out` has those rows, and nothing else uses them.
pub unsafe fn copy(level: Level, matrix: &Matrix, out: *mut f32, pitch: usize) {
    let Matrix { data, rows, columns, row_stride, column_stride } = *matrix;
    if rows > 0 && columns > 0 {
        assert!((rows - 1) * row_stride + (columns - 1) * column_stride < data.len());
        // SAFETY: one side has just been checked, and the caller promised the other.
        vectorized!(level, simd => unsafe { copy_with(simd, *matrix, out, pitch) })
    }
}

/// # Safety
/// Both sides have the matrix's rows and columns, of which there are some.
#[inline(always)]
unsafe fn copy_with<S: Simd>(simd: S, matrix: Matrix, out: *mut f32, pitch: usize) {
    let Matrix { data, rows, columns, row_stride, column_stride } = matrix;
    let from = |row: usize, column: usize| data.as_ptr().wrapping_add(row * row_stride + column * column_stride);
    let to = |row: usize, column: usize| out.wrapping_add(row * pitch + column);
    // SAFETY: every place is within the rows and columns.
    unsafe {
        if column_stride == 1 {
            copy_runs(simd, (data.as_ptr(), row_stride), (out, pitch), [rows, columns]);
        } else if row_stride == 1 && rows >= 4 && columns >= 4 {
            // A band uses up each line that it reads. The last square of a side overlaps the one before.
            for band in (0..rows).step_by(CACHE_LINE) {
                for left in (0..columns.div_ceil(4)).map(|square| (4 * square).min(columns - 4)) {
                    let sources = [0, 1, 2, 3].map(|column| from(0, left + column));
                    for top in (0..(rows - band).min(CACHE_LINE).div_ceil(4)).map(|it| (band + 4 * it).min(rows - 4)) {
                        copy_square(simd, sources.map(|source| source.add(top)), to(top, left), pitch);
                    }
                }
            }
        } else {
            // With two columns or three, a square's spare lanes fall on the next row, which is written after it.
            let is_narrow = row_stride == 1 && (2..4).contains(&columns) && columns == pitch;
            let done = if is_narrow { (rows - 1) / 4 * 4 } else { 0 };
            for top in (0..done / 4).map(|square| 4 * square) {
                copy_square(simd, [0, 1, columns - 1, 0].map(|column| from(top, column)), to(top, 0), pitch);
            }
            if rows - done > columns {
                (0..columns).for_each(|column| (done..rows).for_each(|row| *to(row, column) = *from(row, column)));
            } else {
                (done..rows).for_each(|row| (0..columns).for_each(|column| *to(row, column) = *from(row, column)));
            }
        }
    }
}

/// # Safety
/// Each column has four floats, and `out` has room for four in each of four rows.
#[inline(always)]
unsafe fn copy_square<S: Simd>(simd: S, columns: [*const f32; 4], out: *mut f32, pitch: usize) {
    let mut square = [f32x4::splat(simd, 0.0); 4];
    // SAFETY: as the caller promised.
    unsafe {
        for (vector, column) in square.iter_mut().zip(columns) {
            *vector = column.cast::<[f32; 4]>().read().simd_into(simd);
        }
        for (row, vector) in transposed(square).into_iter().enumerate() {
            out.add(row * pitch).cast::<[f32; 4]>().write(vector.into());
        }
    }
}
