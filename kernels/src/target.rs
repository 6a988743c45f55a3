//! Which instruction set and which numbers a session's kernels use.

use crate::math::{Format, Level};

/// The least precision that products may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bits {
    Eight,
    Sixteen,
    Float32,
}

#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub level: Level,
    pub bits: Bits,
}

impl Target {
    /// `None` where the engine is left to run everything: at a level that has not been timed against it, or one that
    /// is narrower than the engine's own.
    pub fn for_this_cpu(bits: Bits) -> Option<Self> {
        let level = Level::available().next()?;
        let pays = match level.name() {
            // Integers have twice the rate of floats here, a margin that needs no timing.
            "avx512" => bits < Bits::Float32,
            "avx2" => !engine_has_avx512(),
            _ => false,
        };
        pays.then_some(Self { level, bits })
    }

    /// The format of a layer's products. A small one would spend more on converting its input than it saved.
    pub(crate) fn format(self, depth: usize, width: usize) -> Format {
        match self.bits {
            _ if depth < 32 || width < 48 => Format::Float,
            Bits::Eight if depth >= 128 && self.level.has_bytes() => Format::Byte,
            _ => self.attention_format(),
        }
    }

    /// Attention's weights need 16 bits.
    pub(crate) fn attention_format(self) -> Format {
        if self.bits == Bits::Float32 { Format::Float } else { Format::Short }
    }
}

/// The first CPUs with AVX-512 lack parts of it that the level needs, and the engine does not.
fn engine_has_avx512() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
