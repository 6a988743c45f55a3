//! The arithmetic, on slices and one thread. It is written once, for vectors of any width.

mod functions;
mod level;
mod packing;
mod quantize;
mod rows;
#[cfg(test)]
mod tests;
mod tile;
mod vector;

pub use functions::{Function, Operand, apply};
pub use level::Level;
pub use packing::{Format, Matrix, Packing};
pub use quantize::{pack_values, quantize_rows, quantize_weighted};
pub use rows::{exponentiate, normalize, scale};
pub use tile::{Columns, Rows, multiply};

/// The floats in the widest vector. A buffer with a multiple of this length suits every level.
pub const MOST_LANES: usize = 16;
