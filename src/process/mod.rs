//! Living in a process: fork, exit, signals, and how many cores there are.

mod cores;
pub mod exit;
mod fork;
pub mod signals;

pub use cores::allowed_cores;
pub(crate) use cores::cpu_features;
pub use fork::generation;
pub(crate) use fork::{PerProcess, hold_off_fork};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. A panic elsewhere must not turn every later call into one.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks the C allocator to hand its free pages to the system.
pub(crate) fn release_free_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointer, and is thread-safe.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The user that owns what this process writes.
pub(crate) fn user() -> u32 {
    // SAFETY: takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}
