//! Changes a private copy of a model without re-encoding it, which would lose the fields that corten does not know.
//!
//! A part that must go gets a field number that ONNX has retired. New parts are appended as a second graph, which
//! protobuf merges into the first. A node that may be in a subgraph or a function is replaced where it stands.

use std::ops::Range;

use prost::Message;

use super::{
    content::Content,
    fresh,
    placed::Placed,
    proto::{Graph, Name, Opset},
    splice::{self, Replacements},
};
use crate::{Result, error::fail, process::memory};

const RETIRED_FIELD: u32 = 3;

pub struct Patch<'a> {
    content: &'a Content,
    pub graph: &'a Placed<Graph>,
    /// A field's number, and where its value starts.
    retired: Vec<(u32, usize)>,
    replaced: Replacements,
    pub added: fresh::Graph,
    pub added_opsets: Vec<Opset>,
}

impl<'a> Patch<'a> {
    pub fn new(content: &'a Content, graph: &'a Placed<Graph>) -> Self {
        let (retired, replaced) = Default::default();
        Self { content, graph, retired, replaced, added: fresh::Graph::default(), added_opsets: Vec::new() }
    }

    pub fn spans(&self, field: u32) -> Vec<Range<usize>> {
        self.graph.spans(field, self.content.len()).collect()
    }

    /// The encoded message at one of `spans`.
    pub fn encoded(&self, span: &Range<usize>) -> Result<Vec<u8>> {
        self.content.message(span)
    }

    pub fn retire(&mut self, field: u32, span: &Range<usize>) {
        self.retired.push((field, span.start));
    }

    /// Puts encoded messages in the place of the one at `span`, at any depth.
    pub fn replace(&mut self, span: &Range<usize>, messages: Vec<Vec<u8>>) {
        self.replaced.insert(span.start, messages);
    }

    /// Removes the values of a field whose names `goes` accepts.
    pub fn retire_named<'n>(
        &mut self,
        field: u32,
        names: impl Iterator<Item = &'n Name>,
        goes: impl Fn(&Name) -> bool,
    ) {
        let spans = self.spans(field);
        names.zip(spans).filter(|(name, _)| goes(name)).for_each(|(_, span)| self.retire(field, &span));
    }

    pub fn is_empty(&self) -> bool {
        self.retired.is_empty() && self.replaced.is_empty() && self.added.encoded_len() == 0
    }

    pub fn finish(self) -> Result<Edits> {
        let added = fresh::Model { ir_version: 0, graph: Some(self.added), opsets: self.added_opsets };
        let mut appended = Vec::new();
        appended.try_reserve_exact(added.encoded_len()).map_err(|_| memory::shortage())?;
        added.encode_raw(&mut appended);
        Ok(Edits { retired: self.retired, replaced: self.replaced, appended })
    }

    pub fn apply(self) -> Result<Vec<u8>> {
        let content = self.content;
        self.finish()?.apply(content.read(0..content.len())?)
    }
}

/// A finished patch, which fits any copy of the content that it was made for.
#[derive(Hash)]
pub struct Edits {
    retired: Vec<(u32, usize)>,
    replaced: Replacements,
    appended: Vec<u8>,
}

impl Edits {
    pub fn apply(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let key = |field: u32| (field << 3 | 2) as u8;
        for &(field, start) in &self.retired {
            match &mut bytes[start - 1] {
                byte if [key(field), key(RETIRED_FIELD)].contains(byte) => *byte = key(RETIRED_FIELD),
                _ => fail!(Model, "the model's keys are padded, so it cannot be changed; save it again with onnx"),
            }
        }
        splice::replace(&mut bytes, &self.replaced)?;
        bytes.try_reserve_exact(self.appended.len()).map_err(|_| memory::shortage())?;
        bytes.extend_from_slice(&self.appended);
        Ok(bytes)
    }
}
