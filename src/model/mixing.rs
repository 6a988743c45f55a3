//! Screens a graph for operators that may let one row of a batch change another, perhaps only on rare data.

use std::collections::{HashMap, HashSet};

use super::{
    Model,
    placed::Placed,
    proto::{self, Name, Node, Tensor, text},
};
use crate::Element;

const ENGINE_DOMAINS: [&[u8]; 6] =
    [b"", b"ai.onnx", b"ai.onnx.ml", b"com.microsoft", b"com.microsoft.nchwc", b"com.ms.internal.nhwc"];

impl Model {
    /// Why two runs on the same input might differ, or might not be one function of it.
    pub(crate) fn unrepeatable(&self) -> Option<String> {
        let Some(structure) = self.structure() else {
            return Some("the graph of an .ort model cannot be screened".into());
        };
        let functions: HashSet<_> =
            structure.functions.iter().map(|function| (&function.domain, &function.name)).collect();
        structure.all_nodes().into_iter().find_map(|node| {
            let op = &*node.op_type;
            let is_random = op.starts_with(b"Random")
                || matches!(op, b"Bernoulli" | b"Multinomial" | b"Sampling")
                || op == b"Dropout" && node.inputs.get(2).is_some_and(|training| !training.is_empty());
            let is_known =
                ENGINE_DOMAINS.contains(&&*node.domain) || functions.contains(&(&node.domain, &node.op_type));
            match (is_known && op != b"EPContext", is_random) {
                (false, _) => Some(format!("the operator {:?} comes from a custom library", text(op))),
                (_, true) => Some(format!("the operator {:?} is random", text(op))),
                _ => None,
            }
        })
    }

    /// Why the rows of a batch may not be independent, as far as the graph shows.
    pub(crate) fn may_mix_rows(&self) -> Option<String> {
        self.unrepeatable().or_else(|| {
            let structure = self.structure()?;
            let (constants, settled) = (structure.named_tensors().collect(), settled_values(structure));
            let reads_data = |node: &&Node| node.inputs.first().is_some_and(|name| !settled.contains(name));
            let node =
                structure.all_nodes().into_iter().filter(reads_data).find(|node| self.reduces_all(node, &constants))?;
            Some(format!("the operator {:?} reduces input data over the whole batch", text(&node.op_type)))
        })
    }

    fn reduces_all(&self, node: &Node, constants: &HashMap<&Name, &Placed<Tensor>>) -> bool {
        if !node.op_type.starts_with(b"Reduce") {
            return node.op_type.starts_with(b"DynamicQuantize") || matches!(&*node.op_type, b"QAttention");
        }
        let does_nothing = node.attribute("noop_with_empty_axes").is_some_and(|noop| noop.int == Some(1));
        // Ranks are not known here, so the first axis stands for them all. Axes that are computed are left to the checks.
        let axes = self.reduced_axes(node, constants);
        axes.is_some_and(|axes| if axes.is_empty() { !does_nothing } else { axes.contains(&0) })
    }

    /// The axes that a reduction names, unless they are computed.
    pub(super) fn reduced_axes(&self, node: &Node, constants: &HashMap<&Name, &Placed<Tensor>>) -> Option<Vec<i64>> {
        let stored = |name: &Name| {
            let tensor = constants.get(name).filter(|tensor| tensor.element == Element::Int64.onnx_code())?;
            let Some((0, range)) = self.locate(tensor).filter(|_| tensor.count() <= Some(64)) else {
                return self.listed_integers(tensor);
            };
            Some(self.content.read(range).ok()?.as_chunks().0.iter().map(|axis| i64::from_le_bytes(*axis)).collect())
        };
        match node.inputs.get(1).filter(|name| !name.is_empty()) {
            Some(name) => stored(name),
            None => Some(node.first_integers("axes").unwrap_or_default().into()),
        }
    }

    /// The numbers of a short tensor that keeps them as a list.
    fn listed_integers(&self, tensor: &Placed<Tensor>) -> Option<Vec<i64>> {
        let range = tensor.payload(Tensor::INTEGERS, self.content.len()).filter(|range| range.len() <= 640)?;
        let bytes = self.content.read(range).ok()?;
        let mut rest = &bytes[..];
        let next = || (!rest.is_empty()).then(|| prost::encoding::decode_varint(&mut rest).ok()).flatten();
        Some(std::iter::from_fn(next).map(|axis| axis as i64).collect())
    }
}

/// The values that do not depend on the caller's data, though they may on its shape.
pub(super) fn settled_values(structure: &proto::Model) -> HashSet<&Name> {
    let mut settled: HashSet<_> = structure.named_tensors().map(|(name, _)| name).collect();
    for node in structure.all_nodes() {
        let from_settled = node.inputs.iter().all(|name| name.is_empty() || settled.contains(name));
        if matches!(&*node.op_type, b"Shape" | b"Size") || from_settled && node.subgraphs().next().is_none() {
            settled.extend(&node.outputs);
        }
    }
    settled
}
