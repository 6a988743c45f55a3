//! Passes that fuse a normalization or an activation that is spelt out.

use super::{Flaw, adds_axes, flaw, is_scalar};
use crate::{
    Element,
    model::flow::{Op, Value},
    value::Class,
};

const LAYER_NORM: &str = "LayerNormFusion;LayerNormFusionL1;LayerNormFusionL2";
const GELU: &str = "GeluFusion;GeluFusionL1;GeluFusionL2;FastGeluFusion";
/// What the passes take for an epsilon that they cannot read.
const DEFAULT_EPSILON: f64 = 1e-5;

pub(super) const FLAWS: &[Flaw] = &[
    flaw(LAYER_NORM, "Mul", |op| Norm::ending_at(op).any(|norm| norm.is_centered() && !norm.is_layer_norm())),
    flaw("SimplifiedLayerNormFusion", "Mul", |op| Norm::ending_at(op).any(|norm| !norm.is_rms_norm())),
    flaw("SkipLayerNormFusion;EmbedLayerNormFusion", "LayerNormalization", is_unusual_after_sum),
    flaw("SkipLayerNormFusion", "Mul", |op| Norm::ending_at(op).any(|norm| norm.scale.size().least <= 1)),
    // They match the constants to five digits, drop their axes, and have no kernel for float64.
    flaw(GELU, "Mul", |op| {
        let gates = op.inputs().flat_map(|input| input.made_by("Add")).flat_map(Op::inputs);
        gates.flat_map(|gate| gate.made_by("Erf Tanh")).any(|gate| is_unusual_gate(gate, op))
    }),
    flaw("QuickGeluFusion", "Mul", |op| {
        op.inputs().flat_map(|input| input.made_by("Sigmoid")).any(|gate| is_unusual_gate(gate, op))
    }),
];

/// The nodes of `top / sqrt(mean(x ** exponent) + epsilon) * scale`, or of something that the passes take for it.
#[derive(Clone, Copy)]
struct Norm<'f> {
    power: Op<'f>,
    mean: Op<'f>,
    sum: Op<'f>,
    is_root_below: bool,
    top: Value<'f>,
    normalized: Value<'f>,
    scale: Value<'f>,
}

impl<'f> Norm<'f> {
    fn ending_at(mul: Op<'f>) -> impl Iterator<Item = Self> {
        let mut norms = Vec::new();
        for (normalized, scale) in mul.either_way() {
            for (top, root, is_root_below) in quotients(normalized) {
                for sum in root.made_by("Sqrt").flat_map(|root| root.input(0).made_by("Add")) {
                    for mean in sum.inputs().flat_map(|input| input.made_by("ReduceMean")) {
                        let norm = |power| Self { power, mean, sum, is_root_below, top, normalized, scale };
                        norms.extend(mean.input(0).made_by("Pow").map(norm));
                    }
                }
            }
        }
        norms.into_iter()
    }

    fn differences(self) -> impl Iterator<Item = Op<'f>> {
        let all = [self.top, self.power.input(0)].into_iter().flat_map(|value| value.made_by("Sub"));
        all.filter(|sub| sub.inputs().any(|input| input.may_come_from("ReduceMean")))
    }

    fn is_centered(self) -> bool {
        self.differences().next().is_some()
    }

    fn is_rms_norm(self) -> bool {
        let x = self.power.input(0);
        let is_plain = |constant: Value| !adds_axes(constant, x);
        let is_epsilon = |epsilon: Value| match (epsilon.element(), epsilon.number()) {
            (Some(Element::Float32), Some(_)) => true,
            (Some(Element::Float16 | Element::Bfloat16), Some(number)) => (number / DEFAULT_EPSILON - 1.0).abs() < 0.01,
            _ => false,
        };
        self.is_root_below
            && self.mean.int("keepdims") != Some(0)
            && self.power.input(1).number() == Some(2.0)
            && is_plain(self.power.input(1))
            && self.sum.inputs().any(|input| is_epsilon(input) && is_plain(input))
            // They take the last factor that has one axis for the scale.
            && x.rank().least >= 2
    }

    fn is_layer_norm(self) -> bool {
        let subtracts_mean = |sub: Op| {
            let mut means = sub.input(1).made_by("ReduceMean").peekable();
            means.peek().is_some()
                && means.all(|mean| mean.int("keepdims") != Some(0))
                && has_only_float_casts(sub.input(0))
        };
        let is_difference = |value: Value| value.may_come_from("Sub") && has_only_float_casts(value);
        self.is_rms_norm()
            && self.sum.input(1).is_constant()
            && self.differences().all(subtracts_mean)
            && is_difference(self.top)
            && is_difference(self.power.input(0))
            && has_only_float_casts(self.normalized)
    }
}

/// Each way to read `value` as a quotient: the other operand, the would-be root, and whether that divides.
fn quotients(value: Value) -> Vec<(Value, Value, bool)> {
    let mut found = Vec::new();
    for div in value.made_by("Div") {
        found.extend([(div.input(0), div.input(1), true), (div.input(1), div.input(0), false)]);
    }
    // An earlier pass makes a quotient of a product with a reciprocal.
    for (top, reciprocal) in value.made_by("Mul").flat_map(Op::either_way) {
        found.extend(reciprocal.made_by("Div").map(|div| (top, div.input(1), true)));
    }
    found
}

/// The pass drops the casts around and inside a norm, which is harmless only for those of mixed precision.
fn has_only_float_casts(value: Value) -> bool {
    let is_narrow_float = |value: Value| value.element().is_none_or(|it| it.class() == Class::Float && it.bits() <= 32);
    value.made_by("Cast").all(|cast| is_narrow_float(cast.input(0)) && is_narrow_float(cast.output()))
}

/// The fused norm is over the last of three axes, has whole weights, and gives no statistics.
fn is_unusual_after_sum(norm: Op) -> bool {
    let is_whole = |weights: Value| weights.rank().exact().is_some() && weights.size().least > 1;
    norm.input(0).may_come_from("Add")
        && (!matches!(norm.int("axis"), None | Some(-1 | 2))
            || norm.outputs().skip(1).any(Value::exists)
            || norm.inputs().skip(1).any(|weights| !is_whole(weights)))
}

fn is_unusual_gate(gate: Op, product: Op) -> bool {
    let x = gate.input(0);
    // The kernel for the form with a Tanh refuses a scalar.
    let needs_axis = gate.is("Tanh") || product.output().rank().least > 0;
    x.element() == Some(Element::Float64) || x.size().is(1) || needs_axis && least_rank_without_scalars(x, 6) == 0
}

/// A constant of the shape `[1]` gives a scalar an axis, which it loses again when the pass drops that constant.
fn least_rank_without_scalars(value: Value, steps: usize) -> usize {
    match value.maker().filter(|op| steps > 0 && op.is("Add Div Mul Pow")) {
        _ if is_scalar(value) => 0,
        Some(op) => op.inputs().map(|input| least_rank_without_scalars(input, steps - 1)).max().unwrap_or(0),
        None => value.rank().least,
    }
}
