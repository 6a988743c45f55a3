//! Limits what reading a model takes. A record of two bytes can need a hundred times that in memory, and `prost`
//! allocates without asking. Past the allowance, all the rest is skipped.

use std::cell::Cell;

use bytes::{Buf, Bytes};
use prost::{DecodeError, Message};

use super::placed::Placed;
use crate::process::memory;

pub const MOST_RECORDS: usize = 10_000_000;
/// The most that one record takes, in a list that has just doubled.
const RECORD_BYTES: usize = 512;
const RECORDS_AT_A_TIME: usize = 4096;

#[derive(Clone, Copy)]
pub enum Excess {
    Records,
    Memory,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    records: usize,
    longest_list: usize,
    excess: Option<Excess>,
}

thread_local!(static SPENT: Cell<Spent> = const { Cell::new(Spent { records: 0, longest_list: 0, excess: None }) });

pub fn decode<M: Message + Default>(buffer: impl Buf) -> Result<Result<M, DecodeError>, Excess> {
    SPENT.take();
    let decoded = Placed::<M>::decode(Asking(buffer));
    SPENT.get().excess.map_or(Ok(decoded.map(Placed::into_message)), Err)
}

/// Counts a record, whose message has so many `siblings` for it already.
#[inline]
pub fn admits_record(siblings: usize) -> bool {
    let mut spent = SPENT.get();
    (spent.records, spent.longest_list) = (spent.records + 1, spent.longest_list.max(siblings));
    if spent.records > MOST_RECORDS {
        spent.excess = Some(Excess::Records);
    } else if spent.records.is_multiple_of(RECORDS_AT_A_TIME)
        && spent.excess.is_none()
        && memory::require::<[u8; RECORD_BYTES]>(spent.longest_list + RECORDS_AT_A_TIME).is_err()
    {
        spent.excess = Some(Excess::Memory);
    }
    SPENT.set(spent);
    spent.excess.is_none()
}

/// Asks for memory before a name is copied, which `prost` does twice.
struct Asking<B>(B);

impl<B: Buf> Buf for Asking<B> {
    #[inline]
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    #[inline]
    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if memory::require::<[u8; 2]>(len).is_ok() {
            return self.0.copy_to_bytes(len);
        }
        SPENT.set(Spent { excess: Some(Excess::Memory), ..SPENT.get() });
        self.advance(len);
        Bytes::new()
    }
}
