//! How far merging and padding are trusted. Trust is earned by checks against solo runs, and one failure ends it.

use std::collections::HashMap;

use crate::engine::{LogLevel, log};

/// Telling checks before the first merge, and again before the first padding. A new kind of request needs one more.
const PROOFS: usize = 3;
/// After that, one request of every so many merged runs is checked.
const SAMPLE_EVERY: usize = 16;
const MOST_KINDS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// Run every member alone too, and serve those results.
    All,
    /// Run the member with this number, modulo their count, alone too.
    One(usize),
    None,
}

/// A merged run, as the guard sees it.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub kind: u128,
    pub padded: bool,
    pub rows: usize,
    /// A bit for each input in which its members differ.
    pub varied: u128,
}

#[derive(Default)]
pub struct Guard {
    pub merging_off: Option<String>,
    pub padding_off: Option<String>,
    /// Without padding, and with it.
    proofs: [usize; 2],
    /// By kind and padding, the inputs that have varied in a check.
    proven: HashMap<(u128, bool), u128>,
    most_rows_checked: usize,
    runs: usize,
}

impl Guard {
    /// Whether a merge of this kind is likely to go unchecked.
    pub fn trusts(&self, kind: u128, padded: bool) -> bool {
        self.proofs[usize::from(padded)] >= PROOFS && self.proven.contains_key(&(kind, padded))
    }

    pub fn check_for(&mut self, case: Case) -> Check {
        if !self.trusts(case.kind, case.padded) || case.varied & !self.proven[&(case.kind, case.padded)] != 0 {
            return Check::All;
        }
        self.runs += 1;
        let is_larger = case.rows >= 2 * self.most_rows_checked;
        if is_larger {
            self.most_rows_checked = case.rows;
        }
        // A stride that is prime, so that every place in a batch has its turn.
        if is_larger || self.runs.is_multiple_of(SAMPLE_EVERY) {
            Check::One(self.runs / SAMPLE_EVERY * 1009)
        } else {
            Check::None
        }
    }

    /// Notes that every member of a telling case got what it gets alone. That proves plain merging as well.
    pub fn passed(&mut self, case: Case) {
        if self.proven.len() >= MOST_KINDS {
            self.proven.clear();
        }
        for padded in [false, true].into_iter().filter(|&padded| case.padded || !padded) {
            self.proofs[usize::from(padded)] += 1;
            *self.proven.entry((case.kind, padded)).or_default() |= case.varied;
        }
        self.most_rows_checked = self.most_rows_checked.max(case.rows);
    }

    pub fn failed(&mut self, padding: bool, why: String) {
        let (off, what) = if padding { (&mut self.padding_off, "padding") } else { (&mut self.merging_off, "merging") };
        if off.is_none() {
            log::record(LogLevel::Warning, format!("the Batcher has stopped {what} requests: {why}"));
            *off = Some(why);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASE: Case = Case { kind: 1, padded: false, rows: 4, varied: 0b01 };

    #[test]
    fn trust_covers_only_what_was_checked() {
        let mut guard = Guard::default();
        for _ in 0..PROOFS {
            assert_eq!(guard.check_for(CASE), Check::All);
            guard.passed(CASE);
        }
        assert_eq!((0..160).filter(|_| guard.check_for(CASE) != Check::None).count(), 10);
        assert!(matches!(guard.check_for(Case { rows: 8, ..CASE }), Check::One(_)));
        for other in [Case { kind: 2, ..CASE }, Case { padded: true, ..CASE }, Case { varied: 0b11, ..CASE }] {
            assert_eq!(guard.check_for(other), Check::All);
        }
    }
}
