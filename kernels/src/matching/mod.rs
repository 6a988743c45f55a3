//! Finds the groups of nodes that the kernels can run.
//!
//! A group has one output, and nothing outside it reads any other of its values. So fusing it loses no value and
//! makes no cycle. A matcher checks all that the graph settles: axes, constants and readers. Shapes are checked at the
//! run, where the kernels take whatever the operators do.

mod attention;
mod chain;
mod convolution;
pub mod graph;
mod group;
mod linear;
mod maps;
mod moves;
mod norm;
mod turning;
mod window;
mod worth;

use std::cmp::Reverse;

use graph::{Graph, NodeId};
pub use group::{Form, Input, Plan};

use self::group::Group;
use crate::{Target, ops::Kernel};

/// The operators without one of which nothing is claimed.
pub const ANCHORS: [&str; 5] = ["MatMul", "Gemm", "Attention", "Conv", "ConvTranspose"];
/// All that a group may hold.
pub fn operators() -> impl Iterator<Item = &'static str> {
    #[rustfmt::skip]
    const OTHERS: &[&str] = &[
        "Softmax", "IsNaN", "Equal", "Cast", "Reshape", "Transpose", "Unsqueeze", "Squeeze", "Expand", "Slice", "Concat", "Pad",
        "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "ReduceMean", "ReduceMax", "Resize",
        "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool",
    ];
    [&ANCHORS, chain::OPERATORS, OTHERS].into_iter().flatten().copied()
}

/// Operators that only move their first input's elements.
const MOVES: [&str; 8] = ["Reshape", "Transpose", "Unsqueeze", "Squeeze", "Expand", "Slice", "Split", "Concat"];

/// Tries a group that starts at a node.
type Matcher = fn(&mut Group, NodeId) -> Option<Kernel>;

pub fn plans(graph: &Graph, target: Target) -> Vec<Plan> {
    // The engine fuses these in its own way, and they turn a difference in rounding into a whole step.
    let is_quantized =
        |op: &str| ["uantize", "Quant", "Integer", "NBits", "Bnb4", "QLinear"].iter().any(|it| op.contains(it));
    if graph.nodes.is_empty() || graph.nodes.iter().any(|node| is_quantized(&node.op)) {
        return Vec::new();
    }
    let (claimed, turned) = (unneeded(graph), vec![false; graph.nodes.len()]);
    let mut claims = Claims { graph, target, claimed, turned, plans: Vec::new() };
    // The order matters: each leaves the later ones the elementwise nodes that are not its own.
    let matchers: [Matcher; 5] = [attention::spelt_out, attention::operator, norm::any, linear::lookup, linear::any];
    matchers.into_iter().for_each(|matcher| claims.try_everywhere(matcher));
    claims.add_maps();
    claims.try_everywhere(chain::alone);
    claims.keep_affordable();
    claims.settle_maps();
    if !pay(graph, &claims.plans) {
        return Vec::new();
    }
    claims.plans
}

/// The plans so far.
struct Claims<'a> {
    graph: &'a Graph,
    target: Target,
    /// For each node, whether it is taken, and whether by a kernel on feature maps.
    claimed: Vec<bool>,
    turned: Vec<bool>,
    plans: Vec<Plan>,
}

impl Claims<'_> {
    fn try_everywhere(&mut self, matcher: Matcher) {
        (0..self.graph.nodes.len()).for_each(|node| self.try_group(node, matcher, None));
    }

    /// With a `rank`, the group is one on feature maps.
    fn try_group(&mut self, node: NodeId, matcher: Matcher, rank: Option<usize>) {
        let mut group = Group::new(self.graph, &self.claimed, self.target, rank);
        if let Some(plan) = group.take(node).and_then(|_| matcher(&mut group, node)).and_then(|it| group.finish(it)) {
            self.mark(&plan, true);
            self.plans.push(plan);
        }
    }

    fn mark(&mut self, plan: &Plan, is_kept: bool) {
        for &node in &plan.nodes {
            (self.claimed[node], self.turned[node]) = (true, is_kept && plan.is_turned());
        }
    }

    /// The engine walks the whole graph for each group that it fuses. This keeps the groups with the most weights or
    /// pixels, and as many as leave the time of a load in proportion to the model: a step takes about as long as
    /// loading 64 weights.
    fn keep_affordable(&mut self) {
        const FREE_STEPS: usize = 500_000;
        let weights = |plan: &Plan| plan.weights(self.graph);
        let most = (FREE_STEPS + self.plans.iter().map(weights).sum::<usize>() / 64) / self.graph.nodes.len();
        if self.plans.len() > most {
            self.plans.sort_by_cached_key(|plan| Reverse((weights(plan), self.graph.area(plan.output).to_bits())));
            self.plans.split_off(most).iter().for_each(|plan| self.mark(plan, false));
        }
    }
}

/// Norms by themselves gain nothing, and nor do a few small products in a graph of something else.
fn pay(graph: &Graph, plans: &[Plan]) -> bool {
    const FEW_WEIGHTS: usize = 1 << 18;
    let is_much = 4 * plans.iter().map(|plan| plan.nodes.len()).sum::<usize>() + 16 >= graph.nodes.len();
    let weights: usize = plans.iter().map(|plan| plan.weights(graph)).sum();
    plans.iter().any(|plan| matches!(plan.kernel, Kernel::Attention(_) | Kernel::Lookup(_) | Kernel::Turned(_)))
        || weights > if is_much { 0 } else { FEW_WEIGHTS }
}

/// The nodes that no output depends on. They are left out, so that their place in the order cannot change a group.
fn unneeded(graph: &Graph) -> Vec<bool> {
    let mut unneeded = vec![true; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let mut outputs = node.outputs.iter().map(|&output| &graph.values[output]);
        unneeded[id] = !outputs.any(|it| it.is_output || it.readers.iter().any(|&reader| !unneeded[reader]));
    }
    unneeded
}
