//! The requests that wait: in order of arrival, and by kind and length.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    time::Instant,
};

use super::Request;
use crate::pool::Job;

pub struct Member {
    pub job: Job,
    pub request: Request,
    pub since: Instant,
}

/// Sorts those that could be merged together, and the likest side by side.
type Place = (u128, usize, u64, u64);

#[derive(Default)]
pub struct Backlog {
    by_number: BTreeMap<u64, Member>,
    by_likeness: BTreeSet<Place>,
    next_number: u64,
    pub bytes: usize,
    pub rows: usize,
}

fn place(request: &Request, number: u64) -> Option<Place> {
    Some((request.kind?, request.length, request.lengths, number))
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.by_number.len()
    }

    pub fn push(&mut self, member: Member) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        self.bytes += member.job.call.input_bytes();
        self.rows += member.request.rows;
        self.by_likeness.extend(place(&member.request, number));
        self.by_number.insert(number, member);
        number
    }

    pub fn remove(&mut self, number: u64) -> Option<Member> {
        let member = self.by_number.remove(&number)?;
        self.bytes -= member.job.call.input_bytes();
        self.rows -= member.request.rows;
        place(&member.request, number).map(|place| self.by_likeness.remove(&place));
        Some(member)
    }

    pub fn take_all(&mut self) -> Vec<Member> {
        let emptied = Self { next_number: self.next_number, ..Self::default() };
        std::mem::replace(self, emptied).by_number.into_values().collect()
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = (u64, &Member)> {
        self.by_number.iter().map(|(&number, member)| (number, member))
    }

    /// The oldest request, and then those of its kind, by how near their length is to its own.
    pub fn likest_first(&self) -> impl Iterator<Item = (u64, &Request)> {
        let oldest = self.oldest_first().next();
        let others = oldest.and_then(|(number, member)| place(&member.request, number)).into_iter().flat_map(|own| {
            let mut shorter = self.by_likeness.range((own.0, 0, 0, 0)..own).rev().peekable();
            let mut longer = self.by_likeness.range(own..=(own.0, usize::MAX, u64::MAX, u64::MAX)).skip(1).peekable();
            iter::from_fn(move || match (shorter.peek(), longer.peek()) {
                (Some(short), Some(long)) if own.1 - short.1 < long.1 - own.1 => shorter.next(),
                (_, Some(_)) => longer.next(),
                _ => shorter.next(),
            })
        });
        let numbers = oldest.map(|(number, _)| number).into_iter().chain(others.map(|place| place.3));
        numbers.filter_map(|number| Some((number, &self.by_number.get(&number)?.request)))
    }
}
