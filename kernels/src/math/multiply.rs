//! A product of two matrices, cut into the tiles and blocks that suit the registers and the caches.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    Format, MOST_LANES, Packing, Wanted,
    level::with_token,
    products::{Floats, Product, Shorts},
    tile::{Tile, has_32_registers, shaped, stretch},
};

/// The left side of a product: floats as they are, or quantized rows.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub words: &'a [f32],
    pub count: usize,
    pub stride: usize,
}

/// The right side: packed panels, or a matrix of floats whose width is whole panels.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub words: &'a [f32],
    pub count: usize,
    pub panel_stride: usize,
    /// From one word of depth to the next.
    pub stride: usize,
}

impl<'a> Columns<'a> {
    /// `columns` start where a panel does.
    #[inline]
    pub fn packed(packing: &Packing, words: &'a [f32], columns: Range<usize>) -> Self {
        let (panel_stride, stride) = (packing.panel_len(), packing.width());
        Self { words: &words[columns.start / stride * panel_stride..], count: columns.len(), panel_stride, stride }
    }
}

/// What is done to sums on their way out of the registers: a bias is added, and then they are kept between limits.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// Padded to whole vectors.
    pub bias: Option<&'a [f32]>,
    pub limits: Option<[f32; 2]>,
}

const MOST_VECTORS: usize = 8;
static NO_BIAS: [f32; MOST_VECTORS * MOST_LANES] = [0.0; _];

/// Writes `rows` times `columns` in rows that are `pitch` apart and have room for whole vectors. It prefetches what is
/// `wanted` meanwhile.
pub fn multiply(packing: &Packing, rows: Rows, columns: Columns, out: &mut [f32], pitch: usize, wanted: &mut [Wanted]) {
    let width = columns.count.next_multiple_of(packing.level.lanes());
    assert!(pitch >= width && (rows.count == 0 || out.len() >= (rows.count - 1) * pitch + width));
    // SAFETY: the size has just been checked.
    unsafe { multiply_into(packing, rows, columns, Finish::default(), (out.as_mut_ptr(), pitch), wanted) }
}

/// The same with a finish, into memory that other threads write too.
///
/// # Safety
/// `out` has those rows of whole vectors, and nothing else uses them.
pub unsafe fn multiply_into(
    packing: &Packing,
    rows: Rows,
    columns: Columns,
    Finish { bias, limits }: Finish,
    (out, pitch): (*mut f32, usize),
    wanted: &mut [Wanted],
) {
    if rows.count == 0 || columns.count == 0 {
        return;
    }
    let (width, words) = (packing.width(), packing.column_len());
    let last_panel = (columns.count - 1) / width;
    assert!(rows.words.len() >= (rows.count - 1) * rows.stride + packing.row_len());
    assert!(
        words == 0 || columns.words.len() >= last_panel * columns.panel_stride + (words - 1) * columns.stride + width
    );
    assert!(bias.is_none_or(|bias| bias.len() >= columns.count.next_multiple_of(width / 2)));
    macro_rules! with {
        ($product:ty, $simd:expr) => {
            // SAFETY: the sizes have just been checked.
            unsafe {
                tiles::<_, $product>($simd, packing, rows, columns, Finish { bias, limits }, (out, pitch), wanted)
            }
        };
    }
    match (packing.format, packing.level) {
        (Format::Float, level) => with_token!(level, simd => with!(Floats, simd)),
        (Format::Short, level) => with_token!(level, simd => with!(Shorts, simd)),
        #[cfg(target_arch = "x86_64")]
        (Format::ShortPairs, super::Level::Avx512(simd)) => with!(super::products::ShortPairs, simd),
        #[cfg(target_arch = "x86_64")]
        (Format::Byte, super::Level::Avx512(simd)) => with!(super::products::Octets, simd),
        #[cfg(target_arch = "x86_64")]
        (Format::ByteRuns, super::Level::Avx2(simd)) => with!(super::products::Octets, simd),
        (format, level) => unreachable!("{} has no products for {format:?}", level.name()),
    }
}

/// # Safety
/// The sizes are as [`multiply`] checks them.
#[inline(always)]
unsafe fn tiles<S: Simd, P: Product<S>>(
    simd: S,
    packing: &Packing,
    rows: Rows,
    columns: Columns,
    Finish { bias, limits }: Finish,
    (out, pitch): (*mut f32, usize),
    wanted: &mut [Wanted],
) {
    let (lanes, stack) = (S::f32s::LEN, rows.count.div_ceil(P::MOST_ROWS));
    let vectors = columns.count.div_ceil(lanes);
    // Tiles of nearly equal height: a low one would wait on its own few sums.
    let (height, taller) = (rows.count / stack, rows.count % stack);
    let widest = match rows.count {
        1 => 8,
        2 | 3 => 4,
        _ if has_32_registers::<S>() => 4,
        _ => 2,
    };
    let block_at =
        |vector: usize, start| columns.words.as_ptr().wrapping_add(vector / 2 * columns.panel_stride + start);
    // One tile reads each panel straight through. A stack takes a block of every panel while its rows are cached.
    let together = if stack == 1 { widest } else { vectors };
    for (left, right) in (0..vectors).step_by(together).map(|left| (left, vectors.min(left + together))) {
        let (mut row_start, mut column_start) = (0, 0);
        for block in packing.blocks() {
            let (row_words, column_words) = packing.words(block.len());
            let (mut first, next_start) = (left, column_start + column_words * columns.stride);
            // The tiles share the prefetching of the next panel. Wide ones read several, and the hardware keeps up.
            let stretches =
                if P::FORMAT == Format::ByteRuns { lanes } else { row_words.div_ceil(stretch::<S>()).max(1) };
            let pace = if rows.count < 4 { 0 } else { (column_words * 2 * lanes).div_ceil(stack * stretches) };
            while first < right {
                let width = [widest, 2].into_iter().find(|width| first + width <= right).unwrap_or(1);
                let (base, base_pitch) = match (block.start, bias) {
                    (0, Some(bias)) => (bias[first * lanes..].as_ptr(), 0),
                    (0, None) => (NO_BIAS.as_ptr(), 0),
                    _ => (out.wrapping_add(first * lanes).cast_const(), pitch),
                };
                let mut tile = Tile {
                    rows: rows.words.as_ptr().wrapping_add(row_start),
                    row_stride: rows.stride,
                    columns: block_at(first, column_start),
                    panel_stride: columns.panel_stride,
                    column_stride: columns.stride,
                    depth: block.len(),
                    base,
                    base_pitch,
                    limits: limits.filter(|_| block.end == packing.depth),
                    out: out.wrapping_add(first * lanes),
                    pitch,
                    ahead: match (first + width < right, block.end < packing.depth) {
                        (true, _) => block_at(first + width, column_start),
                        (false, true) => block_at(left, next_start),
                        (false, false) => block_at(right, 0),
                    },
                    pace,
                    wanted,
                };
                for (height, count) in
                    [(height + 1, taller), (height, stack - taller)].into_iter().filter(|it| it.1 > 0)
                {
                    // SAFETY: the tiles lie within the rows, panels and block that the caller answers for.
                    unsafe { shaped::<S, P>(simd, &mut tile, [height, width], count) };
                }
                first += width;
            }
            (row_start, column_start) = (row_start + row_words, next_start);
        }
    }
}
