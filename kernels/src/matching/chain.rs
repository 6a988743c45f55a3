//! Elementwise operators, in any arrangement that ends in one value.

use std::f32::consts::FRAC_2_PI;

use super::{
    MOVES,
    graph::{Attribute, Element, Node, NodeId, ValueId},
    group::Group,
};
use crate::{
    math::Function::{self, *},
    ops::{Kernel, Program, Sketch, Term},
};

const MOST_NODES: usize = 32;

/// A chain while it is being matched.
#[derive(Clone, Default)]
pub struct Chain {
    pub sketch: Sketch,
    /// The graph's values that it has. The last is its result.
    pub terms: Vec<(ValueId, Term)>,
    /// Whether it stops before reading a tensor, other than a constant row.
    pub shuns_tensors: bool,
    /// Otherwise it shuns them after a costly function, which a larger tensor would have it repeat.
    pub ignores_cost: bool,
}

impl Chain {
    /// One that starts from `value`, which the group gives.
    pub fn after(value: ValueId) -> Self {
        Self::default().ending_in(value, Term::Head)
    }

    /// Says that `value` is `term`, and the result so far.
    pub fn ending_in(mut self, value: ValueId, term: Term) -> Self {
        self.terms.push((value, term));
        self
    }

    /// A value of the chain, or else an input of the kernel.
    pub fn term(&mut self, group: &mut Group, value: ValueId, element: Element) -> Option<Term> {
        let about = &group.graph.values[value];
        match (self.terms.iter().find(|it| it.0 == value), about.scalar) {
            _ if about.element != element || about.follows_convolution => None,
            (Some(&(_, term)), _) => Some(term),
            (_, Some(scalar)) => {
                self.sketch.least_rank = self.sketch.least_rank.max(group.graph.rank(value)?);
                Some(Term::Constant(scalar as f32))
            }
            _ if self.shuns_tensors && !(about.is_constant && group.graph.rank(value) <= Some(1)) => None,
            _ => group.slot(value, element).map(Term::Input),
        }
    }

    /// Adds as many of the nodes that follow as leave one value. Gives the program, and that value.
    pub fn grow(self, group: &mut Group) -> Option<(Program, ValueId)> {
        let first = self.terms.len() - 1;
        let (mut longer, mut wider, mut best) = (self.clone(), group.clone(), self);
        for _ in 0..MOST_NODES {
            let readers =
                longer.terms[first..].iter().flat_map(|it| group.graph.values[it.0].readers.iter().take(MOST_NODES));
            let next = readers.filter(|reader| !wider.nodes.contains(reader)).min().copied();
            if next.and_then(|next| wider.take(next)).and_then(|node| longer.add(&mut wider, node)).is_none() {
                break;
            } else if !longer.terms[first..longer.terms.len() - 1].iter().any(|it| wider.escapes(it.0)) {
                (best, *group) = (longer.clone(), wider.clone());
            }
        }
        best.terms.last().map(|&(value, term)| (best.sketch.finish(term), value))
    }

    fn add(&mut self, group: &mut Group, node: &Node) -> Option<()> {
        let result = self.lower(group, node)?;
        self.terms.push((node.outputs[0], result));
        self.shuns_tensors |= !self.ignores_cost && self.sketch.is_costly();
        Some(())
    }

    /// Writes an operator in terms of the few functions that there are.
    fn lower(&mut self, group: &mut Group, node: &Node) -> Option<Term> {
        let graph = group.graph;
        let mut input = |place| self.term(group, node.input(place)?, Element::Float);
        let plain = [("Add", Add), ("Sub", Sub), ("Mul", Mul), ("Div", Div), ("Max", Max), ("Min", Min)];
        if let Some(&(_, function)) = plain.iter().find(|it| it.0 == node.op) {
            // Before opset 7, operators broadcast by other rules.
            let terms = [input(0)?, input(1)?];
            return (node.version >= 7 && node.inputs.len() == 2).then(|| self.sketch.call(function, &terms));
        } else if node.op == "Where" {
            let (a, b) = (input(1)?, input(2)?);
            let test = self.term(group, node.input(0)?, Element::Bool)?;
            return Some(self.sketch.call(Where, &[test, a, b]));
        }
        let (mut x, number) = (input(0)?, Term::Constant);
        if node.op.starts_with("com.microsoft.") && node.input(1).is_some() {
            // The Gelus that the engine's own tools write may take a bias.
            let bias = input(1)?;
            x = self.sketch.call(Add, &[x, bias]);
        }
        let mut call = |function: Function, terms: &[Term]| self.sketch.call(function, terms);
        let is_tanh_gelu = node.op.ends_with("FastGelu")
            || matches!(node.attribute("approximate"), Some(Attribute::Text(text)) if text != b"none");
        Some(match &*node.op {
            "Clip" if node.version >= 11 => {
                let limit =
                    |place, default| node.input(place).map_or(Some(default), |it| Some(graph.number(it)? as f32));
                let [least, most] = [limit(1, f32::MIN)?, limit(2, f32::MAX)?];
                let above = call(Max, &[x, number(least)]);
                (least <= most).then(|| call(Min, &[above, number(most)]))?
            }
            "Abs" => call(Abs, &[x]),
            "Sqrt" => call(Sqrt, &[x]),
            "Erf" => call(Erf, &[x]),
            "Tanh" => call(Tanh, &[x]),
            "Sigmoid" => call(Sigmoid, &[x]),
            "Relu" => call(Max, &[x, number(0.0)]),
            "Neg" => call(Mul, &[x, number(-1.0)]),
            "Reciprocal" => call(Div, &[number(1.0), x]),
            "Pow" => match graph.values[node.input(1)?].scalar.zip(graph.rank(node.input(1)?))? {
                (exponent @ (2.0 | 3.0), rank) => {
                    let square = call(Mul, &[x, x]);
                    let power = if exponent == 2.0 { square } else { call(Mul, &[square, x]) };
                    self.sketch.least_rank = self.sketch.least_rank.max(rank);
                    power
                }
                _ => return None,
            },
            "LeakyRelu" => {
                let (above, below) = (call(Max, &[x, number(0.0)]), call(Min, &[x, number(0.0)]));
                let slope = node.float("alpha").or(Some(0.01)).filter(|slope| slope.is_finite())?;
                let leak = call(Mul, &[below, number(slope)]);
                call(Add, &[above, leak])
            }
            "Gelu" | "com.microsoft.FastGelu" if is_tanh_gelu => {
                // x (1 + tanh u) / 2 is x sigmoid 2u.
                let (square, twice) = (call(Mul, &[x, x]), 2.0 * FRAC_2_PI.sqrt());
                let curve = call(Mul, &[square, number(0.044715 * twice)]);
                let slope = call(Add, &[curve, number(twice)]);
                let inner = call(Mul, &[slope, x]);
                let gate = call(Sigmoid, &[inner]);
                call(Mul, &[x, gate])
            }
            "Gelu" | "com.microsoft.Gelu" | "com.microsoft.BiasGelu" => call(Gelu, &[x]),
            _ => return None,
        })
    }
}

/// A chain of two nodes or more that follows a claimed group, but could not be its tail.
pub fn alone(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node) = (group.graph, &group.graph.nodes[id]);
    let is_ours =
        |&&input: &&ValueId| graph.values[graph.origin(input, &MOVES)].producer.is_some_and(|it| group.claimed[it]);
    let head = *node.inputs.iter().flatten().find(is_ours)?;
    let (slot, mut chain) = (group.slot(head, Element::Float)?, Chain::after(head));
    chain.add(group, node)?;
    let (program, _) = chain.grow(group)?;
    (group.nodes.len() >= 2).then_some(Kernel::Elementwise(slot, program))
}
