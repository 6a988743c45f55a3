//! The one kernel behind every product: a few rows times a few vectors of columns, summed in registers.
//!
//! Each result is a sum in order of depth, block by block. So its bits do not depend on the tile that it falls in.

use std::{
    hint::black_box,
    ops::Range,
    ptr::{read_volatile, write_volatile},
    slice::{from_raw_parts, from_raw_parts_mut},
};

use fearless_simd::prelude::*;

use super::{
    Format, MOST_LANES, Packing,
    level::with_token,
    pairs,
    prefetch::{CACHE_LINE, Wanted, prefetch},
    products::{Floats, Product, Shorts},
    vector::splat,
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

const MOST_VECTORS: usize = 8;
static NO_BIAS: [f32; MOST_VECTORS * MOST_LANES] = [0.0; _];

/// Writes `rows` times `columns` in rows that are `pitch` apart and have room for whole panels. It prefetches what is
/// `wanted` meanwhile.
pub fn multiply(packing: &Packing, rows: Rows, columns: Columns, out: &mut [f32], pitch: usize, wanted: &mut [Wanted]) {
    let width = columns.count.next_multiple_of(packing.width());
    assert!(pitch >= width && (rows.count == 0 || out.len() >= (rows.count - 1) * pitch + width));
    // SAFETY: the size has just been checked.
    unsafe { multiply_into(packing, rows, columns, None, (out.as_mut_ptr(), pitch), wanted) }
}

/// The same plus `bias`, into memory that other threads write too.
///
/// # Safety
/// `out` has those rows of whole panels, and nothing else uses them.
pub unsafe fn multiply_into(
    packing: &Packing,
    rows: Rows,
    columns: Columns,
    bias: Option<&[f32]>,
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
    assert!(bias.is_none_or(|bias| bias.len() >= (last_panel + 1) * width));
    macro_rules! with {
        ($product:ty, $simd:expr) => {
            // SAFETY: the sizes have just been checked.
            unsafe { tiles::<_, $product>($simd, packing, rows, columns, bias, (out, pitch), wanted) }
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

/// One block of depth, for the rows and vectors that fit the registers. Strides are in words.
#[derive(Clone, Copy)]
struct Tile {
    rows: *const f32,
    row_stride: usize,
    columns: *const f32,
    panel_stride: usize,
    column_stride: usize,
    depth: usize,
    /// What the sums are added to: the bias, or the earlier blocks' results.
    base: *const f32,
    base_pitch: usize,
    out: *mut f32,
    pitch: usize,
    /// Memory to prefetch meanwhile, and how much of it for each stretch of depth.
    ahead: *const f32,
    pace: usize,
    wanted: *mut [Wanted],
}

/// # Safety
/// The sizes are as [`multiply`] checks them.
#[inline(always)]
unsafe fn tiles<S: Simd, P: Product<S>>(
    simd: S,
    packing: &Packing,
    rows: Rows,
    columns: Columns,
    bias: Option<&[f32]>,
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

/// The words of depth between prefetches. One at every step would slow the integers by a tenth.
const fn stretch<S: Simd>() -> usize {
    if S::f32s::LEN == 16 { 16 } else { 32 }
}

/// One vector of a tile is multiplied the plain way, which keeps the multipliers as busy as the adders. A single row
/// waits for memory either way.
const fn is_paired<const R: usize>(vector: usize) -> bool {
    R > 1 && vector > 0
}

/// AVX-512 and NEON do.
const fn has_32_registers<S: Simd>() -> bool {
    S::f32s::LEN != 8
}

/// Does `count` tiles, one below another, and leaves `tile` at the next.
///
/// # Safety
/// The memory has that many tiles of `height` rows and `width` vectors.
#[inline(always)]
unsafe fn shaped<S: Simd, P: Product<S>>(simd: S, tile: &mut Tile, [height, width]: [usize; 2], count: usize) {
    macro_rules! shapes {
        ($([$($height:literal)+] by $width:literal if $fits:expr),+) => {
            match (height, width) {
                // SAFETY: as the caller promised.
                $($(($height, $width) if const { $fits && $height <= P::MOST_ROWS } => unsafe { stack::<S, P, $height, $width>(simd, tile, count) },)+)+
                _ => unreachable!("no tile is {height} by {width}"),
            }
        };
    }
    shapes!(
        [1 2 3 4 5 6] by 1 if true,
        [1 2 3 4 5 6] by 2 if true,
        [2 3] by 4 if true,
        [4 5 6] by 4 if has_32_registers::<S>(),
        [1] by 8 if true
    )
}

/// A function of its own, so that nothing else competes for the registers.
///
/// # Safety
/// As for [`shaped`].
#[inline(never)]
unsafe fn stack<S: Simd, P: Product<S>, const R: usize, const V: usize>(simd: S, next: &mut Tile, count: usize) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for _ in 0..count {
                let mut tile = *next;
                // SAFETY: as the caller promised.
                unsafe { sum_tile::<S, P, R, V>(simd, &mut tile) };
                next.rows = tile.rows.wrapping_add(R * tile.row_stride);
                next.base = tile.base.wrapping_add(R * tile.base_pitch);
                (next.out, next.ahead) = (tile.out.wrapping_add(R * tile.pitch), tile.ahead);
            }
        },
    )
}

/// # Safety
/// As for [`shaped`].
#[inline(always)]
unsafe fn sum_tile<S: Simd, P: Product<S>, const R: usize, const V: usize>(simd: S, tile: &mut Tile) {
    let (lanes, zeros) = (S::f32s::LEN, [[splat(simd, 0.0); V]; R]);
    // If the compiler sees the stride, it spends an addition on each row at each step.
    let rows: [_; R] = black_box(std::array::from_fn(|row| tile.rows.wrapping_add(row * tile.row_stride)));
    let (scales, mut sums) = (tile.columns, zeros);
    // SAFETY: every offset is within the tile, in the layout of `Packing::words`.
    unsafe {
        if P::FORMAT != Format::Float {
            tile.columns = tile.columns.wrapping_add(tile.column_stride);
        }
        if P::FORMAT == Format::ByteRuns {
            // Volatile access keeps the totals in memory: the registers are for the sums of a run.
            let totals = &mut sums;
            for run in 0..lanes {
                let mut sums = zeros;
                for (row, sums) in rows.iter().zip(&mut sums) {
                    *sums = [splat(simd, *row.add(1 + lanes + run)); V];
                }
                let words = (0..tile.depth / (4 * lanes)).map(|word| 1 + (2 + word) * lanes + run);
                tile.add::<S, P, R, V>(simd, &rows, words, &mut sums);
                for ((row, totals), sums) in rows.iter().zip(&mut *totals).zip(sums) {
                    let multipliers = splat(simd, *row.add(1 + run));
                    for (total, sum) in totals.iter_mut().zip(sums) {
                        write_volatile(total, Shorts::add(simd, read_volatile(total), multipliers, sum));
                    }
                }
            }
        } else {
            let (mut word, end) = match P::FORMAT {
                Format::Float => (0, tile.depth),
                Format::Short => (1, 1 + tile.depth / 2),
                Format::ShortPairs => (2, 2 + tile.depth / 2),
                _ => (1, 1 + tile.depth / 4),
            };
            if matches!(P::FORMAT, Format::Byte | Format::ShortPairs) {
                for vector in 0..V {
                    let start = tile.column(simd, tile.columns, vector);
                    for (row, sums) in rows.iter().zip(&mut sums) {
                        if P::FORMAT == Format::Byte {
                            sums[vector] = start;
                        } else if is_paired::<R>(vector) {
                            let own = splat(simd, *row.add(1));
                            sums[vector] = (start.bitcast::<S::i32s>() + own.bitcast::<S::i32s>()).bitcast();
                        }
                    }
                }
                tile.columns = tile.columns.wrapping_add(tile.column_stride);
            }
            while word < end {
                let words = word..end.min(word + stretch::<S>());
                match P::FORMAT {
                    Format::ShortPairs if is_paired::<R>(V - 1) => {
                        tile.add_pairs::<S, P, R, V>(simd, &rows, words, &mut sums)
                    }
                    _ => tile.add::<S, P, R, V>(simd, &rows, words, &mut sums),
                }
                word += stretch::<S>();
            }
        }
        // These are read first, since for all that the compiler knows, each result might overwrite them.
        let mut column_scales = zeros[0];
        for (vector, scale) in column_scales.iter_mut().enumerate().filter(|_| P::FORMAT != Format::Float) {
            *scale = tile.column(simd, scales, vector);
        }
        for (row, sums) in sums.iter().enumerate() {
            let row_scale = splat(simd, if P::FORMAT == Format::Float { 1.0 } else { *rows[row] });
            for (vector, &sum) in sums.iter().enumerate() {
                let base = vector_at(simd, tile.base.add(row * tile.base_pitch + vector * lanes));
                let result = match P::FORMAT {
                    Format::Float => sum + base,
                    _ => {
                        let sum: S::f32s = sum.bitcast::<S::i32s>().to_float();
                        (sum * column_scales[vector]).mul_add(row_scale, base)
                    }
                };
                result.store_slice(from_raw_parts_mut(tile.out.add(row * tile.pitch + vector * lanes), lanes));
            }
        }
    }
}

impl Tile {
    /// Prefetches the share of one stretch of depth.
    #[inline(always)]
    fn fetch<const V: usize>(&mut self) {
        let end = self.ahead.wrapping_add(self.pace);
        while self.ahead < end {
            prefetch(self.ahead);
            if V == 4 {
                prefetch(self.ahead.wrapping_add(self.panel_stride));
            }
            self.ahead = self.ahead.wrapping_add(CACHE_LINE);
        }
        // SAFETY: this is the list that `tiles` borrows, and nothing else uses meanwhile.
        for wanted in unsafe { &mut *self.wanted } {
            wanted.fetch_row();
        }
    }

    /// Adds the products of these words of the rows with as many of the columns, and moves on past those.
    ///
    /// # Safety
    /// The rows and the columns have them.
    #[inline(always)]
    unsafe fn add<S: Simd, P: Product<S>, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        rows: &[*const f32; R],
        words: impl Iterator<Item = usize>,
        sums: &mut [[S::f32s; V]; R],
    ) {
        self.fetch::<V>();
        for word in words {
            let (mut left, mut right) = ([splat(simd, 0.0); R], [splat(simd, 0.0); V]);
            // The shorter side stays in registers while the other goes by.
            let (outer, inner) = if V > R { (V, R) } else { (R, V) };
            for a in 0..outer {
                for b in 0..inner {
                    let (row, vector) = if V > R { (b, a) } else { (a, b) };
                    // SAFETY: as the caller promised.
                    unsafe {
                        if vector == 0 {
                            left[row] = splat(simd, *rows[row].add(word));
                        }
                        if row == 0 {
                            right[vector] = self.column(simd, self.columns, vector);
                        }
                    }
                    sums[row][vector] = P::add(simd, sums[row][vector], left[row], right[vector]);
                }
            }
            self.columns = self.columns.wrapping_add(self.column_stride);
        }
    }

    /// The same for an even number of words, as [`super::pairs`] has it.
    ///
    /// # Safety
    /// The rows and the columns have them.
    #[inline(always)]
    unsafe fn add_pairs<S: Simd, P: Product<S>, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        rows: &[*const f32; R],
        words: Range<usize>,
        sums: &mut [[S::f32s; V]; R],
    ) {
        self.fetch::<V>();
        for word in (0..words.len() / 2).map(|pair| words.start + 2 * pair) {
            let mut right = [[splat(simd, 0.0); V]; 2];
            for right in &mut right {
                for (vector, right) in right.iter_mut().enumerate() {
                    // SAFETY: as the caller promised.
                    *right = unsafe { self.column(simd, self.columns, vector) };
                }
                self.columns = self.columns.wrapping_add(self.column_stride);
            }
            for (row, sums) in rows.iter().zip(&mut *sums) {
                // SAFETY: as the caller promised.
                let (a0, a1) = unsafe { (splat(simd, *row.add(word)), splat(simd, *row.add(word + 1))) };
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let (b0, b1) = (right[0][vector], right[1][vector]);
                    *sum = match is_paired::<R>(vector) {
                        true => P::add(simd, *sum, pairs::plus::<S>(a0, b1), pairs::plus::<S>(a1, b0)),
                        false => P::add(simd, P::add(simd, *sum, a0, b0), a1, b1),
                    };
                }
            }
        }
    }

    /// # Safety
    /// `start` is a word of depth in the first panel, and the tile is that many vectors wide.
    #[inline(always)]
    unsafe fn column<S: Simd>(&self, simd: S, start: *const f32, vector: usize) -> S::f32s {
        // SAFETY: as the caller promised.
        unsafe { vector_at(simd, start.add(vector / 2 * self.panel_stride + vector % 2 * S::f32s::LEN)) }
    }
}

/// # Safety
/// A whole vector starts there.
#[inline(always)]
unsafe fn vector_at<S: Simd>(simd: S, start: *const f32) -> S::f32s {
    // SAFETY: as the caller promised.
    S::f32s::from_slice(simd, unsafe { from_raw_parts(start, S::f32s::LEN) })
}
