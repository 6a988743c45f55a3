//! Protobuf values that remember where in the file they were, so that their bytes can be read or patched later.

use std::ops::{Deref, Range};

use bytes::{Buf, BufMut};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

use super::allowance;

/// A message that remembers where in the file each of its fields was.
#[derive(Debug, Default)]
pub struct Placed<M> {
    message: M,
    /// A field's number, and the bytes that were left after its key and after its value.
    fields: Vec<(u32, usize, usize)>,
}

impl<M> Placed<M> {
    pub fn into_message(self) -> M {
        self.message
    }

    /// Where the values of one field are, each with its length in front, in a file of `file_len` bytes.
    pub fn spans(&self, number: u32, file_len: usize) -> impl Iterator<Item = Range<usize>> {
        let fields = self.fields.iter().filter(move |field| field.0 == number);
        fields.map(move |&(_, before, after)| file_len - before..file_len - after)
    }

    /// Where the bytes of each value of a field are, without their length.
    pub fn payloads(&self, number: u32, file_len: usize) -> impl Iterator<Item = Range<usize>> {
        // A length written with needless bytes gives a range of the wrong size, which those who patch look for.
        self.spans(number, file_len).map(|span| {
            let fits = |&header: &usize| encoding::encoded_len_varint((span.len() - header) as u64) <= header;
            span.start + (1..span.len()).find(fits).unwrap_or(span.len())..span.end
        })
    }

    /// The last of `payloads`, which is the one that counts.
    pub fn payload(&self, number: u32, file_len: usize) -> Option<Range<usize>> {
        self.payloads(number, file_len).last()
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
        if wire_type == WireType::LengthDelimited && !allowance::admits_record(self.fields.len()) {
            return encoding::skip_field(wire_type, number, buffer, context);
        }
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
