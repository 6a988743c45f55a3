//! The limit for `kernels.py`: prints one core's float32 operations per second, with every operand in a register.

use std::{hint::black_box, time::Instant};

use fearless_simd::{Level, dispatch, prelude::*};

/// Enough independent sums to hide the latency of any CPU's multipliers.
const SUMS: usize = 12;
const STEPS: usize = 20_000_000;

#[inline(always)]
fn rate<S: Simd>(simd: S) -> f64 {
    let (factor, start) = (S::f32s::splat(simd, black_box(0.5)), Instant::now());
    let mut sums = black_box([factor; SUMS]);
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = factor.mul_add(factor, *sum);
        }
    }
    black_box(sums);
    (2 * S::f32s::LEN * SUMS * STEPS) as f64 / start.elapsed().as_secs_f64()
}

fn main() {
    println!("{}", (0..10).map(|_| dispatch!(Level::new(), simd => rate(simd))).fold(0.0, f64::max));
}
