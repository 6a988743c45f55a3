//! MatMul and Gemm on constant weights.

use super::{
    MOVES,
    chain::Chain,
    graph::{Element, Graph, Node, NodeId, ValueId},
    group::{Form, Group},
};
use crate::{
    math::{Format, Function, Packing},
    ops::{Kernel, Layer, Layers, Linear, Lookup, Reshape, Term},
};

/// Layers run as one while all their weights stay in the cache. That saves a small model most of the cost of its nodes.
const MOST_JOINED_WEIGHTS: usize = 1 << 16;
const MOST_JOINED_LAYERS: usize = 16;

/// A layer, what it reshapes before its tail, and its output.
pub type Matched = (Layer, Option<Reshape>, ValueId);

pub fn any(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, first) = (group.graph, &group.graph.nodes[id]);
    let matched = layer(group, first)?;
    let input = group.slot(first.input(0)?, Element::Float)?;
    let (layers, reshape) = joined(group, matched, layer);
    let needs_matrix = group.nodes.iter().any(|&id| graph.nodes[id].op == "Gemm");
    Some(Kernel::Linear(Linear { input, needs_matrix, layers, reshape }))
}

/// MatMul(Cast(Equal(ids, keys)), weights), with one row of constant keys.
pub fn lookup(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node) = (group.graph, &group.graph.nodes[id]);
    // The engine makes a Gemm of a matrix's product and its bias.
    let is_plain_gemm = node.op == "Gemm"
        && node.version >= 7
        && ["transA", "transB"].iter().all(|flag| node.integer(flag).unwrap_or(0) == 0)
        && ["alpha", "beta"].iter().all(|factor| node.float(factor).unwrap_or(1.0) == 1.0);
    let matrix = node.input(1).filter(|_| node.op == "MatMul" || is_plain_gemm)?;
    let [depth @ 2..=usize::MAX, 1..=usize::MAX] = graph.weights(matrix)?[..] else { return None };
    let cast = group.take_maker(node.input(0)?, "Cast")?;
    let equal = group.take_maker(cast.input(0)?, "Equal").filter(|equal| equal.version >= 7)?;
    let is_row = |shape: Vec<usize>| shape.last() == Some(&depth) && shape.iter().product::<usize>() == depth;
    let mut sides = equal.inputs.iter().flatten().copied();
    let keys = sides.find(|&side| graph.values[side].is_constant && graph.sizes(side).is_some_and(is_row))?;
    let element = Some(graph.values[keys].element).filter(|it| matches!(it, Element::Int32 | Element::Int64))?;
    let (ids, keys) = (group.slot(equal.beside(keys)?, element)?, group.slot(keys, element)?);
    let (weights, mut chain, mut result) = (group.slot(matrix, Element::Float)?, Chain::default(), Term::Head);
    if let Some(addend) = node.input(2) {
        let addend = chain.term(group, addend, Element::Float)?;
        result = chain.sketch.call(Function::Add, &[result, addend]);
    }
    let (tail, _) = chain.ending_in(node.outputs[0], result).grow(group)?;
    Some(Kernel::Lookup(Lookup { ids, keys, weights, tail }))
}

/// Adds the small layers that follow the first, as `layer` matches them. One that reshapes is the last.
pub fn joined(
    group: &mut Group,
    (mut last, mut reshape, mut output): Matched,
    layer: fn(&mut Group, &Node) -> Option<Matched>,
) -> (Layers, Option<Reshape>) {
    let (graph, mut hidden, mut weights) = (group.graph, Vec::new(), last.depth * last.width);
    while reshape.is_none() && last.tail.is_closed(group.rank.unwrap_or(1)) && hidden.len() < MOST_JOINED_LAYERS {
        let next = group.attempt(|group| {
            let node = group.take_next(output, &graph.nodes[group.only_reader(output)?].op)?;
            layer(group, node).filter(|(next, ..)| {
                next.depth == last.width && weights + next.depth * next.width <= MOST_JOINED_WEIGHTS
            })
        });
        let Some((next, its_reshape, its_output)) = next else { break };
        weights += next.depth * next.width;
        hidden.push(std::mem::replace(&mut last, next));
        (reshape, output) = (its_reshape, its_output);
    }
    (Layers { hidden, last }, reshape)
}

fn layer(group: &mut Group, node: &Node) -> Option<Matched> {
    let (graph, flag) = (group.graph, |name| node.integer(name).is_some_and(|flag| flag != 0));
    if !(node.op == "MatMul" || node.op == "Gemm" && node.version >= 7 && !flag("transA")) {
        return None;
    }
    let (matrix, transposed, mut output) = (node.input(1)?, flag("transB"), node.outputs[0]);
    let [rows @ 1..=usize::MAX, columns @ 1..=usize::MAX] = graph.weights(matrix)?[..] else { return None };
    let (depth, width) = if transposed { (columns, rows) } else { (rows, columns) };
    let packing = Packing::new(group.target.level, group.target.format(depth, width), depth);
    // The engine takes a transposition into its product. Doing it first pays only if integers win the time back.
    if is_transposed(graph, node.input(0)?) && (packing.format == Format::Float || width < 256) {
        return None;
    }
    let weights = group.slot_as(matrix, Form::Packed { packing, transposed });

    let is_bias = |&value: &ValueId| graph.weights(value).is_some_and(|shape| shape == [width]);
    let [alpha, beta] = ["alpha", "beta"].map(|name| node.float(name).unwrap_or(1.0));
    let addend = node.input(2).filter(|_| beta != 0.0);
    if alpha != 1.0 || addend.is_some_and(|addend| beta != 1.0 || !is_bias(&addend)) {
        let mut chain = Chain::default();
        let mut result = scaled(&mut chain, Term::Head, alpha);
        if let Some(addend) = addend {
            let addend = chain.term(group, addend, Element::Float)?;
            let addend = scaled(&mut chain, addend, beta);
            result = chain.sketch.call(Function::Add, &[result, addend]);
        }
        let (tail, output) = chain.ending_in(output, result).grow(group)?;
        return Some((Layer { weights, bias: None, depth, width, packing, tail }, None, output));
    }
    let bias = addend.or_else(|| group.take_bias(&mut output, is_bias));
    let bias = bias.map(|bias| group.slot_as(bias, Form::Plain));

    // The engine passes over a whole tensor more quickly than a tail does over rows that are part of a vector.
    let tail = |group: &mut Group, value| Chain { shuns_tensors: width < 8, ..Chain::after(value) }.grow(group);
    // Some exports flatten the rows for Gemm, and put the activation after they are restored.
    let reshaped = group.attempt(|group| {
        let (reshape, reshaped) = group.take_reshape(output)?;
        tail(group, reshaped).filter(|&(_, end)| end != reshaped).map(|tail| (Some(reshape), tail))
    });
    let (reshape, (tail, output)) = reshaped.or_else(|| Some((None, tail(group, output)?)))?;
    Some((Layer { weights, bias, depth, width, packing, tail }, reshape, output))
}

/// Whether `value` is made by swapping the last two axes, and only for products. A convolution swaps them for free.
fn is_transposed(graph: &Graph, value: ValueId) -> bool {
    let swaps = |order: &[i64]| order.len() >= 2 && order[order.len() - 1] as usize == order.len() - 2;
    let mut readers = graph.values[value].readers.iter().take(8).map(|&reader| &*graph.nodes[reader].op);
    graph.producer(value).is_some_and(|node| node.op == "Transpose" && node.integers("perm").is_none_or(swaps))
        && readers.all(|op| op == "MatMul" || op == "Gemm")
        && !graph.values[graph.origin(value, &MOVES)].follows_convolution
}

fn scaled(chain: &mut Chain, term: Term, factor: f32) -> Term {
    if factor == 1.0 { term } else { chain.sketch.call(Function::Mul, &[term, Term::Constant(factor)]) }
}
