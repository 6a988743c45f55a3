//! Winograd's convolutions, which trade most products for a few sums.
//!
//! Along an axis, `N` inputs and a filter of `r` taps give `N + 1 - r` outputs. Both are taken as polynomials, and
//! multiplied at `N` points: zero, some numbers with either sign, and infinity. Over all the channels, the work at
//! each point is a product of matrices.

use fearless_simd::prelude::*;

use super::{
    Level,
    level::vectorized,
    vector::{splat, store_at, vector_at},
};

/// A tile's points, and the taps of its filter, down and across. A line may lie either way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Method {
    pub points: [usize; 2],
    pub taps: [usize; 2],
}

pub const MOST_POINTS: usize = 36;

/// The positive points among `count`. Those near 1, and near each other's reciprocals, round the least.
const fn positive(count: usize) -> &'static [f32] {
    match count {
        1 => &[],
        4 => &[1.0],
        6 => &[0.625, 1.5],
        _ => &[1.0, 0.5, 2.0],
    }
}

/// The product of x² - p² over the positive points but one, as its coefficients in x². Floats hold them exactly.
const fn vanishing(count: usize, skipped: usize) -> [f32; 4] {
    let (points, mut product, mut place) = (positive(count), [1.0, 0.0, 0.0, 0.0], 0);
    while place < points.len() {
        let ([a, b, c, d], square) = (product, points[place] * points[place]);
        if place != skipped {
            product = [-square * a, a - square * b, b - square * c, c - square * d];
        }
        place += 1;
    }
    product
}

impl Method {
    /// Those for a filter, with the fewest products first.
    pub fn all(taps: [usize; 2]) -> impl Iterator<Item = Self> {
        let points: &[[usize; 2]] = match taps {
            [3, 3] => &[[6, 6], [4, 4]],
            [1, 3 | 5 | 7] => &[[1, 8]],
            [3 | 5 | 7, 1] => &[[8, 1]],
            _ => &[],
        };
        points.iter().map(move |&points| Self { points, taps })
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.points[0] * self.points[1]
    }

    #[inline]
    pub fn outputs(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.points[axis] + 1 - self.taps[axis])
    }

    /// A tap's part in the filter's value at a point.
    pub fn share(&self, point: usize, tap: usize) -> f32 {
        let along = |axis: usize, point: usize, tap: usize| {
            let (count, signed) = (self.points[axis], positive(self.points[axis]).iter().flat_map(|&it| [it, -it]));
            let finite = || [0.0].into_iter().chain(signed.clone()).map(f64::from).take(count - 1);
            let Some(at) = finite().nth(point) else { return f64::from(tap + 1 == self.taps[axis]) };
            at.powi(tap as i32) / finite().filter(|&other| other != at).map(|other| at - other).product::<f64>()
        };
        let ([_, width], [_, taps]) = (self.points, self.taps);
        (along(0, point / width, tap / taps) * along(1, point % width, tap % taps)) as f32
    }
}

/// Evaluates `$work` with a method's points and outputs as constants. A line is taken to lie across.
macro_rules! shaped {
    ($method:expr, $work:ident $arguments:tt) => {
        match ($method.count(), $method.taps[0] * $method.taps[1]) {
            (36, _) => $work::<_, 6, 6, 4, 4> $arguments,
            (16, _) => $work::<_, 4, 4, 2, 2> $arguments,
            (_, 3) => $work::<_, 1, 8, 1, 6> $arguments,
            (_, 5) => $work::<_, 1, 8, 1, 4> $arguments,
            _ => $work::<_, 1, 8, 1, 2> $arguments,
        }
    };
}

/// Takes a tile's `pixels` to its points, whose rows start `step` apart. There is a vector of channels at least.
///
/// # Safety
/// Each pixel and each row has the channels, and nothing else uses the rows.
pub unsafe fn spread(level: Level, method: Method, pixels: &[*const f32], channels: usize, out: *mut f32, step: usize) {
    assert!(channels >= level.lanes() && pixels.len() >= method.count());
    // SAFETY: as the caller promised.
    vectorized!(level, simd => unsafe { shaped!(method, spread_with(simd, pixels, channels, out, step)) })
}

/// Takes the products at a tile's points, which are `step` apart, to its `pixels`, and adds the bias.
///
/// # Safety
/// Each point and each pixel has as many floats as the bias, which is whole vectors. Nothing else uses the pixels.
pub unsafe fn collect(
    level: Level,
    method: Method,
    points: *const f32,
    step: usize,
    bias: &[f32],
    pixels: &[*mut f32],
) {
    // SAFETY: as the caller promised.
    vectorized!(level, simd => unsafe { shaped!(method, collect_with(simd, points, step, bias, pixels)) })
}

/// # Safety
/// As for [`spread`].
#[inline(always)]
unsafe fn spread_with<S: Simd, const H: usize, const W: usize, const OH: usize, const OW: usize>(
    simd: S,
    pixels: &[*const f32],
    channels: usize,
    out: *mut f32,
    step: usize,
) {
    let (lanes, pixels) = (S::f32s::LEN, &pixels[..H * W]);
    // The last vector may overlap the one before.
    for at in (0..channels.div_ceil(lanes)).map(|vector| (vector * lanes).min(channels - lanes)) {
        let mut columns = [[splat(simd, 0.0); H]; W];
        for (x, column) in columns.iter_mut().enumerate() {
            for (y, value) in column.iter_mut().enumerate() {
                // SAFETY: as the caller promised.
                *value = unsafe { vector_at(simd, pixels[y * W + x].add(at)) };
            }
            *column = to_points::<S, H>(*column);
        }
        for y in 0..H {
            let mut row = [splat(simd, 0.0); W];
            for (value, column) in row.iter_mut().zip(&columns) {
                *value = column[y];
            }
            for (x, value) in to_points::<S, W>(row).into_iter().enumerate() {
                // SAFETY: as the caller promised.
                unsafe { store_at(simd, value, out.add((y * W + x) * step + at)) };
            }
        }
    }
}

/// # Safety
/// As for [`collect`].
#[inline(always)]
unsafe fn collect_with<S: Simd, const H: usize, const W: usize, const OH: usize, const OW: usize>(
    simd: S,
    points: *const f32,
    step: usize,
    bias: &[f32],
    pixels: &[*mut f32],
) {
    let (lanes, pixels) = (S::f32s::LEN, &pixels[..OH * OW]);
    for (vector, bias) in bias.chunks_exact(lanes).enumerate() {
        let (at, mut rows) = (vector * lanes, [[splat(simd, 0.0); OW]; H]);
        for (y, row) in rows.iter_mut().enumerate() {
            let mut values = [splat(simd, 0.0); W];
            for (x, value) in values.iter_mut().enumerate() {
                // SAFETY: as the caller promised.
                *value = unsafe { vector_at(simd, points.add((y * W + x) * step + at)) };
            }
            *row = to_outputs::<S, W, OW>(values);
        }
        for x in 0..OW {
            let mut column = [splat(simd, 0.0); H];
            for (value, row) in column.iter_mut().zip(&rows) {
                *value = row[x];
            }
            for (y, value) in to_outputs::<S, H, OH>(column).into_iter().enumerate() {
                let result = value + S::f32s::from_slice(simd, bias);
                // SAFETY: as the caller promised.
                unsafe { store_at(simd, result, pixels[y * OW + x].add(at)) };
            }
        }
    }
}

/// Every other input from `first` on, times the coefficients of a polynomial of this degree whose last is 1.
#[inline(always)]
fn weighed<S: Simd>(inputs: &[S::f32s], first: usize, coefficients: &[f32; 4], degree: usize) -> S::f32s {
    let mut sum = inputs[first + 2 * degree];
    for power in 0..degree {
        sum = inputs[first + 2 * power].mul_add(coefficients[power], sum);
    }
    sum
}

#[inline(always)]
fn to_points<S: Simd, const N: usize>(inputs: [S::f32s; N]) -> [S::f32s; N] {
    let (points, mut values) = (const { positive(N) }, inputs);
    let [all, others @ ..] = const { [vanishing(N, N), vanishing(N, 0), vanishing(N, 1), vanishing(N, 2)] };
    if N > 1 {
        values[0] = weighed::<S>(&inputs, 0, &all, points.len());
        values[N - 1] = weighed::<S>(&inputs, 1, &all, points.len());
    }
    for (pair, &point) in points.iter().enumerate() {
        let odd = weighed::<S>(&inputs, 1, &others[pair], points.len() - 1);
        let even = weighed::<S>(&inputs, 2, &others[pair], points.len() - 1);
        (values[1 + 2 * pair], values[2 + 2 * pair]) = (odd.mul_add(point, even), odd.mul_add(-point, even));
    }
    values
}

#[inline(always)]
fn to_outputs<S: Simd, const N: usize, const M: usize>(values: [S::f32s; N]) -> [S::f32s; M] {
    let mut outputs = [values[0]; M];
    if N > 1 {
        outputs[M - 1] = values[N - 1];
    }
    for (pair, &point) in const { positive(N) }.iter().enumerate() {
        let (above, below) = (values[1 + 2 * pair], values[2 + 2 * pair]);
        let (sides, mut power) = ([above + below, above - below], 1.0);
        for (place, output) in outputs.iter_mut().enumerate() {
            let is_first = pair == 0 && place != 0 && place != M - 1;
            *output = if is_first { sides[place % 2] * power } else { sides[place % 2].mul_add(power, *output) };
            power *= point;
        }
    }
    outputs
}
