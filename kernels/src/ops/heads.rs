//! The arithmetic of attention, a few queries at a time, so that the scores never leave the cache.
//!
//! No key is skipped, so NaN at a masked one shows as it does in the graph. A masked key adds an exact 0 to sums whose
//! order it does not change, which is why padding on either side leaves a row's bits alone.

use std::ops::Range;

use super::{
    Attention, Output, Threads,
    layout::Walk,
    map::STRIP,
    program::{Bound, Strip},
    share,
    source::Matrices,
    tensor::count,
    workers::part_of,
};
use crate::{
    Result,
    math::{self, Columns, Format, Matrix, Packing, Quantized, Rows, SOFTMAX_ROWS, Wanted},
};

/// The queries of a task.
const MOST_ROWS: usize = 64;
/// The panels of keys that are packed at a time, where they are not packed ahead.
const KEY_PANELS: usize = 4;
/// What the softmax of one score costs, in products.
const SOFTMAX: usize = 16;

/// One run.
pub struct Heads<'a> {
    pub attention: &'a Attention,
    pub queries: Matrices<'a>,
    pub keys: Matrices<'a>,
    pub values: Matrices<'a>,
    /// Of the scores, and of the result.
    pub factors: [f32; 2],
    pub scores: Bound<'a>,
    /// For the products with the keys, and with the values.
    pub by_keys: Packing,
    pub by_values: Packing,
    pub out: Output<'a>,
    pub out_starts: Walk,
    pub out_strides: [usize; 2],
}

/// A run's sizes, and the choices that follow from them. None of the choices changes a bit of the result.
struct Plan {
    queries: usize,
    keys: usize,
    /// The rows of the scores, and of the result, padded to whole panels.
    pitch: usize,
    out_pitch: usize,
    packs_keys: bool,
    packs_values: bool,
}

impl Heads<'_> {
    pub fn run(&self, threads: &dyn Threads, heads: usize) -> Result<()> {
        let ([queries, depth], [keys, size]) = (self.queries.sizes, self.values.sizes);
        let (width, blocks) = (self.by_keys.width(), queries.div_ceil(MOST_ROWS));
        let (height, pitch, out_pitch) =
            (queries.div_ceil(blocks), keys.next_multiple_of(width), size.next_multiple_of(width));
        // With one task to a head, as when decoding, packing ahead would only be another pass over the keys.
        let packs_keys = blocks > 1;
        let packs_values = blocks > 1 || !self.in_floats() || self.values.strides[1] != 1 || size != out_pitch;
        let plan = Plan { queries, keys, pitch, out_pitch, packs_keys, packs_values };
        let scratch = [
            self.by_keys.panel_len() * if packs_keys { pitch / width } else { KEY_PANELS },
            if packs_values { self.by_values.panel_len() * out_pitch / width } else { 0 },
            pitch,
            height * depth.max(out_pitch),
            if self.in_floats() { 0 } else { height * self.by_keys.row_len().max(self.by_values.row_len()) },
            height * pitch,
            self.scores.spare(pitch.max(STRIP)),
        ];
        // Each head and each query also has a cost of its own.
        let workers = threads.worth(count(&[heads, queries + 4, keys + 32, depth + size + SOFTMAX]));
        share(threads, workers, heads * blocks, scratch, |tasks, buffers| {
            let [packed_keys, packed_values, value_scales, narrow, quantized, scores, spare] = buffers;
            let mut packed = None;
            let mut wanted = [Wanted::NOTHING; 4];
            for (head, block) in tasks.map(|task| (task / blocks, task % blocks)) {
                let (range, (keys, values)) =
                    (part_of(queries, blocks, block), (self.keys.get(head), self.values.get(head)));
                // Heads that share their keys and values come one after another.
                let starts = Some((keys.data.as_ptr(), values.data.as_ptr()));
                if std::mem::replace(&mut packed, starts) != starts {
                    if head + 1 < heads {
                        [wanted[0], wanted[1]] = [&self.keys, &self.values].map(|it| Wanted::all_of(&it.get(head + 1)));
                    }
                    if packs_keys {
                        self.by_keys.pack(&keys, 0, packed_keys);
                    }
                    if !self.in_floats() {
                        math::pack_values(&self.by_values, &values, value_scales, packed_values);
                    } else if packs_values {
                        self.by_values.pack(&values, 0, packed_values);
                    }
                }
                let next = (head * blocks + block + 1) % (heads * blocks);
                wanted[2] = Wanted::all_of(&self.some_queries(next / blocks, &part_of(queries, blocks, next % blocks)));
                let (start, pitch_out) = (self.place(head, &range), self.out_strides[0]);
                wanted[3] = Wanted { start, rows: range.len(), len: size, pitch: pitch_out };
                let scores = &mut scores[..range.len() * pitch];
                self.score(&plan, self.queries(head, &range, narrow, quantized), &keys, packed_keys, scores);
                let factors = self.weigh(&plan, head, &range, [scores, spare, quantized], value_scales);
                let weights = match self.in_floats() {
                    true => Rows { words: scores, count: range.len(), stride: pitch },
                    false => Rows { words: quantized, count: range.len(), stride: self.by_values.row_len() },
                };
                self.mix(&plan, weights, &values, packed_values, narrow, &mut wanted);
                self.write(&plan, head, &range, narrow, &factors);
            }
        })
    }

    fn in_floats(&self) -> bool {
        self.by_values.format == Format::Float
    }

    fn some_queries(&self, head: usize, range: &Range<usize>) -> Matrix<'_> {
        let all = self.queries.get(head);
        Matrix { data: all.data.get(range.start * all.row_stride..).unwrap_or_default(), rows: range.len(), ..all }
    }

    /// The same, scaled and in the format of the products.
    fn queries<'s>(
        &self,
        head: usize,
        range: &Range<usize>,
        floats: &'s mut [f32],
        quantized: &'s mut [f32],
    ) -> Rows<'s> {
        let some @ Matrix { rows: count, columns: depth, .. } = self.some_queries(head, range);
        let out = floats[..count * depth].as_mut_ptr();
        // SAFETY: `out` has those rows.
        unsafe { math::scale(self.by_keys.level, &some, &[self.factors[0]; MOST_ROWS], out, [depth, 1]) };
        if self.by_keys.format == Format::Float {
            return Rows { words: floats, count, stride: depth };
        }
        let stride = self.by_keys.row_len();
        math::quantize_rows(&self.by_keys, floats, depth, depth, &mut quantized[..count * stride]);
        Rows { words: quantized, count, stride }
    }

    fn score(&self, plan: &Plan, queries: Rows, keys: &Matrix, packed: &mut [f32], scores: &mut [f32]) {
        let (packing, width) = (&self.by_keys, self.by_keys.width());
        let together = if plan.packs_keys { usize::MAX } else { KEY_PANELS * width };
        for first in (0..plan.keys).step_by(together) {
            let count = together.min(plan.keys - first);
            if !plan.packs_keys {
                packing.pack(keys, first / width, &mut packed[..count.div_ceil(width) * packing.panel_len()]);
            }
            math::multiply(
                packing,
                queries,
                Columns::packed(packing, packed, 0..count),
                &mut scores[first..],
                plan.pitch,
                &mut [],
            );
        }
    }

    /// Turns the scores of some queries into weights, and gives what each one's result must be multiplied by.
    fn weigh(
        &self,
        plan: &Plan,
        head: usize,
        range: &Range<usize>,
        [scores, spare, quantized]: [&mut [f32]; 3],
        scales: &[f32],
    ) -> [f32; MOST_ROWS] {
        let (&Attention { operator, zeroes_nan, .. }, pitch) = (self.attention, plan.pitch.max(1));
        let (height, mut sums) = ((STRIP / pitch).clamp(1, SOFTMAX_ROWS), [1.0; MOST_ROWS]);
        let (is_causal, stride) = (operator.is_some_and(|operator| operator.is_causal), self.by_values.row_len());
        for (first, scores) in (0..).step_by(height).zip(scores.chunks_mut(height * pitch)) {
            let top = head * plan.queries + range.start + first;
            let strip = Strip { rows: top..top + scores.len() / pitch, columns: 0..plan.keys, pitch };
            self.scores.run_in_place(&strip, scores, spare);
            let visible = |row| if is_causal { plan.keys.min(range.start + first + row + 1) } else { plan.keys };
            let quantized = (!self.in_floats()).then(|| Quantized { scales, words: &mut quantized[first * stride..] });
            math::exponentiate(self.by_keys.level, scores, pitch, visible, &mut sums[first..], quantized);
        }
        let (weights, stride) = if self.in_floats() { (scores, pitch) } else { (quantized, stride) };
        for (sum, weights) in sums.iter_mut().zip(weights.chunks_mut(stride)).take(range.len()) {
            // The operator gives zeros to a query whose keys are all masked, and Softmax gives it NaN.
            if sum.is_nan() && zeroes_nan || *sum == 0.0 && (zeroes_nan || operator.is_some()) {
                weights.fill(0.0);
                *sum = 1.0;
            }
        }
        sums[..range.len()].iter_mut().for_each(|sum| *sum = self.factors[1] / *sum);
        sums
    }

    fn mix(&self, plan: &Plan, weights: Rows, values: &Matrix, packed: &[f32], out: &mut [f32], wanted: &mut [Wanted]) {
        let (count, panel_stride) = (values.columns, self.by_values.width());
        let values = match plan.packs_values {
            _ if plan.keys == 0 => return out.fill(0.0),
            true => Columns::packed(&self.by_values, packed, 0..count),
            false => Columns { words: values.data, count, panel_stride, stride: values.row_stride },
        };
        math::multiply(&self.by_values, weights, values, out, plan.out_pitch, wanted);
    }

    /// Where the results of some queries of a head go.
    fn place(&self, head: usize, range: &Range<usize>) -> *mut f32 {
        let ([down, across], [_, columns]) = (self.out_strides, self.values.sizes);
        let start = self.out_starts.offset(head) + range.start * down;
        self.out.span(start..start + (range.len() - 1) * down + (columns - 1) * across + 1)
    }

    fn write(&self, plan: &Plan, head: usize, range: &Range<usize>, data: &[f32], factors: &[f32]) {
        let (out, [_, columns]) = (self.place(head, range), self.values.sizes);
        let result = Matrix { data, rows: range.len(), columns, row_stride: plan.out_pitch, column_stride: 1 };
        // SAFETY: one task has these queries of this head, and a transposition gives each element a place of its own.
        unsafe { math::scale(self.by_values.level, &result, factors, out, self.out_strides) };
    }
}
