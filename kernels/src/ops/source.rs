//! An input, seen through the nodes that only move or scale it.

use std::borrow::Cow;

use super::{
    Slot, Tensor,
    layout::{Layout, Walk, raise_rank, widen},
    tensor::{Shape, count, zeros},
};
use crate::{Result, error::fail, math::Matrix};

#[derive(Debug, Clone, Copy)]
pub struct Reshape {
    pub sizes: Slot,
    /// Whether a size of 0 is itself, and not the old size.
    pub allows_zero: bool,
}

impl Reshape {
    pub fn of(&self, old: &[usize], inputs: &[Tensor]) -> Result<Shape> {
        let sizes = inputs[self.sizes].integers()?;
        let new = || {
            let size = |(axis, &size): (usize, &i64)| match size {
                0 if !self.allows_zero => old.get(axis).copied(),
                -1 => Some(1),
                _ => size.try_into().ok(),
            };
            let mut new: Shape = sizes.iter().enumerate().map(size).collect::<Option<_>>()?;
            let mut free = (0..sizes.len()).filter(|&axis| sizes[axis] == -1);
            if let Some(axis) = free.next() {
                // Like the engine, let empty axes on both sides cancel.
                let filled = |shape: &[usize]| count(&shape.iter().map(|&size| size.max(1)).collect::<Shape>());
                new[axis] = count(old).checked_div(count(&new)).unwrap_or_else(|| filled(old) / filled(&new));
            }
            (free.next().is_none() && count(&new) == count(old)).then_some(new)
        };
        let Some(new) = new() else { fail!("cannot reshape {old:?} to {sizes:?}") };
        Ok(new)
    }
}

#[derive(Debug, Clone)]
pub enum Step {
    Reshape(Reshape),
    Transpose(Shape),
    Unsqueeze(i64),
    Expand(Slot),
    /// By a tensor of one element.
    Multiply(Slot),
    Divide(Slot),
}

#[derive(Debug)]
pub struct Source {
    pub slot: Slot,
    pub steps: Vec<Step>,
}

/// A tensor that is `factor` times the data.
pub struct View<'a> {
    data: Cow<'a, [f32]>,
    pub layout: Layout,
    pub factor: f32,
}

/// A stack of matrices.
pub struct Matrices<'a> {
    data: Cow<'a, [f32]>,
    starts: Walk,
    pub sizes: [usize; 2],
    pub strides: [usize; 2],
}

impl Source {
    pub fn view<'a>(&self, inputs: &[Tensor<'a>]) -> Result<View<'a>> {
        let input = &inputs[self.slot];
        let mut view = View { data: input.floats()?.into(), layout: Layout::dense(input.shape), factor: 1.0 };
        for step in &self.steps {
            let shape = &mut view.layout.shape;
            match step {
                Step::Reshape(reshape) => *shape = reshape.of(shape, inputs)?,
                Step::Transpose(order) => view.transpose(order)?,
                &Step::Unsqueeze(axis) => match axis + if axis < 0 { shape.len() as i64 + 1 } else { 0 } {
                    place if (0..=shape.len() as i64).contains(&place) => shape.insert(place as usize, 1),
                    _ => fail!("cannot add axis {axis} to {shape:?}"),
                },
                Step::Expand(sizes) => {
                    let sizes = inputs[*sizes].integers()?;
                    let Ok(mut wide) = sizes.iter().map(|&size| size.try_into()).collect() else {
                        fail!("cannot expand {shape:?} to {sizes:?}")
                    };
                    widen(&mut wide, shape)?;
                    view.broadcast(&wide)?;
                }
                Step::Multiply(slot) | Step::Divide(slot) => {
                    let (1, &[scalar, ..]) = (count(inputs[*slot].shape), inputs[*slot].floats()?) else {
                        fail!("the model declares one element for a tensor of {:?}", inputs[*slot].shape)
                    };
                    raise_rank(shape, inputs[*slot].shape.len());
                    view.factor *= if matches!(step, Step::Divide(_)) { scalar.recip() } else { scalar };
                }
            }
        }
        Ok(view)
    }
}

pub fn transposed(layout: &Layout, order: &[usize]) -> Result<Option<Layout>> {
    if order.len() != layout.shape.len() {
        fail!("cannot transpose {:?} by {order:?}", layout.shape);
    }
    Ok(layout.transposed(order))
}

impl<'a> View<'a> {
    /// Tries `change` on the layout, and then on that of a dense copy, where it always works.
    fn try_or_copy<T>(&mut self, change: impl Fn(&Layout) -> Result<Option<T>>) -> Result<T> {
        if let Some(changed) = change(&self.layout)? {
            return Ok(changed);
        }
        let mut copy = zeros(count(&self.layout.shape))?;
        copy.iter_mut().enumerate().for_each(|(index, value)| *value = self.data[self.layout.walk.offset(index)]);
        (self.data, self.layout) = (copy.into(), Layout::dense(&self.layout.shape));
        let Some(changed) = change(&self.layout)? else { fail!("cannot lay out {:?}", self.layout.shape) };
        Ok(changed)
    }

    pub fn transpose(&mut self, order: &[usize]) -> Result<()> {
        self.try_or_copy(|layout| transposed(layout, order)).map(|layout| self.layout = layout)
    }

    pub fn broadcast(&mut self, shape: &[usize]) -> Result<()> {
        self.try_or_copy(|layout| Ok(layout.broadcast(shape))).map(|layout| self.layout = layout)
    }

    /// Broadcasts to a `stack` of matrices of these `sizes`. Each row is contiguous if `whole_rows`.
    pub fn matrices(mut self, stack: &[usize], sizes: [usize; 2], whole_rows: bool) -> Result<Matrices<'a>> {
        let shape: Shape = stack.iter().copied().chain(sizes).collect();
        let suits = |(_, strides): &(Walk, [usize; 2])| !whole_rows || strides[1] == 1;
        let (starts, strides) =
            self.try_or_copy(|own| Ok(own.broadcast(&shape).and_then(|it| it.blocks(sizes)).filter(suits)))?;
        Ok(Matrices { data: self.data, starts, sizes, strides })
    }
}

impl Matrices<'_> {
    pub fn get(&self, index: usize) -> Matrix<'_> {
        let ([rows, columns], [row_stride, column_stride]) = (self.sizes, self.strides);
        Matrix { data: &self.data[self.starts.offset(index)..], rows, columns, row_stride, column_stride }
    }
}
