//! The parts of ONNX's schema that corten reads. Fields left out, weights among them, are skipped unread.
//!
//! Names are bytes, since the format does not require UTF-8. Never encode a user's model from these types: all that
//! they leave out would be lost.

use std::collections::HashSet;

use prost::Message;

use super::{listed::Listed, placed::Placed};
use crate::{
    Element,
    value::{Dim, ValueType},
};

pub type Name = Vec<u8>;
/// Far more than any tensor has.
const MOST_AXES: usize = 1024;
pub const MOST_LISTED: usize = 8;

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(bytes, tag = "2")]
    pub producer: Name,
    #[prost(message, tag = "7")]
    pub graph: Option<Placed<Graph>>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Placed<Function>>,
}

#[derive(Message)]
pub struct Opset {
    #[prost(bytes, tag = "1")]
    pub domain: Name,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct Function {
    #[prost(bytes, tag = "1")]
    pub name: Name,
    #[prost(bytes, tag = "10")]
    pub domain: Name,
    #[prost(bytes, tag = "13")]
    pub overload: Name,
    #[prost(bytes, repeated, tag = "4")]
    pub inputs: Vec<Name>,
    #[prost(bytes, repeated, tag = "5")]
    pub outputs: Vec<Name>,
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Placed<Node>>,
    #[prost(message, repeated, tag = "11")]
    pub defaults: Vec<Attribute>,
}

impl Function {
    pub const NODES: u32 = 7;
    pub const DEFAULTS: u32 = 11;
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Placed<Node>>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Placed<Tensor>>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "13")]
    pub value_infos: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializers: Vec<SparseTensor>,
}

impl Graph {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(|node| &**node)
    }

    /// The inputs that have no initializer, and so must be fed.
    pub fn fed_inputs(&self) -> Vec<&ValueInfo> {
        let stored: HashSet<_> = self.initializers.iter().map(|tensor| &tensor.name).collect();
        self.inputs.iter().filter(|input| !stored.contains(&input.name)).collect()
    }

    pub const NODES: u32 = 1;
    pub const INITIALIZERS: u32 = 5;
    pub const INPUTS: u32 = 11;
    pub const OUTPUTS: u32 = 12;
    pub const VALUE_INFOS: u32 = 13;
}

#[derive(Message)]
pub struct Node {
    #[prost(bytes, repeated, tag = "1")]
    pub inputs: Vec<Name>,
    #[prost(bytes, repeated, tag = "2")]
    pub outputs: Vec<Name>,
    #[prost(bytes, tag = "3")]
    pub name: Name,
    #[prost(bytes, tag = "4")]
    pub op_type: Name,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(bytes, tag = "7")]
    pub domain: Name,
    #[prost(bytes, tag = "8")]
    pub overload: Name,
}

/// Its `integers` are the start of its list.
pub type Attribute = Listed<AttributeFields, 8, MOST_LISTED>;

#[derive(Message)]
pub struct AttributeFields {
    #[prost(bytes, tag = "1")]
    pub name: Name,
    /// In a function, the name of the caller's attribute that this one stands for.
    #[prost(bytes, tag = "21")]
    pub refers_to: Name,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(message, boxed, tag = "5")]
    pub tensor: Option<Box<Placed<Tensor>>>,
    #[prost(message, boxed, tag = "6")]
    pub graph: Option<Box<Placed<Graph>>>,
    #[prost(message, repeated, tag = "10")]
    pub tensors: Vec<Placed<Tensor>>,
    #[prost(message, repeated, tag = "11")]
    pub graphs: Vec<Placed<Graph>>,
    #[prost(message, boxed, tag = "22")]
    pub sparse_tensor: Option<Box<SparseTensor>>,
    #[prost(message, repeated, tag = "23")]
    pub sparse_tensors: Vec<SparseTensor>,
}

impl Attribute {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Placed<Graph>> {
        self.graph.as_deref().into_iter().chain(&self.graphs)
    }
}

/// Its `integers` are its shape.
pub type Tensor = Listed<TensorFields, 1, MOST_AXES>;
pub type SparseTensor = Listed<SparseFields, 3, MOST_AXES>;

#[derive(Message)]
pub struct TensorFields {
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(bytes, tag = "8")]
    pub name: Name,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

#[derive(Message)]
pub struct SparseFields {
    #[prost(message, tag = "1")]
    pub values: Option<Placed<Tensor>>,
    #[prost(message, tag = "2")]
    pub indices: Option<Placed<Tensor>>,
}

#[derive(Message)]
pub struct Entry {
    #[prost(bytes, tag = "1")]
    pub key: Name,
    #[prost(bytes, tag = "2")]
    pub value: Name,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(bytes, tag = "1")]
    pub name: Name,
    #[prost(message, tag = "2")]
    pub r#type: Option<Type>,
}

#[derive(Message)]
pub struct Type {
    #[prost(message, tag = "1")]
    pub tensor: Option<TensorType>,
    #[prost(message, boxed, tag = "4")]
    pub sequence: Option<Box<Wrapper>>,
    #[prost(message, boxed, tag = "5")]
    pub map: Option<Box<MapType>>,
    #[prost(message, boxed, tag = "9")]
    pub optional: Option<Box<Wrapper>>,
}

#[derive(Message)]
pub struct Wrapper {
    #[prost(message, tag = "1")]
    pub inner: Option<Type>,
}

#[derive(Message)]
pub struct MapType {
    #[prost(int32, tag = "1")]
    pub key: i32,
    #[prost(message, tag = "2")]
    pub value: Option<Type>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
    #[prost(message, tag = "2")]
    pub shape: Option<Placed<Shape>>,
}

#[derive(Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<Dimension>,
}

#[derive(Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub size: Option<i64>,
    #[prost(bytes, tag = "2")]
    pub name: Name,
}

/// A name as text, for people.
pub fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl ValueInfo {
    pub fn value_type(&self) -> ValueType {
        read_type(self.r#type.as_ref())
    }
}

fn read_type(declared: Option<&Type>) -> ValueType {
    let inner = |inner: &Option<Type>| Box::new(read_type(inner.as_ref()));
    let known = match declared {
        Some(Type { tensor: Some(tensor), .. }) => Element::from_onnx_code(tensor.element).map(|element| {
            let dim = |dim: &Dimension| Dim::new(dim.size.unwrap_or(-1), &text(&dim.name));
            ValueType::Tensor {
                element,
                shape: tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect()),
            }
        }),
        Some(Type { sequence: Some(sequence), .. }) => Some(ValueType::Sequence(inner(&sequence.inner))),
        Some(Type { optional: Some(optional), .. }) => Some(ValueType::Optional(inner(&optional.inner))),
        Some(Type { map: Some(map), .. }) => {
            Element::from_onnx_code(map.key).map(|key| ValueType::Map { key, value: inner(&map.value) })
        }
        _ => None,
    };
    known.unwrap_or(ValueType::Unsupported)
}

impl Node {
    pub const INPUTS: u32 = 1;
    pub const ATTRIBUTES: u32 = 5;

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes().find(|attribute| attribute.name == name.as_bytes())
    }

    pub fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter()
    }

    /// The tensor of a `Constant` node, with the name of its value.
    pub fn constant(&self) -> Option<(&Name, &Placed<Tensor>)> {
        let is_constant = self.op_type == b"Constant" && self.is_standard();
        Some((self.outputs.first().filter(|_| is_constant)?, self.attribute("value")?.tensor.as_deref()?))
    }

    /// What this node reads, with what its subgraphs read.
    pub fn all_inputs(&self) -> Vec<&Name> {
        let mut names: Vec<_> = self.inputs.iter().collect();
        for graph in self.subgraphs() {
            names.extend(graph.nodes().flat_map(Node::all_inputs));
            names.extend(graph.outputs.iter().map(|output| &output.name));
        }
        names
    }

    /// The start of an attribute's list of integers.
    pub fn first_integers(&self, name: &str) -> Option<&[i64]> {
        Some(&self.attribute(name)?.integers)
    }

    pub fn is_standard(&self) -> bool {
        matches!(&*self.domain, b"" | b"ai.onnx")
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes().flat_map(Attribute::subgraphs).map(|graph| &**graph)
    }
}

impl Tensor {
    pub const FLOATS: u32 = 4;
    pub const NARROW_INTEGERS: u32 = 5;
    pub const STRINGS: u32 = 6;
    pub const INTEGERS: u32 = 7;
    pub const RAW: u32 = 9;
    pub const DOUBLES: u32 = 10;

    /// `None` if a size is negative, or the product is absurd.
    pub fn count(&self) -> Option<usize> {
        self.integers.iter().try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?))
    }

    /// Where the data starts in its external file.
    pub fn external_offset(&self) -> Option<usize> {
        let entry = self.external_data.iter().rfind(|entry| entry.key == b"offset");
        entry.map_or(Some(0), |entry| str::from_utf8(&entry.value).ok()?.parse().ok())
    }

    /// The file that holds the data, if that is outside the model.
    pub fn external_location(&self) -> Option<&[u8]> {
        let entry = self.external_data.iter().rfind(|entry| entry.key == b"location")?;
        (self.data_location == 1).then_some(&entry.value)
    }
}

impl Model {
    /// The version of the standard operators.
    pub fn opset(&self) -> Option<i64> {
        Some(self.opsets.iter().find(|opset| matches!(&*opset.domain, b"" | b"ai.onnx"))?.version)
    }

    /// The attributes that functions have where a call gives none.
    fn defaults(&self) -> impl Iterator<Item = &Attribute> {
        self.functions.iter().flat_map(|function| &function.defaults)
    }

    fn all_attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.all_nodes().into_iter().flat_map(Node::attributes).chain(self.defaults())
    }

    /// Every node: in the main graph, in functions, and in their subgraphs.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let main =
            self.graph.iter().chain(self.defaults().flat_map(Attribute::subgraphs)).flat_map(|graph| &graph.nodes);
        let mut nodes: Vec<&Node> =
            main.chain(self.functions.iter().flat_map(|function| &function.nodes)).map(|node| &**node).collect();
        let mut visited = 0;
        while let Some(&node) = nodes.get(visited) {
            nodes.extend(node.subgraphs().flat_map(Graph::nodes));
            visited += 1;
        }
        nodes
    }

    /// The main graph, then every subgraph.
    pub fn all_graphs(&self) -> impl Iterator<Item = &Graph> {
        self.graph.iter().chain(self.all_attributes().flat_map(Attribute::subgraphs)).map(|graph| &**graph)
    }

    /// Every stored tensor, wherever it is.
    pub fn all_tensors(&self) -> Vec<&Placed<Tensor>> {
        let attributes: Vec<_> = self.all_attributes().collect();
        let sparse = self
            .all_graphs()
            .flat_map(|graph| &graph.sparse_initializers)
            .chain(attributes.iter().flat_map(|it| it.sparse_tensor.as_deref().into_iter().chain(&it.sparse_tensors)));
        self.all_graphs()
            .flat_map(|graph| &graph.initializers)
            .chain(
                attributes
                    .iter()
                    .flat_map(|attribute| attribute.tensor.as_deref().into_iter().chain(&attribute.tensors)),
            )
            .chain(sparse.flat_map(|sparse| sparse.values.iter().chain(&sparse.indices)))
            .collect()
    }

    /// The initializers and `Constant` tensors of every graph, each with the name of its value.
    pub fn named_tensors(&self) -> impl Iterator<Item = (&Name, &Placed<Tensor>)> {
        let initializers = self.all_graphs().flat_map(|graph| &graph.initializers).map(|tensor| (&tensor.name, tensor));
        initializers.chain(self.all_nodes().into_iter().filter_map(Node::constant))
    }
}
