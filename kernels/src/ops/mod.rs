//! The kernels: what each claimed group of nodes does at a run. Shapes are worked out here, not when matching.

mod attention;
mod heads;
mod layout;
mod linear;
mod map;
mod norm;
mod program;
mod source;
mod tensor;
#[cfg(test)]
mod tests;
mod workers;

pub use attention::{Attention, Operator};
pub use linear::{Layer, Linear};
pub use norm::Norm;
pub use program::{Program, Sketch, Term};
pub use source::{Reshape, Source, Step};
pub use tensor::{Data, Output, Shape, Tensor};
pub use workers::{Threads, share};

use crate::{Result, math::Level};

/// A place among a kernel's inputs, constant or not.
pub type Slot = usize;

#[derive(Debug)]
pub enum Kernel {
    Linear(Linear),
    Attention(Box<Attention>),
    Norm(Norm),
    /// A chain by itself, and the value that it starts from.
    Elementwise(Slot, Program),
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
            Self::Attention(_) => "Attention",
            Self::Norm(_) => "Norm",
            Self::Elementwise(..) => "Elementwise",
        }
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        match self {
            Self::Linear(linear) => linear.run(context),
            Self::Attention(attention) => attention.run(context),
            Self::Norm(norm) => norm.run(context),
            Self::Elementwise(head, program) => map::run(context, &context.inputs[*head], program),
        }
    }
}
