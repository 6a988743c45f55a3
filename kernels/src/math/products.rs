//! One step of a sum, in each format. These are the only instructions that a level has of its own.

use fearless_simd::prelude::*;

use super::Format;

/// Integers travel in vectors that are typed as floats.
pub trait Product<S: Simd> {
    const FORMAT: Format;
    /// The rows of a tile whose sums and operands still fit the registers.
    const MOST_ROWS: usize = 6;

    fn add(simd: S, sum: S::f32s, row: S::f32s, column: S::f32s) -> S::f32s;
}

pub struct Floats;
pub struct Shorts;
#[cfg(target_arch = "x86_64")]
pub struct ShortPairs;
/// One side is unsigned: the rows with AVX-512, and the columns with AVX2.
#[cfg(target_arch = "x86_64")]
pub struct Octets;

impl<S: Simd> Product<S> for Floats {
    const FORMAT: Format = Format::Float;

    #[inline(always)]
    fn add(_: S, sum: S::f32s, row: S::f32s, column: S::f32s) -> S::f32s {
        row.mul_add(column, sum)
    }
}

impl<S: Simd> Product<S> for Shorts {
    const FORMAT: Format = Format::Short;

    #[inline(always)]
    fn add(_simd: S, sum: S::f32s, row: S::f32s, column: S::f32s) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        if let (16, Some(wide)) = (S::f32s::LEN, _simd.level().as_avx512()) {
            let [sum, row, column] = [sum, row, column].map(|it| SimdBase::from_slice(wide, it.as_slice()));
            return S::f32s::from_slice(_simd, x86::add_shorts(wide, sum, row, column).as_slice());
        }
        let products = row.bitcast::<S::i16s>().pairwise_dot_product(column.bitcast::<S::i16s>());
        (sum.bitcast::<S::i32s>() + products).bitcast()
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{
        f32x8, f32x16, kernel,
        prelude::*,
        x86::{Avx2, Avx512},
    };

    use super::{Format, Octets, Product, ShortPairs};

    type Wide = f32x16<Avx512>;

    kernel!(
        /// No sum gets far enough to saturate. The compiler splits the form that wraps into two slower instructions.
        #[inline(always)]
        pub fn add_shorts(simd: Avx512, sum: Wide, row: Wide, column: Wide) -> Wide {
            let (row, column) = (_mm512_castps_si512(row.into()), _mm512_castps_si512(column.into()));
            _mm512_castsi512_ps(_mm512_dpwssds_epi32(_mm512_castps_si512(sum.into()), column, row)).simd_into(simd)
        }
    );

    kernel!(
        #[inline(always)]
        fn add_bytes(simd: Avx512, sum: Wide, row: Wide, column: Wide) -> Wide {
            let (row, column) = (_mm512_castps_si512(row.into()), _mm512_castps_si512(column.into()));
            _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(sum.into()), row, column)).simd_into(simd)
        }
    );

    kernel!(
        /// Summing in 16 bits takes two instructions for 32 products, where widening each step would take three.
        #[inline(always)]
        fn add_byte_pairs(simd: Avx2, sum: f32x8<Avx2>, row: f32x8<Avx2>, column: f32x8<Avx2>) -> f32x8<Avx2> {
            let pairs = _mm256_maddubs_epi16(_mm256_castps_si256(column.into()), _mm256_castps_si256(row.into()));
            _mm256_castsi256_ps(_mm256_add_epi16(_mm256_castps_si256(sum.into()), pairs)).simd_into(simd)
        }
    );

    impl Product<Avx512> for ShortPairs {
        const FORMAT: Format = Format::ShortPairs;
        const MOST_ROWS: usize = 5;

        #[inline(always)]
        fn add(simd: Avx512, sum: Wide, row: Wide, column: Wide) -> Wide {
            add_shorts(simd, sum, row, column)
        }
    }

    impl Product<Avx512> for Octets {
        const FORMAT: Format = Format::Byte;

        #[inline(always)]
        fn add(simd: Avx512, sum: Wide, row: Wide, column: Wide) -> Wide {
            add_bytes(simd, sum, row, column)
        }
    }

    impl Product<Avx2> for Octets {
        const FORMAT: Format = Format::ByteRuns;

        #[inline(always)]
        fn add(simd: Avx2, sum: f32x8<Avx2>, row: f32x8<Avx2>, column: f32x8<Avx2>) -> f32x8<Avx2> {
            add_byte_pairs(simd, sum, row, column)
        }
    }
}
