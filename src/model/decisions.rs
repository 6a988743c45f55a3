//! Finds where a graph turns floats into a decision: a label, a rank, a threshold or a maximum.
//!
//! A decision seldom changes when its floats do, so comparing two of them says little about whether two runs agree.

use std::collections::{HashMap, HashSet};

use super::{
    Model,
    mixing::settled_values,
    proto::{self, Graph, Name, Node, text},
};
use crate::Element;

/// Operators whose results are a step function of their inputs.
const STEPS: &str = "Binarizer Ceil Floor Greater GreaterOrEqual Less LessOrEqual Round Sign \
    TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor";
/// Those that say where along an axis the extremes are.
const RANKS: &str = "ArgMax ArgMin Hardmax TopK";
/// Those that give the extremes themselves, which padding changes only now and then.
const EXTREMES: &str = "GlobalMaxPool ReduceMax ReduceMin";
/// Those that give a label, and then its scores.
const CLASSIFIERS: &str = "LinearClassifier SVMClassifier";
/// Tests that exports use to find masks.
const MASK_TESTS: &str = "Equal IsInf IsNaN";
/// Those that move elements or work on each by itself. All of `ai.onnx.ml` counts too, since it works row by row.
const PLAIN: &str = "Abs Add And Cast CastLike Clip Concat ConstantOfShape Div Exp Expand Flatten Gather \
    GatherElements GatherND Identity Log Max Min Mod Mul Neg Not OneHot Or Pad Pow Range Reciprocal Relu Reshape \
    ScatterElements ScatterND Sigmoid Slice Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where Xor";
/// Those whose result has their input's shape, and shows a change in it.
const REVEALING: &str = "Cast Identity LogSoftmax Normalizer Softmax ZipMap";

pub(crate) struct Decision {
    /// The value that it is made from, and an output that shows that value, if one does.
    pub floats: String,
    pub shown_by: Option<String>,
    /// The axes that it chooses along, where an empty list is all of them. `None` if it takes each element by itself.
    pub along: Option<Vec<i64>>,
}

#[derive(Default)]
pub(crate) struct Decisions {
    pub found: Vec<Decision>,
    /// Why there may be others, whose floats cannot be reached.
    pub out_of_reach: Option<String>,
    /// The outputs that are computed from many elements, with no decision after that.
    pub smooth_outputs: HashSet<String>,
}

/// What is known of a value that depends on the caller's data.
#[derive(Clone, Copy, Default)]
struct Nature {
    /// It comes from float inputs or from weights, and not only from ids and masks.
    real: bool,
    /// Each element comes from many, so padding or other rows may have had a part in it.
    combined: bool,
}

fn is(node: &Node, list: &str) -> bool {
    list.split(' ').any(|op| op.as_bytes() == node.op_type)
}

fn is_float(element: Option<Element>) -> bool {
    matches!(element, Some(Element::Float16 | Element::Bfloat16 | Element::Float32 | Element::Float64))
}

fn drops_fractions(node: &Node) -> bool {
    let target = node.attribute("to").and_then(|to| Element::from_onnx_code(to.int? as i32));
    node.op_type == b"Cast" && !is_float(target)
}

impl Model {
    /// The decisions whose floats other rows could change, and with `pads`, those that padding could.
    pub(crate) fn decisions(&self, pads: bool) -> Decisions {
        let Some((structure, graph)) = self.structure().and_then(|it| Some((it, &**it.graph.as_ref()?))) else {
            return Decisions::default();
        };
        let producers = graph.nodes().flat_map(|node| node.outputs.iter().map(move |name| (name, node)));
        let producers: HashMap<_, _> = producers.filter(|(name, _)| !name.is_empty()).collect();
        let (shown, constants) = (shown_values(graph, &producers), structure.named_tensors().collect());
        let stabilized = stabilized_values(graph, &producers);
        let of_input = |input: &proto::ValueInfo| is_float(input.value_type().element());
        let inputs = graph.fed_inputs().into_iter();
        let mut natures: HashMap<_, _> =
            inputs.map(|input| (&input.name, Nature { real: of_input(input), ..Nature::default() })).collect();
        let mut decisions = Decisions::default();

        for node in in_order(graph, &producers) {
            let data: Vec<_> = node.all_inputs().into_iter().filter_map(|it| Some((it, *natures.get(it)?))).collect();
            if data.is_empty() || is(node, "Shape Size") {
                continue;
            }
            let any = |has: fn(&Nature) -> bool| data.iter().any(|(_, nature)| has(nature));
            let (real, combined) = (any(|it| it.real), any(|it| it.combined));
            let is_reduction = node.op_type.starts_with(b"Reduce");
            let is_step = is(node, STEPS) || drops_fractions(node);
            let mut note = |floats: &Name, along: Option<Vec<i64>>| {
                let shown_by = shown.get(floats).map(|output| text(output));
                decisions.found.push(Decision { floats: text(floats), shown_by, along });
            };
            if is_step {
                data.iter().filter(|(_, it)| it.real && it.combined).for_each(|(name, _)| note(name, None));
            } else if is(node, CLASSIFIERS) && combined {
                note(node.outputs.get(1).filter(|scores| !scores.is_empty()).unwrap_or(data[0].0), None);
            } else if real && is(node, RANKS) && (combined || pads) {
                let usual = if node.op_type.starts_with(b"Arg") { 0 } else { -1 };
                note(data[0].0, Some(vec![node.attribute("axis").and_then(|axis| axis.int).unwrap_or(usual)]));
            } else if real && pads && is(node, EXTREMES) && !stabilized.contains(data[0].0) {
                note(data[0].0, Some(self.reduced_axes(node, &constants).unwrap_or_default()));
            }

            let nature = if is(node, MASK_TESTS) {
                Nature::default()
            } else if is_step || is(node, CLASSIFIERS) || is(node, RANKS) {
                Nature { real, combined: false }
            } else if is(node, PLAIN) || node.domain == b"ai.onnx.ml" {
                let is_lookup = node.op_type == b"Gather" && node.inputs.first() != Some(data[0].0);
                Nature { real: real || is_lookup, combined }
            } else {
                Nature { real: real || !is_reduction && node.op_type != b"CumSum", combined: true }
            };
            natures.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name, nature)));
        }

        for output in graph.outputs.iter().filter(|it| natures.get(&it.name).is_some_and(|it| it.real && it.combined)) {
            let (name, element) = (text(&output.name), output.value_type().element());
            if element.is_some() && !is_float(element) {
                decisions.out_of_reach = Some(format!("output {name:?} comes from floats that cannot be found"));
            }
            decisions.smooth_outputs.insert(name);
        }
        decisions.out_of_reach = decision_in_a_body(structure, graph).or(decisions.out_of_reach);
        decisions
    }
}

/// A value inside a subgraph or a function cannot be made an output.
fn decision_in_a_body(structure: &proto::Model, graph: &Graph) -> Option<String> {
    let settled = settled_values(structure);
    let mut inner = structure.all_nodes().into_iter().skip(graph.nodes.len());
    let node = inner.find(|node| {
        [RANKS, EXTREMES, CLASSIFIERS].iter().any(|list| is(node, list))
            && !node.outputs.iter().all(|name| settled.contains(name))
    })?;
    Some(format!("the operator {:?} is in a subgraph or a function", text(&node.op_type)))
}

/// The values of a softmax that is spelt out. Their maximum is taken only to be subtracted, and so decides nothing.
fn stabilized_values<'a>(graph: &'a Graph, producers: &HashMap<&Name, &'a Node>) -> HashSet<&'a Name> {
    let shifted = graph.nodes().filter(|node| is(node, "Exp")).filter_map(|node| producers.get(node.inputs.first()?));
    shifted.filter(|node| is(node, "Sub")).filter_map(|node| node.inputs.first()).collect()
}

/// Each value that an output shows, with that output.
fn shown_values<'a>(graph: &'a Graph, producers: &HashMap<&Name, &'a Node>) -> HashMap<&'a Name, &'a Name> {
    let mut shown: HashMap<_, _> = graph.outputs.iter().map(|output| (&output.name, &output.name)).collect();
    for output in &graph.outputs {
        let mut name = &output.name;
        while let Some(node) = producers.get(name).filter(|node| is(node, REVEALING) && !drops_fractions(node))
            && let Some(source) = node.inputs.first().filter(|source| !shown.contains_key(source))
        {
            shown.insert(source, &output.name);
            name = source;
        }
    }
    shown
}

/// The nodes that the outputs need, each after those that it reads. An edited model does not list them so.
fn in_order<'a>(graph: &'a Graph, producers: &HashMap<&Name, &'a Node>) -> Vec<&'a Node> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let unvisited = |name: &Name| Some((*producers.get(name)?, false));
    let mut stack: Vec<_> = graph.outputs.iter().filter_map(|output| unvisited(&output.name)).collect();
    while let Some((node, is_ready)) = stack.pop() {
        if is_ready {
            order.push(node);
        } else if seen.insert(std::ptr::from_ref(node)) {
            stack.push((node, true));
            stack.extend(node.all_inputs().into_iter().filter_map(unvisited));
        }
    }
    order
}
