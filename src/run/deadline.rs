//! One thread that stops runs when their time is up. It starts with the first deadline.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::{Reason, Stop};
use crate::{
    ErrorKind, Result,
    error::Blame,
    process::{PerProcess, lock},
};

const IDLE_NAP: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Clock {
    state: Mutex<State>,
    earlier_deadline: Condvar,
}

#[derive(Default)]
struct State {
    armed: BTreeMap<(Instant, usize), Arc<Stop>>,
    /// When the thread will next look; `None` before it starts.
    wakes_at: Option<Instant>,
}

static CLOCK: PerProcess<Clock> = PerProcess::new();

fn key(deadline: Instant, stop: &Arc<Stop>) -> (Instant, usize) {
    (deadline, Arc::as_ptr(stop).addr())
}

pub fn arm(deadline: Instant, stop: &Arc<Stop>) -> Result<()> {
    let clock = CLOCK.get();
    let mut state = lock(&clock.state);
    if state.wakes_at.is_none() {
        let timer = thread::Builder::new().name("corten-timer".into());
        timer.spawn(|| clock.tick()).blame(ErrorKind::Run, "cannot start the thread that keeps timeouts")?;
    }
    state.armed.insert(key(deadline, stop), stop.clone());
    // Most deadlines are later than the one before, and so cost no wake-up.
    if state.wakes_at.is_none_or(|wakes_at| deadline < wakes_at) {
        state.wakes_at = Some(deadline);
        clock.earlier_deadline.notify_one();
    }
    Ok(())
}

pub fn disarm(deadline: Instant, stop: &Arc<Stop>) {
    lock(&CLOCK.get().state).armed.remove(&key(deadline, stop));
}

impl Clock {
    fn tick(&self) {
        let mut state = lock(&self.state);
        loop {
            let now = Instant::now();
            if let Some(due) = state.armed.first_entry().filter(|first| first.key().0 <= now) {
                let stop = due.remove();
                drop(state);
                stop.trigger(Reason::Timeout);
                state = lock(&self.state);
                continue;
            }
            // Keeping a promise that has since been disarmed spares the next run from waking this thread.
            let promised = state.wakes_at.filter(|&wakes_at| wakes_at > now).unwrap_or(now + IDLE_NAP);
            let next = state.armed.keys().next().map_or(promised, |first| first.0.min(promised));
            state.wakes_at = Some(next);
            state = self.earlier_deadline.wait_timeout(state, next - now).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
