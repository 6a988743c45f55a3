//! Finds the groups of nodes that the kernels can run.
//!
//! A group has one output, and nothing outside it reads any other of its values. So fusing it loses no value and
//! makes no cycle. A matcher checks all that the graph settles: axes, constants and readers. Shapes are checked at the
//! run, where the kernels take whatever the operators do.

mod attention;
mod chain;
pub mod graph;
mod group;
mod linear;
mod norm;

use graph::{Graph, NodeId};
pub use group::{Form, Input, Plan};

use self::group::Group;
use crate::{Target, ops::Kernel};

/// The operators without one of which nothing is claimed.
pub const ANCHORS: [&str; 3] = ["MatMul", "Gemm", "Attention"];
/// All that a group may hold.
#[rustfmt::skip]
pub const OPERATORS: [&str; 35] = [
    "MatMul", "Gemm", "Attention", "Softmax", "IsNaN", "Reshape", "Transpose", "Unsqueeze", "Expand",
    "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "ReduceMean",
    "Add", "Sub", "Mul", "Div", "Max", "Min", "Where", "Clip", "Abs", "Sqrt", "Neg", "Reciprocal", "Pow",
    "Erf", "Tanh", "Sigmoid", "Relu", "LeakyRelu", "Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu",
];
/// Operators that only move their first input's elements.
const MOVES: [&str; 8] = ["Reshape", "Transpose", "Unsqueeze", "Squeeze", "Expand", "Slice", "Split", "Concat"];

/// Tries a group that starts at a node.
type Matcher = fn(&mut Group, NodeId) -> Option<Kernel>;

pub fn plans(graph: &Graph, target: Target) -> Vec<Plan> {
    // The engine fuses these in its own way, and they turn a difference in rounding into a whole step.
    let is_quantized =
        |op: &str| ["uantize", "Quant", "Integer", "NBits", "Bnb4", "QLinear"].iter().any(|it| op.contains(it));
    if graph.nodes.iter().any(|node| is_quantized(&node.op)) {
        return Vec::new();
    }
    let (mut claimed, mut plans) = (unneeded(graph), Vec::new());
    // The order matters: each leaves the later ones the elementwise nodes that are not its own.
    let matchers: [Matcher; 5] = [attention::spelt_out, attention::operator, norm::any, linear::any, chain::alone];
    for matcher in matchers {
        for node in 0..graph.nodes.len() {
            let mut group = Group::new(graph, &claimed, target);
            if let Some(plan) = group.take(node).and_then(|_| matcher(&mut group, node)).and_then(|it| group.finish(it))
            {
                plan.nodes.iter().for_each(|&node| claimed[node] = true);
                plans.push(plan);
            }
        }
    }
    if pay(graph, &plans) { affordable(graph, plans) } else { Vec::new() }
}

fn weights(graph: &Graph, plan: &Plan) -> usize {
    let packed = plan.inputs.iter().filter(|input| matches!(input.form, Form::Packed { .. }));
    packed.filter_map(|input| graph.sizes(input.value)).map(|sizes| sizes.iter().product::<usize>()).sum()
}

/// Norms by themselves gain nothing, and nor do a few small products in a graph of something else.
fn pay(graph: &Graph, plans: &[Plan]) -> bool {
    const FEW_WEIGHTS: usize = 1 << 18;
    let is_much = 4 * plans.iter().map(|plan| plan.nodes.len()).sum::<usize>() + 16 >= graph.nodes.len();
    let weights: usize = plans.iter().map(|plan| weights(graph, plan)).sum();
    plans.iter().any(|plan| matches!(plan.kernel, Kernel::Attention(_)))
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

/// The engine walks the whole graph for each group that it fuses. This keeps the groups with the most weights, and as
/// many as leave the time of a load in proportion to the model: a step takes about as long as loading 64 weights.
fn affordable(graph: &Graph, mut plans: Vec<Plan>) -> Vec<Plan> {
    const FREE_STEPS: usize = 500_000;
    let weights = |plan: &Plan| weights(graph, plan);
    let most = (FREE_STEPS + plans.iter().map(weights).sum::<usize>() / 64) / graph.nodes.len();
    if plans.len() > most {
        plans.sort_by_cached_key(|plan| std::cmp::Reverse(weights(plan)));
        plans.truncate(most);
    }
    plans
}
