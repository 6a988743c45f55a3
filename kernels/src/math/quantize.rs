//! From floats to integers, with no calibration. Each block of a row or a column gets a scale of its own, the largest
//! at which no sum can overflow: a dot product is at most the product of the two Euclidean norms.
//!
//! A block that holds NaN or infinity gets NaN for its scale, which then reaches every sum that the block is in.

use fearless_simd::prelude::*;

use super::{
    Format, Level, Matrix, Packing,
    level::vectorized,
    pairs,
    vector::{ROUNDER, at_most, load, load_padded, splat, store, total},
};

/// With up to 8 more from rounding, the square of this is below 2^31.
const SHORT_NORM: f32 = 46_000.0;
const SHORT_MOST: f32 = 32_767.0;
/// Where columns are added to rows, they share that. Weights have the fewer outliers.
const PAIRED_COLUMN_MOST: f32 = 12_000.0;
const PAIRED_ROW_MOST: f32 = SHORT_MOST - PAIRED_COLUMN_MOST;

/// Bytes are summed in 16 bits. A block is as many runs as a vector has lanes, and each run has two sums, its halves.
/// The norms of a half of a row and of a column, with 2 more each from rounding, multiply to less than 2^15.
const BYTE_ROW_NORM: f32 = 160.0;
const BYTE_COLUMN_NORM: f32 = 200.0;
const BYTE_MOST: f32 = 127.0;
/// Each half of a row has a step of its own: a whole number of these, as shares of the block's largest magnitude. That
/// number is at most 2^12, so the block's sum fits 32 bits.
const BYTE_STEP: f32 = 1.0 / 130_000.0;
/// The instructions take one side unsigned, so this is added to it. The start of each sum takes it off.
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

/// The four vectors of a word of bytes, through Hadamard's transform. If both sides of a product take it, the product
/// is four times what it was. An outlier is spread over the four, which halves the error that it causes in the rest.
#[inline(always)]
fn mixed<S: Simd>(simd: S, values: &[f32], stride: usize) -> [S::f32s; 4] {
    let [a, b, c, d] = parts(simd, values, stride);
    let [a, b, c, d] = [a + b, a - b, c + d, c - d];
    [a + c, b + d, a - c, b - d]
}

/// Quantizes a block of a panel. A word holds rows that are a vector's length apart, as in [`quantize_rows`].
pub(super) fn panel(level: Level, format: Format, floats: &mut [f32], out: &mut [f32]) {
    vectorized!(level, simd => for side in [0, level.lanes()] {
        match format {
            Format::Byte | Format::ByteRuns => columns::<_, 4>(simd, format, floats, side, out),
            _ => columns::<_, 2>(simd, format, floats, side, out),
        }
    })
}

/// Quantizes the vector of columns that starts at `side`.
#[inline(always)]
fn columns<S: Simd, const PARTS: usize>(simd: S, format: Format, floats: &mut [f32], side: usize, out: &mut [f32]) {
    let (lanes, width, in_runs) = (S::f32s::LEN, 2 * S::f32s::LEN, format == Format::ByteRuns);
    let (norm, most, offset) = match format {
        Format::Byte => (f32::MAX, BYTE_MOST, 0),
        Format::ByteRuns => (BYTE_COLUMN_NORM, BYTE_MOST, BYTE_OFFSET),
        Format::ShortPairs => (SHORT_NORM, PAIRED_COLUMN_MOST, 0),
        _ => (SHORT_NORM, SHORT_MOST, 0),
    };
    for group in floats.chunks_exact_mut(4 * lanes * width).filter(|_| PARTS == 4) {
        for at in (0..lanes).map(|run| run * width + side) {
            for (place, part) in mixed(simd, &group[at..], lanes * width).into_iter().enumerate() {
                store::<S>(part * 0.25, group, at + place * lanes * width);
            }
        }
    }
    let groups = || floats.chunks_exact(PARTS * lanes * width);
    let mut largest = Largest::new(simd);
    for row in floats.chunks_exact(width) {
        largest.add(load(simd, row, side));
    }
    let largest = largest.of_each_lane();
    // Squares of the values themselves could overflow.
    let (unit, mut all_squares, mut most_squares) = (largest.recip(), splat(simd, 0.0), splat(simd, 0.0));
    for run in (0..lanes).filter(|_| format != Format::Byte) {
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
    let factor = at_most(simd, splat(simd, norm) / if in_runs { most_squares } else { all_squares }.sqrt(), most);
    let (count, mut sums) = (groups().len(), S::i16s::splat(simd, 0));
    let (header, words) = out.split_at_mut(out.len() - count * lanes * width);
    for (index, group) in groups().enumerate() {
        for run in 0..lanes {
            let parts = parts::<S, PARTS>(simd, &group[run * width + side..], lanes * width);
            let (word, at) = (
                join(simd, parts, [factor * unit; PARTS], offset),
                if in_runs { run * count + index } else { index * lanes + run },
            );
            store::<S>(word, words, at * width + side);
            if PARTS == 4 {
                sums += word.bitcast::<S::i8s>().pairwise_widening_add();
            }
        }
    }
    store::<S>(largest / factor, header, side);
    if format == Format::Byte {
        // A block's length keeps each half of a column's sum within 16 bits.
        const { assert!(Format::Byte.longest_block() / 2 * BYTE_MOST as usize <= i16::MAX as usize) };
        store::<S>(sums.pairwise_dot_product(S::i16s::splat(simd, -BYTE_OFFSET)).bitcast(), header, width + side);
    } else if format == Format::ShortPairs {
        store::<S>(pairs::column_starts(simd, words, side), header, width + side);
    }
}

/// Quantizes rows of `depth` floats, `stride` apart, until `out` is full.
pub fn quantize_rows(packing: &Packing, floats: &[f32], depth: usize, stride: usize, out: &mut [f32]) {
    /// The rows that are measured before any is written, so that the wait for one's scale hides behind the next.
    const TOGETHER: usize = 4;
    let (row_len, mut padded) = (packing.row_len(), Vec::new());
    vectorized!(packing.level, simd => for (top, out) in (0..).step_by(TOGETHER).zip(out.chunks_mut(TOGETHER * row_len)) {
        let (count, mut end) = (out.len() / row_len, 0);
        for block in packing.blocks() {
            let (mut floats, mut stride) = (&floats[top * stride + block.start..], stride);
            if block.end > depth {
                padded.resize(count * block.len(), 0.0);
                for (row, padded) in padded.chunks_exact_mut(block.len()).enumerate() {
                    padded[..depth - block.start].copy_from_slice(&floats[row * stride..][..depth - block.start]);
                }
                (floats, stride) = (&padded, block.len());
            }
            let (start, values) = (end, |row: usize| &floats[row * stride..][..block.len()]);
            end += packing.words(block.len()).0;
            for row in 0..count {
                let out = &mut out[row * row_len..][start..end];
                match packing.format {
                    Format::ByteRuns => byte_runs(simd, values(row), out),
                    Format::Byte => out[0] = largest_mixed(simd, values(row)) * (1.0 / BYTE_MOST),
                    Format::ShortPairs => out[0] = short_scale(simd, values(row), PAIRED_ROW_MOST),
                    _ => out[0] = short_scale(simd, values(row), SHORT_MOST),
                }
            }
            for row in 0..count {
                let out = &mut out[row * row_len..][start..end];
                match packing.format {
                    Format::ByteRuns => {}
                    Format::Byte => write_bytes(simd, values(row), out[0].recip(), &mut out[1..]),
                    Format::ShortPairs => {
                        write_shorts(simd, values(row), out[0].recip(), &mut out[2..]);
                        out[1] = pairs::row_start(simd, &out[2..]);
                    }
                    _ => write_shorts(simd, values(row), out[0].recip(), &mut out[1..]),
                }
            }
        }
    })
}

/// The largest magnitude so far, at least [`TINY`]. Compared as integers, NaN is larger than any.
struct Largest<S: Simd>(S::u32s);

impl<S: Simd> Largest<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self(S::u32s::splat(simd, TINY.to_bits()))
    }

    #[inline(always)]
    fn add(&mut self, vector: S::f32s) {
        self.0 = self.0.max(vector.abs().to_bits());
    }

    /// Infinity becomes NaN.
    #[inline(always)]
    fn of_each_lane(self) -> S::f32s {
        let largest = S::f32s::from_bits(self.0);
        largest.mul_add(0.0, largest)
    }

    /// The same, of all the lanes.
    #[inline(always)]
    fn or_nan(self) -> f32 {
        let largest = f32::from_bits(self.0.reduce_max());
        largest.mul_add(0.0, largest)
    }
}

#[inline(always)]
pub(super) fn write_shorts<S: Simd>(simd: S, values: &[f32], factor: f32, out: &mut [f32]) {
    let lanes = S::f32s::LEN;
    for (pair, out) in values.chunks_exact(2 * lanes).zip(out.chunks_exact_mut(lanes)) {
        store::<S>(join(simd, parts::<S, 2>(simd, pair, lanes), [splat(simd, factor); 2], 0), out, 0);
    }
}

/// The largest magnitude, and the sum of the squares of the values times `unit`.
#[inline(always)]
fn measure<S: Simd>(simd: S, values: &[f32], unit: Option<f32>) -> (f32, f32) {
    let (lanes, mut largest, mut squares) = (S::f32s::LEN, Largest::new(simd), [splat(simd, 0.0); 2]);
    for pair in values.chunks_exact(2 * lanes) {
        for (part, squares) in parts::<S, 2>(simd, pair, lanes).into_iter().zip(&mut squares) {
            largest.add(part);
            let share = unit.map_or(
                part,
                #[inline(always)]
                |unit| part * unit,
            );
            *squares = share.mul_add(share, *squares);
        }
    }
    (largest.or_nan(), total::<S>(squares[0] + squares[1]))
}

/// The size of a step of 16 bits.
#[inline(always)]
fn short_scale<S: Simd>(simd: S, values: &[f32], most: f32) -> f32 {
    let norm = match measure(simd, values, None) {
        (largest @ 1e-15..1e15, squares) => (largest, squares.sqrt() * (1.0 / SHORT_NORM)),
        // The squares themselves would leave the range of floats.
        (largest, _) => (largest, measure(simd, values, Some(largest.recip())).1.sqrt() * (1.0 / SHORT_NORM) * largest),
    };
    (norm.0 * most.recip()).max(norm.1)
}

#[inline(always)]
fn largest_mixed<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (lanes, mut largest) = (S::f32s::LEN, Largest::new(simd));
    for group in values.chunks_exact(4 * lanes) {
        // The larger of |x + y| and |x - y| is |x| + |y|.
        let [a, b, c, d] = parts(simd, group, lanes);
        largest.add((a + b).abs() + (c + d).abs());
        largest.add((a - b).abs() + (c - d).abs());
    }
    largest.or_nan()
}

#[inline(always)]
fn write_bytes<S: Simd>(simd: S, values: &[f32], factor: f32, out: &mut [f32]) {
    let lanes = S::f32s::LEN;
    for (group, out) in values.chunks_exact(4 * lanes).zip(out.chunks_exact_mut(lanes)) {
        store::<S>(join(simd, mixed(simd, group, lanes), [splat(simd, factor); 4], BYTE_OFFSET), out, 0);
    }
}

/// Writes the scale, a vector of the halves' steps, a vector of the sums' starts, and the words. A run is a lane.
#[inline(always)]
fn byte_runs<S: Simd>(simd: S, values: &[f32], out: &mut [f32]) {
    let (lanes, largest) = (S::f32s::LEN, largest_mixed(simd, values));
    let (unit, mut squares, mut widest_pairs) = (largest.recip(), [splat(simd, 0.0); 2], [splat(simd, 0.0); 2]);
    for group in values.chunks_exact(4 * lanes) {
        let parts = mixed(simd, group, lanes);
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
        let word = join(simd, mixed(simd, group, lanes), [factors[0], factors[0], factors[1], factors[1]], 0);
        sums += word.bitcast::<S::i8s>().pairwise_widening_add();
        store::<S>(word, out, 0);
    }
    header[0] = largest * BYTE_STEP;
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
        let mut largest = Largest::new(simd);
        for at in (0..row(key).len().div_ceil(lanes)).map(|vector| vector * lanes) {
            largest.add(load_padded(simd, row(key), at));
        }
        *scale = largest.or_nan() * (1.0 / VALUE_MOST);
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

/// What to quantize one query's weights by, if with the `scales` of [`pack_values`] they have this sum and this maximum.
#[inline(always)]
pub(super) fn weights_factor(sum: f32, largest: f32, keys: usize) -> f32 {
    const MOST_SUM: usize = 1 << 18;
    // Rounding adds at most a half to each weight, and at most doubles it. Up to 32,768 keys, their count has no say.
    let allowed = (MOST_SUM - keys.div_ceil(2).clamp(1 << 14, MOST_SUM / 2)) as f32;
    // A sum that is NaN makes the factor so.
    let by_largest = largest.max(TINY / VALUE_MOST) * (1.0 / SHORT_MOST);
    (if sum / allowed < by_largest { by_largest } else { sum / allowed }).recip()
}
