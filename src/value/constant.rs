use bytes::Bytes;

use super::{Element, Value};
use crate::{Result, error::fail};

/// A tensor of numbers that needs no engine: a weight to give to a session, or to add to a model.
#[derive(Debug, Clone)]
pub struct Constant {
    element: Element,
    shape: Vec<usize>,
    data: Bytes,
}

impl Constant {
    /// `data` is laid out as the engine stores `element`, and is shared, not copied, if it is aligned.
    pub fn new(element: Element, shape: Vec<usize>, data: Bytes) -> Result<Self> {
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        if element == Element::String || count.map(|count| element.byte_len(count)) != Some(data.len()) {
            fail!(Input, "{} bytes are not a tensor of {element} {shape:?}", data.len());
        }
        Ok(Self { element, shape, data })
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// A value for the engine to read, and never to write.
    pub(crate) fn to_value(&self) -> Result<Value> {
        let alignment = self.element.byte_len(1).min(8);
        if self.data.is_empty() || !self.data.as_ptr().addr().is_multiple_of(alignment) {
            // The engine takes only an initializer that borrows its memory.
            let copy = Value::from_bytes(self.element, &self.shape, &self.data)?;
            // SAFETY: the copy has this type and shape, and the value keeps it alive.
            return Ok(unsafe { Value::borrow(self.element, &self.shape, copy.tensor()?.data()) }?.keeping(copy));
        }
        // SAFETY: `new` checked the size, the data is aligned, and the value keeps it alive.
        let value = unsafe { Value::borrow(self.element, &self.shape, self.data.as_ptr().cast_mut()) }?;
        Ok(value.keeping(self.data.clone()))
    }
}
