//! The values that models take and give, and their types.

mod constant;
mod element;
pub mod packing;
mod types;

pub use crate::capi::{
    strings::Joined,
    value::{Layout, TensorView, Value},
};
pub use constant::Constant;
pub use element::{Class, Element, Primitive};
pub use types::{Dim, ValueType};
