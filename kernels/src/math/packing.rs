//! The layouts that the tile kernel reads.
//!
//! Everything is stored in words of 32 bits, typed as floats: one float, two 16-bit integers or four 8-bit ones. The
//! right side of a product is cut into panels of two vectors' width, and both sides into blocks of depth. A block of
//! integers starts with its scales.

use std::ops::Range;

use fearless_simd::{f32x4, prelude::*};

use super::{
    Level,
    copy::transposed,
    level::vectorized,
    prefetch::{CACHE_LINE, prefetch},
    quantize,
    vector::{load_padded, store},
};

/// The numbers that products are made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Float,
    Short,
    /// Shorts whose sums of two still fit 16 bits, for the products of [`super::pairs`].
    ShortPairs,
    Byte,
    /// Bytes for AVX2, which can only sum them in 16 bits.
    ByteRuns,
}

/// A matrix of floats with any strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// One whose rows are contiguous, and `pitch` apart.
    #[inline]
    pub fn dense(data: &'a [f32], [rows, columns]: [usize; 2], pitch: usize) -> Self {
        Self { data, rows, columns, row_stride: pitch, column_stride: 1 }
    }
}

/// How the two sides of a product of some depth are laid out.
#[derive(Debug, Clone, Copy)]
pub struct Packing {
    pub level: Level,
    pub format: Format,
    /// The depth, padded with zeros as the format needs.
    pub(super) depth: usize,
    /// The depth of each block but the last.
    block: usize,
    block_count: usize,
}

impl Format {
    /// The depth that one vector of words holds.
    fn group(self, level: Level) -> usize {
        match self {
            Self::Float => 1,
            Self::Short | Self::ShortPairs => 2 * level.lanes(),
            Self::Byte | Self::ByteRuns => 4 * level.lanes(),
        }
    }

    /// A longer block of floats would leave the cache, and one of integers would be scaled more coarsely.
    pub(super) const fn longest_block(self) -> usize {
        match self {
            Self::Float | Self::Short | Self::ShortPairs => 256,
            Self::Byte | Self::ByteRuns => 384,
        }
    }
}

impl Packing {
    /// The blocks, and so the order of the sums, follow from the depth alone.
    pub fn new(level: Level, format: Format, depth: usize) -> Self {
        let whole = Self::one_block(level, format, depth);
        let block = whole.depth.div_ceil(whole.depth.div_ceil(format.longest_block()).max(1)).max(1);
        let block = block.next_multiple_of(format.group(level).max(32));
        Self { block, block_count: whole.depth.div_ceil(block).max(1), ..whole }
    }

    /// For a sum over keys, whose order must not depend on where padding puts them.
    pub fn one_block(level: Level, format: Format, depth: usize) -> Self {
        let depth = depth.next_multiple_of(format.group(level));
        Self { level, format, depth, block: depth.max(1), block_count: 1 }
    }

    /// The columns in a panel.
    #[inline]
    pub fn width(&self) -> usize {
        2 * self.level.lanes()
    }

    /// There is always one, so that a product of no depth is still written.
    #[inline]
    pub(super) fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { depth, block, .. } = *self;
        let after =
            move |before: &Range<usize>| (before.end < depth).then(|| before.end..depth.min(before.end + block));
        std::iter::successors(Some(0..depth.min(block)), after)
    }

    /// The words that a block takes in a row of the left side, and in a column of the right.
    #[inline]
    pub(super) fn words(&self, depth: usize) -> (usize, usize) {
        match self.format {
            Format::Float => (depth, depth),
            Format::Short => (1 + depth / 2, 1 + depth / 2),
            Format::ShortPairs => (2 + depth / 2, 2 + depth / 2),
            Format::Byte => (1 + depth / 4, 2 + depth / 4),
            Format::ByteRuns => (1 + self.width() + depth / 4, 1 + depth / 4),
        }
    }

    #[inline]
    pub fn row_len(&self) -> usize {
        self.words(self.depth).0 + (self.block_count - 1) * self.words(0).0
    }

    #[inline]
    pub(super) fn column_len(&self) -> usize {
        self.words(self.depth).1 + (self.block_count - 1) * self.words(0).1
    }

    #[inline]
    pub fn panel_len(&self) -> usize {
        self.column_len() * self.width()
    }

    /// The room for one quantized row. Floats are read where they are.
    #[inline]
    pub fn quantized_len(&self) -> usize {
        if self.format == Format::Float { 0 } else { self.row_len() }
    }

    /// The floats that this many columns pack to.
    #[inline]
    pub fn len_of(&self, columns: usize) -> usize {
        columns.div_ceil(self.width()) * self.panel_len()
    }

    /// Fills `out` with the panels of `matrix`, from `first` on.
    pub fn pack(&self, matrix: &Matrix, first: usize, out: &mut [f32]) {
        let (width, panel_len, mut start) = (self.width(), self.panel_len(), 0);
        let mut floats = Vec::new();
        for block in self.blocks() {
            let len = self.words(block.len()).1 * width;
            for (panel, out) in (first..).zip(out.chunks_exact_mut(panel_len.max(1))) {
                let out = &mut out[start..start + len];
                if self.format == Format::Float {
                    gather(self.level, matrix, block.start, panel * width, out);
                } else {
                    floats.resize(block.len() * width, 0.0);
                    gather(self.level, matrix, block.start, panel * width, &mut floats);
                    quantize::panel(self.level, self.format, &mut floats, out);
                }
            }
            start += len;
        }
    }
}

/// Fills `out` with rows of a panel's width, from `top` and `left` on, and with zeros where the matrix ends.
fn gather(level: Level, matrix: &Matrix, top: usize, left: usize, out: &mut [f32]) {
    vectorized!(level, simd => gather_with(simd, matrix, top, left, out))
}

#[inline(always)]
fn gather_with<S: Simd>(simd: S, matrix: &Matrix, top: usize, left: usize, out: &mut [f32]) {
    let Matrix { data, row_stride, column_stride, .. } = *matrix;
    let (lanes, width) = (S::f32s::LEN, 2 * S::f32s::LEN);
    let (rows, columns) = (matrix.rows.saturating_sub(top).min(out.len() / width), (matrix.columns - left).min(width));
    if rows * columns < out.len() {
        out.fill(0.0);
    }
    let corner = top * row_stride + left * column_stride;
    let mut done = 0;
    if column_stride == 1 {
        for (row, out) in out.chunks_exact_mut(width).take(rows).enumerate() {
            let row = &data[corner + row * row_stride..][..columns];
            store::<S>(load_padded(simd, row, 0), out, 0);
            store::<S>(load_padded(simd, row, lanes), out, lanes);
        }
        done = rows;
    } else if row_stride == 1 {
        done = rows / 4 * 4;
        for first in (0..columns).step_by(4) {
            // The last column stands in for those past it, whose products nobody reads.
            let sources =
                [0, 1, 2, 3].map(|column| &data[corner + (first + column).min(columns - 1) * column_stride..][..done]);
            for source in sources {
                // The hardware does not foresee the next panel from reads that go across the rows.
                (0..done)
                    .step_by(CACHE_LINE)
                    .for_each(|at| prefetch(source.as_ptr().wrapping_add(at + width * column_stride)));
            }
            for (square, out) in out[..done * width].chunks_exact_mut(4 * width).enumerate() {
                let vector = |column: usize| f32x4::from_slice(simd, &sources[column][4 * square..][..4]);
                for (row, vector) in transposed([vector(0), vector(1), vector(2), vector(3)]).into_iter().enumerate() {
                    vector.store_slice(&mut out[row * width + first % width / 4 * 4..][..4]);
                }
            }
        }
    }
    for row in done..rows {
        for column in 0..columns {
            out[row * width + column] = data[corner + row * row_stride + column * column_stride];
        }
    }
}
