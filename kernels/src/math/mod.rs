//! The arithmetic, on slices and one thread. It is written once, for vectors of any width.

mod functions;
mod level;
mod multiply;
mod packing;
mod pairs;
mod prefetch;
mod products;
mod quantize;
mod rows;
mod softmax;
#[cfg(test)]
mod tests;
mod tile;
mod vector;

pub use functions::{Function, Operand, apply};
pub use level::Level;
pub use multiply::{Columns, Rows, multiply, multiply_into};
pub use packing::{Format, Matrix, Packing};
pub use prefetch::Wanted;
pub use quantize::{pack_values, quantize_rows};
pub use rows::{normalize, scale};
pub use softmax::{Quantized, SOFTMAX_ROWS, exponentiate};

/// The floats in the widest vector. A buffer with a multiple of this length suits every level.
pub const MOST_LANES: usize = 16;
