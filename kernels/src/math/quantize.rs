//! From floats to integers, with no calibration. Each block of a row or a column gets a scale of its own, the largest
//! at which no sum can overflow: a dot product is at most the product of the two Euclidean norms.
//!
//! A block that holds NaN or infinity gets NaN for its scale, which then reaches every sum that the block is in.

use fearless_simd::prelude::*;

use super::{
    Format, Level, Matrix, Packing,
    level::vectorized,
    vector::{ROUNDER, at_most, load, load_padded, splat, store, total},
};

/// With up to 8 more from rounding, the square of this is below 2^31.
const SHORT_NORM: f32 = 46_000.0;
const SHORT_MOST: f32 = 32_767.0;

/// Bytes are summed in 16 bits. A block is as many runs as a vector has lanes, and each run has two sums, its halves.
/// The norms of a half of a row and of a column, with 2 more each from rounding, multiply to less than 2^15.
const BYTE_ROW_NORM: f32 = 160.0;
const BYTE_COLUMN_NORM: f32 = 200.0;
const BYTE_MOST: f32 = 127.0;
/// Each half of a row has a step of its own: a whole number of these, as shares of the block's largest magnitude. That
/// number is at most 2^12, so the block's sum fits 32 bits.
const BYTE_STEP: f32 = 1.0 / 130_000.0;
/// The instruction takes one side unsigned, so this is added to the columns. The start of each sum takes it off.
const BYTE_OFFSET: i16 = 128;

/// Attention's values are at most this, and its weights sum to at most 2^18.
const VALUE_MOST: f32 = 8_191.0;

/// Keeps the reciprocal of a block's largest magnitude finite.
const TINY: f32 = 1e-30;

/// Rounds each part times its factor, and puts the results side by side in a word.
#[inline(always)]
fn join<S: Simd, const PARTS: usize>(
    simd: S,
    parts: [S::f32s; PARTS],
    factors: [S::f32s; PARTS],
    offset: i16,
) -> S::f32s {
    let (bits, mut word) = (32 / PARTS, S::u32s::splat(simd, 0));
    for place in 0..PARTS {
        let rounded = parts[place].mul_add(factors[place], ROUNDER + f32::from(offset)).to_bits();
        word |= (rounded & ((1 << bits) - 1)) << (place * bits) as u32;
    }
    S::f32s::from_bits(word)
}

/// `PARTS` vectors, `stride` apart.
#[inline(always)]
fn parts<S: Simd, const PARTS: usize>(simd: S, values: &[f32], stride: usize) -> [S::f32s; PARTS] {
    let mut parts = [splat(simd, 0.0); PARTS];
    for (place, part) in parts.iter_mut().enumerate() {
        *part = load(simd, values, place * stride);
    }
    parts
}

/// Quantizes a block of a panel. A word holds rows that are a vector's length apart, as in [`quantize_rows`].
pub(super) fn panel(level: Level, format: Format, floats: &[f32], out: &mut [f32]) {
    vectorized!(level, simd => for side in [0, level.lanes()] {
        match format {
            Format::Byte => columns::<_, 4>(simd, floats, side, out),
            _ => columns::<_, 2>(simd, floats, side, out),
        }
    })
}

/// Quantizes the vector of columns that starts at `side`.
#[inline(always)]
fn columns<S: Simd, const PARTS: usize>(simd: S, floats: &[f32], side: usize, out: &mut [f32]) {
    let (lanes, width, in_bytes) = (S::f32s::LEN, 2 * S::f32s::LEN, PARTS == 4);
    let (norm, most, offset) =
        if in_bytes { (BYTE_COLUMN_NORM, BYTE_MOST, BYTE_OFFSET) } else { (SHORT_NORM, SHORT_MOST, 0) };
    let groups = || floats.chunks_exact(PARTS * lanes * width);
    let mut largest = splat(simd, TINY);
    for row in floats.chunks_exact(width) {
        largest = largest.max(load(simd, row, side).abs());
    }
    // Squares of the values themselves could overflow.
    let (unit, mut all_squares, mut most_squares) = (largest.recip(), splat(simd, 0.0), splat(simd, 0.0));
    for run in 0..lanes {
        let mut squares = [splat(simd, 0.0); 2];
        for group in groups() {
            for (place, part) in
                parts::<S, PARTS>(simd, &group[run * width + side..], lanes * width).into_iter().enumerate()
            {
                squares[place * 2 / PARTS] = (part * unit).mul_add(part * unit, squares[place * 2 / PARTS]);
            }
        }
        (all_squares, most_squares) =
            (all_squares + squares[0] + squares[1], most_squares.max(squares[0].max(squares[1])));
    }
    let squares = if in_bytes { all_squares.mul_add(0.0, most_squares) } else { all_squares };
    let factor = at_most(simd, splat(simd, norm) / squares.sqrt(), most);
    store::<S>(largest / factor, out, side);
    let count = groups().len();
    for (index, group) in groups().enumerate() {
        for run in 0..lanes {
            let parts = parts::<S, PARTS>(simd, &group[run * width + side..], lanes * width);
            let word = if in_bytes { run * count + index } else { index * lanes + run };
            store::<S>(join(simd, parts, [factor * unit; PARTS], offset), out, (1 + word) * width + side);
        }
    }
}

/// Quantizes rows of `depth` floats, `stride` apart, until `out` is full.
pub fn quantize_rows(packing: &Packing, floats: &[f32], depth: usize, stride: usize, out: &mut [f32]) {
    let mut padded = [0.0; Format::Byte.longest_block()];
    vectorized!(packing.level, simd => {
        for (row, mut out) in out.chunks_exact_mut(packing.row_len()).enumerate() {
            let row = &floats[row * stride..][..depth];
            for block in packing.blocks() {
                let (here, rest) = out.split_at_mut(packing.words(block.len()).0);
                if block.end > depth {
                    padded[..depth - block.start].copy_from_slice(&row[block.start..]);
                }
                let values = row.get(block.clone()).unwrap_or(&padded[..block.len()]);
                match packing.format {
                    Format::Byte => bytes(simd, values, here),
                    _ => shorts(simd, values, here),
                }
                out = rest;
            }
        }
    })
}

#[inline(always)]
fn largest_magnitude<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (lanes, mut largest) = (S::f32s::LEN, splat(simd, TINY));
    for pair in values.chunks_exact(2 * lanes) {
        largest = largest.max(load(simd, pair, 0).abs().max(load(simd, pair, lanes).abs()));
    }
    largest.reduce_max()
}

#[inline(always)]
fn write_shorts<S: Simd>(simd: S, values: &[f32], factor: f32, out: &mut [f32]) {
    let lanes = S::f32s::LEN;
    for (pair, out) in values.chunks_exact(2 * lanes).zip(out.chunks_exact_mut(lanes)) {
        store::<S>(join(simd, parts::<S, 2>(simd, pair, lanes), [splat(simd, factor); 2], 0), out, 0);
    }
}

/// Writes the scale, and the words.
#[inline(always)]
fn shorts<S: Simd>(simd: S, values: &[f32], out: &mut [f32]) {
    let (lanes, largest) = (S::f32s::LEN, largest_magnitude(simd, values));
    let (unit, mut squares) = (largest.recip(), [splat(simd, 0.0); 2]);
    for pair in values.chunks_exact(2 * lanes) {
        let shares = [load(simd, pair, 0) * unit, load(simd, pair, lanes) * unit];
        squares = [shares[0].mul_add(shares[0], squares[0]), shares[1].mul_add(shares[1], squares[1])];
    }
    let factor = (SHORT_NORM / total::<S>(squares[0] + squares[1]).sqrt()).clamp(0.0, SHORT_MOST);
    out[0] = largest / factor;
    write_shorts(simd, values, factor * unit, &mut out[1..]);
}

/// Writes the scale, a vector of the halves' steps, a vector of the sums' starts, and the words. A run is a lane.
#[inline(always)]
fn bytes<S: Simd>(simd: S, values: &[f32], out: &mut [f32]) {
    let (lanes, largest) = (S::f32s::LEN, largest_magnitude(simd, values));
    let (unit, mut squares, mut widest_pairs) = (largest.recip(), [splat(simd, 0.0); 2], [splat(simd, 0.0); 2]);
    for group in values.chunks_exact(4 * lanes) {
        let parts = parts::<S, 4>(simd, group, lanes);
        for half in 0..2 {
            let (a, b) = (parts[2 * half] * unit, parts[2 * half + 1] * unit);
            squares[half] += a.mul_add(a, b * b);
            // The instruction saturates the sum of each pair of products.
            widest_pairs[half] = widest_pairs[half].max(a.abs() + b.abs());
        }
    }
    let mut steps = squares;
    for half in 0..2 {
        let by_norm = squares[half].sqrt() * (1.0 / BYTE_ROW_NORM / BYTE_STEP);
        steps[half] = by_norm.max(widest_pairs[half] * (1.0 / BYTE_MOST / BYTE_STEP)).floor() + 1.0;
    }
    let factors = [splat(simd, unit / BYTE_STEP) / steps[0], splat(simd, unit / BYTE_STEP) / steps[1]];
    let (header, words) = out.split_at_mut(1 + 2 * lanes);
    let mut sums = S::i16s::splat(simd, 0);
    for (group, out) in values.chunks_exact(4 * lanes).zip(words.chunks_exact_mut(lanes)) {
        let word = join(simd, parts(simd, group, lanes), [factors[0], factors[0], factors[1], factors[1]], 0);
        sums += word.bitcast::<S::i8s>().pairwise_widening_add();
        store::<S>(word, out, 0);
    }
    header[0] = if (squares[0] + squares[1]).is_nan().any_true() { f32::NAN } else { largest * BYTE_STEP };
    store::<S>(join(simd, steps, [splat(simd, 1.0); 2], 0), header, 1);
    // The sums may wrap on the way, and end in range.
    store::<S>((sums * -BYTE_OFFSET).bitcast(), header, 1 + lanes);
}

/// Packs attention's values as 16-bit panels. Each key has a scale of its own, in `scales`, which goes into that
/// key's weight; so a masked key has no part in any other's rounding. The values' columns are contiguous.
pub fn pack_values(packing: &Packing, values: &Matrix, scales: &mut [f32], out: &mut [f32]) {
    vectorized!(packing.level, simd => pack_values_with(simd, values, scales, out, packing.panel_len()))
}

#[inline(always)]
fn pack_values_with<S: Simd>(simd: S, values: &Matrix, scales: &mut [f32], out: &mut [f32], panel_len: usize) {
    let (lanes, width) = (S::f32s::LEN, 2 * S::f32s::LEN);
    let row =
        |key: usize| if key < values.rows { &values.data[key * values.row_stride..][..values.columns] } else { &[] };
    for (key, scale) in scales.iter_mut().enumerate() {
        let (mut largest, mut poison) = (splat(simd, TINY), splat(simd, 0.0));
        for at in (0..row(key).len()).step_by(lanes) {
            let vector = load_padded(simd, row(key), at);
            (largest, poison) = (largest.max(vector.abs()), vector.mul_add(0.0, poison));
        }
        *scale = if poison.is_nan().any_true() { f32::NAN } else { largest.reduce_max() / VALUE_MOST };
    }
    out.chunks_exact_mut(panel_len).for_each(|panel| panel[..width].fill(1.0));
    for word in 0..scales.len() / 2 {
        let key = word / lanes * width + word % lanes;
        let (rows, factors) = ([row(key), row(key + lanes)], [scales[key].recip(), scales[key + lanes].recip()]);
        for (panel, out) in out.chunks_exact_mut(panel_len).enumerate() {
            for side in [0, lanes] {
                let at = panel * width + side;
                let parts = [load_padded(simd, rows[0], at), load_padded(simd, rows[1], at)];
                store::<S>(
                    join(simd, parts, [splat(simd, factors[0]), splat(simd, factors[1])], 0),
                    out,
                    (1 + word) * width + side,
                );
            }
        }
    }
}

/// Quantizes one query's weights, times the `scales` of [`pack_values`], as a row of one block.
pub fn quantize_weighted(level: Level, weights: &mut [f32], scales: &[f32], out: &mut [f32]) {
    vectorized!(level, simd => quantize_weighted_with(simd, weights, scales, out))
}

#[inline(always)]
fn quantize_weighted_with<S: Simd>(simd: S, weights: &mut [f32], scales: &[f32], out: &mut [f32]) {
    const MOST_SUM: usize = 1 << 18;
    let lanes = S::f32s::LEN;
    let (mut sum, mut largest) = (splat(simd, 0.0), splat(simd, TINY / VALUE_MOST));
    for (weights, scales) in weights.chunks_exact_mut(2 * lanes).zip(scales.chunks_exact(2 * lanes)) {
        let pair =
            [load(simd, weights, 0) * load(simd, scales, 0), load(simd, weights, lanes) * load(simd, scales, lanes)];
        store::<S>(pair[0], weights, 0);
        store::<S>(pair[1], weights, lanes);
        (sum, largest) = (sum + pair[0] + pair[1], largest.max(pair[0].max(pair[1])));
    }
    // Rounding adds at most a half to each weight, and at most doubles it. Up to 32,768 keys, their count has no say.
    let allowed = (MOST_SUM - (weights.len() / 2).clamp(1 << 14, MOST_SUM / 2)) as f32;
    let factor = at_most(simd, splat(simd, allowed / total::<S>(sum)), SHORT_MOST / largest.reduce_max())[0];
    out[0] = factor.recip();
    write_shorts(simd, weights, factor, &mut out[1..]);
}
