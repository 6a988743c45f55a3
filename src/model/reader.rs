//! The one model reader: a model's structure, without its weights.

use bytes::Buf;

use super::{
    allowance::{self, Excess},
    content::{Content, Opened},
    file::FileBuffer,
    proto, sniff,
};
use crate::{Result, error::fail};

/// Protobuf's own limit. Larger models keep their weights in external files.
const LARGEST_MODEL: usize = i32::MAX as usize;

/// Reads an ONNX model, or gives `None` for one in the engine's `.ort` format. `name` is for errors.
pub fn read(content: &Content, name: &str) -> Result<Option<proto::Model>> {
    content.with(|opened| match opened {
        Opened::Memory(bytes) => Ok(parse(&bytes[..], name)),
        Opened::File(file) => {
            let mut buffer = FileBuffer::new(file, content.len());
            let structure = parse(&mut buffer, name);
            buffer.failure.map_or(Ok(structure), Err)
        }
    })?
}

fn parse(content: impl Buf, name: &str) -> Result<Option<proto::Model>> {
    let head = content.chunk()[..content.chunk().len().min(sniff::HEAD)].to_vec();
    if sniff::is_ort_format(&head) {
        return Ok(None);
    }
    let problem = match content.remaining() {
        0..=LARGEST_MODEL => match allowance::decode::<proto::Model>(content) {
            Err(Excess::Records) => {
                fail!(Model, "{name} has over {} nodes, names and attributes", allowance::MOST_RECORDS)
            }
            Err(Excess::Memory) => fail!(Model, "there is not enough memory to read {name}"),
            Ok(Ok(model)) if model.graph.is_some() => return Ok(Some(model)),
            Ok(Ok(_)) => "it holds no graph".into(),
            Ok(Err(error)) => error.to_string(),
        },
        _ => "it is over 2 GB, the limit of the format".into(),
    };
    match sniff::other_format(&head) {
        Some(description) => fail!(Model, "{name} is {description}"),
        None if problem.contains("recursion limit") => fail!(Model, "{name} is nested over 100 levels deep"),
        None if !sniff::starts_like_onnx(&head) => fail!(Model, "{name} is not an ONNX model"),
        None => fail!(Model, "{name} is an ONNX model that is cut short or damaged: {problem}"),
    }
}
