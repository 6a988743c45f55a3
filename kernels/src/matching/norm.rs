//! Layer norm and RMS norm over the last axis or over a map's channels, as one operator or spelt out.

use super::{
    chain::Chain,
    graph::{Element, Node, NodeId, ValueId},
    group::Group,
};
use crate::{
    math::Function,
    ops::{Kernel, Norm, Term},
};

pub fn any(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let node = &group.graph.nodes[id];
    let x = node.input(0).filter(|&x| group.rank.is_some() || !group.graph.values[x].follows_convolution)?;
    let input = group.map(x).filter(|_| group.rank.is_none_or(|rank| group.graph.rank(x) == Some(rank)))?;
    let (centers, (epsilon, normalized)) = match &*node.op {
        "LayerNormalization" if group.rank.is_none() => return operator(group, node, true),
        "RMSNormalization" | "SimplifiedLayerNormalization" if group.rank.is_none() => {
            return operator(group, node, false);
        }
        "ReduceMean" => (true, centered(group, node, x)?),
        _ => (false, over_root_mean_square(group, node, x)?),
    };
    let (tail, _) = Chain::after(normalized).grow(group)?;
    Some(Kernel::Norm(Norm { input, centers, epsilon, width: None, tail }))
}

fn operator(group: &mut Group, node: &Node, centers: bool) -> Option<Kernel> {
    let (graph, x) = (group.graph, node.input(0)?);
    let [width] = graph.weights(node.input(1)?)?[..] else { return None };
    if !graph.is_last_axis(x, node.integer("axis").unwrap_or(-1)) || node.integer("stash_type").unwrap_or(1) != 1 {
        return None;
    }
    // Rows shorter than this spend their time on the two sums' last steps, and the engine is quicker.
    if width < 16 {
        return None;
    }
    let (mut chain, mut result) = (Chain::default(), Term::Head);
    for (value, function) in [(node.input(1), Function::Mul), (node.input(2), Function::Add)] {
        let Some(value) = value else { continue };
        let term = chain.term(group, value, Element::Float).filter(|_| graph.weights(value) == Some(vec![width]))?;
        result = chain.sketch.call(function, &[result, term]);
    }
    let (tail, _) = chain.ending_in(node.outputs[0], result).grow(group)?;
    let (input, epsilon) = (group.slot(x, Element::Float)?, node.float("epsilon").unwrap_or(1e-5));
    // A scale of one element is broadcast.
    Some(Kernel::Norm(Norm { input, centers, epsilon, width: Some(width).filter(|&width| width > 1), tail }))
}

/// Whether a ReduceMean is over the last axis alone, and keeps it.
fn is_row_mean(group: &Group, mean: &Node) -> Option<()> {
    let &[axis] = group.graph.listed(mean, "axes", 1)? else { return None };
    (mean.integer("keepdims") != Some(0) && group.is_last_axis(mean.input(0)?, axis)).then_some(())
}

/// Matches on from the `mean` of `x`. Gives epsilon, and the normalized value.
fn centered(group: &mut Group, mean: &Node, x: ValueId) -> Option<(f32, ValueId)> {
    is_row_mean(group, mean)?;
    let centered =
        group.take_reader(mean.outputs[0], "Sub").filter(|sub| sub.inputs == [Some(x), Some(mean.outputs[0])])?.outputs
            [0];
    ["Pow", "Mul"].into_iter().find_map(|op| {
        group.attempt(|group| {
            group.take_reader(centered, op).and_then(|square| over_root_mean_square(group, square, centered))
        })
    })
}

/// Matches x / √(mean x² + epsilon), on from its `square`.
fn over_root_mean_square(group: &mut Group, square: &Node, x: ValueId) -> Option<(f32, ValueId)> {
    let graph = group.graph;
    let is_square = match &*square.op {
        "Pow" => square.input(0) == Some(x) && graph.number(square.input(1)?) == Some(2.0),
        op => op == "Mul" && square.inputs == [Some(x); 2],
    };
    let mean = is_square.then(|| group.take_next(square.outputs[0], "ReduceMean"))??;
    is_row_mean(group, mean)?;
    let sum = group.take_reader(mean.outputs[0], "Add")?;
    let epsilon = graph.number(sum.beside(mean.outputs[0])?)? as f32;
    let root = group.take_next(sum.outputs[0], "Sqrt")?.outputs[0];
    let quotient = group.take(group.only_reader(root)?)?;
    let is_reciprocal = match (&*quotient.op, &quotient.inputs[..]) {
        ("Div", &[Some(top), Some(bottom)]) if (top, bottom) == (x, root) => {
            return Some((epsilon, quotient.outputs[0]));
        }
        ("Div", &[Some(top), Some(bottom)]) => bottom == root && graph.number(top) == Some(1.0),
        (op, _) => op == "Reciprocal",
    };
    let product = is_reciprocal.then(|| group.take_reader(quotient.outputs[0], "Mul"))??;
    (product.beside(quotient.outputs[0]) == Some(x)).then_some((epsilon, product.outputs[0]))
}
