//! A group of nodes while it is being matched.

use smallvec::SmallVec;

use super::{
    graph::{Element, Graph, Node, NodeId, ValueId},
    operators,
};
use crate::{
    Target,
    math::{Filter, Packing},
    ops::{BatchNorm, Kernel, Reshape, Slot, Step},
};

/// How a kernel wants an input.
#[derive(Debug, Clone, Copy)]
pub enum Form {
    Plain,
    /// A constant matrix, as panels. Any further axes count among its columns.
    Packed {
        packing: Packing,
        transposed: bool,
    },
    /// A convolution's constant weights.
    Filter(Packing, Filter),
    /// A tensor that the kernel sees turned.
    Map,
}

#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub value: ValueId,
    pub form: Form,
}

/// A group that has matched.
#[derive(Debug)]
pub struct Plan {
    /// The node that the match started from, and then the others.
    pub nodes: Vec<NodeId>,
    pub output: ValueId,
    pub inputs: Vec<Input>,
    pub kernel: Kernel,
}

#[derive(Clone)]
pub struct Group<'a> {
    pub graph: &'a Graph,
    pub target: Target,
    pub claimed: &'a [bool],
    pub nodes: SmallVec<NodeId, 8>,
    pub inputs: Vec<Input>,
    /// That of its feature maps, if it works on those.
    pub rank: Option<usize>,
    pub norms: Vec<BatchNorm>,
    /// Moves that its kernel leaves to the reading of a map.
    pub steps: Vec<(Slot, Step)>,
}

impl<'a> Group<'a> {
    pub fn new(graph: &'a Graph, claimed: &'a [bool], target: Target, rank: Option<usize>) -> Self {
        let (nodes, inputs, norms, steps) = Default::default();
        Self { graph, target, claimed, nodes, inputs, rank, norms, steps }
    }

    /// Adds a node that is free and has one output.
    pub fn take(&mut self, id: NodeId) -> Option<&'a Node> {
        let node = &self.graph.nodes[id];
        (!self.claimed[id] && !self.nodes.contains(&id) && node.outputs.len() == 1)
            .then(|| self.nodes.push(id))
            .map(|()| node)
    }

    /// The node that reads `value`, if nothing else needs it.
    pub fn only_reader(&self, value: ValueId) -> Option<NodeId> {
        let value = &self.graph.values[value];
        if let (&[reader], false) = (&value.readers[..], value.is_output) { Some(reader) } else { None }
    }

    /// Adds the only reader of `value`, if it is an `op` and has `value` for its first input.
    pub fn take_next(&mut self, value: ValueId, op: &str) -> Option<&'a Node> {
        let reads_it = |&id: &NodeId| self.graph.nodes[id].op == op && self.graph.nodes[id].input(0) == Some(value);
        self.take(self.only_reader(value).filter(reads_it)?)
    }

    /// Adds the node that makes `value`, if it is an `op` and `value` has one reader.
    pub fn take_maker(&mut self, value: ValueId, op: &str) -> Option<&'a Node> {
        let maker = self.only_reader(value).and(self.graph.values[value].producer);
        self.take(maker.filter(|&id| self.graph.nodes[id].op == op)?)
    }

    /// Adds the first `op` that reads `value`, and is not in the group yet. Other readers are for [`Self::finish`].
    pub fn take_reader(&mut self, value: ValueId, op: &str) -> Option<&'a Node> {
        // No pattern reads a value more often, and the limit keeps the matching linear.
        let mut readers = self.graph.values[value].readers.iter().take(8);
        self.take(*readers.find(|&id| self.graph.nodes[*id].op == op && !self.nodes.contains(id))?)
    }

    /// Tries `matcher`, and leaves the group as it was if that fails.
    pub fn attempt<T>(&mut self, matcher: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = (self.nodes.len(), self.inputs.len(), self.norms.len());
        let matched = matcher(self);
        if matched.is_none() {
            self.nodes.truncate(before.0);
            self.inputs.truncate(before.1);
            self.norms.truncate(before.2);
        }
        matched
    }

    /// Makes `value` an input of the kernel, if it has this element type.
    pub fn slot(&mut self, value: ValueId, element: Element) -> Option<Slot> {
        let known = self.inputs.iter().position(|input| input.value == value && matches!(input.form, Form::Plain));
        (self.graph.values[value].element == element).then(|| known.unwrap_or_else(|| self.slot_as(value, Form::Plain)))
    }

    /// The same for floats, which are a feature map if the group works on those.
    pub fn map(&mut self, value: ValueId) -> Option<Slot> {
        if self.rank.is_none() {
            return self.slot(value, Element::Float);
        }
        let known = self.inputs.iter().position(|input| input.value == value && matches!(input.form, Form::Map));
        self.graph.is_float(value).then(|| known.unwrap_or_else(|| self.slot_as(value, Form::Map)))
    }

    /// Whether this is the axis that the group's kernel sees last.
    pub fn is_last_axis(&self, value: ValueId, axis: i64) -> bool {
        self.rank.map_or(self.graph.is_last_axis(value, axis), |rank| axis == 1 || axis == 1 - rank as i64)
    }

    pub fn slot_as(&mut self, value: ValueId, form: Form) -> Slot {
        self.inputs.push(Input { value, form });
        self.inputs.len() - 1
    }

    pub fn reshape(&mut self, node: &Node) -> Option<Reshape> {
        Some(Reshape {
            sizes: self.slot(node.input(1)?, Element::Int64)?,
            allows_zero: node.integer("allowzero") == Some(1),
        })
    }

    /// Adds the Add that alone reads `value`, if its other input is a bias. Gives that, and moves `value` on.
    pub fn take_bias(&mut self, value: &mut ValueId, is_bias: impl Fn(&ValueId) -> bool) -> Option<ValueId> {
        let nodes = &self.graph.nodes;
        let id = self.only_reader(*value).filter(|&id| nodes[id].op == "Add" && nodes[id].version >= 7)?;
        let bias = nodes[id].beside(*value).filter(is_bias)?;
        *value = self.take(id)?.outputs[0];
        Some(bias)
    }

    /// Adds the Reshape that alone reads `value`. Gives it, and its output.
    pub fn take_reshape(&mut self, value: ValueId) -> Option<(Reshape, ValueId)> {
        self.attempt(|group| {
            group.take_next(value, "Reshape").and_then(|node| Some((group.reshape(node)?, node.outputs[0])))
        })
    }

    /// Whether `value` is needed outside the group.
    pub fn escapes(&self, value: ValueId) -> bool {
        let value = &self.graph.values[value];
        value.is_output || value.readers.iter().any(|reader| !self.nodes.contains(reader))
    }

    /// Holds every matcher to the rule: only the last value leaves the group, and every input comes from outside it.
    pub fn finish(mut self, kernel: Kernel) -> Option<Plan> {
        let kernel = if let Some(rank) = self.rank { self.turn(kernel, rank) } else { kernel };
        let first = self.nodes[0];
        self.nodes.sort_unstable();
        let (last, inner) = self.nodes.split_last()?;
        let output = |id: &NodeId| self.graph.nodes[*id].outputs[0];
        let is_made_here =
            |input: &Input| self.graph.values[input.value].producer.is_some_and(|id| self.nodes.contains(&id));
        let is_listed = self.nodes.iter().all(|&id| operators().any(|op| op == self.graph.nodes[id].op));
        let is_closed =
            is_listed && !inner.iter().any(|id| self.escapes(output(id))) && !self.inputs.iter().any(is_made_here);
        let (output, others) = (output(last), self.nodes.iter().copied().filter(|&id| id != first));
        (is_closed && self.escapes(output) && self.graph.is_float(output)).then(|| Plan {
            nodes: [first].into_iter().chain(others).collect(),
            output,
            inputs: self.inputs,
            kernel,
        })
    }
}
