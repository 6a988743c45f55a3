use prost::Message;

use crate::{
    Element, ErrorKind, Options, Result, Session, Source, Value,
    model::proto::{Attribute, Graph, Model, Node, Opset, ValueInfo},
};

/// A sequence of no tensors. The C API cannot make one, so this runs a model of one `SequenceEmpty` node.
pub fn empty_sequence(element: Element) -> Result<Value> {
    const INT_ATTRIBUTE: i32 = 2;
    let dtype = Attribute {
        name: "dtype".into(),
        int: Some(element.onnx_code().into()),
        kind: INT_ATTRIBUTE,
        ..Default::default()
    };
    let node =
        Node { op_type: "SequenceEmpty".into(), outputs: vec!["y".into()], attributes: vec![dtype], ..Node::default() };
    let graph =
        Graph { nodes: vec![node], outputs: vec![ValueInfo { name: "y".into(), r#type: None }], ..Graph::default() };
    let opsets = vec![Opset { domain: Vec::new(), version: 21 }];
    let model = Model { ir_version: 10, graph: Some(graph.into()), opsets, ..Model::default() };

    let options = Options { intra_threads: 1, memory_pool: false, ..Options::default() };
    let outputs =
        Session::new(Source::Memory(model.encode_to_vec().into()), options).and_then(|session| session.run([]));
    let sequence = outputs.ok().and_then(|mut outputs| outputs.pop());
    sequence.ok_or_else(|| ErrorKind::Input.error(format_args!("the engine has no empty sequence of {element}")))
}
