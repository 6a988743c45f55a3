//! A run as Python sees it: its arguments, and the two ways to wait for it.

mod awaitable;
mod blocking;
mod mailbox;
mod request;
mod targets;

pub use awaitable::Awaitable;
pub use blocking::run_blocking;
pub use mailbox::Mailbox;
pub use request::{Arguments, Limits, Loans, Plan};
