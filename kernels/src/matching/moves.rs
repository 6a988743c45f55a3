//! Nodes that only move or scale a value, which a kernel takes into the way that it reads or writes.

use super::{
    graph::{Element, Graph, Node, ValueId},
    group::Group,
};
use crate::ops::{Shape, Step};

const MOST_STEPS: usize = 12;

pub fn order(transpose: &Node) -> Option<Shape> {
    let order: Shape = transpose.integers("perm")?.iter().map(|&axis| axis.try_into().ok()).collect::<Option<_>>()?;
    (order.len() <= 16 && (0..order.len()).all(|axis| order.contains(&axis))).then_some(order)
}

/// Adds the nodes before `value`, as far back as nothing else reads them. Gives them, and the value that they start from.
pub fn before(group: &mut Group, mut value: ValueId) -> (Vec<Step>, ValueId) {
    let mut steps = Vec::new();
    let step_to = |group: &mut Group, value: ValueId| {
        // Attention may read a value twice, as its keys and its values. A map is read through one slot.
        let is_own = if group.rank.is_some() { !group.escapes(value) } else { group.only_reader(value).is_some() };
        let node = group.take(group.graph.values[value].producer.filter(|_| is_own)?)?;
        step(group, node)
    };
    while let Some((step, before)) = group.attempt(|group| step_to(group, value).filter(|_| steps.len() < MOST_STEPS)) {
        steps.insert(0, step);
        value = before;
    }
    (steps, value)
}

/// Adds the nodes after `value` that move all of it.
pub fn after(group: &mut Group, mut value: ValueId) -> Vec<Step> {
    let mut step_from = |group: &mut Group| {
        let node = group.take(group.only_reader(value)?)?;
        let (step, _) =
            step(group, node).filter(|it| it.1 == value && !matches!(it.0, Step::Slice(..) | Step::Expand(_)))?;
        value = node.outputs[0];
        Some(step)
    };
    std::iter::from_fn(|| group.attempt(&mut step_from)).take(MOST_STEPS).collect()
}

fn has_one_element(graph: &Graph, value: ValueId) -> bool {
    graph.sizes(value).is_some_and(|sizes| sizes.iter().all(|&size| size == 1))
}

/// What a node does, and to which value.
pub fn step(group: &mut Group, node: &Node) -> Option<(Step, ValueId)> {
    let (graph, first, second) = (group.graph, node.input(0)?, node.input(1));
    let axis = || if let [axis] = graph.listed(node, "axes", 1)?[..] { Some(axis) } else { None };
    let step = match &*node.op {
        "Reshape" => Step::Reshape(group.reshape(node)?),
        "Transpose" => Step::Transpose(order(node)?),
        "Expand" => Step::Expand(group.slot(second?, Element::Int64)?),
        "Unsqueeze" => Step::Unsqueeze(axis()?),
        "Squeeze" => Step::Squeeze(axis()?),
        "Slice" => {
            let axes = graph.integers(node.input(3)?)?;
            let skips = |steps| graph.integers(steps).is_none_or(|steps| steps != vec![1; axes.len()]);
            let ends = [group.slot(second?, Element::Int64)?, group.slot(node.input(2)?, Element::Int64)?];
            (!node.input(4).is_some_and(skips)).then(|| Step::Slice(ends, axes.into()))?
        }
        // Only attention has a use for a factor.
        _ if group.rank.is_some() => return None,
        "Mul" if has_one_element(graph, second?) => Step::Multiply(group.slot(second?, Element::Float)?),
        "Mul" if has_one_element(graph, first) => {
            return Some((Step::Multiply(group.slot(first, Element::Float)?), second?));
        }
        "Div" if has_one_element(graph, second?) => Step::Divide(group.slot(second?, Element::Float)?),
        _ => return None,
    };
    Some((step, first))
}
