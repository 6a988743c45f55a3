//! Gives memory back after an outsized run. The engine's arena keeps its peak for good unless a run asks it to shrink,
//! and growing again is slow, so it shrinks only once runs have stayed small for a while.
//!
//! An output keeps its region of the arena from being freed, and the whole arena alive once the session has closed.
//! There the unused pages are handed to the system instead.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::{
    Value,
    capi::{arena::Arena, session::EngineSession},
    process, system,
};

/// Growth below this is not worth giving back.
const SLACK: usize = 16 << 20;
/// A quicker run cannot have touched that much new memory.
const QUICKEST_GROWTH: Duration = Duration::from_micros(500);
/// Small runs in a row before the first shrink. It grows if the large ones come back.
const LEAST_PATIENCE: u32 = 2;
/// After this long with only small runs, the large ones are taken to be over.
const QUIET: Duration = Duration::from_secs(5);

/// The size of a run.
#[derive(Debug, Clone, Copy)]
pub struct Work {
    pub took: Duration,
    pub input_bytes: usize,
    /// Whether the shapes of its inputs settled its cost.
    pub sure: bool,
}

pub struct Trimmer {
    arena: Arena,
    swollen: AtomicBool,
    due: AtomicBool,
    policy: Mutex<Policy>,
    /// What was in use after the load.
    weights: usize,
    /// Other providers would take the run that shrinks the arena at the close for a real one.
    is_cpu_only: bool,
    /// Whether the session has closed and left outputs behind.
    closed: Arc<AtomicBool>,
}

impl Trimmer {
    pub fn new(session: &EngineSession, is_cpu_only: bool) -> Option<Self> {
        let arena = Arena::of(session).ok()?;
        arena.start_small().ok()?;
        let policy = Mutex::new(Policy::new(arena.held_bytes()?));
        let (swollen, due, closed) = Default::default();
        Some(Self { weights: arena.used_bytes()?, arena, swollen, due, policy, is_cpu_only, closed })
    }

    #[inline]
    pub fn note_output(&self, output: &mut Value) {
        output.note_pool(&self.closed);
    }

    /// Call it just before the session is released, and drop this after that.
    pub fn close(&self, session: &EngineSession) {
        if self.arena.used_bytes() > Some(self.weights) {
            self.closed.store(true, Relaxed);
            let _best_effort = self.is_cpu_only.then(|| session.shrink_arena());
        }
    }

    /// Whether even the quickest runs should be observed.
    pub fn is_swollen(&self) -> bool {
        self.swollen.load(Relaxed)
    }

    pub fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }

    /// Whether the caller's run should shrink the arena.
    pub fn claim_shrink(&self) -> bool {
        self.is_due() && self.due.swap(false, Relaxed)
    }

    pub fn observe(&self, work: Work, shrank: bool) {
        let may_have_changed = shrank || work.took >= QUICKEST_GROWTH;
        if !may_have_changed && !self.is_swollen() {
            return;
        }
        let mut policy = process::lock(&self.policy);
        let held = may_have_changed.then(|| self.arena.held_bytes()).flatten().unwrap_or(policy.held);
        if shrank && held + SLACK < policy.held {
            system::release_free_heap();
        }
        let now = Instant::now();
        self.due.store(policy.observe(work, held, shrank, now), Relaxed);
        self.swollen.store(policy.peak.is_some(), Relaxed);
        if shrank && policy.claim_discard(now) {
            self.arena.discard_unused();
        }
    }
}

impl Drop for Trimmer {
    fn drop(&mut self) {
        if self.closed.load(Relaxed) {
            self.arena.discard_unused();
            if self.is_swollen() {
                system::release_free_heap();
            }
        }
    }
}

struct Policy {
    /// What the arena held after the load, and when last it grew or shrank.
    floor: usize,
    held: usize,
    /// The run that swelled the arena, and when one of about its size last came.
    peak: Option<(Work, Instant)>,
    small_runs: u32,
    patience: u32,
    /// What the arena held before it last shrank, and when.
    last_shrink: Option<(usize, Instant)>,
    /// When the unused pages were last discarded, and whether a large run has come since.
    last_discard: Option<Instant>,
    is_dirty: bool,
}

impl Policy {
    fn new(held: usize) -> Self {
        Self {
            floor: held,
            held,
            peak: None,
            small_runs: 0,
            patience: LEAST_PATIENCE,
            last_shrink: None,
            last_discard: None,
            is_dirty: false,
        }
    }

    /// Whether to discard the unused pages of what a shrink has left. The next large run must fault them in again.
    fn claim_discard(&mut self, now: Instant) -> bool {
        let is_due = self.peak.is_some() && self.is_dirty && self.last_discard.is_none_or(|when| now - when > QUIET);
        if is_due {
            (self.last_discard, self.is_dirty) = (Some(now), false);
        }
        is_due
    }

    /// Says whether the next run should shrink the arena, which now holds `held` bytes.
    fn observe(&mut self, work: Work, held: usize, shrank: bool, now: Instant) -> bool {
        if held > self.held + SLACK {
            let came_back = self.last_shrink.is_some_and(|(was, when)| held > was / 2 && now - when < QUIET);
            self.patience = if came_back { self.patience.saturating_mul(8) } else { LEAST_PATIENCE };
            (self.held, self.peak, self.small_runs, self.is_dirty) = (held, Some((work, now)), 0, true);
            return false;
        }
        let Some((peak, last_large)) = &mut self.peak else { return false };
        if shrank {
            if held < self.held {
                self.last_shrink = Some((self.held, now));
            }
            (self.held, self.small_runs) = (held, 0);
            if held <= self.floor + SLACK {
                self.peak = None;
            } else {
                // Outputs that the caller still holds pin the rest, so try again, less and less often.
                self.patience = self.patience.max(self.patience.saturating_mul(2).min(64));
                *last_large = now;
            }
            return false;
        }
        if work.input_bytes < peak.input_bytes / 4 || !work.sure && work.took < peak.took / 16 {
            self.small_runs += 1;
        } else {
            (self.small_runs, *last_large, self.is_dirty) = (0, now, true);
        }
        self.small_runs >= self.patience || self.small_runs >= LEAST_PATIENCE && now - *last_large > QUIET
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE: Work = Work { took: Duration::from_millis(100), input_bytes: 100 << 20, sure: true };
    const SMALL: Work = Work { took: Duration::from_micros(5), input_bytes: 100, sure: true };

    /// Plays runs against an arena that grows for a huge one, and counts the shrinks.
    fn shrinks(runs: impl IntoIterator<Item = Work>) -> usize {
        let (mut policy, now) = (Policy::new(0), Instant::now());
        let (mut held, mut due, mut count) = (0, false, 0);
        for work in runs {
            held = if due { 0 } else { held.max(work.input_bytes) };
            count += usize::from(due);
            due = policy.observe(work, held, due, now);
        }
        count
    }

    #[test]
    fn shrinks_once_after_one_huge_run() {
        assert_eq!(shrinks([HUGE].into_iter().chain([SMALL; 3])), 1);
        assert_eq!(shrinks([HUGE].into_iter().chain([SMALL; 1000])), 1);
    }

    #[test]
    fn keeps_memory_that_is_in_steady_use() {
        assert_eq!(shrinks([HUGE; 100]), 0);
        assert_eq!(shrinks([HUGE, SMALL, SMALL, SMALL, SMALL].into_iter().cycle().take(1000)), 1);
    }
}
