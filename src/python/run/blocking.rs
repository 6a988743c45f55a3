//! `run`: the calling thread does the work, and gives up the GIL unless that would cost more than the run.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use pyo3::prelude::*;

use super::Limits;
use crate::{
    Call, ErrorKind, Result,
    error::Blame,
    process::signals,
    python::interpreter::{detach, on_main_thread},
    run::{Control, Pace, Reason},
};

/// How often a waiting main thread runs signal handlers.
pub const SIGNAL_POLL: Duration = Duration::from_millis(20);

/// The outer error is one that a signal handler raised.
#[inline]
pub fn run_blocking(py: Python<'_>, call: &mut Call, limits: &Limits) -> PyResult<Result<()>> {
    match call.pace() {
        Pace::Instant => Ok(limits.run_now(call)),
        pace => run_detached(py, call, limits, pace),
    }
}

fn run_detached(py: Python<'_>, call: &mut Call, limits: &Limits, pace: Pace) -> PyResult<Result<()>> {
    let deadline = limits.deadline();
    let control = limits.control(deadline)?;
    if pace == Pace::Brief || !on_main_thread(py)? {
        return Ok(detach(py, || call.run(Some(&control))));
    } else if pace == Pace::Long {
        return run_aside(py, call, &control);
    }
    py.check_signals()?;
    let outcome = detach(py, || match pace {
        // Standing in front of the signal handlers takes nine system calls, which such a run would feel.
        Pace::Quick => control.interrupting_after(SIGNAL_POLL, || call.run(Some(&control))),
        _ => signals::interrupting(control.stop(), || call.run(Some(&control))),
    });
    if outcome.is_ok() || control.stop().reason() != Some(Reason::Interrupted) {
        return Ok(outcome);
    }
    // If the handler does not raise, the caller still wants the result. Start again where signals cannot stop it.
    py.check_signals()?;
    run_aside(py, call, &limits.control(deadline)?)
}

/// Runs on a thread of its own, while this one serves signals.
fn run_aside(py: Python<'_>, call: &mut Call, control: &Control) -> PyResult<Result<()>> {
    detach(py, || {
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let runner = crate::pool::thread().spawn_scoped(scope, move || sender.send(call.run(Some(control))));
            runner.blame(ErrorKind::Run, "cannot start a thread")?;
            loop {
                match receiver.recv_timeout(SIGNAL_POLL) {
                    Ok(outcome) => return Ok(outcome),
                    Err(RecvTimeoutError::Disconnected) => return Ok(Err(ErrorKind::Run.error("the run panicked"))),
                    Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())
                        .inspect_err(|_| control.stop().trigger(Reason::Interrupted))?,
                }
            }
        })
    })
}
