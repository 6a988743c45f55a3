//! One engine session, and the wait for it in a forked child.

use std::{
    sync::{Condvar, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use super::{crowd::Crowd, trim::Trimmer};
use crate::{Error, Result, capi::session::EngineSession, process::lock};

/// How often a run that waits for a load looks whether it has been stopped.
const STOP_POLL: Duration = Duration::from_millis(2);

/// An engine session, with the keepers of its threads and its memory pool. They go in this order.
pub(crate) struct Instance {
    pub crowd: Option<Crowd>,
    pub engine: EngineSession,
    pub trimmer: Option<Trimmer>,
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.trimmer.iter().for_each(|trimmer| trimmer.close(&self.engine));
    }
}

/// An instance that may have yet to be loaded.
#[derive(Default)]
pub(crate) struct Awaited {
    instance: OnceLock<Instance>,
    attempt: Mutex<Attempt>,
    ended: Condvar,
}

#[derive(Default)]
struct Attempt {
    is_running: bool,
    /// Why the last one failed.
    failure: Option<Error>,
}

impl Awaited {
    #[inline]
    pub fn get(&self) -> Option<&Instance> {
        self.instance.get()
    }

    /// Waits until the instance is there, its load fails, or `check` does. If no load is under way, `start` must set
    /// one going, which ends with [`Self::finish`].
    pub fn wait(&self, start: impl FnOnce() -> Result<()>, check: impl Fn() -> Result<()>) -> Result<&Instance> {
        let mut attempt = lock(&self.attempt);
        if !attempt.is_running && self.get().is_none() {
            start()?;
            *attempt = Attempt { is_running: true, failure: None };
        }
        loop {
            attempt = self.ended.wait_timeout(attempt, STOP_POLL).unwrap_or_else(PoisonError::into_inner).0;
            match (self.get(), &attempt.failure) {
                (Some(instance), _) => return Ok(instance),
                (None, Some(error)) => return Err(error.clone()),
                (None, None) => drop(attempt),
            }
            check()?;
            attempt = lock(&self.attempt);
        }
    }

    pub fn finish(&self, outcome: Result<Instance>) {
        let failure = outcome.map(|instance| self.instance.get_or_init(|| instance)).err();
        *lock(&self.attempt) = Attempt { is_running: false, failure };
        self.ended.notify_all();
    }
}
