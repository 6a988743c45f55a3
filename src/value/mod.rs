//! The values that models take and give, and their types.

mod element;
pub mod packing;
mod types;

pub use crate::capi::value::{TensorView, Value};
pub use element::{Class, Element, Primitive};
pub use types::{Dim, ValueType};
