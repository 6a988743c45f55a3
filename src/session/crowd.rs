//! Puts a session's own threads to sleep while they would only be in the way: when there is a run for every core, and
//! when the runs are too light to share out.
//!
//! Each thread is given a task that sleeps. The engine still splits a node's work as ever, and the thread of the run
//! does all the parts that nobody takes. So the answer has the same bits either way.

use std::{
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use crate::{
    capi::session::EngineSession,
    process::{exit, lock},
};

/// How often a sleeper looks whether the crowd has thinned with no new run to say so.
const NAP: Duration = Duration::from_millis(10);
/// Waking a thread takes longer than a light run, so a mix of light and heavy runs leaves them awake.
const LIGHT_STREAK: u32 = 16;

/// It must be dropped before the session that it is used with.
pub(crate) struct Crowd(Arc<Shared>);

struct Shared {
    /// The session's threads, counting that of the run.
    threads: usize,
    /// Light runs since the last heavy one.
    streak: AtomicU32,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Load {
    #[default]
    Heavy,
    Crowded,
    Light,
}

#[derive(Default)]
struct State {
    /// Heavy runs under way.
    running: usize,
    load: Load,
    /// Tasks that the engine has been given, and that have not returned.
    sleepers: usize,
}

/// A run that counts towards the crowd.
pub(crate) struct Member<'a>(&'a Shared);

impl Crowd {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Shared { threads, streak: AtomicU32::new(0), state: Mutex::default(), changed: Condvar::new() }))
    }

    /// Begins a heavy run that has `waiting` others behind it.
    pub fn join(&self, session: &EngineSession, waiting: usize) -> Member<'_> {
        let mut state = lock(&self.0.state);
        self.0.streak.store(0, Relaxed);
        state.running += 1;
        let load = if state.running + waiting >= self.0.threads { Load::Crowded } else { Load::Heavy };
        self.turn_to(load, state, session);
        Member(&self.0)
    }

    #[inline]
    pub fn note_light_run(&self, session: &EngineSession) {
        if self.0.streak.load(Relaxed) <= LIGHT_STREAK && self.0.streak.fetch_add(1, Relaxed) == LIGHT_STREAK {
            let state = lock(&self.0.state);
            match state.running {
                0 => self.turn_to(Load::Light, state, session),
                _ => self.0.streak.store(0, Relaxed),
            }
        }
    }

    fn turn_to(&self, load: Load, mut state: MutexGuard<'_, State>, session: &EngineSession) {
        if std::mem::replace(&mut state.load, load) != load && state.sleepers > 0 {
            self.0.changed.notify_all();
        }
        let missing = if load == Load::Heavy { 0 } else { self.0.threads - 1 - state.sleepers };
        state.sleepers += missing;
        drop(state);
        (0..missing).for_each(|_| self.add_sleeper(session));
    }

    fn add_sleeper(&self, session: &EngineSession) {
        let (sleeper, caller) = (Sleeper(self.0.clone()), thread::current().id());
        let Ok(inside) = exit::enter_engine() else { return };
        let task = move || {
            drop(inside);
            // The engine runs a task on the spot if it has no room for it.
            if thread::current().id() != caller {
                sleeper.sleep();
            }
        };
        // SAFETY: dropping the crowd waits for every sleeper, and comes before the session's release.
        unsafe { session.on_own_thread(task) };
    }
}

struct Sleeper(Arc<Shared>);

impl Sleeper {
    fn sleep(&self) {
        let Shared { threads, state, changed, .. } = &*self.0;
        let mut state = lock(state);
        while state.load != Load::Heavy {
            let longest = if state.load == Load::Crowded { NAP } else { Duration::MAX };
            let woken = changed.wait_timeout(state, longest).unwrap_or_else(PoisonError::into_inner);
            state = woken.0;
            if woken.1.timed_out() && state.load == Load::Crowded && state.running < *threads {
                return;
            }
        }
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        lock(&self.0.state).sleepers -= 1;
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).running -= 1;
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        lock(&self.0.state).load = Load::Heavy;
        self.0.changed.notify_all();
        while lock(&self.0.state).sleepers > 0 {
            thread::yield_now();
        }
    }
}
