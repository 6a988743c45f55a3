use prost::Message;

use crate::{
    Element, ErrorKind, Options, Result, Session, Source, Value,
    engine::Provider,
    model::{
        fresh::{self, Attribute, AttributeValue, Graph, Model, Node},
        proto::Opset,
    },
};

/// A sequence of no tensors. The C API cannot make one, so this runs a model of one `SequenceEmpty` node.
pub fn empty_sequence(element: Element) -> Result<Value> {
    let attributes = vec![Attribute::new("dtype", AttributeValue::Integer(element.onnx_code().into()))];
    let node = Node { op_type: "SequenceEmpty".into(), outputs: vec!["y".into()], attributes, ..Node::default() };
    let graph = Graph { nodes: vec![node], outputs: vec![fresh::end(b"y", None, None)], ..Graph::default() };
    let model = Model { ir_version: 10, graph: Some(graph), opsets: vec![Opset { domain: Vec::new(), version: 21 }] };

    let options =
        Options { intra_threads: 1, memory_pool: false, providers: vec![Provider::cpu()], ..Options::default() };
    let outputs =
        Session::new(Source::Memory(model.encode_to_vec().into()), options).and_then(|session| session.run([]));
    let sequence = outputs.ok().and_then(|mut outputs| outputs.pop());
    sequence.ok_or_else(|| ErrorKind::Input.error(format_args!("the engine has no empty sequence of {element}")))
}
