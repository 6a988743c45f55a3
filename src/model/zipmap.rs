//! A classifier's `ZipMap` pairs each row of scores with the class labels. The C API hands those maps over one slow
//! copy at a time, so corten has the engine return the scores, and pairs them itself.

use std::collections::HashMap;

use prost::Message;

use super::{
    fresh,
    patch::Patch,
    proto::{self, Graph, Name, Node},
};
use crate::{Element, Result};

/// The labels of a `ZipMap` output, each with its column of scores, in the order of the engine's maps.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Labels {
    Integers(Vec<(i64, usize)>),
    Strings(Vec<(String, usize)>),
}

impl Labels {
    pub fn count(&self) -> usize {
        match self {
            Self::Integers(labels) => labels.len(),
            Self::Strings(labels) => labels.len(),
        }
    }
}

/// What is needed to give back the `ZipMap` outputs of a model in which they are tensors of scores.
pub struct Unzipped {
    pub labels: HashMap<Name, Labels>,
    /// The outputs in their first order, which the rewrite loses.
    pub output_order: Vec<Name>,
}

/// Read apart from the rest, since tree ensembles keep millions of numbers in the same fields.
#[derive(Message)]
struct LabelledNode {
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<LabelList>,
}

#[derive(Message)]
struct LabelList {
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    strings: Vec<String>,
}

fn is_zipmap(node: &Node) -> bool {
    node.op_type == b"ZipMap" && node.domain == b"ai.onnx.ml"
}

/// Has `patch` replace each `ZipMap` that gives an output, and nothing else, with an `Identity`.
pub fn unzip(model: &proto::Model, patch: &mut Patch) -> Result<Option<Unzipped>> {
    let graph = patch.graph;
    if !graph.nodes().any(is_zipmap) {
        return Ok(None);
    }
    let mut uses: HashMap<&Name, usize> = HashMap::new();
    let described = graph.value_infos.iter().chain(&graph.outputs).map(|info| &info.name);
    for name in model.all_nodes().into_iter().flat_map(|node| &node.inputs).chain(described) {
        *uses.entry(name).or_default() += 1;
    }
    let output_names = || graph.outputs.iter().map(|output| &output.name);
    let output_spans: HashMap<_, _> = output_names().zip(patch.spans(Graph::OUTPUTS)).collect();

    let mut labels = HashMap::new();
    for (node, span) in graph.nodes().zip(patch.spans(Graph::NODES)) {
        let ([scores], [name], true) = (&*node.inputs, &*node.outputs, is_zipmap(node)) else { continue };
        let (Some(output_span), Some(1)) = (output_spans.get(name), uses.get(name)) else { continue };
        let Some(columns) = read_labels(&patch.encoded(&span)?) else { continue };
        labels.insert(name.clone(), columns);
        patch.retire(Graph::NODES, &span);
        patch.retire(Graph::OUTPUTS, output_span);
        let (inputs, outputs) = (vec![scores.clone()], vec![name.clone()]);
        patch.added.nodes.push(fresh::Node { op_type: "Identity".into(), inputs, outputs, ..Default::default() });
        patch.added.outputs.push(fresh::end(name, Some(Element::Float32), None));
    }
    if model.opset().is_none() {
        patch.added_opsets.push(proto::Opset { domain: Name::new(), version: 13 });
    }
    Ok((!labels.is_empty()).then(|| Unzipped { labels, output_order: output_names().cloned().collect() }))
}

fn read_labels(node: &[u8]) -> Option<Labels> {
    fn sorted<T: Ord>(labels: Vec<T>) -> Option<Vec<(T, usize)>> {
        let mut columns: Vec<_> = labels.into_iter().zip(0..).collect();
        columns.sort();
        columns.windows(2).all(|pair| pair[0].0 != pair[1].0).then_some(columns)
    }
    let [list] = <[_; 1]>::try_from(LabelledNode::decode(node).ok()?.attributes).ok()?;
    match (list.integers.is_empty(), list.strings.is_empty()) {
        (false, true) => sorted(list.integers).map(Labels::Integers),
        (true, false) => sorted(list.strings).map(Labels::Strings),
        _ => None,
    }
}
