use std::sync::{Arc, Mutex};

use crate::{
    Element, ErrorKind, Options, Result, Session, Source, Value,
    engine::Provider,
    model::fresh::{self, Attribute, AttributeValue},
    process::{PerProcess, lock},
};

/// A sequence of no tensors. Runs only read it, so they all share one.
pub fn empty_sequence(element: Element) -> Result<Value> {
    static MADE: PerProcess<Mutex<[Option<Arc<Value>>; Element::ALL.len()]>> = PerProcess::new();
    let known = lock(MADE.get())[element as usize].clone();
    let sequence = known.map_or_else(|| make(element).map(Arc::new), Ok)?;
    Ok(lock(MADE.get())[element as usize].insert(sequence).share())
}

/// The C API cannot, so this runs a model of one `SequenceEmpty` node.
fn make(element: Element) -> Result<Value> {
    let dtype = Attribute::new("dtype", AttributeValue::Integer(element.onnx_code().into()));
    let model = Source::Memory(fresh::one_node("SequenceEmpty", false, vec![dtype]).into());
    let options =
        Options { intra_threads: 1, memory_pool: false, providers: vec![Provider::cpu()], ..Options::default() };
    let sequence =
        Session::new(model, options).and_then(|session| session.run([])).ok().and_then(|mut outputs| outputs.pop());
    sequence.ok_or_else(|| ErrorKind::Input.error(format_args!("the engine has no empty sequence of {element}")))
}
