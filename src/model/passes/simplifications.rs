//! Passes that remove a node, move it, or merge two.

use super::{Flaw, adds_axes, flaw, flaw_of_graph, follows_transpose, is_scalar, transposes_before};
use crate::{
    Element,
    model::flow::{Flow, Op, Value},
    value::Class,
};

const TRANSPOSE_OPTIMIZER: &str = "TransposeOptimizer;TransposeOptimizer_CPUExecutionProvider";

pub(super) const FLAWS: &[Flaw] = &[
    flaw("DivMulFusion", "Mul", multiplies_by_inexact_reciprocal),
    flaw("NoopElimination", "Add Sub Mul Div", is_neutral_only_in_float32),
    // It reads the steps only if the axes are given, and may take them for the data.
    flaw("EliminateSlice", "Slice", |op| !op.input(3).exists() && op.input(4).exists()),
    // It takes a size of 0 to change nothing.
    flaw("ExpandElimination", "Expand", |op| {
        op.input(1).is_constant() && op.input(1).numbers().is_some_and(|sizes| sizes.contains(&0.0))
    }),
    // It takes every Dropout to be out of training, and the one node that it reads from to give the data.
    flaw("EliminateDropout", "Dropout", |op| {
        op.input(2).exists() && !is_all(op.input(2), 0.0)
            || op.inputs().skip(1).filter_map(Value::maker).any(|maker| !maker.is("Constant"))
    }),
    // It takes the Relu to give the data, and not a bound, and knows only floats of up to 32 bits.
    flaw("FuseReluClip", "Clip", |op| {
        let is_known = op.output().element().is_none_or(|it| it.class() == Class::Float && it.bits() <= 32);
        op.inputs().skip(is_known.into()).any(|input| input.may_come_from("Relu"))
    }),
    // It takes the Not to give only conditions.
    flaw("NotWhereFusion", "Where", |op| op.inputs().skip(1).any(|input| input.may_come_from("Not"))),
    // It takes another of two equal keys than the kernel does, and misses a default that is a tensor.
    flaw("LabelEncoderFusion", "LabelEncoder", |op| op.input(0).may_come_from("LabelEncoder")),
    // In a chain of reshapes, it takes each to give the data of the next, and not its shape or axes.
    flaw("ReshapeFusion", "Reshape Squeeze Unsqueeze", |op| !op.input(1).is_constant() && is_reshaped(op.input(1))),
    flaw("ReshapeFusion", "Reshape", has_sizes_of_a_stranger),
    flaw("GatherToSliceFusion", "Gather", gathers_range_that_is_no_slice),
    // It takes two Splits of one value to be the same, whatever their numbers of outputs.
    flaw_of_graph("CommonSubexpressionElimination", has_unlike_splits),
    // It permutes the pads as if they were for all axes in order, and leaves a scale for each block as it was.
    flaw_of_graph(TRANSPOSE_OPTIMIZER, |flow| {
        follows_transpose(flow, "Pad", |op| op.input(3).exists())
            || follows_transpose(flow, "QuantizeLinear DequantizeLinear", |op| op.is_set("block_size"))
    }),
    flaw_of_graph("TransposeOptimizer_CPUExecutionProvider", resizes_in_one_layout_only),
];

fn is_all(value: Value, number: f64) -> bool {
    value.numbers().is_some_and(|all| all.iter().all(|it| *it == number))
}

/// `(1 / x) * z` is not `z / x` in integers, nor if the 1 has more axes than both.
fn multiplies_by_inexact_reciprocal(mul: Op) -> bool {
    mul.either_way().any(|(quotient, other)| {
        quotient.made_by("Div").any(|div| {
            let (one, x) = (div.input(0), div.input(1));
            let is_float = one.element().is_some_and(|element| element.class() == Class::Float);
            is_scalar(one)
                && one.number().is_none_or(|number| number == 1.0)
                && (!is_float || adds_axes(one, x) && adds_axes(one, other))
        })
    })
}

/// The pass rounds a float64 to float32 before it compares it with 0 or 1.
fn is_neutral_only_in_float32(op: Op) -> bool {
    let neutral = if op.is("Add Sub") { 0.0 } else { 1.0 };
    let mut scalars = op.inputs().filter(|input| input.element() == Some(Element::Float64) && is_scalar(*input));
    scalars.any(|scalar| scalar.number().is_none_or(|it| it != f64::from(neutral) && it as f32 == neutral))
}

fn is_reshaped(value: Value) -> bool {
    value.sources_through(&["Squeeze", "Unsqueeze"]).iter().any(|source| source.is_made_by("Reshape"))
}

/// After a linear layer of a graph's input, the pass takes any `Shape` to be of the value that is reshaped.
fn has_sizes_of_a_stranger(reshape: Op) -> bool {
    let data = reshape.input(0);
    let products = data.made_by("Add").flat_map(|add| add.input(0).made_by("MatMul"));
    products.map(|product| product.input(0)).any(|x| {
        let sizes = reshape.input(1).made_by("Concat").flat_map(Op::inputs).flat_map(|it| it.made_by("Unsqueeze"));
        let shapes = sizes.flat_map(|op| op.input(0).made_by("Gather")).flat_map(|op| op.input(0).made_by("Shape"));
        x.sources().iter().any(|source| source.maker().is_none())
            && shapes.map(|shape| shape.input(0)).any(|measured| measured != data && measured != x)
    })
}

/// Slice counts negative bounds from the end, and Range does not.
fn gathers_range_that_is_no_slice(gather: Op) -> bool {
    gather
        .input(1)
        .made_by("Range")
        .any(|range| !range.output().is_constant() && !range.inputs().all(Value::is_natural))
}

fn has_unlike_splits(flow: &Flow) -> bool {
    let has_sizes =
        |op: &Op| op.input(1).exists() || op.attribute("split").is_some() || op.int("num_outputs").is_some();
    // Their inputs may be merged first, so those need not be the same yet.
    let mut counts = flow.all("Split").filter(|op| !has_sizes(op)).map(|op| op.outputs().count());
    counts.next().is_some_and(|first| counts.any(|count| count != first))
}

/// The pass moves a Resize between channels first and last, and takes its scales to be for all axes in order. With
/// channels last, the kernel interpolates only linearly, and rounds integers in another way.
fn resizes_in_one_layout_only(flow: &Flow) -> bool {
    let interpolates = |op: Op| op.text("mode").is_some_and(|mode| mode != b"nearest");
    let is_plain = |op: Op| {
        let is_float = op.output().element().is_none_or(|element| element.class() == Class::Float);
        is_float && !op.is_set("antialias") && op.text("mode").is_some_and(|mode| mode == b"linear")
    };
    let keeps = |op: Op, axis| op.input(2).numbers().and_then(|scales| scales.get(axis)).map(|scale| *scale == 1.0);
    let follows = |order: [i64; 4], is_at_risk: &dyn Fn(Op) -> bool| {
        let is_at_risk = |op: Op| !op.ints("axes").is_empty() || interpolates(op) && is_at_risk(op);
        transposes_before(flow, "Resize", is_at_risk).iter().any(|transpose| transpose.ints("perm") == order)
    };
    follows([0, 3, 1, 2], &|op| !is_plain(op) || keeps(op, 1) == Some(false))
        || follows([0, 2, 3, 1], &|op| !is_plain(op) || keeps(op, 3) != Some(true))
}
