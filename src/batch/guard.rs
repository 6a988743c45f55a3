//! How far merging and padding are trusted. Trust is earned by checks against solo runs, and one failure ends it.

use std::collections::HashMap;

use crate::engine::{LogLevel, log};

/// Telling checks before the first merge, and again before the first padding. A new kind of request needs one more.
const PROOFS: usize = 3;
/// After that, one request of every so many merged runs is checked.
const SAMPLE_EVERY: usize = 16;
const MOST_KINDS: usize = 4096;
/// After so many trials of padding that show nothing, there is only one in every `REST` runs.
const MOST_BLIND: usize = 6;
const REST: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// Run every member alone too, and serve those results.
    All,
    /// Run the member with this number, modulo their count, alone too.
    One(usize),
    /// The same for the one with the most padding.
    Shortest,
    None,
}

/// What a check found.
pub enum Verdict {
    Agrees,
    /// A solo run was stopped, so there was nothing to compare with.
    Unknown,
    /// Padded requests agree, but would have even if padding changed answers, for this reason.
    Blind(String),
    /// Padding is at fault, or cannot be checked.
    StopPadding(String),
    StopMerging(String),
}

/// A merged run, as the guard sees it.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub kind: u128,
    pub padded: bool,
    pub rows: usize,
    /// A bit for each input in which its members differ, and one for each axis along which they are padded.
    pub varied: [u128; 2],
    /// The length of its shortest row, and the padding of that row as a share of its length.
    pub shortest: usize,
    pub stretch: f64,
}

#[derive(Default)]
pub struct Guard {
    pub merging_off: Option<String>,
    padding_off: Option<String>,
    /// Without padding, and with it.
    proofs: [usize; 2],
    /// By kind and padding, what has varied in a check.
    proven: HashMap<(u128, bool), [u128; 2]>,
    /// The extremes that have passed a check.
    most_rows: usize,
    least_padded_length: Option<usize>,
    most_stretch: f64,
    merged_runs: usize,
    /// The blind trials since one that was not, and the reason for the last.
    blind: (usize, Option<String>),
    runs_to_rest: usize,
}

impl Guard {
    /// Whether a merge of this kind is likely to go unchecked.
    pub fn trusts(&self, kind: u128, padded: bool) -> bool {
        self.proofs[usize::from(padded)] >= PROOFS && self.proven.contains_key(&(kind, padded))
    }

    pub fn may_pad(&self, kind: u128) -> bool {
        self.padding_off.is_none() && (self.runs_to_rest == 0 || self.trusts(kind, true))
    }

    pub fn why_not_padding(&self) -> Option<&String> {
        self.padding_off.as_ref().or(self.blind.1.as_ref().filter(|_| self.blind.0 >= MOST_BLIND))
    }

    pub fn count_batch(&mut self) {
        self.runs_to_rest = self.runs_to_rest.saturating_sub(1);
    }

    pub fn check_for(&mut self, case: Case) -> Check {
        let is_new = |proven: &[u128; 2]| (0..2).any(|at| case.varied[at] & !proven[at] != 0);
        // Another worker may have found a fault since this batch was chosen.
        let is_off = self.merging_off.is_some() || case.padded && self.padding_off.is_some();
        if is_off || !self.trusts(case.kind, case.padded) || is_new(&self.proven[&(case.kind, case.padded)]) {
            return Check::All;
        }
        self.merged_runs += 1;
        // Padding may matter only to short rows, or by too little to see until there is more of it.
        let is_shorter = self.least_padded_length.is_none_or(|least| case.shortest < least);
        if case.padded && (is_shorter || case.stretch > 2.0 * self.most_stretch) {
            Check::Shortest
        } else if case.rows >= 2 * self.most_rows || self.merged_runs.is_multiple_of(SAMPLE_EVERY) {
            // A stride that is prime, so that every place in a batch has its turn.
            Check::One(self.merged_runs / SAMPLE_EVERY * 1009)
        } else {
            Check::None
        }
    }

    /// Takes in the outcome of a `check`, which for a trial was of a telling case.
    pub fn note(&mut self, case: Case, check: Check, verdict: Verdict) {
        match verdict {
            Verdict::Agrees => self.passed(case, check),
            Verdict::Unknown => {}
            Verdict::Blind(why) => {
                self.passed(Case { padded: false, ..case }, check);
                self.blind = (self.blind.0 + 1, Some(why));
                self.runs_to_rest = if self.blind.0 >= MOST_BLIND { REST } else { 0 };
            }
            Verdict::StopPadding(why) => stop(&mut self.padding_off, "padding", why),
            Verdict::StopMerging(why) => stop(&mut self.merging_off, "merging", why),
        }
    }

    fn passed(&mut self, case: Case, check: Check) {
        self.most_rows = self.most_rows.max(case.rows);
        if case.padded && matches!(check, Check::All | Check::Shortest) {
            self.least_padded_length = Some(case.shortest.min(self.least_padded_length.unwrap_or(usize::MAX)));
            self.most_stretch = self.most_stretch.max(case.stretch);
        }
        if check != Check::All {
            return;
        } else if self.proven.len() >= MOST_KINDS {
            self.proven.clear();
        }
        if case.padded {
            self.blind = (0, None);
        }
        // A padded trial proves plain merging as well.
        for padded in [false, true].into_iter().filter(|&padded| case.padded || !padded) {
            self.proofs[usize::from(padded)] += 1;
            let proven = self.proven.entry((case.kind, padded)).or_default();
            *proven = [0, 1].map(|at| proven[at] | case.varied[at]);
        }
    }
}

fn stop(off: &mut Option<String>, what: &str, why: String) {
    if off.is_none() {
        log::record(LogLevel::Warning, format!("the Batcher has stopped {what} requests: {why}"));
        *off = Some(why);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASE: Case = Case { kind: 1, padded: false, rows: 4, varied: [0b01, 0], shortest: 10, stretch: 0.0 };
    const PADDED: Case = Case { padded: true, varied: [0b01, 0b01], stretch: 0.1, ..CASE };

    fn trusting(case: Case) -> Guard {
        let mut guard = Guard::default();
        for _ in 0..PROOFS {
            assert_eq!(guard.check_for(case), Check::All);
            guard.note(case, Check::All, Verdict::Agrees);
        }
        guard
    }

    #[test]
    fn trust_covers_only_what_was_checked() {
        let mut guard = trusting(CASE);
        assert_eq!((0..160).filter(|_| guard.check_for(CASE) != Check::None).count(), 10);
        assert!(matches!(guard.check_for(Case { rows: 8, ..CASE }), Check::One(_)));
        for other in [Case { kind: 2, ..CASE }, PADDED, Case { varied: [0b11, 0], ..CASE }] {
            assert_eq!(guard.check_for(other), Check::All);
        }
    }

    #[test]
    fn padding_is_checked_again_for_a_shorter_row_for_more_of_it_and_for_another_axis() {
        let mut guard = trusting(PADDED);
        assert_eq!(guard.check_for(PADDED), Check::None);
        assert_eq!(guard.check_for(Case { shortest: 9, ..PADDED }), Check::Shortest);
        assert_eq!(guard.check_for(Case { stretch: 0.3, ..PADDED }), Check::Shortest);
        assert_eq!(guard.check_for(Case { varied: [0b01, 0b10], ..PADDED }), Check::All);
    }
}
