//! corten's CPU kernels, as a plugin provider for ONNX Runtime.
//!
//! The engine shows the provider a graph. `matching` picks groups of its nodes, `store` packs their constants, and at
//! each run a kernel of `ops` does a group's work with the arithmetic of `math`. Only `engine` knows the C interface.

mod engine;
mod error;
mod matching;
mod math;
mod ops;
mod setup;
mod store;
mod target;
#[cfg(test)]
mod tests;

pub use engine::{CreateEpFactories, PROVIDER, ReleaseEpFactory};
use error::{Error, Result};
pub use matching::ANCHORS;
pub use math::Level;
pub use setup::{Fused, Role, Setup};
pub use target::{Bits, Target};
