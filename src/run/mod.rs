//! One run of a model: its inputs and outputs, how long it is likely to take, and the ways to stop it.

mod call;
mod control;
mod deadline;
mod devices;
mod execute;
mod failure;
mod frame;
mod options;
mod stop;

pub use crate::session::pace::Pace;
pub use call::Call;
pub use control::Control;
pub(crate) use frame::Frames;
pub use frame::SMALL_TENSOR;
pub use options::{Adapter, RunOptions, RunSettings};
pub(crate) use stop::StopGroup;
pub use stop::{Reason, Stop};
