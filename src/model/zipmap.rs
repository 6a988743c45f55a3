//! A classifier's `ZipMap` pairs each row of scores with the class labels. The C API hands those maps over one slow
//! copy at a time, so corten has the engine return the scores, and pairs them itself.

use std::collections::HashMap;

use prost::Message;

use super::proto::{self, Graph, Name, Node};
use crate::Element;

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

/// A model whose `ZipMap` outputs are tensors of scores.
pub struct Unzipped {
    pub bytes: Vec<u8>,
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

pub fn is_zipmap(node: &Node) -> bool {
    node.op_type == b"ZipMap" && node.domain == b"ai.onnx.ml"
}

/// Rewrites a copy of `bytes` without re-encoding it. The old node and output get a field number that ONNX has
/// retired, and their replacements are appended, which protobuf merges into the graph.
pub fn unzip(model: &proto::Model, bytes: &[u8]) -> Option<Unzipped> {
    const RETIRED_FIELD: u32 = 3;
    let key = |field: u32| (field << 3 | 2) as u8;
    let graph = model.graph.as_ref()?;
    let has_identity = model.opsets.iter().any(|opset| matches!(&*opset.domain, b"" | b"ai.onnx"));
    let mut uses: HashMap<&Name, usize> = HashMap::new();
    let described = graph.value_infos.iter().chain(&graph.outputs).map(|info| &info.name);
    for name in model.all_nodes().into_iter().flat_map(|node| &node.inputs).chain(described) {
        *uses.entry(name).or_default() += 1;
    }
    let output_names = || graph.outputs.iter().map(|output| &output.name);
    let output_spans: HashMap<_, _> = output_names().zip(graph.spans(Graph::OUTPUTS, bytes.len())).collect();

    let (mut patched, mut added, mut labels) = (bytes.to_vec(), Graph::default(), HashMap::new());
    for (node, span) in graph.nodes.iter().zip(graph.spans(Graph::NODES, bytes.len())) {
        let ([scores], [name], true) = (&*node.inputs, &*node.outputs, is_zipmap(node)) else { continue };
        let (Some(output_span), Some(1)) = (output_spans.get(name), uses.get(name)) else { continue };
        labels.insert(name.clone(), read_labels(&bytes[span.clone()])?);
        for (start, field) in [(span.start, Graph::NODES), (output_span.start, Graph::OUTPUTS)] {
            *patched.get_mut(start - 1).filter(|byte| **byte == key(field))? = key(RETIRED_FIELD);
        }
        let (inputs, outputs) = (vec![scores.clone()], vec![name.clone()]);
        added.nodes.push(Node { op_type: "Identity".into(), inputs, outputs, ..Node::default() });
        let tensor = Some(proto::TensorType { element: Element::Float32.onnx_code(), shape: None });
        added.outputs.push(proto::ValueInfo { name: name.clone(), r#type: Some(proto::Type { tensor }) });
    }
    let opsets = if has_identity { Vec::new() } else { vec![proto::Opset { domain: Name::new(), version: 13 }] };
    patched.extend(proto::Model { graph: Some(added.into()), opsets, ..Default::default() }.encode_to_vec());
    (!labels.is_empty()).then(|| Unzipped { bytes: patched, labels, output_order: output_names().cloned().collect() })
}

fn read_labels(node: &[u8]) -> Option<Labels> {
    fn sorted<T: Ord>(labels: Vec<T>) -> Option<Vec<(T, usize)>> {
        let mut columns: Vec<_> = labels.into_iter().zip(0..).collect();
        columns.sort();
        columns.windows(2).all(|pair| pair[0].0 != pair[1].0).then_some(columns)
    }
    let [list] = <[_; 1]>::try_from(LabelledNode::decode_length_delimited(node).ok()?.attributes).ok()?;
    match (list.integers.is_empty(), list.strings.is_empty()) {
        (false, true) => sorted(list.integers).map(Labels::Integers),
        (true, false) => sorted(list.strings).map(Labels::Strings),
        _ => None,
    }
}
