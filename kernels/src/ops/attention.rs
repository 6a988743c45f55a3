//! softmax(f(Q K)) V, a few queries at a time, so that the scores never leave the cache.
//!
//! No key is skipped, so NaN at a masked one shows as it does in the graph. A masked key adds an exact 0 to sums whose
//! order it does not change, which is why padding on either side leaves a row's bits alone.

use std::ops::Range;

use super::{
    Context, Output, Program, Reshape, Source,
    layout::{Layout, Walk, widen},
    program::{Bound, Strip},
    share,
    source::{Matrices, View, transposed},
    tensor::{Shape, count},
    workers::part_of,
};
use crate::{
    Result,
    error::fail,
    math::{self, Columns, Format, Matrix, Packing, Rows},
};

/// The queries of a task.
const MOST_ROWS: usize = 48;
/// The panels of keys that are packed at a time, where they are not packed ahead.
const KEY_PANELS: usize = 4;
/// What the softmax of one score costs, in products.
const SOFTMAX: usize = 16;

#[derive(Debug)]
pub struct Attention {
    /// Queries, transposed keys, and values.
    pub sources: [Source; 3],
    /// Set for ONNX's own operator, whose keys are not transposed, and whose heads may share keys.
    pub operator: Option<Operator>,
    /// A factor of the scores, and then all else that comes before the softmax: masks, biases, caps.
    pub factor: f32,
    pub scores: Program,
    /// Whether a query whose softmax is NaN gets zeros for it.
    pub zeroes_nan: bool,
    /// What follows the result, and is done by writing it in the right places.
    pub transpose: Option<Shape>,
    pub reshape: Option<Reshape>,
    pub format: Format,
}

#[derive(Debug, Clone, Copy)]
pub struct Operator {
    pub is_causal: bool,
    /// Whether the scores are divided by the root of the depth.
    pub scales_by_depth: bool,
}

impl Operator {
    fn prepare(&self, [queries, keys, values]: &mut [View; 3]) -> Result<()> {
        let &[_, heads, _, depth] = &queries.layout.shape[..] else { fail!("attention's queries must have four axes") };
        for view in [&mut *keys, values] {
            let (batch, shared, len, size) = match view.layout.shape[..] {
                [batch, shared, len, size] if shared > 0 && heads.is_multiple_of(shared) => (batch, shared, len, size),
                ref shape => fail!("dimension mismatch: {heads} heads cannot share {shape:?}"),
            };
            view.layout.shape.insert(2, 1);
            view.broadcast(&[batch, shared, heads / shared, len, size])?;
            view.layout.shape = Shape::from_slice(&[batch, heads, len, size]);
        }
        queries.factor /= if self.scales_by_depth { (depth as f32).sqrt() } else { 1.0 };
        keys.transpose(&[0, 1, 3, 2])
    }
}

/// One run.
struct Job<'a> {
    attention: &'a Attention,
    queries: Matrices<'a>,
    keys: Matrices<'a>,
    values: Matrices<'a>,
    /// Of the scores, and of the result.
    factors: [f32; 2],
    scores: Bound<'a>,
    /// For the products with the keys, and with the values.
    by_keys: Packing,
    by_values: Packing,
    out: Output<'a>,
    out_starts: Walk,
    out_strides: [usize; 2],
}

fn split(view: &View) -> Result<(Shape, [usize; 2])> {
    let Some((stack, sizes)) = view.layout.shape.split_last_chunk() else { fail!("attention needs matrices") };
    Ok((stack.into(), *sizes))
}

impl Attention {
    pub fn run(&self, context: &Context) -> Result<()> {
        let [queries, keys, values] = self.sources.each_ref().map(|source| source.view(context.inputs));
        let mut views = [queries?, keys?, values?];
        self.operator.map_or(Ok(()), |operator| operator.prepare(&mut views))?;
        let [queries, keys, values] = views;
        let ((mut shape, [rows, depth]), (key_stack, [key_depth, len])) = (split(&queries)?, split(&keys)?);
        widen(&mut shape, &key_stack)?;
        shape.extend([rows, len]);
        // A mask can be larger than the scores, and the values than both.
        let shape = self.scores.shape(&shape, context.inputs)?;
        let (rows, len) = (shape[shape.len() - 2], shape[shape.len() - 1]);
        let (mut stack, [value_len, size]) = split(&values)?;
        if (depth, len) != (key_depth, value_len) {
            let [queries, keys, values] = [&queries, &keys, &values].map(|view| &view.layout.shape);
            fail!("dimension mismatch: queries {queries:?}, keys {keys:?}, scores {shape:?} and values {values:?}");
        }
        widen(&mut stack, &shape[..shape.len() - 2])?;
        let stacked = |sizes: [usize; 2]| stack.iter().copied().chain(sizes).collect::<Shape>();

        let (written, out) = self.output(context, &stacked([rows, size]))?;
        if count(&written.shape) == 0 {
            return Ok(());
        }
        let scores = self.scores.bind(context.level, context.inputs, &stacked([rows, len]), len);
        let (Some(scores), Some((out_starts, out_strides))) = (scores, written.blocks([rows, size])) else {
            fail!("cannot lay out {shape:?}")
        };
        let job = Job {
            attention: self,
            factors: [self.factor * queries.factor * keys.factor, values.factor],
            queries: queries.matrices(&stack, [rows, depth], false)?,
            keys: keys.matrices(&stack, [depth, len], false)?,
            values: values.matrices(&stack, [len, size], self.format != Format::Float)?,
            by_keys: Packing::new(context.level, self.format, depth),
            by_values: Packing::one_block(context.level, self.format, len),
            scores,
            out,
            out_starts,
            out_strides,
        };
        job.run(context, count(&stack))
    }

    /// Makes the output, and says where in it each element of a result of this `shape` goes.
    fn output<'a>(&self, context: &Context<'a>, shape: &[usize]) -> Result<(Layout, Output<'a>)> {
        let order = self.transpose.clone().unwrap_or_else(|| (0..shape.len()).collect());
        let mut back = order.clone();
        order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
        let moved = transposed(&Layout::dense(shape), &order)?.map(|layout| layout.shape);
        let Some((written, moved)) = moved.and_then(|moved| Some((Layout::dense(&moved).transposed(&back)?, moved)))
        else {
            fail!("cannot lay out {shape:?}")
        };
        let last = self.reshape.map_or_else(|| Ok(moved.clone()), |reshape| reshape.of(&moved, context.inputs))?;
        Ok((written, (context.output)(&last)?))
    }
}

impl Job<'_> {
    fn run(&self, context: &Context, heads: usize) -> Result<()> {
        let (Matrix { rows, columns: depth, .. }, Matrix { rows: len, columns: size, .. }) =
            (self.queries.get(0), self.values.get(0));
        let (width, blocks) = (self.by_keys.width(), rows.div_ceil(MOST_ROWS));
        let (height, pitch, out_pitch) =
            (rows.div_ceil(blocks), len.next_multiple_of(width), size.next_multiple_of(width));
        let in_floats = self.attention.format == Format::Float;
        // With one task to a head, as when decoding, packing ahead would only be another pass over the keys.
        let packs_keys = blocks > 1;
        let packs_values = blocks > 1 || !in_floats || self.values.strides[1] != 1 || size != out_pitch;
        let scratch = [
            self.by_keys.panel_len() * if packs_keys { pitch / width } else { KEY_PANELS },
            if packs_values { self.by_values.panel_len() * out_pitch / width } else { 0 },
            pitch,
            height * depth.max(out_pitch),
            if in_floats { 0 } else { height * self.by_keys.row_len().max(self.by_values.row_len()) },
            height * pitch,
            self.scores.spare(pitch),
        ];
        // Each head and each query also has a cost of its own.
        let workers = context.threads.worth(count(&[heads, rows + 4, len + 32, depth + size + SOFTMAX]));
        share(context.threads, workers, heads * blocks, scratch, |tasks, buffers| {
            let [keys, values, value_scales, narrow, quantized, scores, spare] = buffers;
            let mut packed = None;
            for (head, block) in tasks.map(|task| (task / blocks, task % blocks)) {
                let range = part_of(rows, blocks, block);
                // Heads that share their keys and values come one after another.
                let starts = Some((self.keys.starts.offset(head), self.values.starts.offset(head)));
                if std::mem::replace(&mut packed, starts) != starts {
                    if packs_keys {
                        self.by_keys.pack(&self.keys.get(head), 0, keys);
                    }
                    if !in_floats {
                        math::pack_values(&self.by_values, &self.values.get(head), value_scales, values);
                    } else if packs_values {
                        self.by_values.pack(&self.values.get(head), 0, values);
                    }
                }
                let queries = self.queries(head, &range, narrow, quantized);
                let (panels, together) = (pitch / width, if packs_keys { usize::MAX } else { KEY_PANELS });
                for first in (0..panels).step_by(together) {
                    let count = together.min(panels - first);
                    if !packs_keys {
                        self.by_keys.pack(&self.keys.get(head), first, &mut keys[..count * self.by_keys.panel_len()]);
                    }
                    let keys = Columns::packed(&self.by_keys, keys, 0..(count * width).min(len - first * width));
                    math::multiply(&self.by_keys, queries, keys, None, &mut scores[first * width..], pitch);
                }

                let mut sums = [1.0; MOST_ROWS];
                for (place, (query, scores)) in range.clone().zip(scores.chunks_exact_mut(pitch.max(1))).enumerate() {
                    sums[place] = self.weigh(head * rows + query, query, len, scores, spare);
                    if !in_floats {
                        let out = &mut quantized[place * (1 + pitch / 2)..][..1 + pitch / 2];
                        math::quantize_weighted(self.by_keys.level, scores, value_scales, out);
                    }
                }

                let weights = match in_floats {
                    true => Rows { words: scores, count: range.len(), stride: pitch },
                    false => Rows { words: quantized, count: range.len(), stride: 1 + pitch / 2 },
                };
                let Matrix { data, row_stride, .. } = self.values.get(head);
                let values = match packs_values {
                    true => Columns::packed(&self.by_values, values, 0..size),
                    false => Columns { words: data, count: size, panel_stride: width, stride: row_stride },
                };
                match len {
                    0 => narrow.fill(0.0),
                    _ => math::multiply(&self.by_values, weights, values, None, narrow, out_pitch),
                }
                for ((query, result), sum) in range.zip(narrow.chunks_exact(out_pitch)).zip(sums) {
                    self.write(head, query, &result[..size], self.factors[1] / sum);
                }
            }
        })
    }

    /// Some queries of a head, scaled and in the format of the products.
    fn queries<'s>(
        &self,
        head: usize,
        range: &Range<usize>,
        floats: &'s mut [f32],
        quantized: &'s mut [f32],
    ) -> Rows<'s> {
        let Matrix { data, columns: depth, row_stride, column_stride, .. } = self.queries.get(head);
        for (query, out) in range.clone().zip(floats.chunks_exact_mut(depth.max(1))).filter(|_| depth > 0) {
            let row = &data[query * row_stride..];
            match column_stride {
                1 => math::scale(self.by_keys.level, &row[..depth], self.factors[0], out),
                _ => out.iter_mut().enumerate().for_each(|(at, out)| *out = row[at * column_stride] * self.factors[0]),
            }
        }
        if self.attention.format == Format::Float {
            return Rows { words: floats, count: range.len(), stride: depth };
        }
        let stride = self.by_keys.row_len();
        math::quantize_rows(&self.by_keys, floats, depth, depth, &mut quantized[..range.len() * stride]);
        Rows { words: quantized, count: range.len(), stride }
    }

    /// Turns the `len` scores of one query into its weights, and gives what they must be divided by.
    fn weigh(&self, row: usize, query: usize, len: usize, scores: &mut [f32], spare: &mut [f32]) -> f32 {
        self.scores.run_in_place(&Strip { rows: row..row + 1, columns: 0..len, pitch: scores.len() }, scores, spare);
        let is_causal = self.attention.operator.is_some_and(|operator| operator.is_causal);
        scores[if is_causal { len.min(query + 1) } else { len }..].fill(f32::NEG_INFINITY);
        let sum = math::exponentiate(self.by_keys.level, scores);
        // The operator gives zeros to a query whose keys are all masked, and Softmax gives it NaN.
        let zeroes_nan = self.attention.zeroes_nan;
        if sum.is_nan() && zeroes_nan || sum == 0.0 && (zeroes_nan || self.attention.operator.is_some()) {
            scores.fill(0.0);
            return 1.0;
        }
        sum
    }

    fn write(&self, head: usize, query: usize, result: &[f32], factor: f32) {
        let start = self.out_starts.offset(head) + query * self.out_strides[0];
        // SAFETY: one task has this query of this head, and a transposition gives each element a place of its own.
        unsafe {
            match self.out_strides[1] {
                1 => math::scale(self.by_keys.level, result, factor, self.out.part(start, result.len())),
                stride => {
                    (0..).zip(result).for_each(|(at, value)| self.out.part(start + at * stride, 1)[0] = value * factor)
                }
            }
        }
    }
}
