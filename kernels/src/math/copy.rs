//! Moves a matrix of floats to rows, whatever its strides.

use fearless_simd::{f32x4, prelude::*};

use super::{Level, Matrix, level::vectorized, prefetch::CACHE_LINE};

/// Squares of four take the fewest shuffles that cross the halves of a register: none.
#[inline(always)]
pub(super) fn transposed<S: Simd>([a, b, c, d]: [f32x4<S>; 4]) -> [f32x4<S>; 4] {
    let (even, odd) = (a.interleave(c), b.interleave(d));
    let (top, bottom) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    [top.0, top.1, bottom.0, bottom.1]
}

/// Writes `matrix` in rows that are `pitch` apart.
///
/// # Safety
/// `out` has those rows, and nothing else uses them.
pub unsafe fn copy(level: Level, matrix: &Matrix, out: *mut f32, pitch: usize) {
    let Matrix { data, rows, columns, row_stride, column_stride } = *matrix;
    if rows == 0 || columns == 0 {
        return;
    }
    assert!((rows - 1) * row_stride + (columns - 1) * column_stride < data.len());
    let from = |row: usize, column: usize| data.as_ptr().wrapping_add(row * row_stride + column * column_stride);
    let to = |row: usize, column: usize| out.wrapping_add(row * pitch + column);
    // SAFETY: every place is within the rows and columns, which have been checked on one side and promised on the other.
    unsafe {
        if column_stride == 1 {
            (0..rows).for_each(|row| from(row, 0).copy_to_nonoverlapping(to(row, 0), columns));
        } else if row_stride == 1 && rows >= 4 && columns >= 4 {
            // A band uses up each line that it reads. The last square of a side overlaps the one before.
            vectorized!(level, simd => for band in (0..rows).step_by(CACHE_LINE) {
                for left in (0..columns).step_by(4).map(|left| left.min(columns - 4)) {
                    for top in (band..rows.min(band + CACHE_LINE)).step_by(4).map(|top| top.min(rows - 4)) {
                        let mut square = [f32x4::splat(simd, 0.0); 4];
                        for (column, vector) in square.iter_mut().enumerate() {
                            *vector = f32x4::from_slice(simd, std::slice::from_raw_parts(from(top, left + column), 4));
                        }
                        for (row, vector) in transposed(square).into_iter().enumerate() {
                            vector.store_slice(std::slice::from_raw_parts_mut(to(top + row, left), 4));
                        }
                    }
                }
            })
        } else if rows > columns {
            (0..columns).for_each(|column| (0..rows).for_each(|row| *to(row, column) = *from(row, column)));
        } else {
            (0..rows).for_each(|row| (0..columns).for_each(|column| *to(row, column) = *from(row, column)));
        }
    }
}
