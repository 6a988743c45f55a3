//! The kernels: what each claimed group of nodes does at a run. Shapes are worked out here, not when matching.

mod attention;
mod concat;
mod convolution;
mod heads;
mod layers;
mod layout;
mod linear;
mod lookup;
mod map;
mod norm;
mod pointwise;
mod pool;
mod program;
mod resize;
mod sketch;
mod source;
mod tensor;
#[cfg(test)]
mod tests;
mod transposed;
mod turned;
mod window;
mod winograd;
mod workers;

pub use attention::{Attention, Operator};
pub use concat::Concat;
pub use convolution::Convolution;
pub use layers::{Layer, Layers};
pub use linear::Linear;
pub use lookup::Lookup;
pub use norm::Norm;
pub use pointwise::{Pixels, Pointwise};
pub use pool::{Pool, Taps};
pub use program::Program;
pub use resize::{Coordinates, Resize, Sampling};
pub use sketch::{Sketch, Term};
pub use source::{Reshape, Source, Step, axis_of};
pub use tensor::{Data, Output, Shape, Tensor};
pub use transposed::Transposed;
pub use turned::{BatchNorm, Map, Turned};
pub use window::{Axis, Padding, Rounding, Window};
pub use winograd::Winograd;
pub use workers::{Threads, share};

use crate::{Result, math::Level};

/// A place among a kernel's inputs, constant or not.
pub type Slot = usize;

#[derive(Debug)]
pub enum Kernel {
    Linear(Linear),
    Lookup(Lookup),
    Attention(Box<Attention>),
    Norm(Norm),
    /// A chain by itself.
    Elementwise(Program),
    /// A chain, a norm or one of the next, on feature maps.
    Turned(Box<Turned>),
    Convolution(Convolution),
    Pointwise(Box<Pointwise>),
    Transposed(Transposed),
    Pool(Pool),
    Resize(Resize),
    Concat(Concat),
}

/// What a kernel has for one run.
pub struct Context<'a> {
    pub level: Level,
    pub inputs: &'a [Tensor<'a>],
    pub threads: &'a dyn Threads,
    /// Makes the one output, of this shape.
    pub output: &'a dyn Fn(&[usize]) -> Result<Output<'a>>,
}

impl Kernel {
    /// Its operator type in a profile.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Linear(_) => "Linear",
            Self::Lookup(_) => "Lookup",
            Self::Attention(_) => "Attention",
            Self::Norm(_) => "Norm",
            Self::Elementwise(..) => "Elementwise",
            Self::Turned(turned) => turned.kernel.name(),
            Self::Convolution(_)
            | Self::Pointwise(_)
            | Self::Transposed(_)
            | Self::Pool(Pool { taps: Taps::Weighted(..), .. }) => "Convolution",
            Self::Pool(_) => "Pool",
            Self::Resize(_) => "Resampling",
            Self::Concat(_) => "Join",
        }
    }

    fn starts_with_chain(&self) -> bool {
        matches!(self, Self::Elementwise(_))
            || matches!(self, Self::Pointwise(it) if matches!(it.pixels, Pixels::Chain(_)))
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        match self {
            Self::Linear(linear) => linear.run(context),
            Self::Lookup(lookup) => lookup.run(context),
            Self::Attention(attention) => attention.run(context),
            Self::Norm(norm) => norm.run(context),
            Self::Elementwise(program) => map::run(context, None, program),
            Self::Turned(turned) => turned.run(context),
            Self::Convolution(convolution) => convolution.run(context),
            Self::Pointwise(pointwise) => pointwise.run(context),
            Self::Transposed(transposed) => transposed.run(context),
            Self::Pool(pool) => pool.run(context),
            Self::Resize(resize) => resize.run(context),
            Self::Concat(concat) => concat.run(context),
        }
    }
}
