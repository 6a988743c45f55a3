//! Attention, spelt out or as ONNX's operator, with the nodes that split and join its heads.

use super::{
    MOVES,
    chain::Chain,
    graph::{Element, NodeId, ValueId},
    group::Group,
    moves::{self, order},
};
use crate::{
    Bits, Target,
    math::Function,
    ops::{Attention, Kernel, Operator, Program, Source, Term},
};

/// What lies between the two products.
struct Middle {
    operator: Option<Operator>,
    factor: f32,
    scores: Program,
    zeroes_nan: bool,
}

pub fn spelt_out(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, first) = (group.graph, &group.graph.nodes[id]);
    let (queries, keys) = (first.input(0).filter(|_| first.op == "MatMul")?, first.input(1)?);
    let (factor, scaled) =
        group.attempt(|group| constant_factor(group, first.outputs[0])).unwrap_or((1.0, first.outputs[0]));
    let (scores, masked) = Chain { ignores_cost: true, ..Chain::after(scaled) }.grow(group)?;
    let softmax = group.take_next(masked, "Softmax")?;
    let axis = softmax.integer("axis").unwrap_or(if softmax.version >= 13 { -1 } else { 1 });
    let cleaned = group.attempt(|group| without_nan(group, softmax.outputs[0]));
    let second = group.take_next(cleaned.unwrap_or(softmax.outputs[0]), "MatMul")?;
    let inputs = [queries, keys, second.input(1)?];
    // MatMul treats a vector in a way of its own. Constant keys are a layer's weights.
    let is_stack = |value| graph.rank(value) >= Some(2);
    if !graph.is_last_axis(masked, axis) || !inputs.into_iter().all(is_stack) || graph.values[keys].is_constant {
        return None;
    }
    around(group, inputs, Middle { operator: None, factor, scores, zeroes_nan: cleaned.is_some() }, second.outputs[0])
}

/// The form with four axes, no cache of its own and no soft cap.
pub fn operator(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node) = (group.graph, &group.graph.nodes[id]);
    let inputs = [node.input(0).filter(|_| node.op == "Attention")?, node.input(1)?, node.input(2)?];
    let is_plain = inputs.into_iter().all(|input| graph.rank(input) == Some(4))
        && node.inputs.iter().skip(4).all(Option::is_none)
        && node.float("softcap").unwrap_or(0.0) == 0.0
        && node.integer("softmax_precision").unwrap_or(1) == 1
        && node.float("scale").is_none_or(|scale| scale > 0.0);
    // Later opsets pad a mask that is too short, and may add attributes.
    if !is_plain || node.version > if node.input(3).is_some() { 23 } else { 24 } {
        return None;
    }
    let mut chain = Chain::default();
    let masked = match node.input(3) {
        None => Term::Head,
        Some(mask) if graph.is_float(mask) => {
            let mask = chain.term(group, mask, Element::Float)?;
            chain.sketch.call(Function::Add, &[Term::Head, mask])
        }
        Some(mask) => {
            let mask = chain.term(group, mask, Element::Bool)?;
            let bias =
                chain.sketch.call(Function::Where, &[mask, Term::Constant(0.0), Term::Constant(f32::NEG_INFINITY)]);
            chain.sketch.call(Function::Add, &[Term::Head, bias])
        }
    };
    let scale = node.float("scale");
    let operator = Some(Operator { is_causal: node.integer("is_causal") == Some(1), scales_by_depth: scale.is_none() });
    let middle =
        Middle { operator, factor: scale.unwrap_or(1.0), scores: chain.sketch.finish(masked), zeroes_nan: false };
    around(group, inputs, middle, node.outputs[0])
}

/// Adds the nodes before the `inputs` and after the `result`.
fn around(group: &mut Group, inputs: [ValueId; 3], middle: Middle, mut result: ValueId) -> Option<Kernel> {
    let (graph, Middle { operator, factor, scores, zeroes_nan }) = (group.graph, middle);
    let sources = [source(group, inputs[0])?, source(group, inputs[1])?, source(group, inputs[2])?];
    let transpose = group.attempt(|group| {
        let node = group.take_next(result, "Transpose")?;
        order(node).inspect(|_| result = node.outputs[0])
    });
    let reshape = group.take_reshape(result).map(|it| it.0);
    // A cache of keys is read by few queries, so converting it would cost more than integers save.
    let moved = MOVES.into_iter().filter(|&op| op != "Concat").chain(["Mul", "Div"]).collect::<Vec<_>>();
    let has_cache = graph.producer(graph.origin(inputs[2], &moved)).is_none_or(|node| node.op == "Concat");
    let target = if has_cache { Target { bits: Bits::Float32, ..group.target } } else { group.target };
    Some(Kernel::Attention(Box::new(Attention {
        sources,
        operator,
        factor,
        scores,
        zeroes_nan,
        transpose,
        reshape,
        target,
    })))
}

/// A product with a constant, or a quotient. Gives the factor, and the result.
fn constant_factor(group: &mut Group, value: ValueId) -> Option<(f32, ValueId)> {
    let node = group.take(group.only_reader(value)?)?;
    let number = group.graph.number(node.beside(value)?)? as f32;
    let factor = match &*node.op {
        "Mul" => number,
        "Div" if node.input(0) == Some(value) => number.recip(),
        _ => return None,
    };
    factor.is_normal().then_some((factor, node.outputs[0]))
}

/// Where(IsNaN(weights), 0, weights)
fn without_nan(group: &mut Group, weights: ValueId) -> Option<ValueId> {
    let test = group.take_reader(weights, "IsNaN")?.outputs[0];
    let choice = group.take_next(test, "Where")?;
    (group.graph.number(choice.input(1)?)? == 0.0 && choice.input(2)? == weights).then_some(choice.outputs[0])
}

fn source(group: &mut Group, value: ValueId) -> Option<Source> {
    let (steps, origin) = moves::before(group, value);
    Some(Source { slot: group.slot(origin, Element::Float)?, steps })
}
