//! The requests that wait: in order of arrival, and by kind and length.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    sync::Arc,
    time::Instant,
};

use super::{Request, Seat};
use crate::pool::Job;

/// A merged run holds its answers a second time, so one for a caller with a limit on memory stays under this.
const MOST_ANSWER_BYTES: usize = 8 << 20;

pub struct Member {
    pub job: Job,
    pub request: Request,
    pub since: Instant,
    pub seat: Option<Arc<Seat>>,
}

impl Member {
    pub fn new(job: Job, request: Request) -> Self {
        Self { job, request, since: Instant::now(), seat: None }
    }

    pub fn fill_seat(&self) {
        self.seat.iter().for_each(|seat| seat.fill(&self.job.call));
    }
}

/// Sorts those that could be merged together, and the likest side by side.
type Place = (u128, usize, u64, u64);

#[derive(Default)]
pub struct Backlog {
    by_number: BTreeMap<u64, Member>,
    by_likeness: BTreeSet<Place>,
    /// Those whose answers there is no room for yet. They do not count as waiting.
    set_aside: BTreeMap<u64, Member>,
    next_number: u64,
    pub bytes: usize,
    pub rows: usize,
}

fn place(request: &Request, number: u64) -> Option<Place> {
    Some((request.kind.ok()?, request.length, request.lengths, number))
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.by_number.len()
    }

    pub fn push(&mut self, member: Member) -> u64 {
        self.next_number += 1;
        self.insert(self.next_number, member);
        self.next_number
    }

    fn insert(&mut self, number: u64, member: Member) {
        self.bytes += member.job.call.input_bytes();
        self.rows += member.request.rows;
        self.by_likeness.extend(place(&member.request, number));
        self.by_number.insert(number, member);
    }

    pub fn remove(&mut self, number: u64) -> Option<Member> {
        let Some(member) = self.by_number.remove(&number) else { return self.set_aside.remove(&number) };
        self.bytes -= member.job.call.input_bytes();
        self.rows -= member.request.rows;
        place(&member.request, number).map(|place| self.by_likeness.remove(&place));
        Some(member)
    }

    /// Takes out a batch, less the members whose answers there is no room for.
    pub fn take(&mut self, numbers: Vec<u64>) -> Vec<Member> {
        let (mut batch, mut answer_bytes) = (Vec::with_capacity(numbers.len()), 0);
        for number in numbers {
            let Some(member) = self.remove(number) else { continue };
            match member.seat.as_ref().map_or(Some(0), |seat| seat.reserve(&member.job.call)) {
                Some(bytes) => {
                    answer_bytes += bytes;
                    batch.push(member);
                }
                None => drop(self.set_aside.insert(number, member)),
            }
            if answer_bytes >= MOST_ANSWER_BYTES {
                break;
            }
        }
        batch
    }

    /// Has those that were set aside wait again, if their seats `may_run`.
    pub fn take_back(&mut self, may_run: impl Fn(&Seat) -> bool) {
        let back = self.set_aside.iter().filter(|(_, member)| member.seat.as_deref().is_some_and(&may_run));
        for number in back.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.set_aside.remove(&number).into_iter().for_each(|member| self.insert(number, member));
        }
    }

    /// How many could be merged with others of their kind.
    pub fn mergeable(&self) -> usize {
        self.by_likeness.len()
    }

    pub fn take_all(&mut self) -> Vec<Member> {
        let emptied = Self { next_number: self.next_number, ..Self::default() };
        let Self { by_number, set_aside, .. } = std::mem::replace(self, emptied);
        by_number.into_values().chain(set_aside.into_values()).collect()
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = (u64, &Member)> {
        self.by_number.iter().map(|(&number, member)| (number, member))
    }

    /// The oldest request, and then those of its kind, by how near their length is to its own.
    pub fn likest_first(&self) -> impl Iterator<Item = (u64, &Member)> {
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
        numbers.filter_map(|number| Some((number, self.by_number.get(&number)?)))
    }
}
