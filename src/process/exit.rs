//! `exit` destroys the engine's statics, which crashes any thread that is still inside the engine.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::*},
    thread,
    time::{Duration, Instant},
};

use super::PerProcess;
use crate::{Result, error::fail, run::StopGroup};

/// How long exit waits for a thread to come to the end of its node.
const GRACE: Duration = Duration::from_millis(300);

static EXITING: AtomicBool = AtomicBool::new(false);
static IN_ENGINE: PerProcess<AtomicUsize> = PerProcess::new();
thread_local!(static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) });

/// Every run that can be stopped.
pub(crate) static RUNS: StopGroup = StopGroup::new();

/// Whether another thread has begun to end the process. That thread itself may go on using sessions.
#[inline]
pub fn must_yield() -> bool {
    EXITING.load(SeqCst) && !IS_EXITING_THREAD.get()
}

/// Stops all runs and refuses new ones from other threads. The process must be about to end.
pub fn begin() {
    IS_EXITING_THREAD.set(true);
    EXITING.store(true, SeqCst);
    RUNS.terminate();
    RUNS.unterminate();
}

/// Waits briefly for `done`, and says whether it came.
pub fn wait_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > GRACE {
            return false;
        }
        thread::sleep(Duration::from_micros(500));
    }
    true
}

fn engine_is_clear() -> bool {
    IN_ENGINE.get().load(SeqCst) == 0
}

/// Marks a thread as inside the engine.
pub(crate) struct InEngine(&'static AtomicUsize);

pub(crate) fn enter_engine() -> Result<InEngine> {
    let inside = InEngine(IN_ENGINE.get());
    inside.0.fetch_add(1, SeqCst);
    if must_yield() {
        fail!(Closed, "the process is exiting");
    }
    Ok(inside)
}

impl Drop for InEngine {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Has `exit` clear the engine of other threads first. Exit handlers run newest first, so this covers the statics
/// that the engine has made so far.
pub fn guard() {
    // A node or a load cannot be stopped, so skipping the remaining handlers may be the only prompt way out.
    crate::system::guard_exit(|| {
        begin();
        wait_until(engine_is_clear)
    });
}
