//! Model files, read without the engine.

mod cost;
mod file;
pub(crate) mod proto;
mod reader;
mod sniff;
mod source;
pub(crate) mod zipmap;

pub use source::{Model, Source};
pub use zipmap::Labels;
