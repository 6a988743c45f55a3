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
    math::{self, Columns, Format, Matrix, Packing, Rows},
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
            for (head, block) in tasks.map(|task| (task / blocks, task % blocks)) {
                let (range, (keys, values)) =
                    (part_of(queries, blocks, block), (self.keys.get(head), self.values.get(head)));
                // Heads that share their keys and values come one after another.
                let starts = Some((keys.data.as_ptr(), values.data.as_ptr()));
                if std::mem::replace(&mut packed, starts) != starts {
                    if packs_keys {
                        self.by_keys.pack(&keys, 0, packed_keys);
                    }
                    if !self.in_floats() {
                        math::pack_values(&self.by_values, &values, value_scales, packed_values);
                    } else if packs_values {
                        self.by_values.pack(&values, 0, packed_values);
                    }
                }
                let scores = &mut scores[..range.len() * pitch];
                self.score(&plan, self.queries(head, &range, narrow, quantized), &keys, packed_keys, scores);
                let factors = self.weigh(&plan, head, &range, scores, spare);
                let weights = self.weights(&plan, range.len(), scores, value_scales, quantized);
                self.mix(&plan, weights, &values, packed_values, narrow);
                self.write(&plan, head, &range, narrow, &factors);
            }
        })
    }

    fn in_floats(&self) -> bool {
        self.attention.format == Format::Float
    }

    /// Some queries of a head, scaled and in the format of the products.
    fn queries<'s>(
        &self,
        head: usize,
        range: &Range<usize>,
        floats: &'s mut [f32],
        quantized: &'s mut [f32],
    ) -> Rows<'s> {
        let (all, count) = (self.queries.get(head), range.len());
        let (some, depth) = (
            Matrix { data: all.data.get(range.start * all.row_stride..).unwrap_or_default(), rows: count, ..all },
            all.columns,
        );
        let out = floats[..count * depth].as_mut_ptr();
        // SAFETY: `out` has those rows.
        unsafe { math::scale(self.by_keys.level, &some, &[self.factors[0]; MOST_ROWS], out, [depth, 1]) };
        if self.in_floats() {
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
                None,
                &mut scores[first..],
                plan.pitch,
            );
        }
    }

    /// Turns the scores of some queries into weights, and gives what each one's result must be multiplied by.
    fn weigh(
        &self,
        plan: &Plan,
        head: usize,
        range: &Range<usize>,
        scores: &mut [f32],
        spare: &mut [f32],
    ) -> [f32; MOST_ROWS] {
        let (&Attention { operator, zeroes_nan, .. }, pitch) = (self.attention, plan.pitch.max(1));
        let (height, mut sums) = ((STRIP / pitch).max(1), [1.0; MOST_ROWS]);
        let is_causal = operator.is_some_and(|operator| operator.is_causal);
        for ((first, scores), sums) in
            range.clone().step_by(height).zip(scores.chunks_mut(height * pitch)).zip(sums.chunks_mut(height))
        {
            let top = head * plan.queries + first;
            self.scores.run_in_place(
                &Strip { rows: top..top + scores.len() / pitch, columns: 0..plan.keys, pitch },
                scores,
                spare,
            );
            let visible = |row| if is_causal { plan.keys.min(first + row + 1) } else { plan.keys };
            math::exponentiate(self.by_keys.level, scores, pitch, visible, sums);
        }
        for (sum, weights) in sums.iter_mut().zip(scores.chunks_mut(pitch)) {
            // The operator gives zeros to a query whose keys are all masked, and Softmax gives it NaN.
            if sum.is_nan() && zeroes_nan || *sum == 0.0 && (zeroes_nan || operator.is_some()) {
                weights.fill(0.0);
                *sum = 1.0;
            }
        }
        sums[..range.len()].iter_mut().for_each(|sum| *sum = self.factors[1] / *sum);
        sums
    }

    /// The weights, in the format of the products.
    fn weights<'s>(
        &self,
        plan: &Plan,
        count: usize,
        floats: &'s mut [f32],
        scales: &[f32],
        quantized: &'s mut [f32],
    ) -> Rows<'s> {
        if self.in_floats() {
            return Rows { words: floats, count, stride: plan.pitch };
        }
        let stride = self.by_values.row_len();
        for (weights, out) in floats.chunks_mut(plan.pitch.max(1)).zip(quantized.chunks_exact_mut(stride)) {
            math::quantize_weighted(self.by_values.level, weights, scales, out);
        }
        Rows { words: quantized, count, stride }
    }

    fn mix(&self, plan: &Plan, weights: Rows, values: &Matrix, packed: &[f32], out: &mut [f32]) {
        let (count, panel_stride) = (values.columns, self.by_values.width());
        let values = match plan.packs_values {
            _ if plan.keys == 0 => return out.fill(0.0),
            true => Columns::packed(&self.by_values, packed, 0..count),
            false => Columns { words: values.data, count, panel_stride, stride: values.row_stride },
        };
        math::multiply(&self.by_values, weights, values, None, out, plan.out_pitch);
    }

    fn write(&self, plan: &Plan, head: usize, range: &Range<usize>, data: &[f32], factors: &[f32]) {
        let ([down, across], [_, columns]) = (self.out_strides, self.values.sizes);
        let result = Matrix { data, rows: range.len(), columns, row_stride: plan.out_pitch, column_stride: 1 };
        let start = self.out_starts.offset(head) + range.start * down;
        let out = self.out.span(start..start + (range.len() - 1) * down + (columns - 1) * across + 1);
        // SAFETY: one task has these queries of this head, and a transposition gives each element a place of its own.
        unsafe { math::scale(self.by_values.level, &result, factors, out, self.out_strides) };
    }
}
