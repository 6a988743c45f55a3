//! Turns one Python object into one engine value, borrowing its memory where that is allowed.

use std::ops::Range;

use numpy::prelude::*;
use pyo3::{prelude::*, types::PyMapping};

use super::{
    cast, is_literal, nested, numbers, own_array,
    refusal::{Fed, Refusal},
    strings,
};
use crate::{
    Call, Element, Value,
    process::memory,
    python::{
        arrays::{self, Array},
        errors::a_type,
        imported, interned,
        interpreter::detach,
        tensor::{PyTensor, Storage},
    },
    run::SMALL_TENSOR,
    session::{Port, empty_sequence},
    value::{ValueType, packing},
    words::bracketed,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Copying {
    IfNeeded,
    Always,
    Never,
}

pub struct Feeder {
    copying: Copying,
    /// Whether arrays go to the engine with their own dtypes and shapes, for it to judge.
    pub as_given: bool,
    /// The arrays whose memory the engine was given. They must outlive the run.
    pub lent: Vec<Py<PyAny>>,
    /// The memory that the run will write.
    pub written: Vec<Range<usize>>,
    /// The size of the tensors made for the input in hand.
    bytes: usize,
}

impl Feeder {
    #[inline]
    pub fn new(copying: Copying) -> Self {
        Self { copying, as_given: false, lent: Vec::new(), written: Vec::new(), bytes: 0 }
    }

    #[inline]
    pub fn feed(&mut self, call: &mut Call, index: usize, port: &Port, object: &Bound<'_, PyAny>) -> PyResult<()> {
        self.try_feed(call, index, port, object).map_err(|refusal| refusal.raise(object.py(), port))
    }

    #[inline]
    fn try_feed(&mut self, call: &mut Call, index: usize, port: &Port, object: &Bound<'_, PyAny>) -> Fed<()> {
        let value_type = port.value_type.present();
        let value = match value_type.element() {
            _ if object.is_none() && !port.required => return Ok(()),
            Some(element) if element.is_plain() => {
                let converted;
                let array = match arrays::as_plain(object) {
                    Some(array) if arrays::is_packed(array) && arrays::holds(array, element)? => array,
                    _ => {
                        if let Some(array) = self.inner_array(object) {
                            return self.try_feed(call, index, port, &array);
                        }
                        if let Some(value) = self.unconverted(object, element)? {
                            return Ok(call.feed(index, value)?);
                        }
                        converted = self.packed_array(object, element, value_type)?;
                        &converted
                    }
                };
                // SAFETY: the array is packed, and no Python code runs while it is read.
                let bytes = unsafe { arrays::elements::<u8>(array) };
                if bytes.len() <= SMALL_TENSOR && self.copying != Copying::Never {
                    return Ok(call.feed_copy(index, element, array.shape(), bytes)?);
                }
                self.tensor(array, element)?
            }
            Some(element) => self.unconverted(object, element)?.map_or_else(|| self.value(object, value_type), Ok)?,
            None => {
                self.bytes = 0;
                self.value(object, value_type).inspect(|_| call.count_bytes(self.bytes))?
            }
        };
        Ok(call.feed(index, value)?)
    }

    /// The array of a `Tensor` on the host, or of `compat`'s `OrtValue` around one.
    fn inner_array<'py>(&self, object: &Bound<'py, PyAny>) -> Option<Array<'py>> {
        let may_wrap = self.as_given && arrays::as_plain(object).is_none() && !is_literal(object);
        let wrapped = may_wrap.then(|| object.getattr(interned!(object.py(), "_value")).ok()).flatten();
        match &wrapped.as_ref().unwrap_or(object).cast_exact::<PyTensor>().ok()?.get().0 {
            Storage::Host(array, _) => Some(array.bind(object.py()).clone()),
            Storage::Device(_) => None,
        }
    }

    /// The value of a tensor on a device, or of an array that the engine is to refuse.
    fn unconverted(&mut self, object: &Bound<'_, PyAny>, wanted: Element) -> Fed<Option<Value>> {
        if is_literal(object) {
            return Ok(None);
        } else if arrays::as_plain(object).is_none()
            && let Some(value) = Storage::on_device(object)?
        {
            let copy = (self.copying == Copying::Always).then(|| detach(object.py(), || value.copy_to(value.device())));
            self.lent.extend(copy.is_none().then(|| object.clone().unbind()));
            return Ok(Some(copy.unwrap_or_else(|| Ok(value.share()))?));
        }
        match self.as_given.then(|| own_array(object)).transpose()?.flatten() {
            Some((array, element)) if element != wanted => {
                self.value(&array, &ValueType::Tensor { element, shape: None }).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn value(&mut self, object: &Bound<'_, PyAny>, value_type: &ValueType) -> Fed<Value> {
        match value_type {
            ValueType::Tensor { element: Element::String, .. } => {
                self.may_copy("text")?;
                strings::tensor(object).inspect(|value| self.bytes += value.string_bytes().unwrap_or(0))
            }
            ValueType::Tensor { element, .. } => {
                self.tensor(&self.packed_array(object, *element, value_type)?, *element)
            }
            ValueType::Sequence(item_type) => self.sequence(object, item_type),
            ValueType::Map { key, value } => self.map(object, *key, value),
            ValueType::Optional(inner) => self.value(object, inner),
            ValueType::Unsupported => Err(Refusal::Got("a value; corten cannot feed sparse or opaque types".into())),
        }
    }

    fn may_copy(&self, what: impl std::fmt::Display) -> Fed<()> {
        match self.copying {
            Copying::Never => Err(Refusal::Got(format!("{what}, which cannot be used without a copy (copy=False)"))),
            _ => Ok(()),
        }
    }

    /// `object` as a packed array of `element`: itself if it is one.
    fn packed_array<'py>(&self, object: &Bound<'py, PyAny>, element: Element, wanted: &ValueType) -> Fed<Array<'py>> {
        let py = object.py();
        let literal = is_literal(object);
        if literal {
            self.may_copy(a_type(object))?;
        }
        let stacked = if literal { nested::stack(object, element)? } else { None };
        let flat = if literal && stacked.is_none() { nested::flatten(object)? } else { None };
        let array = match flat {
            Some(flat) if !self.as_given && !wanted.allows_shape(&flat.shape) => {
                return Err(Refusal::Got(format!("{} of shape {}", a_type(object), bracketed(flat.shape))));
            }
            Some(flat) => numbers::widest_array(py, &flat, element)?,
            None => {
                // Suiting a table's numbers to the input would be a copy.
                let suited_to = (self.copying != Copying::Never).then_some(element);
                let array = stacked.map_or_else(|| as_array(object, suited_to), Ok)?;
                if !self.as_given && !wanted.allows_shape(array.shape()) {
                    // Without this, a dtype that would be converted looks like the cause.
                    let converts =
                        arrays::class_of(&array.dtype()) == Some(element.class()) && !arrays::holds(&array, element)?;
                    let hint = if converts { "; the dtype would do, but not the shape" } else { "" };
                    return Err(Refusal::Got(arrays::describe(&array) + hint));
                } else if arrays::is_packed(&array) && arrays::holds(&array, element)? {
                    return Ok(array);
                } else if self.copying == Copying::Never {
                    let layout = if arrays::is_packed(&array) { "" } else { "strided or unaligned " };
                    self.may_copy(format_args!("{layout}{}", arrays::describe(&array)))?;
                }
                match array.dtype().kind() {
                    b'O' => numbers::of_objects(&array, element)?,
                    _ => array,
                }
            }
        };
        cast::checked(&array, element)
    }

    /// A value with the contents of a packed array of `element`.
    fn tensor(&mut self, array: &Array<'_>, element: Element) -> Fed<Value> {
        // SAFETY: the array is packed, and no Python code runs while it is read.
        let bytes = unsafe { arrays::elements::<u8>(array) };
        self.bytes += bytes.len();
        if !element.is_plain() {
            self.may_copy(element)?;
            let mut value = Value::allocate(element, array.shape())?;
            packing::pack(element.bits(), bytes, value.bytes_mut()?);
            return Ok(value);
        }
        let span = bytes.as_ptr_range();
        if self.written.iter().any(|written| written.start < span.end.addr() && span.start.addr() < written.end) {
            self.may_copy("an array that shares memory with `out`")?;
        } else if self.copying != Copying::Always && !bytes.is_empty() {
            self.lent.try_reserve(1).map_err(|_| memory::shortage())?;
            self.lent.push(array.clone().into_any().unbind());
            // SAFETY: the array is packed and of this type, and `lent` keeps it alive until the run is over.
            return Ok(unsafe { Value::borrow(element, array.shape(), arrays::memory(array).cast()) }?);
        }
        Ok(Value::from_bytes(element, array.shape(), bytes)?)
    }

    fn sequence(&mut self, object: &Bound<'_, PyAny>, item_type: &ValueType) -> Fed<Value> {
        if !nested::is_nesting(object) {
            return Err(Refusal::Got(format!("{}; pass a list", a_type(object))));
        }
        // The items of a sequence often differ in size from the one shape that is declared for them all.
        let any_shape = item_type.element().map(|element| ValueType::Tensor { element, shape: None });
        let item = |(index, item): (usize, PyResult<Bound<'_, PyAny>>)| {
            let value = self.value(&item?, any_shape.as_ref().unwrap_or(item_type));
            value.map_err(|refusal| refusal.within(format_args!("item {index}")))
        };
        let mut items = memory::vec_for(object.len()?)?;
        object.try_iter()?.enumerate().map(item).try_for_each(|value| value.map(|value| items.push(value)))?;
        match item_type.element() {
            Some(element) if items.is_empty() => Ok(empty_sequence(element)?),
            _ => Ok(Value::sequence(&items)?),
        }
    }

    fn map(&mut self, object: &Bound<'_, PyAny>, key: Element, value_type: &ValueType) -> Fed<Value> {
        let (Ok(mapping), Some(element)) = (object.cast::<PyMapping>(), value_type.element()) else {
            return Err(Refusal::Got(a_type(object)));
        };
        self.may_copy("a mapping")?;
        let (keys, values) = nested::columns(mapping)?;
        let mut column = |flat: nested::Flat, element| match element {
            Element::String => {
                strings::of_objects(&flat).inspect(|value| self.bytes += value.string_bytes().unwrap_or(0))
            }
            _ => self.tensor(&cast::checked(&numbers::widest_array(object.py(), &flat, element)?, element)?, element),
        };
        let keys = column(keys, key).map_err(|refusal| refusal.within("the keys"))?;
        Ok(Value::map(&keys, &column(values, element).map_err(|refusal| refusal.within("the values"))?)?)
    }
}

/// `object` as a plain numpy array, sharing its memory if it can. A table or a column is made to suit `element`.
pub fn as_array<'py>(object: &Bound<'py, PyAny>, element: Option<Element>) -> Fed<Array<'py>> {
    if let Some(array) = arrays::as_plain(object) {
        return Ok(array.clone());
    }
    let py = object.py();
    let converted = if arrays::is_numpy_scalar(object) {
        imported!(py, "numpy", "asarray")?.call1((object,))?
    } else {
        imported!(py, "corten._arrays", "to_array")?.call1((object, element.map_or("", Element::name)))?
    };
    arrays::as_plain(&converted).cloned().ok_or_else(|| Refusal::Got(a_type(object)))
}
