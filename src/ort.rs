//! The `ort` crate, for [`Options::customize`](crate::Options::customize).
//!
//! Take operators from here and not from the crate itself, where a kernel need not be `Send` and a panic aborts.

pub use ::ort::*;

/// Custom operators. A session that has any runs one call at a time, since each kernel is borrowed mutably.
///
/// A panic fails the load or the run, except in the closure of `ComputeContext::par_for`, where it aborts.
pub mod operator {
    pub use ::ort::operator::*;

    pub use crate::engine::operators::{BoxedKernel, OperatorDomain, SendKernel};
}
