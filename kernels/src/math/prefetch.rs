//! Asks for memory before it is needed.

use super::Matrix;

/// In floats.
pub const CACHE_LINE: usize = 16;

#[inline(always)]
pub fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast())
    };
}

/// Memory that will soon be read, in rows. A product fetches one for each stretch of its sums.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub start: *const f32,
    pub rows: usize,
    pub len: usize,
    pub pitch: usize,
}

impl Wanted {
    pub const NOTHING: Self = Self { start: std::ptr::null(), rows: 0, len: 0, pitch: 0 };

    pub fn span(start: *const f32, len: usize) -> Self {
        Self { start, rows: len / (2 * CACHE_LINE), len: 2 * CACHE_LINE, pitch: 2 * CACHE_LINE }
    }

    /// All of a matrix whose rows or columns are contiguous.
    pub fn all_of(matrix: &Matrix) -> Self {
        let Matrix { data, rows, columns, row_stride, column_stride } = *matrix;
        match (row_stride, column_stride) {
            (pitch, 1) => Self { start: data.as_ptr(), rows, len: columns, pitch },
            (1, pitch) => Self { start: data.as_ptr(), rows: columns, len: rows, pitch },
            _ => Self::NOTHING,
        }
    }

    #[inline(always)]
    pub(super) fn fetch_row(&mut self) {
        if self.rows > 0 {
            let mut at = 0;
            while at < self.len {
                prefetch(self.start.wrapping_add(at));
                at += CACHE_LINE;
            }
            (self.start, self.rows) = (self.start.wrapping_add(self.pitch), self.rows - 1);
        }
    }
}
