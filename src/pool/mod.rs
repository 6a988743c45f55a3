//! Runs in the background: one pool of threads for the process, and a bounded queue for each session.

mod queue;
mod workers;

pub(crate) use queue::Queue;
pub use queue::{Memory, submit};
pub use workers::{spawn, thread};
