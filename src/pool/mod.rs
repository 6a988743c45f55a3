//! Runs in the background: one pool of threads for the process, and a bounded queue for each session.

mod aside;
mod job;
mod queue;
mod workers;

pub use aside::run_aside;
pub use job::Memory;
pub(crate) use job::{Deliver, Job, Room, without_panic};
pub(crate) use queue::Queue;
pub use queue::submit;
pub use workers::{spawn, thread};
