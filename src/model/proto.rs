//! The parts of ONNX's schema that corten reads. Fields left out, weights among them, are skipped unread.
//!
//! Names are bytes, since the format does not require UTF-8. Never encode a user's model from these types: all that
//! they leave out would be lost.

use std::ops::{Deref, Range};

use bytes::{Buf, BufMut};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType},
};

pub type Name = Vec<u8>;

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(message, tag = "7")]
    pub graph: Option<Placed<Graph>>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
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
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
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
    pub const NODES: u32 = 1;
    pub const OUTPUTS: u32 = 12;
}

#[derive(Message)]
pub struct Node {
    #[prost(bytes, repeated, tag = "1")]
    pub inputs: Vec<Name>,
    #[prost(bytes, repeated, tag = "2")]
    pub outputs: Vec<Name>,
    #[prost(bytes, tag = "4")]
    pub op_type: Name,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(bytes, tag = "7")]
    pub domain: Name,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(bytes, tag = "1")]
    pub name: Name,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(message, boxed, tag = "5")]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, boxed, tag = "6")]
    pub graph: Option<Box<Graph>>,
    #[prost(message, repeated, tag = "10")]
    pub tensors: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub graphs: Vec<Graph>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
    #[prost(message, boxed, tag = "22")]
    pub sparse_tensor: Option<Box<SparseTensor>>,
}

#[derive(Message)]
pub struct Tensor {
    #[prost(bytes, tag = "8")]
    pub name: Name,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

#[derive(Message)]
pub struct SparseTensor {
    #[prost(message, tag = "1")]
    pub values: Option<Tensor>,
    #[prost(message, tag = "2")]
    pub indices: Option<Tensor>,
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
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
    #[prost(message, tag = "2")]
    pub shape: Option<Shape>,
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

impl Node {
    pub fn is_standard(&self) -> bool {
        matches!(&*self.domain, b"" | b"ai.onnx")
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().flat_map(|attribute| attribute.graph.as_deref().into_iter().chain(&attribute.graphs))
    }
}

impl Tensor {
    /// The file that holds the data, if that is outside the model.
    pub fn external_location(&self) -> Option<&[u8]> {
        let entry = self.external_data.iter().rfind(|entry| entry.key == b"location")?;
        (self.data_location == 1).then_some(&entry.value)
    }
}

impl Model {
    /// Every node: in the main graph, in functions, and in their subgraphs.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let main = self.graph.iter().flat_map(|graph| &graph.nodes);
        let mut nodes: Vec<&Node> = main.chain(self.functions.iter().flat_map(|function| &function.nodes)).collect();
        let mut visited = 0;
        while let Some(&node) = nodes.get(visited) {
            nodes.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
            visited += 1;
        }
        nodes
    }

    /// Every stored tensor, wherever it is.
    pub fn all_tensors(&self) -> Vec<&Tensor> {
        let nodes = self.all_nodes();
        let graphs = || self.graph.as_deref().into_iter().chain(nodes.iter().flat_map(|node| node.subgraphs()));
        let attributes = || nodes.iter().flat_map(|node| &node.attributes);
        let sparse = graphs()
            .flat_map(|graph| &graph.sparse_initializers)
            .chain(attributes().filter_map(|attribute| attribute.sparse_tensor.as_deref()));
        graphs()
            .flat_map(|graph| &graph.initializers)
            .chain(attributes().flat_map(|attribute| attribute.tensor.as_deref().into_iter().chain(&attribute.tensors)))
            .chain(sparse.flat_map(|sparse| sparse.values.iter().chain(&sparse.indices)))
            .collect()
    }
}

/// A message that remembers where in the file each of its fields was.
#[derive(Debug, Default)]
pub struct Placed<M> {
    message: M,
    /// A field's number, and the bytes that were left after its key and after its value.
    fields: Vec<(u32, usize, usize)>,
}

impl<M> Placed<M> {
    /// Where the values of one field are, each with its length in front, in a file of `file_len` bytes.
    pub fn spans(&self, number: u32, file_len: usize) -> impl Iterator<Item = Range<usize>> {
        let fields = self.fields.iter().filter(move |field| field.0 == number);
        fields.map(move |&(_, before, after)| file_len - before..file_len - after)
    }
}

impl<M> From<M> for Placed<M> {
    fn from(message: M) -> Self {
        Self { message, fields: Vec::new() }
    }
}

impl<M> Deref for Placed<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.message
    }
}

impl<M: Message> Message for Placed<M> {
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let before = buffer.remaining();
        self.message.merge_field(number, wire_type, buffer, context)?;
        if wire_type == WireType::LengthDelimited {
            self.fields.push((number, before, buffer.remaining()));
        }
        Ok(())
    }

    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.message.encode_raw(buffer);
    }

    fn encoded_len(&self) -> usize {
        self.message.encoded_len()
    }

    fn clear(&mut self) {
        self.message.clear();
        self.fields.clear();
    }
}
