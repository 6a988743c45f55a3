//! Elementwise operators, in any arrangement that ends in one value.

use std::f32::consts::FRAC_2_PI;

use super::{
    MOVES,
    graph::{Element, Node, NodeId, ValueId},
    group::{Form, Group},
};
use crate::{
    math::Function::{self, *},
    ops::{BatchNorm, Kernel, Program, Sketch, Term},
};

const MOST_NODES: usize = 32;

#[rustfmt::skip]
pub const OPERATORS: &[&str] = &[
    "Add", "Sub", "Mul", "Div", "Max", "Min", "Where", "Clip", "Abs", "Sqrt", "Neg", "Reciprocal", "Pow", "BatchNormalization",
    "Erf", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Relu", "LeakyRelu", "PRelu",
    "Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu",
];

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
    /// Whether it reads no tensor at all.
    pub is_closed: bool,
    /// A value of its own, if it takes in the chains that lead to others of that size.
    pub sample: Option<ValueId>,
}

impl Chain {
    /// One that starts from `value`, which the group gives.
    pub fn after(value: ValueId) -> Self {
        Self::default().ending_in(value, Term::Head)
    }

    /// Takes the elementwise nodes that make a map for one reader, if there are any.
    pub fn leading_to(group: &mut Group, value: ValueId) -> Option<Program> {
        let mut chain = Self { sample: Some(value), ..Self::default() };
        let is_known = group.graph.rank(value) == group.rank && group.graph.is_float(value);
        group.attempt(|group| chain.pull(group, value).filter(|_| is_known)).map(|result| chain.sketch.finish(result))
    }

    /// Says that `value` is `term`, and the result so far.
    pub fn ending_in(mut self, value: ValueId, term: Term) -> Self {
        self.terms.push((value, term));
        self
    }

    /// A value of the chain, or else an input of the kernel.
    pub fn term(&mut self, group: &mut Group, value: ValueId, element: Element) -> Option<Term> {
        let (about, rank) = (&group.graph.values[value], group.graph.rank(value));
        let is_map = group.rank.is_some();
        // A larger tensor would have the chain repeated for each pixel.
        let is_pooled = self.terms.first().is_some_and(|it| group.graph.area(it.0) == 0.0);
        match (self.terms.iter().find(|it| it.0 == value), about.scalar) {
            _ if about.element != element || about.follows_convolution && !is_map => None,
            (Some(&(_, term)), _) => Some(term),
            _ if is_map && (rank.is_none() || rank > group.rank) => None,
            (_, Some(scalar)) => {
                self.sketch.least_rank = self.sketch.least_rank.max(rank?);
                Some(Term::Constant(scalar as f32))
            }
            _ if element == Element::Float
                && self.sample.is_some_and(|sample| group.graph.look_alike(sample, value)) =>
            {
                group.attempt(|group| self.pull(group, value)).or_else(|| group.map(value).map(Term::Input))
            }
            _ if self.is_closed || is_map && element != Element::Float => None,
            _ if is_map => (!is_pooled || group.graph.area(value) == 0.0).then(|| group.map(value))?.map(Term::Input),
            _ if self.shuns_tensors && !(about.is_constant && rank <= Some(1)) => None,
            _ => group.slot(value, element).map(Term::Input),
        }
    }

    /// Adds the elementwise node that makes `value` for this chain alone.
    fn pull(&mut self, group: &mut Group, value: ValueId) -> Option<Term> {
        let maker = group.only_reader(value).and(group.graph.values[value].producer);
        let node = group.take(maker.filter(|_| group.nodes.len() < MOST_NODES)?)?;
        self.lower(group, node)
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
        let graph = OPERATORS.contains(&&*node.op).then_some(group.graph)?;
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
            let bias = self.term(group, node.input(1)?, Element::Float)?;
            x = self.sketch.call(Add, &[x, bias]);
        }
        if node.op == "PRelu" && node.version >= 7 {
            let slope = self.term(group, node.input(1)?, Element::Float)?;
            return Some(self.sketch.call(Leaky, &[x, slope]));
        } else if node.op == "BatchNormalization" {
            let [factor, addend] = batch_norm(group, node).filter(|_| !self.is_closed)?;
            return Some(self.sketch.call(Line, &[x, factor, addend]));
        }
        let mut call = |function: Function, terms: &[Term]| self.sketch.call(function, terms);
        let is_tanh_gelu =
            node.op.ends_with("FastGelu") || node.text("approximate").is_some_and(|text| text != b"none");
        Some(match &*node.op {
            "Clip" if node.version >= 11 => {
                let limit =
                    |place, default| node.input(place).map_or(Some(default), |it| Some(graph.number(it)? as f32));
                let [least, most] = [limit(1, f32::MIN)?, limit(2, f32::MAX)?];
                (least <= most).then(|| call(Clamp, &[x, number(least), number(most)]))?
            }
            "Abs" => call(Abs, &[x]),
            "Sqrt" => call(Sqrt, &[x]),
            "Erf" => call(Erf, &[x]),
            "Tanh" => call(Tanh, &[x]),
            "Sigmoid" => call(Sigmoid, &[x]),
            "Relu" => call(Clamp, &[x, number(0.0), number(f32::INFINITY)]),
            "HardSwish" => call(Gate, &[x, number(1.0 / 6.0), number(0.5)]),
            "HardSigmoid" => {
                call(Ramp, &[x, number(node.float("alpha").unwrap_or(0.2)), number(node.float("beta").unwrap_or(0.5))])
            }
            "Neg" => call(Mul, &[x, number(-1.0)]),
            "Reciprocal" => call(Div, &[number(1.0), x]),
            "Pow" => match graph.values[node.input(1)?].scalar.zip(graph.rank(node.input(1)?))? {
                (exponent @ (2.0 | 3.0), rank) if group.rank.is_none_or(|most| rank <= most) => {
                    let square = call(Mul, &[x, x]);
                    let power = if exponent == 2.0 { square } else { call(Mul, &[square, x]) };
                    self.sketch.least_rank = self.sketch.least_rank.max(rank);
                    power
                }
                _ => return None,
            },
            "LeakyRelu" => call(Leaky, &[x, number(node.float("alpha").unwrap_or(0.01))]),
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

/// Its factor and its addend for each of a map's channels.
fn batch_norm(group: &mut Group, node: &Node) -> Option<[Term; 2]> {
    let (graph, values) = (group.graph, [node.input(1)?, node.input(2)?, node.input(3)?, node.input(4)?]);
    let shape = graph.weights(values[0]).filter(|shape| shape.len() == 1)?;
    let is_plain = group.rank.is_some()
        && graph.rank(node.input(0)?) == group.rank
        && node.integer("training_mode").unwrap_or(0) == 0
        && node.integer("spatial").unwrap_or(1) == 1
        && values.iter().all(|&value| graph.weights(value).as_ref() == Some(&shape));
    let slots = is_plain.then(|| values.map(|value| group.slot_as(value, Form::Plain)))?;
    group.norms.push(BatchNorm { slots, epsilon: node.float("epsilon").unwrap_or(1e-5) });
    Some([slots[0], slots[1]].map(Term::Input))
}

/// A chain that follows a claimed group, but could not be its tail. It has two nodes or more, unless it keeps a map turned.
pub fn alone(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node) = (group.graph, &group.graph.nodes[id]);
    let is_ours =
        |&input: &ValueId| graph.values[graph.origin(input, &MOVES)].producer.is_some_and(|it| group.claimed[it]);
    let ours = node.inputs.iter().flatten().copied().filter(is_ours);
    let head = ours
        .filter(|&it| group.rank.is_none() || graph.rank(it) == group.rank)
        .min_by_key(|&it| graph.area(it) == 0.0)?;
    let mut chain = Chain { sample: Some(head), ..Chain::default() }.ending_in(head, Term::Input(group.map(head)?));
    chain.add(group, node)?;
    let (program, _) = chain.grow(group)?;
    (group.nodes.len() >= 2 || group.rank.is_some()).then_some(Kernel::Elementwise(program))
}
