//! Passes that merge a matrix product with the nodes around it.

use super::{Flaw, flaw, flaw_of_graph, follows_transpose, is_scalar, transposes_before};
use crate::{
    Element,
    model::flow::{Flow, Op, Value},
};

pub(super) const FLAWS: &[Flaw] = &[
    // The fused product cannot transpose a matrix that it multiplies with a vector.
    flaw_of_graph("MatmulTransposeFusion", |flow| {
        follows_transpose(flow, "MatMul FusedMatMul", |op| op.inputs().any(|factor| factor.rank().least < 2))
    }),
    flaw_of_graph("MatmulTransposeFusion", casts_a_transposed_batch),
    flaw("MatMulScaleFusion", "Mul Div", scales_product_inexactly),
    // It takes every Transpose to swap the axes, and to be read once, as a factor.
    flaw("GemmTransposeFusion", "Transpose", |op| op.ints("perm") == [0, 1]),
    flaw("GemmTransposeFusion", "Gemm MatMul", shares_a_transpose),
    // It takes the nodes that it removes to give no output of the graph.
    flaw("GemmTransposeFusion", "Transpose", |op| {
        let is_factor = op.output().readers().any(|reader| reader.is("Gemm MatMul"));
        is_factor && op.output().is_output() || op.input(0).made_by("Gemm").any(|gemm| gemm.output().is_output())
    }),
    // It takes the sum to be as wide as the product.
    flaw("BiasSkipLayerNormFusion", "Add", |op| {
        let is_widened = |(product, bias): (Value, Value)| {
            bias.size().least > 1 && product.made_by("MatMul").any(|product| columns(product) == Some(1))
        };
        op.either_way().any(is_widened)
    }),
    // It takes the columns of the product to be the channels, whatever has moved them.
    flaw("MatMul_BatchNormalization_Fusion", "BatchNormalization", |op| {
        let sources = op.input(0).sources_through(&["Reshape"]);
        let has = |kinds| sources.iter().any(|source| source.is_made_by(kinds));
        op.is_set("training_mode") || has("Reshape Transpose") && has("MatMul")
    }),
    flaw("MatMulIntegerToFloatFusion", "Mul Add", broadcasts_over_integer_product),
    flaw("AttentionFusion;EmbedLayerNormFusion", "MatMul Add Gather", reads_overridable_weight),
    flaw("AttentionFusion", "Softmax", has_fractional_mask),
];

/// The pass swaps the Cast and the Transpose before it compares the ranks, and if they differ leaves a graph that
/// crashes a later pass. The engine adds casts of its own around a product of float16.
fn casts_a_transposed_batch(flow: &Flow) -> bool {
    let is_cast = |op: Op| op.inputs().any(|it| it.may_come_from("Cast") || it.element() == Some(Element::Float16));
    let has_one_rank = |op: Op| {
        let ranks = op.inputs().flat_map(Value::sources).map(|source| source.rank().exact());
        ranks.reduce(|one, other| one.filter(|_| one == other)).flatten().is_some()
    };
    let transposes = transposes_before(flow, "MatMul", |op| is_cast(op) && !has_one_rank(op));
    transposes.iter().any(|transpose| matches!(transpose.ints("perm"), [1, _, _, ..]))
}

/// The scales become one float32 factor, which is applied after the sum.
fn scales_product_inexactly(op: Op) -> bool {
    op.either_way().any(|(scale, other)| {
        let is_beside_product = || {
            other.may_come_from("MatMul")
                || op.output().readers().any(|reader| reader.is("MatMul Mul Div Transpose Identity Cast Either"))
        };
        let is_inexact = || match scale.number().map(f64::abs) {
            _ if scale.element() == Some(Element::Float64) => true,
            Some(size) => !(1e-10..1e10).contains(&size),
            None => false,
        };
        is_scalar(scale) && is_beside_product() && is_inexact()
    })
}

fn shares_a_transpose(product: Op) -> bool {
    let transposed = |place| product.input(place).made_by("Transpose").map(Op::output);
    transposed(2).next().is_some() || transposed(0).any(|left| transposed(1).any(|right| left == right))
}

/// The fused product takes one scale for its input, and a scale and a bias for each column.
fn broadcasts_over_integer_product(op: Op) -> bool {
    let products = |value: Value<'_>| value.made_by("MatMulInteger").map(columns).collect::<Vec<_>>();
    op.either_way().any(|(scaled, other)| {
        if op.is("Add") {
            let all = scaled.made_by("Mul").flat_map(Op::inputs).flat_map(products);
            return other.is_constant() && all.into_iter().any(|columns| !is_row(other, columns));
        }
        products(scaled).into_iter().any(|columns| {
            other.made_by("Mul").any(|scales| {
                let is_one = |scale: Value| scale.size().is(1) && scale.rank().exact().is_some_and(|rank| rank <= 1);
                !scales.either_way().any(|(first, second)| is_one(first) && (is_one(second) || is_row(second, columns)))
            })
        })
    })
}

fn columns(product: Op) -> Option<usize> {
    let weights = product.input(1).sources().into_iter().find_map(Value::tensor)?;
    weights.integers.last().filter(|_| weights.integers.len() == 2).map(|&columns| columns as usize)
}

fn is_row(value: Value, columns: Option<usize>) -> bool {
    value.rank().is(1) && columns.is_none_or(|columns| value.size().is(columns))
}

/// The passes copy weights into new ones, although a run may give other values.
fn reads_overridable_weight(op: Op) -> bool {
    op.inputs().any(Value::is_overridable)
}

/// The pass casts the mask to integers.
fn has_fractional_mask(softmax: Op) -> bool {
    let scaled = softmax.input(0).made_by("Add").flat_map(|add| add.input(1).made_by("Mul"));
    let masks = scaled.flat_map(|mul| mul.input(0).made_by("Sub")).flat_map(|sub| sub.input(1).made_by("Unsqueeze"));
    let is_float = |mask: Value| mask.element().is_none_or(|element| element == Element::Float32);
    // The pass knows no later Unsqueeze than the one with an attribute.
    masks.filter(|op| op.attribute("axes").is_some()).any(|op| is_float(op.input(0)))
}
