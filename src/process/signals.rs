//! Stops a run when a signal arrives. An interpreter runs its handlers only between its own instructions, so for
//! the length of a run we stand in front of them.

use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst},
};

use super::PerProcess;
use crate::{run::Stop, system::Relay};

static TARGET: AtomicPtr<Stop> = AtomicPtr::new(ptr::null_mut());
static USING_TARGET: AtomicUsize = AtomicUsize::new(0);
/// Lets one thread watch at a time.
static WATCHER: PerProcess<std::sync::Mutex<()>> = PerProcess::new();

/// Calls `run`, and interrupts `stop` if a signal that has a handler arrives meanwhile. No other thread may be
/// changing those handlers.
pub fn interrupting<T>(stop: &Stop, run: impl FnOnce() -> T) -> T {
    let Ok(_only_watcher) = WATCHER.get().try_lock() else { return run() };
    TARGET.store(ptr::from_ref(stop).cast_mut(), SeqCst);
    let (_aimed, _relay) = (Aimed, Relay::start());
    run()
}

/// Called by the relay, in a signal handler.
pub(crate) fn arrived() {
    USING_TARGET.fetch_add(1, SeqCst);
    // SAFETY: `Aimed` clears `TARGET` and waits for `USING_TARGET` before the borrow of the stop ends.
    if let Some(stop) = unsafe { TARGET.load(SeqCst).as_ref() } {
        stop.interrupt();
    }
    USING_TARGET.fetch_sub(1, SeqCst);
}

struct Aimed;

impl Drop for Aimed {
    fn drop(&mut self) {
        TARGET.store(ptr::null_mut(), SeqCst);
        while USING_TARGET.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
    }
}
