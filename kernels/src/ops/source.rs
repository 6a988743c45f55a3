//! An input, seen through the nodes that only move or scale it.

use std::borrow::Cow;

use super::{
    Context, Output, Slot, Tensor, Threads,
    layout::{Layout, Walk, raise_rank, widen},
    map::{PASS, STRIP},
    share,
    tensor::{Shape, count, room},
};
use crate::{
    Result,
    error::fail,
    math::{self, Level, Matrix},
};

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
    Squeeze(i64),
    /// Its starts, its ends and its axes. It skips nothing.
    Slice([Slot; 2], Vec<i64>),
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

/// A tensor that is `factor` times the data from `start` on.
pub struct View<'a> {
    level: Level,
    threads: &'a dyn Threads,
    data: Cow<'a, [f32]>,
    start: usize,
    pub layout: Layout,
    pub factor: f32,
}

/// A stack of matrices.
pub struct Matrices<'a> {
    data: Cow<'a, [f32]>,
    start: usize,
    starts: Walk,
    pub sizes: [usize; 2],
    pub strides: [usize; 2],
}

impl Source {
    pub fn view<'a>(&self, context: &Context<'a>) -> Result<View<'a>> {
        let input = &context.inputs[self.slot];
        View::new(context, input.floats()?, Layout::dense(input.shape)).after(&self.steps, context.inputs)
    }
}

/// An axis that may count from the end.
pub fn axis_of(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

impl Step {
    /// Changes `layout` if the step needs nothing else, and says whether it did.
    pub fn relabel(&self, layout: &mut Layout, inputs: &[Tensor]) -> Result<bool> {
        let shape = &mut layout.shape;
        match self {
            Self::Reshape(reshape) => *shape = reshape.of(shape, inputs)?,
            Self::Transpose(order) => return Ok(transposed(layout, order)?.map(|moved| *layout = moved).is_some()),
            &Self::Unsqueeze(axis) => match axis_of(axis, shape.len() + 1) {
                Some(place) => shape.insert(place, 1),
                None => fail!("cannot add axis {axis} to {shape:?}"),
            },
            &Self::Squeeze(axis) => match axis_of(axis, shape.len()) {
                Some(place) if shape[place] == 1 => _ = shape.remove(place),
                _ => fail!("cannot remove axis {axis} from {shape:?}"),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }
}

pub fn transposed(layout: &Layout, order: &[usize]) -> Result<Option<Layout>> {
    if order.len() != layout.shape.len() {
        fail!("cannot transpose {:?} by {order:?}", layout.shape);
    }
    Ok(layout.transposed(order))
}

impl<'a> View<'a> {
    pub fn new<'c: 'a>(context: &Context<'c>, data: &'a [f32], layout: Layout) -> Self {
        Self { level: context.level, threads: context.threads, data: data.into(), start: 0, layout, factor: 1.0 }
    }

    pub fn after(mut self, steps: &[Step], inputs: &[Tensor]) -> Result<Self> {
        for step in steps {
            let shape = &mut self.layout.shape;
            match step {
                Step::Transpose(order) => self.transpose(order)?,
                Step::Slice(ends, axes) => {
                    self.slice([inputs[ends[0]].integers()?, inputs[ends[1]].integers()?], axes)?
                }
                Step::Expand(sizes) => {
                    let sizes = inputs[*sizes].integers()?;
                    let Ok(mut wide) = sizes.iter().map(|&size| size.try_into()).collect() else {
                        fail!("cannot expand {shape:?} to {sizes:?}")
                    };
                    widen(&mut wide, shape)?;
                    self.broadcast(&wide)?;
                }
                Step::Multiply(slot) | Step::Divide(slot) => {
                    let (1, &[scalar, ..]) = (count(inputs[*slot].shape), inputs[*slot].floats()?) else {
                        fail!("the model declares one element for a tensor of {:?}", inputs[*slot].shape)
                    };
                    raise_rank(shape, inputs[*slot].shape.len());
                    self.factor *= if matches!(step, Step::Divide(_)) { scalar.recip() } else { scalar };
                }
                _ => _ = step.relabel(&mut self.layout, inputs)?,
            }
        }
        Ok(self)
    }

    fn slice(&mut self, [starts, ends]: [&[i64]; 2], axes: &[i64]) -> Result<()> {
        let places: Option<Shape> = axes.iter().map(|&axis| axis_of(axis, self.layout.shape.len())).collect();
        let is_distinct = |places: &Shape| (0..places.len()).all(|at| !places[..at].contains(&places[at]));
        let Some(places) = places.filter(|it| is_distinct(it) && starts.len() == it.len() && ends.len() == it.len())
        else {
            fail!("cannot slice axes {axes:?} of {:?} from {starts:?} to {ends:?}", self.layout.shape)
        };
        for ((axis, &start), &end) in places.into_iter().zip(starts).zip(ends) {
            let size = self.layout.shape[axis];
            let clamped = |at: i64| (if at < 0 { at + size as i64 } else { at }).clamp(0, size as i64) as usize;
            // Like the engine, take the largest 32-bit number for the end of any axis.
            let range = clamped(start)..if end == i32::MAX.into() { size } else { clamped(end) };
            if range.len() < size {
                let (layout, skipped) = self.try_or_copy(|layout| Ok(layout.sliced(axis, range.clone())))?;
                (self.layout, self.start) = (layout, self.start + skipped);
            }
        }
        Ok(())
    }

    /// Moves the elements into order, unless they are.
    pub fn make_dense(&mut self) -> Result<()> {
        let len = count(&self.layout.shape);
        if !self.layout.walk.is_dense() {
            let mut copy = room(len)?;
            self.copy_to(&Output::blank(&mut copy.spare_capacity_mut()[..len]))?;
            // SAFETY: that wrote every element.
            unsafe { copy.set_len(len) };
            (self.data, self.start, self.layout) = (copy.into(), 0, Layout::dense(&self.layout.shape));
        }
        Ok(())
    }

    /// Those of a dense view.
    pub fn floats(&self) -> &[f32] {
        &self.data[self.start..][..count(&self.layout.shape)]
    }

    /// Writes the elements in order.
    pub fn copy_to(&self, out: &Output) -> Result<()> {
        let (len, level, threads) = (count(&self.layout.shape), self.level, self.threads);
        if len == 0 {
            return Ok(());
        }
        let ([[columns, column_stride, _], [rows, row_stride, pitch]], [from, to]) = self.layout.walk.planes();
        // A task has several small planes, or part of the longer side of a large one.
        let (planes, longer) = (len / (rows * columns), rows.max(columns));
        let (together, part) =
            ((STRIP / (rows * columns)).max(1), (STRIP / rows.min(columns)).max(1).next_multiple_of(16));
        let (parts, data) = (longer.div_ceil(part), &self.data[self.start..]);
        share(threads, threads.worth(len * PASS), planes.div_ceil(together) * parts, [], |tasks, []| {
            for (first, at) in tasks.map(|task| (task / parts * together, task % parts * part)) {
                let size = part.min(longer - at);
                let [top, rows, left, columns] =
                    if rows > columns { [at, size, 0, columns] } else { [0, rows, at, size] };
                for plane in first..planes.min(first + together) {
                    let data = &data[from.offset(plane) + top * row_stride + left * column_stride..];
                    let start = to.offset(plane) + top * pitch + left;
                    let place = out.span(start..start + (rows - 1) * pitch + columns);
                    // SAFETY: those rows are within the output, and no other task has this part of this plane.
                    unsafe {
                        math::copy(level, &Matrix { data, rows, columns, row_stride, column_stride }, place, pitch)
                    };
                }
            }
        })
    }

    /// Tries `change` on the layout, and then on that of a dense copy, where it always works.
    fn try_or_copy<T>(&mut self, change: impl Fn(&Layout) -> Result<Option<T>>) -> Result<T> {
        if let Some(changed) = change(&self.layout)? {
            return Ok(changed);
        }
        self.make_dense()?;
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
        Ok(Matrices { data: self.data, start: self.start, starts, sizes, strides })
    }
}

impl Matrices<'_> {
    pub fn get(&self, index: usize) -> Matrix<'_> {
        let ([rows, columns], [row_stride, column_stride]) = (self.sizes, self.strides);
        Matrix { data: &self.data[self.start + self.starts.offset(index)..], rows, columns, row_stride, column_stride }
    }
}
