//! What a session has learned of how long its runs take. That decides which threads do the work, and never what the
//! work is. A slow run unlearns nothing but `Brief`, so a busy machine can only delay a lesson.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use super::Work;
use crate::{model::Model, run::SMALL_TENSOR};

/// How long a run will take, as far as that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Pace {
    #[default]
    Unknown,
    /// Sure to be over sooner than another thread could be woken.
    Instant,
    /// Its graph has no loop, and inputs of its size have been done before a person would notice.
    Brief,
}

const INSTANT: Duration = Duration::from_micros(25);
const BRIEF: Duration = Duration::from_millis(20);
/// Handing work to another core takes about as long as a node this quick.
const LIGHT_NODE: Duration = Duration::from_nanos(1500);
const MOST_SHAPES: usize = 256;

/// What a model's structure says about its runs.
#[derive(Clone, Copy)]
pub(crate) struct Gait {
    may_loop: bool,
    /// A run on small inputs is light if it can end this soon.
    light_below: Duration,
}

impl Gait {
    pub fn of(model: &Model) -> Self {
        let nodes = u32::try_from(model.nodes().len()).unwrap_or(u32::MAX);
        let is_small = !model.is_large() && model.weight_files.is_empty();
        let light_below = if is_small { INSTANT.max(LIGHT_NODE.saturating_mul(nodes)) } else { Duration::ZERO };
        Self { may_loop: model.may_loop(), light_below }
    }
}

/// A set of the hashes of shapes. A new one may push out an old one.
struct Shapes(Box<[AtomicU64; MOST_SHAPES]>);

impl Shapes {
    fn new() -> Self {
        Self(Box::new([const { AtomicU64::new(0) }; MOST_SHAPES]))
    }

    #[inline]
    fn has(&self, key: u64) -> bool {
        self.0[key as usize % MOST_SHAPES].load(Relaxed) == key
    }

    fn add(&self, key: u64) {
        self.0[key as usize % MOST_SHAPES].store(key, Relaxed);
    }
}

pub(crate) struct Paces {
    instant: Shapes,
    light: Shapes,
    light_below: Duration,
    /// Runs with fewer bytes of input are brief. `None` if the graph can loop.
    brief_below: Option<AtomicUsize>,
}

impl Paces {
    pub fn new(Gait { may_loop, light_below }: Gait) -> Self {
        let brief_below = (!may_loop).then(AtomicUsize::default);
        Self { instant: Shapes::new(), light: Shapes::new(), light_below, brief_below }
    }

    /// Whether more threads would only slow a run down.
    #[inline]
    pub fn is_light(&self, key: u64) -> bool {
        self.light.has(key)
    }

    #[inline]
    pub fn of(&self, key: u64, input_bytes: usize) -> Pace {
        if self.instant.has(key) {
            Pace::Instant
        } else if self.brief_below.as_ref().is_some_and(|below| input_bytes < below.load(Relaxed)) {
            Pace::Brief
        } else {
            Pace::Unknown
        }
    }

    pub fn note(&self, key: u64, work: Work, succeeded: bool) {
        if succeeded && work.sure && work.took < INSTANT {
            self.instant.add(key);
        }
        let Some(below) = &self.brief_below else { return };
        if succeeded && work.input_bytes <= SMALL_TENSOR && work.took < self.light_below {
            self.light.add(key);
        }
        if work.took >= BRIEF {
            below.fetch_min(work.input_bytes / 2, Relaxed);
        } else if succeeded {
            // Twice the input is seldom more than eight times the work.
            let reach = if work.took < BRIEF / 8 { 2 } else { 1 };
            below.fetch_max(work.input_bytes.saturating_mul(reach).saturating_add(1), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paces(may_loop: bool) -> Paces {
        Paces::new(Gait { may_loop, light_below: Duration::from_micros(100) })
    }

    #[test]
    fn a_light_run_has_small_inputs_and_stays_light_on_a_busy_machine() {
        let paces = paces(false);
        paces.note(7, work(50, 100, false), true);
        paces.note(7, work(5000, 100, false), true);
        paces.note(8, work(50, 100_000, false), true);
        paces.note(9, work(150, 100, false), true);
        assert_eq!([7, 8, 9].map(|key| paces.is_light(key)), [true, false, false]);
    }

    fn work(microseconds: u64, input_bytes: usize, sure: bool) -> Work {
        Work { took: Duration::from_micros(microseconds), input_bytes, sure }
    }

    #[test]
    fn a_quick_run_is_instant_only_if_sure() {
        let paces = paces(false);
        paces.note(7, work(2, 100, false), true);
        assert_eq!(paces.of(7, 100), Pace::Brief);
        paces.note(7, work(2, 100, true), true);
        assert_eq!(paces.of(7, 100), Pace::Instant);
    }

    #[test]
    fn new_shapes_are_brief_up_to_twice_the_size_and_until_a_long_run() {
        let paces = paces(false);
        paces.note(7, work(100, 100, true), true);
        assert_eq!([paces.of(8, 200), paces.of(9, 201)], [Pace::Brief, Pace::Unknown]);
        paces.note(8, work(50_000, 200, true), false);
        assert_eq!([paces.of(8, 200), paces.of(9, 50)], [Pace::Unknown, Pace::Brief]);
    }

    #[test]
    fn a_graph_that_loops_is_never_brief() {
        let paces = paces(true);
        paces.note(7, work(2, 100, false), true);
        assert_eq!(paces.of(7, 100), Pace::Unknown);
    }
}
