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
    /// Whether to claim convolutions that may not pay, for testing and timing them.
    pub is_forced: bool,
}

impl Level {
    /// The one to use by default: this CPU's widest, if it has been timed against the engine and beats it. NEON has
    /// not been timed.
    pub fn proven() -> Option<Self> {
        Self::available().next().filter(|level| level.name() == if engine_has_avx512() { "avx512" } else { "avx2" })
    }
}

impl Target {
    /// The format of a layer's products. A small one would spend more on converting its input than it saved.
    pub(crate) fn format(self, depth: usize, width: usize) -> Format {
        match self.bits {
            _ if depth < 32 || width < 48 => Format::Float,
            Bits::Eight if depth >= 128 => self.level.bytes().unwrap_or(self.level.shorts()),
            Bits::Float32 => Format::Float,
            _ => self.level.shorts(),
        }
    }

    /// Those of attention's products with the keys and with the values. Its weights need 16 bits, and pairs do
    /// not pay.
    pub(crate) fn attention_formats(self, depth: usize) -> [Format; 2] {
        match self.bits {
            Bits::Float32 => [Format::Float; 2],
            // A shallow product would be padded, and AVX2's bytes take too long to convert.
            Bits::Eight if depth >= 64 && self.level.bytes() == Some(Format::Byte) => [Format::Byte, Format::Short],
            _ => [Format::Short; 2],
        }
    }
}

/// The first CPUs with AVX-512 lack parts that corten's level needs. The engine uses it there, and would beat AVX2.
fn engine_has_avx512() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
