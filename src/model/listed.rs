//! A message with only the start of one list of integers. Tree ensembles keep millions of numbers in such lists, and
//! corten needs only short ones, such as axes.

use std::ops::Deref;

use bytes::{Buf, BufMut};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

use super::allowance;

/// An attribute's lists of tensors, graphs and sparse tensors. Its other lists are skipped, and take no memory.
const LISTS_OF_RECORDS: [u32; 3] = [10, 11, 23];

#[derive(Debug, Default)]
pub struct Listed<M, const FIELD: u32, const MOST_KEPT: usize> {
    message: M,
    pub integers: Vec<i64>,
    records: usize,
}

impl<M, const FIELD: u32, const MOST_KEPT: usize> Deref for Listed<M, FIELD, MOST_KEPT> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.message
    }
}

impl<M: Message, const FIELD: u32, const MOST_KEPT: usize> Message for Listed<M, FIELD, MOST_KEPT> {
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if wire_type == WireType::LengthDelimited && LISTS_OF_RECORDS.contains(&number) {
            self.records += 1;
            if !allowance::admits_record(self.records) {
                return encoding::skip_field(wire_type, number, buffer, context);
            }
        }
        if number != FIELD || self.integers.len() >= MOST_KEPT {
            return self.message.merge_field(number, wire_type, buffer, context);
        }
        let keep = |integers: &mut Vec<i64>, buffer: &mut _, _| {
            let integer = encoding::decode_varint(buffer)?;
            integers.extend((integers.len() < MOST_KEPT).then_some(integer as i64));
            Ok(())
        };
        match wire_type {
            WireType::LengthDelimited => encoding::merge_loop(&mut self.integers, buffer, context, keep),
            _ => encoding::int64::merge_repeated(wire_type, &mut self.integers, buffer, context),
        }
    }

    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.message.encode_raw(buffer);
    }

    fn encoded_len(&self) -> usize {
        self.message.encoded_len()
    }

    fn clear(&mut self) {
        self.message.clear();
        self.integers.clear();
    }
}
