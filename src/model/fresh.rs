//! The parts of ONNX's schema that corten writes: only new nodes, weights and ends, never a user's own.

use bytes::Bytes;
use prost::Message;

use super::proto::{Dimension, Name, Opset, Shape, TensorType, Type, ValueInfo};
use crate::{
    Element,
    value::{Constant, Dim},
};

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(message, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    /// Encoded, so that those of the user's model can be among them, whole.
    #[prost(bytes, repeated, tag = "11")]
    pub inputs: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "12")]
    pub outputs: Vec<Vec<u8>>,
}

#[derive(Message, Clone)]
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
}

#[derive(Message, Clone)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(string, optional, tag = "4")]
    text: Option<String>,
    #[prost(message, tag = "5")]
    tensor: Option<Tensor>,
    #[prost(float, repeated, tag = "7")]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    texts: Vec<String>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message, Clone)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    element: i32,
    #[prost(bytes, tag = "8")]
    pub name: Name,
    #[prost(bytes = "bytes", optional, tag = "9")]
    raw: Option<Bytes>,
}

/// The value of a new node's attribute.
#[derive(Debug, Clone)]
pub enum AttributeValue {
    Float(f32),
    Integer(i64),
    Text(String),
    Tensor(Constant),
    Floats(Vec<f32>),
    Integers(Vec<i64>),
    Texts(Vec<String>),
}

impl Attribute {
    pub fn new(name: &str, value: AttributeValue) -> Self {
        let of_kind = |kind| Self { name: name.into(), kind, ..Self::default() };
        match value {
            AttributeValue::Float(float) => Self { float: Some(float), ..of_kind(1) },
            AttributeValue::Integer(integer) => Self { integer: Some(integer), ..of_kind(2) },
            AttributeValue::Text(text) => Self { text: Some(text), ..of_kind(3) },
            AttributeValue::Tensor(constant) => Self { tensor: Some(Tensor::new("", &constant)), ..of_kind(4) },
            AttributeValue::Floats(floats) => Self { floats, ..of_kind(6) },
            AttributeValue::Integers(integers) => Self { integers, ..of_kind(7) },
            AttributeValue::Texts(texts) => Self { texts, ..of_kind(8) },
        }
    }
}

impl Tensor {
    pub fn new(name: &str, constant: &Constant) -> Self {
        let (dims, element) =
            (constant.shape().iter().map(|&size| size as i64).collect(), constant.element().onnx_code());
        Self { dims, element, name: name.into(), raw: Some(constant.data().clone()) }
    }
}

/// An encoded input or output. The engine infers the type of an output that has no `element`.
pub fn end(name: &[u8], element: Option<Element>, shape: Option<&[Dim]>) -> Vec<u8> {
    let dimension = |dim: &Dim| match dim {
        Dim::Fixed(size) => Dimension { size: Some(*size as i64), name: Name::new() },
        Dim::Named(name) => Dimension { size: None, name: name.as_str().into() },
        Dim::Unknown => Dimension::default(),
    };
    let shape = shape.map(|dims| Shape { dims: dims.iter().map(dimension).collect() }.into());
    let tensor = element.map(|element| TensorType { element: element.onnx_code(), shape });
    let r#type = tensor.map(|tensor| Type { tensor: Some(tensor), ..Type::default() });
    ValueInfo { name: name.into(), r#type }.encode_to_vec()
}

/// A model of one node, from float32 "x" of one element, if it has an input, to "y".
pub fn one_node(op_type: &str, has_input: bool, attributes: Vec<Attribute>) -> Vec<u8> {
    let inputs = Vec::from_iter(has_input.then(|| "x".into()));
    let node = Node { op_type: op_type.into(), inputs, outputs: vec!["y".into()], attributes, ..Node::default() };
    let inputs = Vec::from_iter(has_input.then(|| end(b"x", Some(Element::Float32), Some(&[Dim::Fixed(1)]))));
    let graph = Graph { nodes: vec![node], inputs, outputs: vec![end(b"y", None, None)], ..Graph::default() };
    Model { ir_version: 10, graph: Some(graph), opsets: vec![Opset { domain: Name::new(), version: 21 }] }
        .encode_to_vec()
}
