//! MatMul and Gemm on constant weights.

use super::{
    Context, Layers, Reshape, Slot,
    layers::Left,
    map,
    tensor::{Shape, count},
};
use crate::{Result, error::fail, math::Rows};

#[derive(Debug)]
pub struct Linear {
    pub input: Slot,
    /// Gemm takes nothing else.
    pub needs_matrix: bool,
    pub layers: Layers,
    /// Comes between the last layer's bias and its tail.
    pub reshape: Option<Reshape>,
}

impl Linear {
    pub fn run(&self, context: &Context) -> Result<()> {
        let (input, depth, last) = (&context.inputs[self.input], self.layers.first().depth, &self.layers.last);
        let fits = input.shape.last() == Some(&depth) && (!self.needs_matrix || input.shape.len() == 2);
        let (true, [stack @ .., _]) = (fits, input.shape) else {
            fail!("dimension mismatch: cannot multiply {:?} by weights of {depth} rows", input.shape)
        };
        let mut shape: Shape = stack.iter().copied().chain([last.width]).collect();
        if let Some(reshape) = &self.reshape {
            shape = reshape.of(&shape, context.inputs)?;
        }
        let rows = Rows { words: input.floats()?, count: count(stack), stride: depth };
        map::with_tail(context, &shape, last.width, &last.tail, |tail, out| {
            self.layers.multiply(context, Left::Rows(rows), tail, out)
        })
    }
}
