//! Changes encoded protobuf messages without knowing their schema.

use std::{collections::BTreeMap, iter, ops::Range};

use prost::encoding::{self, DecodeContext, WireType};

use crate::{Result, process::memory};

/// By where a field's value starts, the messages that take its place.
pub type Replacements = BTreeMap<usize, Vec<Vec<u8>>>;

struct Field {
    number: u32,
    start: usize,
    /// With its length in front, if it has one.
    value: Range<usize>,
    payload: Range<usize>,
}

fn fields(bytes: &[u8], message: Range<usize>) -> impl Iterator<Item = Field> {
    let mut rest = &bytes[message.clone()];
    iter::from_fn(move || {
        let position = |rest: &[u8]| message.end - rest.len();
        let start = position(rest);
        let (number, wire_type) = (!rest.is_empty()).then(|| encoding::decode_key(&mut rest).ok())??;
        let mut value = rest;
        encoding::skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
        let (value_start, end) = (position(value), position(rest));
        if wire_type == WireType::LengthDelimited {
            encoding::decode_varint(&mut value).ok()?;
        }
        Some(Field { number, start, value: value_start..end, payload: position(value)..end })
    })
}

/// `message` without the values of a field that `goes` accepts, and with `added` as further ones.
pub fn exchange(message: &[u8], number: u32, goes: impl Fn(&[u8]) -> bool, added: &[Vec<u8>]) -> Vec<u8> {
    let stays = |field: &Field| field.number != number || !goes(&message[field.payload.clone()]);
    let kept = fields(message, 0..message.len()).filter(stays);
    let mut changed: Vec<_> = kept.flat_map(|field| &message[field.start..field.value.end]).copied().collect();
    added.iter().for_each(|value| encoding::bytes::encode(number, value, &mut changed));
    changed
}

/// Makes the replacements, and corrects the lengths of the messages around them.
pub fn replace(bytes: &mut Vec<u8>, replacements: &Replacements) -> Result<()> {
    if replacements.is_empty() {
        return Ok(());
    }
    let mut cuts = Vec::new();
    let mut spliced = memory::vec_for(plan(bytes, 0..bytes.len(), replacements, &mut cuts))?;
    cuts.sort_by_key(|(range, _)| range.start);
    let mut copied = 0;
    for (range, new) in cuts {
        spliced.extend_from_slice(&bytes[copied..range.start]);
        spliced.extend_from_slice(&new);
        copied = range.end;
    }
    spliced.extend_from_slice(&bytes[copied..]);
    *bytes = spliced;
    Ok(())
}

/// Lists the ranges of a message that get other bytes, and gives its new length.
fn plan(
    bytes: &[u8],
    message: Range<usize>,
    replacements: &Replacements,
    cuts: &mut Vec<(Range<usize>, Vec<u8>)>,
) -> usize {
    let mut len = message.len();
    for Field { number, start, value, payload } in fields(bytes, message) {
        let mut new = Vec::new();
        let cut = if let Some(messages) = replacements.get(&value.start) {
            messages.iter().for_each(|message| encoding::bytes::encode(number, message, &mut new));
            start..value.end
        } else if replacements.range(payload.clone()).next().is_some() {
            let inner = plan(bytes, payload.clone(), replacements, cuts);
            encoding::encode_varint(inner as u64, &mut new);
            len = len + inner - payload.len();
            value.start..payload.start
        } else {
            continue;
        };
        len = len + new.len() - cut.len();
        cuts.push((cut, new));
    }
    len
}
