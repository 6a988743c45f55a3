//! The arithmetic, on slices and one thread. It is written once, for vectors of any width.

mod copy;
mod filter;
mod functions;
mod level;
mod multiply;
mod packing;
mod pairs;
mod patches;
mod prefetch;
mod products;
mod quantize;
mod rows;
mod slide;
mod softmax;
mod sweep;
#[cfg(test)]
mod tests;
mod tile;
mod vector;
mod winograd;

pub use copy::copy;
pub use filter::{BAND, Filter, Scheme};
pub use functions::{Function, Operand, apply};
pub use level::Level;
pub use multiply::{Columns, Finish, Rows, multiply, multiply_into};
pub use packing::{Format, Matrix, Packing};
pub use prefetch::Wanted;
pub use quantize::{pack_values, quantize_rows};
pub use rows::{blend, fold_columns, normalize, scale};
pub use slide::{NEIGHBOURS, Reduction, slide};
pub use softmax::{Quantized, SOFTMAX_ROWS, exponentiate};
pub use sweep::{Pictures, Sweep, runs};
pub use winograd::{MOST_POINTS, Method, collect, spread};

/// The floats in the widest vector. A buffer with a multiple of this length suits every level.
pub const MOST_LANES: usize = 16;
