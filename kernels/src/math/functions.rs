//! Elementwise functions. Each is within a few units in the last place, and keeps NaN.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use fearless_simd::prelude::*;

use super::{
    Level,
    level::vectorized,
    vector::{ROUNDER, at_most, clamp, larger, splat, store_at, vector_at},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    /// The second operand where the first is not 0, and elsewhere the third.
    Where,
    Copy,
    Abs,
    Sqrt,
    Erf,
    Tanh,
    Sigmoid,
    Gelu,
    /// x times its sigmoid.
    Swish,
    /// a x + b, of x, a and b.
    Line,
    /// The same, kept between 0 and 1.
    Ramp,
    /// x times that.
    Gate,
    /// The first operand, kept between the other two.
    Clamp,
    /// The first operand, times the second where it is negative.
    Leaky,
}

/// Rows of floats that a function reads or writes.
#[derive(Clone, Copy)]
pub struct Operand {
    pub start: *mut f32,
    pub pitch: usize,
    /// Whether a row is one vector, again and again.
    pub repeats: bool,
}

/// Writes `rows` rows of `len` results, rounded up to whole vectors. Operands that the function does not take are not read.
///
/// # Safety
/// `out` and each operand have those rows. `out` is either the same as an operand or apart from it.
pub unsafe fn apply(level: Level, function: Function, operands: [Operand; 3], out: Operand, [rows, len]: [usize; 2]) {
    // Short rows cost more to start than to do, so those that follow one another are done as one.
    let is_joined = |operand: &Operand| operand.pitch == if operand.repeats { 0 } else { len };
    let is_one = len.is_multiple_of(level.lanes()) && is_joined(&out) && operands.iter().all(is_joined);
    let (rows, len) = if is_one { (1, rows * len) } else { (rows, len) };
    // SAFETY: as the caller promised.
    vectorized!(level, simd => unsafe { apply_with(simd, function, operands, out, rows, len) })
}

/// # Safety
/// As for [`apply`].
#[inline(always)]
unsafe fn apply_with<S: Simd>(
    simd: S,
    function: Function,
    operands: [Operand; 3],
    out: Operand,
    rows: usize,
    len: usize,
) {
    let lanes = S::f32s::LEN;
    let vector =
        |place: usize, row: usize, at: usize| operands[place].start.wrapping_add(row * operands[place].pitch + at);
    macro_rules! each {
        (|$first:ident @ 0 $(, $name:ident @ $place:literal)*| $result:expr) => {
            // Most calls have no constant, or only constants after the first operand. Each is twice as quick by itself.
            if !operands[0].repeats $(&& operands[$place].repeats)* {
                // SAFETY: as the caller promised.
                $(let $name = unsafe { vector_at(simd, operands[$place].start) };)*
                each!(|row, at| $first = vector(0, row, at) => $result)
            } else if !operands[0].repeats $(&& !operands[$place].repeats)* {
                each!(|row, at| $first = vector(0, row, at) $(, $name = vector($place, row, at))* => $result)
            } else {
                let masks = operands.map(|operand| if operand.repeats { 0 } else { usize::MAX });
                each!(|row, at| $first = vector(0, row, at & masks[0]) $(, $name = vector($place, row, at & masks[$place]))* => $result)
            }
        };
        (|$row:ident, $at:ident| $($name:ident = $place:expr),+ => $result:expr) => {
            for $row in 0..rows {
                for $at in (0..len.div_ceil(lanes)).map(|vector| vector * lanes) {
                    // SAFETY: as the caller promised.
                    unsafe {
                        $(let $name = vector_at(simd, $place);)+
                        store_at(simd, $result, out.start.add($row * out.pitch + $at));
                    }
                }
            }
        };
    }
    match function {
        Function::Add => each!(|a @ 0, b @ 1| a + b),
        Function::Sub => each!(|a @ 0, b @ 1| a - b),
        Function::Mul => each!(|a @ 0, b @ 1| a * b),
        Function::Div => each!(|a @ 0, b @ 1| a / b),
        Function::Max => each!(|a @ 0, b @ 1| larger::<S>(a, b)),
        Function::Min => each!(|a @ 0, b @ 1| (b.simd_lt(a) | b.is_nan()).select(b, a)),
        Function::Where => each!(|test @ 0, a @ 1, b @ 2| test.simd_eq(0.0).select(b, a)),
        Function::Copy => each!(|x @ 0| x),
        Function::Abs => each!(|x @ 0| x.abs()),
        Function::Sqrt => each!(|x @ 0| x.sqrt()),
        Function::Erf => each!(|x @ 0| ERF.of(simd, x.abs()).copysign(x)),
        Function::Tanh => each!(|x @ 0| TANH.of(simd, x.abs()).copysign(x)),
        Function::Sigmoid => each!(|x @ 0| splat(simd, 1.0) / over_sigmoid(simd, x)),
        Function::Gelu => each!(|x @ 0| gelu(simd, x)),
        Function::Swish => each!(|x @ 0| x / over_sigmoid(simd, x)),
        Function::Line => each!(|x @ 0, a @ 1, b @ 2| x.mul_add(a, b)),
        Function::Ramp => each!(|x @ 0, a @ 1, b @ 2| ramp(simd, x.mul_add(a, b))),
        Function::Gate => each!(|x @ 0, a @ 1, b @ 2| x * ramp(simd, x.mul_add(a, b))),
        Function::Clamp => each!(|x @ 0, least @ 1, most @ 2| clamp::<S>(x, least, most)),
        Function::Leaky => each!(|x @ 0, slope @ 1| x.simd_lt(0.0).select(x * slope, x)),
    }
}

#[inline(always)]
fn ramp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    clamp::<S>(x, splat(simd, 0.0), splat(simd, 1.0))
}

/// `coefficients` start with the constant.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, coefficients: &[f32; N], x: S::f32s) -> S::f32s {
    let mut sum = splat(simd, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// An odd function that rises to 1, as x P(x²) / Q(x²). The coefficients are minimax fits, within 3e-8 of the value.
struct Saturating<const N: usize> {
    numerator: [f32; N],
    denominator: [f32; N],
    /// From here on, the nearest float is 1.
    limit: f32,
}

const ERF: Saturating<6> = Saturating {
    numerator: [std::f32::consts::FRAC_2_SQRT_PI, 0.18966793, 0.052668232, 0.0037383942, 0.00028506343, 2.0664668e-6],
    denominator: [1.0, 0.50142163, 0.11381941, 0.014914373, 0.0011573881, 3.8270016e-5],
    limit: 3.9,
};
const TANH: Saturating<5> = Saturating {
    numerator: [1.0, 0.13381025, 0.0034955868, 2.0609064e-5, 1.3354639e-8],
    denominator: [1.0, 0.46714342, 0.025876977, 0.0003285633, 7.7765486e-7],
    limit: 9.0,
};

impl<const N: usize> Saturating<N> {
    #[inline(always)]
    fn of<S: Simd>(&self, simd: S, magnitude: S::f32s) -> S::f32s {
        let square = magnitude * magnitude;
        let ratio = magnitude * polynomial(simd, &self.numerator, square) / polynomial(simd, &self.denominator, square);
        magnitude.simd_ge(self.limit).select(splat(simd, 1.0), at_most(simd, ratio, 1.0))
    }
}

#[inline(always)]
fn gelu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let half = x * 0.5;
    half.abs().mul_add(ERF.of(simd, x.abs() * FRAC_1_SQRT_2), half)
}

/// 1 + e^-x, the reciprocal of the sigmoid. It overflows where that would be subnormal.
#[inline(always)]
fn over_sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (near_one, power_of_two) = exp_parts(simd, -clamp::<S>(x, splat(simd, -88.5), splat(simd, 80.0)));
    near_one.mul_add(power_of_two, 1.0)
}

/// e^x for x ≤ 0. It is exactly 0 below `least`, which is -86 or more.
#[inline(always)]
pub(super) fn exp_of_negative<S: Simd>(simd: S, x: S::f32s, least: f32) -> S::f32s {
    let (near_one, power_of_two) = exp_parts(simd, x);
    x.simd_lt(least).select(splat(simd, 0.0), near_one * power_of_two)
}

/// Two factors of e^x, for x from -86 to 89.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: S::f32s) -> (S::f32s, S::f32s) {
    const EXPONENT_BIAS: f32 = 127.0;
    const NEAR_ZERO: [f32; 6] = [1.0, 0.9999997, 0.4999915, 0.16667636, 0.04189793, 0.008290315];
    let biased = x.mul_add(LOG2_E, ROUNDER + EXPONENT_BIAS);
    let remainder = (biased - (ROUNDER + EXPONENT_BIAS)).mul_add(-LN_2, x);
    (polynomial(simd, &NEAR_ZERO, remainder), S::f32s::from_bits(biased.to_bits() << 23))
}
