//! An attribute with the start of its list of integers. Tree ensembles keep millions of numbers in that field, and
//! corten needs only short lists, such as axes.

use bytes::{Buf, BufMut};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

use super::proto::Attribute;

const INTEGERS: u32 = 8;
const MOST_KEPT: usize = 8;

#[derive(Debug, Default)]
pub struct Listed {
    pub attribute: Attribute,
    pub first_integers: Vec<i64>,
}

impl Message for Listed {
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if number != INTEGERS || self.first_integers.len() >= MOST_KEPT {
            return self.attribute.merge_field(number, wire_type, buffer, context);
        }
        encoding::int64::merge_repeated(wire_type, &mut self.first_integers, buffer, context)?;
        self.first_integers.truncate(MOST_KEPT);
        self.first_integers.shrink_to(MOST_KEPT);
        Ok(())
    }

    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.attribute.encode_raw(buffer);
    }

    fn encoded_len(&self) -> usize {
        self.attribute.encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
