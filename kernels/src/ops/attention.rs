//! softmax(f(Q K)) V. This works out the shapes of a run, and `heads` does the arithmetic.

use super::{
    Context, Output, Program, Reshape, Source,
    heads::Heads,
    layout::{Layout, widen},
    source::{View, transposed},
    tensor::{Shape, count},
};
use crate::{
    Result, Target,
    error::fail,
    math::{Format, Packing},
};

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
    pub target: Target,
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
            view.layout.shape = Shape::from(&[batch, heads, len, size]);
        }
        queries.factor /= if self.scales_by_depth { (depth as f32).sqrt() } else { 1.0 };
        keys.transpose(&[0, 1, 3, 2])
    }
}

fn split(view: &View) -> Result<(Shape, [usize; 2])> {
    let Some((stack, sizes)) = view.layout.shape.split_last_chunk() else { fail!("attention needs matrices") };
    Ok((stack.into(), *sizes))
}

impl Attention {
    pub fn run(&self, context: &Context) -> Result<()> {
        let [queries, keys, values] = self.sources.each_ref().map(|source| source.view(context));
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
        let [by_keys, by_values] = self.target.attention_formats(depth);
        let heads = Heads {
            attention: self,
            factors: [self.factor * queries.factor * keys.factor, values.factor],
            queries: queries.matrices(&stack, [rows, depth], false)?,
            keys: keys.matrices(&stack, [depth, len], false)?,
            values: values.matrices(&stack, [len, size], by_values != Format::Float)?,
            by_keys: Packing::new(context.level, by_keys, depth),
            by_values: Packing::one_block(context.level, by_values, len),
            scores,
            out,
            out_starts,
            out_strides,
        };
        heads.run(context.threads, count(&stack))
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
