//! Where a tensor's elements are, so that reshaping, transposing and broadcasting need move nothing.

use std::ops::Range;

use smallvec::SmallVec;

use super::tensor::{Shape, count};
use crate::{Result, error::fail};

/// Nested loops over memory, innermost first, each as a size and a stride.
#[derive(Debug, Clone, Default)]
pub struct Walk(SmallVec<(usize, usize), 4>);

impl Walk {
    /// Adds a loop around the others.
    fn push(&mut self, size: usize, stride: usize) {
        match self.0.last_mut() {
            _ if size == 1 => {}
            Some((inner, step)) if inner.checked_mul(*step) == Some(stride) => *inner = inner.saturating_mul(size),
            _ => self.0.push((size, stride)),
        }
    }

    /// Takes off the inner loops that cover `size` elements, unless that would cut one unevenly.
    fn take(&mut self, mut size: usize) -> Option<Self> {
        let mut taken = Self::default();
        while size > 1 && !self.0.is_empty() {
            let (whole, stride) = self.0[0];
            let part = whole.min(size);
            if !whole.max(size).is_multiple_of(part) {
                return None;
            } else if part == whole {
                self.0.remove(0);
            } else {
                self.0[0] = (whole / part, stride * part);
            }
            taken.0.push((part, stride));
            size /= part;
        }
        Some(taken)
    }

    /// `None` if the steps are not all alike.
    fn stride(&self) -> Option<usize> {
        match self.0[..] {
            [] => Some(1),
            [(_, stride)] => Some(stride),
            _ => None,
        }
    }

    /// The step between these places, if they are all in one pass of the inner loop.
    #[inline]
    pub fn pitch(&self, places: &Range<usize>) -> Option<usize> {
        let Some(&(size, stride)) = self.0.first() else { return Some(0) };
        (self.0.len() == 1 || places.start % size + places.len() <= size).then_some(stride)
    }

    pub fn is_dense(&self) -> bool {
        self.stride() == Some(1)
    }

    /// For a dense copy: the innermost loop, and the one that best goes with it, which reads in order if that does
    /// not. Gives each as a size and strides on both sides, and then the other loops on both sides.
    pub fn planes(&self) -> ([[usize; 3]; 2], [Self; 2]) {
        let partner = (1..self.0.len()).find(|&place| self.0[place].1 == 1).unwrap_or(1);
        let (mut plane, mut rest, mut written) = ([[1, 1, 1]; 2], [Self::default(), Self::default()], 1);
        for (place, &(size, stride)) in self.0.iter().enumerate() {
            if place == 0 || place == partner {
                plane[place.min(1)] = [size, stride, written];
            } else {
                rest[0].push(size, stride);
                rest[1].push(size, written);
            }
            written *= size;
        }
        (plane, rest)
    }

    #[inline]
    pub fn offset(&self, mut index: usize) -> usize {
        let Some(((_, outermost), inner)) = self.0.split_last() else { return 0 };
        let mut offset = 0;
        for (size, stride) in inner {
            (offset, index) = (offset + index % size * stride, index / size);
        }
        offset + index * outermost
    }
}

/// The walk visits the elements in order. An axis may take several loops, and an empty tensor has none.
#[derive(Debug, Clone)]
pub struct Layout {
    pub shape: Shape,
    pub walk: Walk,
}

impl Layout {
    pub fn dense(shape: &[usize]) -> Self {
        let mut walk = Walk::default();
        walk.push(count(shape).max(1), 1);
        Self { shape: shape.into(), walk }
    }

    /// Of a tensor that is held with its second axis, the channels, last.
    pub fn turned(shape: &[usize]) -> Self {
        let ([batch, channels, rest @ ..], 1..) = (shape, count(shape)) else { return Self::dense(shape) };
        let mut walk = Walk::default();
        [(count(rest), *channels), (*channels, 1), (*batch, count(&shape[1..]))]
            .into_iter()
            .for_each(|(size, stride)| walk.push(size, stride));
        Self { shape: shape.into(), walk }
    }

    /// The loops of each axis, from the last axis to the first.
    fn axes(&self) -> Option<SmallVec<Walk, 6>> {
        let mut rest = self.walk.clone();
        self.shape.iter().rev().map(|&size| rest.take(size)).collect()
    }

    /// `order` is a permutation of the axes. Gives `None` where only a copy would do, as the next three do.
    pub fn transposed(&self, order: &[usize]) -> Option<Self> {
        let (axes, mut walk) = (self.axes()?, Walk::default());
        for axis in order.iter().rev() {
            axes[axes.len() - 1 - axis].0.iter().for_each(|&(size, stride)| walk.push(size, stride));
        }
        Some(Self { shape: order.iter().map(|&axis| self.shape[axis]).collect(), walk })
    }

    /// Keeps a `range` of one axis. Also gives where the first element then is.
    pub fn sliced(&self, axis: usize, range: Range<usize>) -> Option<(Self, usize)> {
        let mut shape = self.shape.clone();
        shape[axis] = range.len();
        if count(&shape) == 0 {
            return Some((Self::dense(&shape), 0));
        }
        let (mut axes, place, mut walk) = (self.axes()?, shape.len() - 1 - axis, Walk::default());
        let stride = axes[place].stride()?;
        axes[place] = Walk(SmallVec::from([(range.len(), stride)]));
        axes.iter().flat_map(|axis| &axis.0).for_each(|&(size, stride)| walk.push(size, stride));
        Some((Self { shape, walk }, range.start * stride))
    }

    /// `shape` is one that this broadcasts to.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let (mut rest, mut walk, mut own) = (self.walk.clone(), Walk::default(), self.shape.iter().rev());
        for &size in shape.iter().rev().filter(|_| count(shape) > 0) {
            match own.next() == Some(&size) {
                true => rest.take(size)?.0.iter().for_each(|&(size, stride)| walk.push(size, stride)),
                false => walk.push(size, 0),
            }
        }
        Some(Self { shape: shape.into(), walk })
    }

    /// Sees the elements as blocks of these `sizes`. Gives the walk over the blocks, and the strides within one.
    pub fn blocks<const N: usize>(&self, sizes: [usize; N]) -> Option<(Walk, [usize; N])> {
        let (mut rest, mut strides) = (self.walk.clone(), [0; N]);
        for axis in (0..N).rev() {
            strides[axis] = rest.take(sizes[axis])?.stride()?;
        }
        Some((rest, strides))
    }
}

/// Widens `shape` so that `other` broadcasts to it too.
pub fn widen(shape: &mut Shape, other: &[usize]) -> Result<()> {
    if shape.iter().rev().zip(other.iter().rev()).any(|(&a, &b)| a != b && a != 1 && b != 1) {
        fail!("cannot broadcast {shape:?} with {other:?}");
    }
    raise_rank(shape, other.len());
    for (size, &theirs) in shape.iter_mut().rev().zip(other.iter().rev()).filter(|(size, _)| **size == 1) {
        *size = theirs;
    }
    Ok(())
}

#[inline]
pub fn raise_rank(shape: &mut Shape, rank: usize) {
    if shape.len() < rank {
        *shape = std::iter::repeat_n(1, rank - shape.len()).chain(shape.iter().copied()).collect();
    }
}
