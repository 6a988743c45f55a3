//! Engine values. The crate's `Value` reads a full type description for each one, which costs more than the rest of
//! a small call; it also crashes on an empty optional and lacks the newest element types.

use std::{
    ffi::c_void,
    mem::transmute,
    ptr::{self, NonNull},
    sync::OnceLock,
};

use ort::{memory::MemoryInfo, sys};

use super::{Outcome, Status, call, check, default_allocator, fetch, missing, slice};
use crate::{
    ErrorKind, Result,
    error::{Blame, fail},
    process,
    value::{Element, Primitive},
};

/// A tensor, sequence, map or empty optional that the engine holds.
#[derive(Debug)]
pub struct Value {
    pointer: NonNull<sys::OrtValue>,
    generation: u32,
}

// SAFETY: a value is tied to no thread, and is changed only through `&mut`.
unsafe impl Send for Value {}
// SAFETY: as above.
unsafe impl Sync for Value {}

/// A tensor's type, shape and memory.
#[derive(Debug, Clone, Copy)]
pub struct TensorView<'a> {
    pub element: Element,
    pub shape: &'a [usize],
    data: *mut u8,
}

impl<'a> TensorView<'a> {
    #[inline]
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn byte_len(&self) -> usize {
        self.element.byte_len(self.count())
    }

    #[inline]
    pub fn data(&self) -> *mut u8 {
        self.data
    }

    /// The elements as they are stored; nothing for strings.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        // SAFETY: a view is only made of a host tensor, which has this many bytes and is borrowed for `'a`.
        unsafe { slice(self.data, self.byte_len()) }
    }

    pub fn as_slice<T: Primitive>(&self) -> Result<&'a [T]> {
        if self.element != T::ELEMENT {
            fail!(Input, "the tensor holds {}, not {}", self.element, T::ELEMENT);
        }
        // SAFETY: as in `bytes`; the elements are `T`s, and tensors are aligned for their elements.
        Ok(unsafe { slice(self.data.cast(), self.count()) })
    }
}

type Allocate = unsafe extern "system" fn(
    *mut sys::OrtAllocator,
    *const i64,
    usize,
    i32,
    *mut *mut sys::OrtValue,
) -> sys::OrtStatusPtr;

type Wrap = unsafe extern "system" fn(
    *const sys::OrtMemoryInfo,
    *mut c_void,
    usize,
    *const i64,
    usize,
    i32,
    *mut *mut sys::OrtValue,
) -> sys::OrtStatusPtr;

const _: () = assert!(size_of::<usize>() == size_of::<i64>(), "shapes cross to the engine without conversion");

fn host_memory() -> *const sys::OrtMemoryInfo {
    static ADDRESS: OnceLock<usize> = OnceLock::new();
    let leak = || ort::AsPointer::ptr(Box::leak(Box::<MemoryInfo>::default())).expose_provenance();
    ptr::with_exposed_provenance(*ADDRESS.get_or_init(leak))
}

fn described<T>(outcome: Outcome<T>) -> Result<T> {
    outcome.blame(ErrorKind::Run, "cannot make or read a value")
}

impl Value {
    /// # Safety
    /// The caller owns `pointer`.
    #[inline]
    pub(crate) unsafe fn from_raw(pointer: *mut sys::OrtValue) -> Outcome<Self> {
        let pointer = NonNull::new(pointer).ok_or_else(missing)?;
        Ok(Self { pointer, generation: process::generation() })
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut sys::OrtValue {
        self.pointer.as_ptr()
    }

    /// A host tensor of empty strings, or of numbers that the caller must write before anything reads them.
    pub(crate) fn allocate(element: Element, shape: &[usize]) -> Result<Self> {
        crate::engine::started()?;
        // SAFETY: the C enum is an `int`, so the two signatures are one; the shape is `shape.len()` 64-bit integers,
        // and the engine refuses any that is negative or too large.
        described(default_allocator().and_then(|allocator| unsafe {
            let allocate: Allocate = transmute(ort::api().CreateTensorAsOrtValue as *const ());
            let mut value = ptr::null_mut();
            check(allocate(allocator, shape.as_ptr().cast(), shape.len(), element.engine_code(), &mut value))?;
            Self::from_raw(value)
        }))
    }

    /// A tensor over memory that it does not own.
    ///
    /// # Safety
    /// `data` holds `shape` elements, aligned, in row-major order, for as long as the engine may use the value.
    #[inline]
    pub unsafe fn borrow(element: Element, shape: &[usize], data: *mut u8) -> Result<Self> {
        crate::engine::started()?;
        let len = element.byte_len(shape.iter().product());
        // SAFETY: the signature and shape are as in `allocate`, and the caller answers for `data`.
        described(unsafe {
            let wrap: Wrap = transmute(ort::api().CreateTensorWithDataAsOrtValue as *const ());
            let (mut value, dims, code) = (ptr::null_mut(), shape.as_ptr().cast(), element.engine_code());
            check(wrap(host_memory(), data.cast(), len, dims, shape.len(), code, &mut value))
                .and_then(|()| Self::from_raw(value))
        })
    }

    /// A tensor holding a copy of `bytes`, which are laid out as the engine stores `element`.
    pub fn from_bytes(element: Element, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let mut value = Self::allocate(element, shape)?;
        let target = value.bytes_mut()?;
        if target.len() != bytes.len() {
            fail!(Input, "{element} {shape:?} takes {} bytes, got {}", target.len(), bytes.len());
        }
        target.copy_from_slice(bytes);
        Ok(value)
    }

    pub fn from_slice<T: Primitive>(shape: &[usize], numbers: &[T]) -> Result<Self> {
        // SAFETY: a `Primitive` has no padding.
        Self::from_bytes(T::ELEMENT, shape, unsafe { slice(numbers.as_ptr().cast(), size_of_val(numbers)) })
    }

    pub fn from_strings(shape: &[usize], strings: &[impl AsRef<str>]) -> Result<Self> {
        let mut value = Self::allocate(Element::String, shape)?;
        if shape.iter().product::<usize>() != strings.len() {
            fail!(Input, "the shape {shape:?} does not fit {} strings", strings.len());
        }
        strings.iter().enumerate().try_for_each(|(index, text)| value.set_string(index, text.as_ref()))?;
        Ok(value)
    }

    /// A sequence of one item or more. The engine makes no empty one: see `session::empty_sequence`.
    pub fn sequence(items: &[Value]) -> Result<Self> {
        Self::compose(&items.iter().map(Self::as_ptr).collect::<Vec<_>>(), sys::ONNXType::ONNX_TYPE_SEQUENCE)
    }

    /// A map, from two tensors of one axis.
    pub fn map(keys: &Value, values: &Value) -> Result<Self> {
        Self::compose(&[keys.as_ptr(), values.as_ptr()], sys::ONNXType::ONNX_TYPE_MAP)
    }

    fn compose(parts: &[*mut sys::OrtValue], kind: sys::ONNXType) -> Result<Self> {
        crate::engine::started()?;
        // SAFETY: the parts are live values, which the engine copies or shares by count.
        unsafe { fetch!(CreateValue(parts.as_ptr().cast(), parts.len(), kind)).and_then(|value| Self::from_raw(value)) }
            .blame(ErrorKind::Input, "the engine cannot hold this value")
    }

    /// False for an empty optional, of which nothing else may be asked.
    pub fn is_present(&self) -> bool {
        // SAFETY: the value is live.
        unsafe { fetch!(HasValue(self.as_ptr())) }.is_ok_and(|present| present != 0)
    }

    fn require_present(&self) -> Outcome<()> {
        if self.is_present() { Ok(()) } else { Err(Status("the optional is empty".into())) }
    }

    #[inline]
    pub fn tensor(&self) -> Result<TensorView<'_>> {
        let (mut code, mut dims, mut rank) = (0i32, ptr::null(), 0);
        // SAFETY: the value is live and present, the C enum is an `int`, and the sizes of a real tensor are not
        // negative and last as long as it does.
        described(self.require_present().and_then(|()| unsafe {
            call!(GetTensorElementTypeAndShapeDataReference(
                self.as_ptr(),
                (&raw mut code).cast(),
                &mut dims,
                &mut rank
            ))?;
            let element = Element::from_engine_code(code);
            let element = element.ok_or_else(|| Status(format!("element type {code} is newer than corten")))?;
            let data = fetch!(GetTensorMutableData(self.as_ptr()))?.cast();
            Ok(TensorView { element, shape: slice(dims.cast(), rank), data })
        }))
    }

    pub(crate) fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        let view = self.tensor()?;
        let len = view.byte_len();
        // SAFETY: the tensor has `len` bytes, and `self` is borrowed uniquely.
        Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(view.data, len) } })
    }

    /// Sets one element of a string tensor. Unlike the engine's bulk call, this keeps NULs.
    pub(crate) fn set_string(&mut self, index: usize, text: &str) -> Result<()> {
        // SAFETY: the engine checks the type and index, and returns a buffer of the length asked for.
        described(unsafe {
            fetch!(GetResizedStringTensorElementBuffer(self.as_ptr(), index, text.len()))
                .map(|buffer| ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len()))
        })
    }

    /// The total length of a string tensor's elements.
    pub(crate) fn string_bytes(&self) -> Result<usize> {
        // SAFETY: the value is live and present, and the engine checks its type.
        described(self.require_present().and_then(|()| unsafe { fetch!(GetStringTensorDataLength(self.as_ptr())) }))
    }

    /// Calls `visit` with each element of a string tensor.
    pub fn for_each_string<E: From<crate::Error>>(
        &self,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (count, len) = (self.tensor()?.count(), self.string_bytes()?);
        let mut text = smallvec::SmallVec::<[u8; 128]>::from_elem(0, len);
        let mut starts = smallvec::SmallVec::<[usize; 8]>::from_elem(len, count + 1);
        // SAFETY: the buffers have the lengths given, which the engine checks against the tensor.
        described(unsafe {
            call!(GetStringTensorContent(self.as_ptr(), text.as_mut_ptr().cast(), len, starts.as_mut_ptr(), count))
        })?;
        starts.windows(2).try_for_each(|span| visit(&text[span[0]..span[1]]))
    }

    /// Copies of a sequence's items, or of a map's keys and values as two tensors.
    pub fn parts(&self) -> Result<impl ExactSizeIterator<Item = Result<Value>>> {
        // SAFETY: the value is live and present, and the engine checks its type.
        let count = described(self.require_present().and_then(|()| unsafe { fetch!(GetValueCount(self.as_ptr())) }))?;
        let allocator = described(default_allocator())?;
        Ok((0..count).map(move |index| {
            // SAFETY: the index is below the count, and the part is ours to release.
            described(unsafe {
                fetch!(GetValue(self.as_ptr(), index as _, allocator)).and_then(|part| Self::from_raw(part))
            })
        }))
    }
}

impl Drop for Value {
    #[inline]
    fn drop(&mut self) {
        // An inherited value is leaked: a thread that did not survive the fork may hold its arena's lock.
        if self.generation == process::generation() {
            // SAFETY: we own the value.
            unsafe { (ort::api().ReleaseValue)(self.as_ptr()) }
        }
    }
}
