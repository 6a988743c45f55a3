//! A run as Python sees it: its arguments, and the two ways to wait for it.

mod awaitable;
mod blocking;
mod mailbox;
mod pending;
mod request;
mod targets;

pub use awaitable::{Awaitable, Via};
pub use blocking::run_blocking;
pub use mailbox::Mailbox;
pub use pending::Pending;
pub use request::{Arguments, Limits, Loans, Plan};
pub use targets::Targets;
