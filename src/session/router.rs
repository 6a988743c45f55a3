//! Sends each run to one of two engine sessions: the one with all the threads, or its twin with one.
//!
//! The twin serves runs too small to gain from threads, and runs that would otherwise compete for them. It is loaded
//! in the background, once the session has been busy for longer than a load takes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{
    pace::{History, Pace, Width},
    trim::{Trimmer, Work},
};
use crate::{capi::session::EngineSession, process::lock};

const HISTORIES: usize = 256;
const LEAST_BUSY: Duration = Duration::from_millis(10);

/// An engine session, with the keeper of its memory pool.
pub(crate) struct Instance {
    /// First, since its allocator must not outlive the session.
    pub trimmer: Option<Trimmer>,
    pub engine: EngineSession,
}

/// When a session may load a twin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Twin {
    Never,
    /// It is slow to load, so only for runs side by side.
    IfCrowded,
    IfUseful,
}

/// Where one run goes.
pub(crate) struct Route {
    pub instance: Arc<Instance>,
    /// Whether this run should end by shrinking the memory pool.
    pub shrinks: bool,
    width: Width,
    crowded: bool,
    alone: bool,
}

pub(crate) struct Lesson {
    pub pace: Pace,
    /// How many more runs of these shapes may take the same route untimed.
    pub untimed_runs: u32,
    pub load_twin: bool,
}

pub(crate) struct Router {
    threads: usize,
    state: Mutex<State>,
}

struct State {
    wide: Arc<Instance>,
    narrow: Option<Arc<Instance>>,
    twin: Twin,
    /// How much longer the session must be busy to earn a twin.
    to_earn: Duration,
    running: usize,
    /// By the hash of their shapes. A new one may push out an old one.
    histories: Vec<History>,
}

impl State {
    fn history(&mut self, key: u64) -> &mut History {
        let history = &mut self.histories[key as usize % HISTORIES];
        if history.key != key {
            *history = History::new(key);
        }
        history
    }
}

impl Router {
    pub fn new(wide: Instance, threads: usize, twin: Twin, load_time: Duration) -> Self {
        let (wide, histories) = (Arc::new(wide), vec![History::new(0); HISTORIES]);
        let to_earn = LEAST_BUSY.max(load_time);
        Self { threads, state: Mutex::new(State { wide, narrow: None, twin, to_earn, running: 0, histories }) }
    }

    pub fn main(&self) -> Arc<Instance> {
        lock(&self.state).wide.clone()
    }

    /// Gives back the session that `wide` replaces.
    pub fn add_twin(&self, narrow: Instance, wide: Option<Instance>) -> Option<Arc<Instance>> {
        let mut state = lock(&self.state);
        state.narrow = Some(Arc::new(narrow));
        wide.map(|wide| std::mem::replace(&mut state.wide, Arc::new(wide)))
    }

    pub fn has_twin(&self) -> bool {
        lock(&self.state).narrow.is_some()
    }

    pub fn pace(&self, key: u64) -> Pace {
        let mut state = lock(&self.state);
        let will_shrink = state.narrow.iter().chain([&state.wide]).flat_map(|i| &i.trimmer).any(Trimmer::is_due);
        match state.history(key).pace {
            Pace::Instant if will_shrink => Pace::Brief,
            pace => pace,
        }
    }

    /// Begins a run that has `waiting` others behind it. It must be ended.
    pub fn begin(&self, key: u64, waiting: usize) -> Route {
        let mut state = lock(&self.state);
        state.running += 1;
        let (alone, crowded) = (state.running + waiting == 1, state.running + waiting >= self.threads.max(2));
        let wanted = if crowded { Width::OneThread } else { state.history(key).next_width() };
        let sides = || {
            [(Width::AllThreads, &state.wide)]
                .into_iter()
                .chain(state.narrow.iter().map(|narrow| (Width::OneThread, narrow)))
        };
        // A pool shrinks only at the end of a run of its own.
        let shrinking = sides().find(|(_, instance)| instance.trimmer.as_ref().is_some_and(Trimmer::claim_shrink));
        let (width, instance) =
            shrinking.or(sides().find(|(width, _)| *width == wanted)).unwrap_or((Width::AllThreads, &state.wide));
        Route { instance: instance.clone(), shrinks: shrinking.is_some(), width, crowded, alone }
    }

    pub fn end(&self, key: u64, route: &Route, work: Work, succeeded: bool) -> Lesson {
        let instances = {
            let state = lock(&self.state);
            [Some(state.wide.clone()), state.narrow.clone()]
        };
        let mut swollen = false;
        for instance in instances.iter().flatten() {
            let Some(trimmer) = &instance.trimmer else { continue };
            trimmer.observe(work, route.shrinks && Arc::ptr_eq(instance, &route.instance));
            swollen |= trimmer.is_swollen();
        }

        let mut state = lock(&self.state);
        state.running -= 1;
        let (has_twin, twin) = (state.narrow.is_some(), state.twin);
        let history = state.history(key);
        if succeeded || history.pace == Pace::Quick {
            history.note_pace(work.took, work.sure);
        }
        let is_typical = succeeded && route.alone && !route.shrinks;
        let untimed_runs = if is_typical { history.note_time(route.width, work.took, has_twin) } else { 0 };
        let wanted = route.crowded && twin > Twin::Never || twin == Twin::IfUseful && history.is_worth_a_trial();
        let pace = history.pace;
        if wanted {
            state.to_earn = state.to_earn.saturating_sub(work.took * (1 + untimed_runs));
        }
        let load_twin = wanted && state.to_earn.is_zero();
        if load_twin {
            state.twin = Twin::Never;
        }
        Lesson { pace, untimed_runs: if swollen { 0 } else { untimed_runs }, load_twin }
    }
}
