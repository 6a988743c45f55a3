//! 16-bit products with half the multiplications, by Winograd's identity for inner products:
//!
//! a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) - a₀a₁ - b₀b₁
//!
//! The last two terms each belong to one side, so their sums are worked out once, when that side is quantized. In
//! integers this is exact: a tile may take either way for any of its results. It pays on a CPU that has adders to
//! spare beside its multipliers.
//!
//! A sum starts from those terms. It then never exceeds the mean of the two sides' squared norms, so it fits 32 bits.

use fearless_simd::prelude::*;

use super::vector::load;

#[inline(always)]
pub(super) fn plus<S: Simd>(row: S::f32s, column: S::f32s) -> S::f32s {
    (row.bitcast::<S::i16s>() + column.bitcast::<S::i16s>()).bitcast()
}

/// A row's part of the start of a sum: less the product of each two of its `words`.
#[inline(always)]
pub(super) fn row_start<S: Simd>(simd: S, words: &[f32]) -> f32 {
    let mut start = S::i32s::splat(simd, 0);
    for words in words.chunks_exact(S::f32s::LEN) {
        let words = load(simd, words, 0);
        start -=
            (words.bitcast::<S::u64s>() >> 32).bitcast::<S::i16s>().pairwise_dot_product(words.bitcast::<S::i16s>());
    }
    f32::from_bits(start.reduce_sum() as u32)
}

/// The same for the vector of columns that starts at `side` in the `words` of a panel.
#[inline(always)]
pub(super) fn column_starts<S: Simd>(simd: S, words: &[f32], side: usize) -> S::f32s {
    let (width, mut starts) = (2 * S::f32s::LEN, S::i32s::splat(simd, 0));
    for two in words.chunks_exact(2 * width) {
        let (first, second) = (load(simd, two, side), load(simd, two, width + side));
        starts -= first.bitcast::<S::i16s>().pairwise_dot_product(second.bitcast::<S::i16s>());
    }
    starts.bitcast()
}
