//! Instruction sets.

#[cfg(target_arch = "aarch64")]
use fearless_simd::aarch64::Neon;
#[cfg(target_arch = "x86_64")]
use fearless_simd::x86::{Avx2, Avx512};

/// An instruction set that this CPU has.
#[derive(Debug, Clone, Copy)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    /// Lets the tests run NEON's width on x86.
    #[cfg(all(test, target_arch = "x86_64"))]
    Sse(fearless_simd::x86::Sse4_2),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

impl Level {
    /// Those of this CPU, widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let cpu = fearless_simd::Level::new();
        let levels = [
            #[cfg(target_arch = "x86_64")]
            cpu.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            cpu.as_avx2().map(Self::Avx2),
            #[cfg(all(test, target_arch = "x86_64"))]
            cpu.as_sse4_2().map(Self::Sse),
            #[cfg(target_arch = "aarch64")]
            cpu.as_neon().map(Self::Neon),
        ];
        levels.into_iter().flatten()
    }

    pub fn name(self) -> &'static str {
        match self.lanes() {
            16 => "avx512",
            8 => "avx2",
            _ => "neon",
        }
    }

    /// Its 16-bit products. AMD's cores with AVX-512 have four vector adders beside two multipliers, and Intel's two
    /// units in all.
    pub(crate) fn shorts(self) -> super::Format {
        if self.lanes() == 16 && is_amd() { super::Format::ShortPairs } else { super::Format::Short }
    }

    /// Its 8-bit products. They need an instruction of the level's own, and so a CPU to time it on.
    pub(crate) fn bytes(self) -> Option<super::Format> {
        match self.lanes() {
            16 => Some(super::Format::Byte),
            8 => Some(super::Format::ByteRuns),
            _ => None,
        }
    }

    /// The floats in a vector.
    #[inline]
    pub(crate) fn lanes(self) -> usize {
        with_token!(self, simd => super::vector::lanes(simd))
    }
}

/// No Intel CPU has SSE4a.
fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Evaluates `$work` with `$simd` as the level's token.
macro_rules! with_token {
    ($level:expr, $simd:ident => $work:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::math::Level::Avx512($simd) => $work,
            #[cfg(target_arch = "x86_64")]
            $crate::math::Level::Avx2($simd) => $work,
            #[cfg(all(test, target_arch = "x86_64"))]
            $crate::math::Level::Sse($simd) => $work,
            #[cfg(target_arch = "aarch64")]
            $crate::math::Level::Neon($simd) => $work,
        }
    };
}

/// The same, compiled for the level. Whatever `$work` calls with vectors must be `#[inline(always)]`.
macro_rules! vectorized {
    ($level:expr, $simd:ident => $work:expr) => {
        $crate::math::level::with_token!($level, $simd => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $work))
    };
}
pub(super) use {vectorized, with_token};
