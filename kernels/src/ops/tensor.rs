//! A kernel's inputs and its output.

use std::{marker::PhantomData, mem::MaybeUninit, ops::Range, ptr::NonNull};

use smallvec::SmallVec;

use crate::{Error, Result, error::fail};

pub type Shape = SmallVec<usize, 6>;

#[derive(Clone, Copy)]
pub enum Data<'a> {
    Floats(&'a [f32]),
    Booleans(&'a [u8]),
    Integers(&'a [i64]),
    Int32s(&'a [i32]),
}

/// A dense tensor. The data of a constant may be packed, or go on with padding.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub shape: &'a [usize],
    pub data: Data<'a>,
}

impl<'a> Tensor<'a> {
    pub fn floats(&self) -> Result<&'a [f32]> {
        let Data::Floats(floats) = self.data else { fail!("an input is not float32") };
        Ok(floats)
    }

    pub fn integers(&self) -> Result<&'a [i64]> {
        let (Data::Integers(integers), [len]) = (self.data, self.shape) else {
            fail!("a shape is not a list of int64")
        };
        Ok(&integers[..*len])
    }
}

/// The number of elements, or the most that there can be.
#[inline]
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// An empty list with room for `len` floats, for which there may be no memory.
pub fn room(len: usize) -> Result<Vec<f32>> {
    let mut room = Vec::new();
    room.try_reserve_exact(len).map(|()| room).map_err(|_| Error::shortage())
}

pub fn zeros(len: usize) -> Result<Vec<f32>> {
    let mut zeros = room(len)?;
    zeros.resize(len, 0.0);
    Ok(zeros)
}

/// Floats that several threads write, each in places of its own.
pub struct Output<'a>(NonNull<[f32]>, PhantomData<&'a mut [f32]>);

// SAFETY: all access is unsafe, and those who write keep their places apart.
unsafe impl Sync for Output<'_> {}

impl<'a> Output<'a> {
    pub fn new(floats: &'a mut [f32]) -> Self {
        Self(floats.into(), PhantomData)
    }

    pub fn blank(room: &'a mut [MaybeUninit<f32>]) -> Self {
        let len = room.len();
        Self(NonNull::slice_from_raw_parts(NonNull::from_mut(room).cast(), len), PhantomData)
    }

    /// Checks that `range` is within the floats, and gives where it starts.
    #[inline]
    pub fn span(&self, range: Range<usize>) -> *mut f32 {
        assert!(range.start <= range.end && range.end <= self.0.len());
        self.0.cast::<f32>().as_ptr().wrapping_add(range.start)
    }

    /// # Safety
    /// No other part that is in use overlaps this one.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "that is its purpose")]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [f32] {
        // SAFETY: it is within the floats, and the caller keeps it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.span(start..start + len), len) }
    }
}
