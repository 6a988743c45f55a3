//! What a model holds, counted from its structure alone.

use std::collections::{BTreeMap, HashMap};

use super::{
    Model,
    placed::Placed,
    proto::{self, Name, Node, SparseTensor, Tensor, text},
};
use crate::{Element, Result, error::fail, value::ValueType};

/// An initializer, or the tensor of a `Constant` node.
#[derive(Debug, Clone)]
pub struct Weight {
    pub name: String,
    /// `None` for a type that is newer than corten.
    pub element: Option<Element>,
    pub shape: Vec<usize>,
    /// The values that are stored: for a sparse tensor, fewer than its shape holds.
    pub count: usize,
    /// The size of those values, packed, and of a sparse tensor's indices.
    pub bytes: usize,
    pub external: bool,
    pub sparse: bool,
}

/// A summary of a model in ONNX format. Subgraphs count, and so does each function, once.
#[derive(Debug, Clone)]
pub struct Facts {
    pub ir_version: i64,
    pub producer: String,
    pub opsets: BTreeMap<String, i64>,
    pub node_count: usize,
    /// Operators by name, the commonest first.
    pub op_histogram: Vec<(String, usize)>,
    pub parameter_count: u128,
    pub weight_bytes: u128,
    pub inputs: Vec<(String, ValueType)>,
    pub outputs: Vec<(String, ValueType)>,
}

impl Model {
    pub fn facts(&self) -> Result<Option<Facts>> {
        let Some((structure, graph)) = self.structure().and_then(|it| Some((it, it.graph.as_deref()?))) else {
            return Ok(None);
        };
        let (nodes, weights) = (structure.all_nodes(), self.weights()?);
        let mut counts: HashMap<&Name, usize> = HashMap::new();
        nodes.iter().for_each(|node| *counts.entry(&node.op_type).or_default() += 1);
        let mut op_histogram: Vec<_> = counts.into_iter().map(|(op, count)| (text(op), count)).collect();
        op_histogram.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let domain = |name: &Name| if name.is_empty() { "ai.onnx".into() } else { text(name) };
        let end = |info: &proto::ValueInfo| (text(&info.name), info.value_type());
        Ok(Some(Facts {
            ir_version: structure.ir_version,
            producer: text(&structure.producer),
            opsets: structure.opsets.iter().map(|opset| (domain(&opset.domain), opset.version)).collect(),
            node_count: nodes.len(),
            op_histogram,
            parameter_count: weights.iter().map(|weight| weight.count as u128).sum(),
            weight_bytes: weights.iter().map(|weight| weight.bytes as u128).sum(),
            inputs: graph.fed_inputs().into_iter().map(end).collect(),
            outputs: graph.outputs.iter().map(end).collect(),
        }))
    }

    /// The dense weights of every graph, and then the sparse ones.
    pub fn weights(&self) -> Result<Vec<Weight>> {
        self.graph("list the weights of")?;
        let Some(structure) = self.structure() else { return Ok(Vec::new()) };
        crate::process::memory::require::<Weight>(3 * structure.named_tensors().count())?;
        let dense = structure.named_tensors().map(|(name, tensor)| self.weight(name, tensor));
        let stored = structure.all_graphs().flat_map(|graph| &graph.sparse_initializers).map(|sparse| (None, sparse));
        let constant = |node: &'_ Node| node.op_type == b"Constant" && node.is_standard();
        let constants =
            structure.all_nodes().into_iter().filter(|node| constant(node)).filter_map(|node| {
                Some((node.outputs.first(), node.attribute("sparse_value")?.sparse_tensor.as_deref()?))
            });
        dense.chain(stored.chain(constants).map(|(name, sparse)| self.sparse_weight(name, sparse))).collect()
    }

    fn shape(&self, name: &Name, dims: &[i64]) -> Result<Vec<usize>> {
        let shape: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
        match shape.filter(|shape| shape.iter().try_fold(128usize, |bits, &size| bits.checked_mul(size)).is_some()) {
            Some(shape) => Ok(shape),
            None => fail!(Model, "{} is damaged: the weight {:?} has an impossible shape", self.name(), text(name)),
        }
    }

    fn weight(&self, name: &Name, tensor: &Placed<Tensor>) -> Result<Weight> {
        let (shape, element) = (self.shape(name, &tensor.integers)?, Element::from_onnx_code(tensor.element));
        let count = shape.iter().product();
        let bytes = match element {
            Some(Element::String) => tensor.payloads(Tensor::STRINGS, self.content.len()).map(|text| text.len()).sum(),
            Some(element) => element.byte_len(count),
            None => tensor.payload(Tensor::RAW, self.content.len()).map_or(0, |raw| raw.len()),
        };
        Ok(Weight {
            name: text(name),
            element,
            shape,
            count,
            bytes,
            external: tensor.external_location().is_some(),
            sparse: false,
        })
    }

    fn sparse_weight(&self, name: Option<&Name>, sparse: &SparseTensor) -> Result<Weight> {
        let Some(values) = &sparse.values else {
            fail!(Model, "{} is damaged: a sparse weight has no values", self.name())
        };
        let name = name.unwrap_or(&values.name);
        let indices = sparse.indices.as_ref().map(|indices| self.weight(name, indices)).transpose()?;
        let values = self.weight(name, values)?;
        let bytes = values.bytes + indices.map_or(0, |indices| indices.bytes);
        Ok(Weight { shape: self.shape(name, &sparse.integers)?, bytes, sparse: true, ..values })
    }
}
