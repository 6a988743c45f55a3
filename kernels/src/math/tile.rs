//! The one kernel behind every product: a few rows times a few vectors of columns, summed in registers.
//!
//! Each result is a sum in order of depth, block by block. So its bits do not depend on the tile that it falls in.

use std::{
    hint::black_box,
    ops::Range,
    ptr::{read_volatile, write_volatile},
};

use fearless_simd::prelude::*;

use super::{
    Format, pairs,
    prefetch::{CACHE_LINE, Wanted, prefetch},
    products::{Product, Shorts},
    vector::{clamp, splat, store_at, vector_at},
};

/// One block of depth, for the rows and vectors that fit the registers. Strides are in words.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: *const f32,
    pub row_stride: usize,
    pub columns: *const f32,
    pub panel_stride: usize,
    pub column_stride: usize,
    pub depth: usize,
    /// What the sums are added to: the bias, or the earlier blocks' results.
    pub base: *const f32,
    pub base_pitch: usize,
    /// What the results are kept between.
    pub limits: Option<[f32; 2]>,
    pub out: *mut f32,
    pub pitch: usize,
    /// Memory to prefetch meanwhile, and how much of it for each stretch of depth.
    pub ahead: *const f32,
    pub pace: usize,
    pub wanted: *mut [Wanted],
}

/// The words of depth between prefetches. One at every step would slow the integers by a tenth.
pub const fn stretch<S: Simd>() -> usize {
    if S::f32s::LEN == 16 { 16 } else { 32 }
}

/// One vector of a tile is multiplied the plain way, which keeps the multipliers as busy as the adders. A single row
/// waits for memory either way.
const fn is_paired<const R: usize>(vector: usize) -> bool {
    R > 1 && vector > 0
}

/// AVX-512 and NEON do.
pub const fn has_32_registers<S: Simd>() -> bool {
    S::f32s::LEN != 8
}

/// Does `count` tiles, one below another, and leaves `tile` at the next.
///
/// # Safety
/// The memory has that many tiles of `height` rows and `width` vectors.
#[inline(always)]
pub unsafe fn shaped<S: Simd, P: Product<S>>(simd: S, tile: &mut Tile, [height, width]: [usize; 2], count: usize) {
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
            let mut tile = *next;
            for _ in 0..count {
                // SAFETY: as the caller promised.
                unsafe { sum_tile::<S, P, R, V>(simd, &mut tile) };
                (tile.rows, tile.columns) = (tile.rows.wrapping_add(R * tile.row_stride), next.columns);
                tile.base = tile.base.wrapping_add(R * tile.base_pitch);
                tile.out = tile.out.wrapping_add(R * tile.pitch);
            }
            (next.rows, next.base, next.out, next.ahead) = (tile.rows, tile.base, tile.out, tile.ahead);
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
        macro_rules! store {
            (|$result:ident| $limited:expr) => {
                for (row, sums) in sums.iter().enumerate() {
                    let row_scale = splat(simd, if P::FORMAT == Format::Float { 1.0 } else { *rows[row] });
                    for (vector, &sum) in sums.iter().enumerate() {
                        let base = vector_at(simd, tile.base.add(row * tile.base_pitch + vector * lanes));
                        let $result = match P::FORMAT {
                            Format::Float => sum + base,
                            _ => {
                                let sum: S::f32s = sum.bitcast::<S::i32s>().to_float();
                                (sum * column_scales[vector]).mul_add(row_scale, base)
                            }
                        };
                        store_at(simd, $limited, tile.out.add(row * tile.pitch + vector * lanes));
                    }
                }
            };
        }
        match tile.limits {
            Some([least, most]) => store!(|result| clamp::<S>(result, splat(simd, least), splat(simd, most))),
            None => store!(|result| result),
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
        // SAFETY: this is the list that the product borrows, and nothing else uses meanwhile.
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
