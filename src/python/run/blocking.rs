//! `run`: the calling thread waits for the answer, and gives up the GIL unless that would cost more than the run.

use std::time::Duration;

use pyo3::prelude::*;

use super::Limits;
use crate::{
    Call, Result, pool,
    python::interpreter::{detach, on_main_thread},
    run::Pace,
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
    let control = limits.control(limits.deadline())?;
    if pace == Pace::Brief || !on_main_thread(py)? {
        return Ok(detach(py, || call.run(Some(&control))));
    }
    // Only the main thread runs signal handlers, so it must stay free during a run that may be long.
    detach(py, || pool::run_aside(call, control, SIGNAL_POLL, || Python::attach(|py| py.check_signals())))
}
