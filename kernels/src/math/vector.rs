//! Small steps on vectors that the kernels share.

use std::{
    hint::assert_unchecked,
    slice::{from_raw_parts, from_raw_parts_mut},
};

use fearless_simd::prelude::*;

use super::MOST_LANES;

/// Adding this to a float below 2^22 leaves it, rounded to an integer, in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
pub fn lanes<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::f32s::splat(simd, value)
}

#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[at..at + S::f32s::LEN])
}

/// # Safety
/// A whole vector starts there.
#[inline(always)]
pub unsafe fn vector_at<S: Simd>(simd: S, start: *const f32) -> S::f32s {
    // SAFETY: as the caller promised. Without the hint, each load is tested for a null pointer.
    unsafe {
        assert_unchecked(!start.is_null());
        S::f32s::from_slice(simd, from_raw_parts(start, S::f32s::LEN))
    }
}

/// # Safety
/// There is room for a whole vector, which nothing else uses.
#[inline(always)]
pub unsafe fn store_at<S: Simd>(_: S, vector: S::f32s, start: *mut f32) {
    // SAFETY: as for `vector_at`.
    unsafe {
        assert_unchecked(!start.is_null());
        vector.store_slice(from_raw_parts_mut(start, S::f32s::LEN))
    }
}

/// The vector that starts at `at`, with zeros for what lies past the end.
#[inline(always)]
pub fn load_padded<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    if let Some(whole) = values.get(at..at + S::f32s::LEN) {
        return S::f32s::from_slice(simd, whole);
    }
    S::f32s::from_fn(simd, |lane| values.get(at + lane).copied().unwrap_or(0.0))
}

#[inline(always)]
pub fn store<S: Simd>(vector: S::f32s, values: &mut [f32], at: usize) {
    vector.store_slice(&mut values[at..at + S::f32s::LEN]);
}

/// `value`, but no more than `limit`. NaN stays NaN, which `min` does not promise.
#[inline(always)]
pub fn at_most<S: Simd>(simd: S, value: S::f32s, limit: f32) -> S::f32s {
    value.simd_gt(limit).select(splat(simd, limit), value)
}

/// With `x` second, every level's instructions keep its NaN.
#[inline(always)]
pub fn clamp<S: Simd>(x: S::f32s, least: S::f32s, most: S::f32s) -> S::f32s {
    most.min(least.max(x))
}

/// NaN if either is.
#[inline(always)]
pub fn larger<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
    (b.simd_gt(a) | b.is_nan()).select(b, a)
}

/// The sum of the lanes. Rotating them does not change its bits, so padding in front of a row does not either.
#[inline(always)]
pub fn total<S: Simd>(vector: S::f32s) -> f32 {
    let mut sums = [0.0; MOST_LANES];
    store::<S>(vector, &mut sums, 0);
    for half in [8, 4, 2, 1] {
        if half < S::f32s::LEN {
            for lane in 0..half {
                sums[lane] += sums[lane + half];
            }
        }
    }
    sums[0]
}
