//! Engine values. The crate's `Value` reads a full type description for each one, which costs more than the rest of
//! a small call; it also crashes on an empty optional and lacks the newest element types.

use std::{
    ffi::c_void,
    mem::transmute,
    ptr::{self, NonNull},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use ort::{memory::MemoryInfo, sys};

use super::{Outcome, Status, call, check, default_allocator, device::is_host, fetch, missing, slice};
use crate::{
    ErrorKind, Result,
    engine::{self, Device, Streams},
    error::{Blame, fail},
    process::{self, memory},
    system,
    value::{Element, Primitive},
};

/// A tensor, sequence, map or empty optional that the engine holds.
pub struct Value {
    pointer: NonNull<sys::OrtValue>,
    generation: u32,
    /// Whether the engine has shared the memory with another of its values, such as a sequence.
    has_alias: AtomicBool,
    /// Boxed, so that the common value stays small.
    more: Option<Box<More>>,
}

#[derive(Default)]
struct More {
    device: Option<&'static Device>,
    /// The owner of the engine's value, if this is only another handle to it.
    original: Option<Arc<Value>>,
    /// They keep the memory alive, if the value does not own it.
    keepers: Vec<Box<dyn Send + Sync>>,
    /// Whether the session has closed whose memory pool the value is in.
    pool_is_closed: Option<Arc<AtomicBool>>,
}

// SAFETY: a value is tied to no thread, and its host memory is written only when nothing else can read it.
unsafe impl Send for Value {}
// SAFETY: as above.
unsafe impl Sync for Value {}

/// A tensor's type and shape, and its address, which on a device may be only a handle.
#[derive(Debug, Clone, Copy)]
pub struct Layout<'a> {
    pub element: Element,
    pub shape: &'a [usize],
    pub address: *mut u8,
}

/// A host tensor's type, shape and memory.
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

/// A smaller tensor has too few whole pages to be worth giving back.
const LEAST_DISCARDED: usize = 32 << 10;

const _: () = assert!(size_of::<usize>() == size_of::<i64>(), "shapes cross to the engine without conversion");

pub(super) fn host_memory() -> *const sys::OrtMemoryInfo {
    static ADDRESS: OnceLock<usize> = OnceLock::new();
    let leak = || ort::AsPointer::ptr(Box::leak(Box::<MemoryInfo>::default())).expose_provenance();
    ptr::with_exposed_provenance(*ADDRESS.get_or_init(leak))
}

pub(super) fn described<T>(outcome: Outcome<T>) -> Result<T> {
    outcome.blame(ErrorKind::Run, "cannot make or read a value")
}

impl Value {
    /// # Safety
    /// The caller owns `pointer`.
    #[inline]
    pub(crate) unsafe fn from_raw(pointer: *mut sys::OrtValue) -> Outcome<Self> {
        let pointer = NonNull::new(pointer).ok_or_else(missing)?;
        Ok(Self { pointer, generation: process::generation(), has_alias: false.into(), more: None })
    }

    /// This value, holding on to `owner` as well as to all that it held before.
    pub fn keeping(mut self, owner: impl Send + Sync + 'static) -> Self {
        self.more.get_or_insert_default().keepers.push(Box::new(owner));
        self
    }

    /// Another handle to the same value. On the host it can only be read.
    pub fn share(self: &Arc<Self>) -> Self {
        let more = More { device: self.device(), original: Some(self.clone()), ..More::default() };
        Self { pointer: self.pointer, generation: self.generation, has_alias: false.into(), more: Some(more.into()) }
    }

    /// The value that this one was shared from.
    #[inline]
    pub(crate) fn original(&self) -> Option<&Arc<Self>> {
        self.more.as_ref()?.original.as_ref()
    }

    /// Whether no other value has this one's memory.
    #[inline]
    pub(crate) fn is_exclusive(&self) -> bool {
        self.original().is_none() && !self.has_alias.load(Relaxed)
    }

    pub(crate) fn note_alias(&self) {
        std::iter::successors(Some(self), |value| value.original().map(Arc::as_ref))
            .for_each(|value| value.has_alias.store(true, Relaxed));
    }

    /// Notes that a new output is in a session's memory pool, which would keep its pages even once that has closed.
    #[inline]
    pub(crate) fn note_pool(&mut self, is_closed: &Arc<AtomicBool>) {
        if self.tensor().is_ok_and(|tensor| tensor.byte_len() >= LEAST_DISCARDED) {
            self.more.get_or_insert_default().pool_is_closed = Some(is_closed.clone());
        }
    }

    /// Where the value is, if not on the host.
    #[inline]
    pub fn device(&self) -> Option<&'static Device> {
        self.more.as_ref()?.device
    }

    fn on(mut self, device: Option<&'static Device>) -> Self {
        if device.is_some() {
            self.more.get_or_insert_default().device = device;
        }
        self
    }

    /// Notes that an output is on `device`, unless the engine made it on the host after all.
    pub(crate) fn perhaps_on(self, device: &'static Device) -> Self {
        // SAFETY: the value is live, and only a tensor has a shape; the description lasts as long as it does.
        let elsewhere = self.layout().is_ok()
            && unsafe { fetch!(GetTensorMemoryInfo(self.as_ptr())).is_ok_and(|memory| !is_host(memory)) };
        self.on(elsewhere.then_some(device))
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut sys::OrtValue {
        self.pointer.as_ptr()
    }

    /// A host tensor of empty strings, or of numbers that the caller must write before anything reads them.
    pub(crate) fn allocate(element: Element, shape: &[usize]) -> Result<Self> {
        Self::allocate_on(None, element, shape)
    }

    /// The same, on a device or the host.
    pub(crate) fn allocate_on(device: Option<&'static Device>, element: Element, shape: &[usize]) -> Result<Self> {
        let (engine, _turn) = (engine::started()?, device.map(Device::take_turn).transpose()?);
        if let Some(device) = device.filter(|_| !element.is_plain()) {
            fail!(Input, "{device} cannot hold {element}");
        }
        let allocator = device.map_or_else(default_allocator, |device| device.memory.allocator(&engine.environment));
        // SAFETY: the C enum is an `int`, so the two signatures are one; the shape is `shape.len()` 64-bit integers,
        // and the engine refuses any that is negative or too large.
        described(allocator.and_then(|allocator| unsafe {
            let allocate: Allocate = transmute(ort::api().CreateTensorAsOrtValue as *const ());
            let mut value = ptr::null_mut();
            check(allocate(allocator, shape.as_ptr().cast(), shape.len(), element.engine_code(), &mut value))?;
            Self::from_raw(value).map(|value| value.on(device))
        }))
    }

    /// A tensor over memory that it does not own.
    ///
    /// # Safety
    /// `data` holds `shape` elements, aligned, in row-major order, for as long as the engine may use the value.
    #[inline]
    pub unsafe fn borrow(element: Element, shape: &[usize], data: *mut u8) -> Result<Self> {
        // SAFETY: as the caller promised.
        unsafe { Self::borrow_on(None, element, shape, data) }
    }

    /// The same, on a device or the host.
    ///
    /// # Safety
    /// As for [`Self::borrow`], with `data` in that place.
    #[inline]
    pub unsafe fn borrow_on(
        device: Option<&'static Device>,
        element: Element,
        shape: &[usize],
        data: *mut u8,
    ) -> Result<Self> {
        engine::started()?;
        let memory = device.map_or_else(host_memory, |device| device.memory.as_ptr());
        let len = element.byte_len(shape.iter().product());
        // SAFETY: the signature and shape are as in `allocate`, and the caller answers for `data`.
        described(unsafe {
            let wrap: Wrap = transmute(ort::api().CreateTensorWithDataAsOrtValue as *const ());
            let (mut value, dims, code) = (ptr::null_mut(), shape.as_ptr().cast(), element.engine_code());
            check(wrap(memory, data.cast(), len, dims, shape.len(), code, &mut value))
                .and_then(|()| Self::from_raw(value).map(|value| value.on(device)))
        })
    }

    /// A copy of a tensor, on a device or the host.
    pub fn copy_to(&self, device: Option<&'static Device>) -> Result<Self> {
        let layout = self.layout()?;
        match (self.device(), device) {
            (None, None) if layout.element == Element::String => Self::from_strings(layout.shape, &self.texts()?),
            (None, None) => Self::from_bytes(layout.element, layout.shape, self.tensor()?.bytes()),
            _ => Self::allocate_on(device, layout.element, layout.shape)
                .and_then(|copy| copy.copy_from(self).map(|()| copy)),
        }
    }

    /// Overwrites a tensor from another of its type and shape. One of them is on a device, where nothing holds a slice.
    pub(crate) fn copy_from(&self, source: &Self) -> Result<()> {
        let (place, engine) = match (source.device(), self.device()) {
            (Some(from), Some(to)) if from.provider != to.provider => return self.copy_from(&source.copy_to(None)?),
            (Some(place), _) | (_, Some(place)) if !self.layout()?.shape.contains(&0) => (place, engine::started()?),
            _ => return Ok(()),
        };
        let (_turn, _inside) = (place.take_turn()?, process::exit::enter_engine()?);
        let wait = |device: &Device| device.wait(Streams::Default);
        described(source.device().into_iter().chain(self.device()).try_for_each(wait))?;
        let (from, mut to) = (source.as_ptr().cast_const(), self.as_ptr().cast_const());
        // SAFETY: one live tensor on each side, whose sizes the engine compares. With no stream, it returns when done.
        unsafe {
            call!(CopyTensors(ort::AsPointer::ptr(&engine.environment).cast_mut(), &from, &mut to, ptr::null_mut(), 1))
        }
        .blame(ErrorKind::Provider, format_args!("cannot copy to or from {place}"))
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

    /// A sequence of one item or more. The engine makes no empty one: see `session::empty_sequence`.
    pub fn sequence(items: &[Value]) -> Result<Self> {
        items.iter().for_each(Self::note_alias);
        Self::compose(items.iter(), sys::ONNXType::ONNX_TYPE_SEQUENCE)
    }

    /// A map, from two tensors of one axis.
    pub fn map(keys: &Value, values: &Value) -> Result<Self> {
        Self::compose([keys, values].into_iter(), sys::ONNXType::ONNX_TYPE_MAP)
    }

    fn compose<'a>(parts: impl Iterator<Item = &'a Value> + Clone, kind: sys::ONNXType) -> Result<Self> {
        // The engine reads the parts back as host memory.
        if let Some(device) = parts.clone().find_map(Self::device) {
            fail!(Input, "a sequence or a map cannot hold a tensor on {device}");
        }
        memory::require::<*const u8>(parts.size_hint().0)?;
        let parts: Vec<_> = parts.map(Self::as_ptr).collect();
        engine::started()?;
        // SAFETY: the parts are live values, which the engine copies or shares by count.
        unsafe { fetch!(CreateValue(parts.as_ptr().cast(), parts.len(), kind)).and_then(|value| Self::from_raw(value)) }
            .blame(ErrorKind::Input, "the engine cannot hold this value")
    }

    /// False for an empty optional, of which nothing else may be asked.
    pub fn is_present(&self) -> bool {
        // SAFETY: the value is live.
        unsafe { fetch!(HasValue(self.as_ptr())) }.is_ok_and(|present| present != 0)
    }

    pub(super) fn require_present(&self) -> Outcome<()> {
        if self.is_present() { Ok(()) } else { Err(Status::new("the optional is empty")) }
    }

    /// A tensor on the host.
    #[inline]
    pub fn tensor(&self) -> Result<TensorView<'_>> {
        if let Some(device) = self.device() {
            fail!(Input, "the tensor is on {device}; copy it to the host first");
        }
        self.layout().map(|Layout { element, shape, address }| TensorView { element, shape, data: address })
    }

    /// A tensor in any place.
    #[inline]
    pub fn layout(&self) -> Result<Layout<'_>> {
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
            let element = element.ok_or_else(|| Status::new(format!("element type {code} is newer than corten")))?;
            // The C API gives no address for strings.
            let address = match element {
                Element::String => ptr::null_mut(),
                _ => fetch!(GetTensorMutableData(self.as_ptr()))?.cast(),
            };
            Ok(Layout { element, shape: slice(dims.cast(), rank), address })
        }))
    }

    pub(crate) fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        let view = self.tensor()?;
        let len = view.byte_len();
        // SAFETY: the tensor has `len` bytes, and `self` is borrowed uniquely.
        Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(view.data, len) } })
    }

    /// Copies of a sequence's items, or of a map's keys and values as two tensors.
    pub fn parts(&self) -> Result<impl ExactSizeIterator<Item = Result<Value>>> {
        // SAFETY: the value is live and present, and the engine checks its type.
        let count = described(self.require_present().and_then(|()| unsafe { fetch!(GetValueCount(self.as_ptr())) }))?;
        let allocator = super::plain_allocator::get();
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
        if self.generation == process::generation() && self.original().is_none() {
            if self.more.as_ref().and_then(|more| more.pool_is_closed.as_ref()).is_some_and(|it| it.load(Relaxed))
                && self.is_exclusive()
                && let Ok(tensor) = self.tensor()
            {
                // SAFETY: the memory is this value's alone, and is not read again.
                unsafe { system::discard_pages(tensor.data, tensor.byte_len()) }
            }
            let _turn = self.device().map(Device::take_turn);
            // SAFETY: we own the value.
            unsafe { (ort::api().ReleaseValue)(self.as_ptr()) }
        }
    }
}
