//! String tensors. The crate copies each string twice, and refuses one with a NUL in it.

use std::{ffi::c_char, iter::repeat_n, ptr};

use smallvec::SmallVec;

use super::{
    call, fetch,
    value::{Value, described},
};
use crate::{
    Element, ErrorKind, Result,
    error::{Blame, fail},
    process::memory,
};

/// The elements of a string tensor, end to end.
pub struct Joined {
    pub bytes: SmallVec<u8, 128>,
    /// Where each starts, and then where the last ends.
    pub bounds: SmallVec<usize, 8>,
}

impl Joined {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.bounds.windows(2).map(|span| &self.bytes[span[0]..span[1]])
    }
}

impl Value {
    pub fn from_strings(shape: &[usize], strings: &[impl AsRef<str>]) -> Result<Self> {
        let mut value = Self::allocate(Element::String, shape)?;
        if shape.iter().product::<usize>() != strings.len() {
            fail!(Input, "the shape {shape:?} does not fit {} strings", strings.len());
        }
        strings.iter().enumerate().try_for_each(|(index, text)| value.set_string(index, text.as_ref().as_bytes()))?;
        Ok(value)
    }

    /// Sets one element. Unlike `fill_strings`, this keeps NULs.
    pub(crate) fn set_string(&mut self, index: usize, text: &[u8]) -> Result<()> {
        // SAFETY: the engine checks the type and index, and returns a buffer of the length asked for.
        described(unsafe {
            fetch!(GetResizedStringTensorElementBuffer(self.as_ptr(), index, text.len()))
                .map(|buffer| ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len()))
        })
    }

    /// Sets every element at once.
    ///
    /// # Safety
    /// Each pointer is a C string.
    pub unsafe fn fill_strings(&mut self, strings: &[*const c_char]) -> Result<()> {
        // SAFETY: as the caller promised; the engine checks the type and the count, and copies the text.
        described(unsafe { call!(FillStringTensor(self.as_ptr(), strings.as_ptr(), strings.len())) })
    }

    /// The total length of the elements.
    pub(crate) fn string_bytes(&self) -> Result<usize> {
        // SAFETY: the value is live and present, and the engine checks its type.
        described(self.require_present().and_then(|()| unsafe { fetch!(GetStringTensorDataLength(self.as_ptr())) }))
    }

    pub fn joined(&self) -> Result<Joined> {
        let (count, len) = (self.tensor()?.count(), self.string_bytes()?);
        memory::require::<u8>(len + count * size_of::<usize>())?;
        let mut joined = Joined { bytes: repeat_n(0, len).collect(), bounds: repeat_n(len, count + 1).collect() };
        let (bytes, bounds) = (joined.bytes.as_mut_ptr().cast(), joined.bounds.as_mut_ptr());
        // SAFETY: the buffers have the lengths given, which the engine checks against the tensor.
        described(unsafe { call!(GetStringTensorContent(self.as_ptr(), bytes, len, bounds, count)) }).map(|()| joined)
    }

    /// The elements of a string tensor.
    pub fn texts(&self) -> Result<Vec<String>> {
        let joined = self.joined()?;
        memory::require::<u8>(joined.bytes.len() + joined.bounds.len() * 2 * size_of::<String>())?;
        joined.iter().map(|bytes| String::from_utf8(bytes.into()).blame(ErrorKind::Run, "a string")).collect()
    }
}
