//! A request in a Batcher's queue, for a thread that waits for it.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use pyo3::prelude::*;

use super::blocking::SIGNAL_POLL;
use crate::{
    Call, ErrorKind, Result,
    pool::Deliver,
    process::{self, lock},
    python::interpreter::detach,
    run::{Control, Reason, Stop},
};

#[derive(Default)]
struct Slot {
    /// The outcome, and whether a thread is asleep for it.
    state: Mutex<(Option<Result<Call>>, bool)>,
    filled: Condvar,
}

/// Dropping it stops the request.
pub struct Pending {
    slot: Arc<Slot>,
    stop: Option<Arc<Stop>>,
    generation: u32,
}

impl Pending {
    /// Gives it, and the way to deliver its outcome.
    pub fn new(control: &Control) -> (Self, impl FnOnce(Result<Call>) + Send + 'static) {
        let slot = Arc::new(Slot::default());
        let pending =
            Self { slot: slot.clone(), stop: Some(control.stop().clone()), generation: process::generation() };
        let deliver = move |outcome| {
            let (_, is_awaited) = std::mem::replace(&mut *lock(&slot.state), (Some(outcome), false));
            if is_awaited {
                slot.filled.notify_one();
            }
        };
        (pending, deliver)
    }

    /// Gives the outcome of what `submit` starts, and what that returned.
    pub fn wait_for<T>(
        py: Python<'_>,
        control: Control,
        submit: impl FnOnce(Control, Deliver) -> Result<T>,
    ) -> PyResult<(Result<Call>, T)> {
        let (mut pending, deliver) = Self::new(&control);
        let submitted = submit(control, Box::new(deliver))?;
        Ok((pending.wait(py)?, submitted))
    }

    pub fn is_done(&self) -> bool {
        self.generation != process::generation() || lock(&self.slot.state).0.is_some()
    }

    /// The outer error is one that a signal handler raised.
    pub fn wait(&mut self, py: Python<'_>) -> PyResult<Result<Call>> {
        while self.generation == process::generation() {
            if let Some(outcome) = lock(&self.slot.state).0.take() {
                self.stop = None;
                return Ok(outcome);
            }
            let slot = &*self.slot;
            detach(py, || {
                let mut state = lock(&slot.state);
                state.1 = true;
                drop(
                    slot.filled
                        .wait_timeout_while(state, SIGNAL_POLL, |state| state.0.is_none())
                        .unwrap_or_else(PoisonError::into_inner),
                );
            });
            py.check_signals()?;
        }
        Ok(Err(ErrorKind::Run.error("the run was begun before a fork")))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.stop.take().inspect(|stop| stop.trigger(Reason::Terminated));
    }
}
