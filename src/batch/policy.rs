//! The cost model, and all that is decided by it. It reads no clock: it is told how long each run took.
//!
//! A run's cost is its seconds per element, padding included. That is measured for each power of two of rows, apart
//! for each power of two of row length, and apart for runs that have all the threads and runs side by side.

use std::{collections::HashMap, time::Duration};

/// Up to 4,096 rows.
const STEPS: usize = 13;
/// What a larger batch must save: much to be worth merging at all, and then a little.
const FIRST_GAIN: f64 = 0.9;
const LATER_GAIN: f64 = 0.97;
/// A step is rejected only on this many runs, since the first of a shape is slow.
const SAMPLES: u32 = 3;
/// Requests wait behind a run, so none grows beyond this unless it has one row.
const LONGEST_RUN: f64 = 0.1;
/// The search ends two steps past the best, but shorter runs than this are too noisy for that and cost little to try.
const FREE_TO_TRY: f64 = 0.001;
/// One run in this many tries a neighbouring choice, in case it has become the better.
const PROBE_EVERY: u32 = 64;
/// A shorter piece of a large request would not repay its copying.
const SHORTEST_PIECE: f64 = 0.005;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub rows: usize,
    /// The elements in a row.
    pub length: usize,
}

#[derive(Default, Clone)]
struct Curve {
    costs: [f64; STEPS],
    samples: [u32; STEPS],
    runs: u32,
}

fn step(rows: usize) -> usize {
    (rows.next_power_of_two().ilog2() as usize).min(STEPS - 1)
}

impl Curve {
    /// The best step so far, and the next to try, if larger batches may yet pay.
    fn best(&self, length: usize) -> (usize, Option<usize>) {
        let mut best = 0;
        for step in 0..STEPS {
            let is_better = self.costs[step] < self.costs[best] * if best == 0 { FIRST_GAIN } else { LATER_GAIN };
            let seconds = self.costs[best] * (length << step) as f64;
            if step > best + 2 && seconds > FREE_TO_TRY || step > 0 && seconds > LONGEST_RUN {
                break;
            } else if self.samples[step] > 0 && is_better {
                best = step;
            } else if self.samples[step] < SAMPLES {
                return (best, Some(step));
            }
        }
        (best, None)
    }

    /// The cost at `rows`, between the measured steps around it. Beyond them it is hoped to halve, which has it tried.
    fn cost(&self, rows: usize) -> f64 {
        let above = step(rows);
        let Some(known) = (0..=above).rfind(|&step| self.samples[step] > 0) else { return 1.0 / rows as f64 };
        if known < above || above == 0 || self.samples[above - 1] == 0 {
            return self.costs[known] * ((1 << known) as f64 / rows as f64).min(1.0);
        }
        let (low, high) = ((1 << (above - 1)) as f64, (1 << above) as f64);
        let (short, long) = (self.costs[above - 1] * low, self.costs[above] * high);
        (short + (long - short) * (rows as f64 - low) / (high - low)) / rows as f64
    }
}

#[derive(Default)]
pub struct Policy {
    curves: HashMap<(u32, bool), Curve>,
}

impl Policy {
    fn curve(&self, length: usize, side_by_side: bool) -> &Curve {
        static UNKNOWN: Curve = Curve { costs: [0.0; STEPS], samples: [0; STEPS], runs: 0 };
        self.curves.get(&(length.max(1).ilog2(), side_by_side)).unwrap_or(&UNKNOWN)
    }

    pub fn record(&mut self, size: Size, side_by_side: bool, took: Duration) {
        let curve = self.curves.entry((size.length.max(1).ilog2(), side_by_side)).or_default();
        let (step, cost) = (step(size.rows), took.as_secs_f64() / (size.rows * size.length).max(1) as f64);
        let known = curve.costs[step];
        curve.costs[step] = match curve.samples[step] {
            0 => cost,
            1..SAMPLES => cost.min(known),
            // A slow run is more often noise than a quick one is.
            _ => known + (cost.min(2.0 * known) - known) * if cost < known { 0.3 } else { 0.05 },
        };
        curve.samples[step] = curve.samples[step].saturating_add(1);
        curve.runs = curve.runs.wrapping_add(1);
    }

    /// How many runs to keep going, out of the `possible` that there are cores and requests for.
    pub fn lanes(&self, length: usize, possible: usize) -> usize {
        let (wide, narrow) = (self.curve(length, false), self.curve(length, true));
        let ((all, _), (one, untried)) = (wide.best(length), narrow.best(length));
        let is_known = wide.samples[all] > 0 && narrow.samples[one] >= SAMPLES && (untried.is_none() || one >= all);
        let threads_win = is_known && wide.costs[all] < narrow.costs[one] / possible as f64 * FIRST_GAIN;
        if threads_win && !wide.runs.wrapping_add(narrow.runs).is_multiple_of(PROBE_EVERY) { 1 } else { possible }
    }

    /// The most rows that the next run should have.
    pub fn most_rows(&self, length: usize, side_by_side: bool) -> usize {
        let curve = self.curve(length, side_by_side);
        1 << match (curve.best(length), curve.runs % (2 * PROBE_EVERY)) {
            ((_, Some(untried)), _) => untried,
            ((best, None), 0) if curve.costs[best] * (length << (best + 1)) as f64 <= LONGEST_RUN => {
                (best + 1).min(STEPS - 1)
            }
            ((best, None), PROBE_EVERY) => best.saturating_sub(1),
            ((best, None), _) => best,
        }
    }

    /// The rows beyond which more are known to gain nothing.
    pub fn settled_rows(&self, length: usize) -> Option<usize> {
        let (best, untried) = self.curve(length, false).best(length);
        untried.is_none().then_some(1 << best)
    }

    /// The rows of each piece, if a request is so large that it is known to run quicker in pieces.
    pub fn piece_rows(&self, size: Size) -> Option<usize> {
        let best = self.settled_rows(size.length)?;
        let row_seconds = self.curve(size.length, false).cost(best) * size.length as f64;
        Some(best.max((SHORTEST_PIECE / row_seconds) as usize)).filter(|&piece| size.rows / 4 >= piece)
    }

    /// How many of `candidates` to merge: those up to where padding starts to cost more than merging saves. They
    /// start with the oldest request, and go on by how near they are to its length.
    pub fn count_to_merge(&self, candidates: &[Size], side_by_side: bool) -> usize {
        let Some(first) = candidates.first() else { return 0 };
        let curve = self.curve(first.length, side_by_side);
        let (mut rows, mut useful, mut longest, mut best) = (0, 0, 0, (1, 0.0));
        for (count, size) in (1..).zip(candidates) {
            (rows, useful, longest) = (rows + size.rows, useful + size.rows * size.length, size.length.max(longest));
            let rate = useful as f64 / ((rows * longest) as f64 * curve.cost(rows));
            if rate >= best.1 || useful == rows * longest {
                best = (count, rate);
            }
        }
        best.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Serves an endless queue on a fake clock, by `microseconds` per run of so many rows. Gives the sizes chosen.
    fn serve(policy: &mut Policy, side_by_side: bool, microseconds: impl Fn(f64) -> f64) -> Vec<usize> {
        let run = |_| {
            let rows = policy.most_rows(10, side_by_side);
            policy.record(
                Size { rows, length: 10 },
                side_by_side,
                Duration::from_secs_f64(microseconds(rows as f64) / 1e6),
            );
            rows
        };
        (0..300).map(run).collect()
    }

    fn usual(sizes: &[usize]) -> usize {
        let mut late = sizes[sizes.len() - 100..].to_vec();
        late.sort_unstable();
        late[50]
    }

    #[test]
    fn batches_grow_quickly_while_that_pays() {
        let sizes = serve(&mut Policy::default(), false, |rows| 100.0 + rows * if rows > 64.0 { 9.0 } else { 4.0 });
        assert_eq!((sizes[8], usual(&sizes)), (64, 64));
    }

    #[test]
    fn a_model_that_gains_nothing_is_not_merged() {
        let sizes = serve(&mut Policy::default(), false, |rows| 20.0 + 1000.0 * rows);
        assert!(sizes.iter().filter(|&&rows| rows > 1).count() < 10);
    }

    #[test]
    fn no_run_grows_past_a_tenth_of_a_second() {
        let sizes = serve(&mut Policy::default(), false, |rows| 20_000.0 + 5000.0 * rows);
        assert!(sizes.iter().all(|&rows| rows <= 8));
    }

    #[test]
    fn it_follows_a_change_in_cost() {
        let mut policy = Policy::default();
        assert_eq!(usual(&serve(&mut policy, false, |rows| 100.0 * rows)), 1);
        serve(&mut policy, false, |rows| 300.0 + 10.0 * rows);
        assert!(usual(&serve(&mut policy, false, |rows| 300.0 + 10.0 * rows)) > 16);
    }

    #[test]
    fn runs_go_side_by_side_unless_threads_do_better() {
        for (narrow_slowdown, lanes) in [(1.5, 2), (3.0, 1)] {
            let mut policy = Policy::default();
            serve(&mut policy, false, |rows| 100.0 * rows);
            assert_eq!(policy.lanes(10, 2), 2);
            serve(&mut policy, true, |rows| 100.0 * rows * narrow_slowdown);
            assert_eq!(policy.lanes(10, 2), lanes);
        }
    }

    #[test]
    fn padding_must_cost_less_than_merging_saves() {
        let mut policy = Policy::default();
        serve(&mut policy, false, |rows| 50.0 + 100.0 * rows);
        let count = |lengths: &[usize]| {
            policy.count_to_merge(&lengths.iter().map(|&length| Size { rows: 1, length }).collect::<Vec<_>>(), false)
        };
        assert_eq!((count(&[10, 10, 11, 11]), count(&[10, 10, 11, 40]), count(&[10, 100])), (4, 3, 1));
    }

    #[test]
    fn only_a_large_request_is_cut_into_pieces() {
        let mut policy = Policy::default();
        assert_eq!(policy.piece_rows(Size { rows: 1000, length: 10 }), None);
        serve(&mut policy, false, |rows| 5000.0 * rows * rows.sqrt());
        assert_eq!(policy.piece_rows(Size { rows: 1000, length: 10 }), Some(1));
        assert_eq!(policy.piece_rows(Size { rows: 3, length: 10 }), None);
    }
}
