//! Living in a process: fork, exit, and memory that runs out.

pub mod exit;
mod fork;
pub mod memory;

pub use crate::system::allowed_cores;
pub use fork::generation;
pub(crate) use fork::{PerProcess, hold_off_fork};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. A panic elsewhere must not turn every later call into one.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
