//! ONNX Runtime for long-lived workers.
//!
//! This crate is corten's core and holds no Python; the `python` feature adds the PyO3 classes. A model goes from a
//! [`Source`] to a [`Session`], and each run is a [`Call`]: feed it, run it, read its outputs. A [`Batcher`] merges
//! the calls of many callers. Transformers run on corten's own kernels; see [`Precision`] and [`Kernels`].

pub mod batch;
pub mod cache;
mod capi;
pub mod download;
pub mod engine;
mod error;
pub mod model;
pub mod ort;
pub mod pool;
pub mod process;
pub mod profile;
#[cfg(feature = "python")]
mod python;
pub mod run;
pub mod session;
mod system;
pub mod value;
mod words;

pub use batch::{BatchOptions, Batcher};
pub use error::{Error, ErrorKind, Result};
pub use model::Source;
pub use run::{Call, RunOptions};
pub use session::{Kernels, Options, Precision, Session};
pub use value::{Element, Value};
