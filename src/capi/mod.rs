//! Direct calls into the engine's C API, for where the `ort` crate is unsound, slow or silent. Each file says which.

pub mod arena;
pub mod binding;
pub mod device;
pub mod domains;
mod plain_allocator;
pub mod provider;
pub mod session;
pub mod signature;
pub mod strings;
pub mod value;

use std::{
    ffi::{CStr, CString, c_char},
    fmt,
    ptr::{self, NonNull},
};

use ort::sys;

use crate::words::printable;

/// The engine's word on a failed call. The code is read as a number: the crate's enum lacks the newer ones.
#[derive(Debug, Clone)]
pub struct Status {
    pub code: i32,
    pub text: String,
}

impl Status {
    pub fn new(text: impl fmt::Display) -> Self {
        Self { code: sys::OrtErrorCode::ORT_FAIL as i32, text: text.to_string() }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.text.trim_end()))
    }
}

pub type Outcome<T> = Result<T, Status>;

/// Calls a function of the C API that returns a status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::capi::check((ort::api().$function)($($argument),*))
    };
}

/// Calls a function whose last parameter receives its result.
macro_rules! fetch {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = std::mem::zeroed();
        $crate::capi::call!($function($($argument,)* &raw mut result)).map(|()| result)
    }};
}
pub(crate) use {call, fetch};

/// # Safety
/// `status` is null, or a status that the caller owns.
#[inline]
pub unsafe fn check(status: sys::OrtStatusPtr) -> Outcome<()> {
    #[cold]
    unsafe fn take(status: *mut sys::OrtStatus) -> Status {
        // SAFETY: the caller owns `status`, the message is copied before it is released, and the C enum is an `int`.
        unsafe {
            let code_of: unsafe extern "system" fn(*const sys::OrtStatus) -> i32 =
                std::mem::transmute(ort::api().GetErrorCode as *const ());
            let taken = Status { code: code_of(status), text: text((ort::api().GetErrorMessage)(status)) };
            (ort::api().ReleaseStatus)(status);
            taken
        }
    }
    // SAFETY: as the caller promised.
    if status.0.is_null() { Ok(()) } else { Err(unsafe { take(status.0) }) }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: as the caller promised.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// The engine would stop reading at a NUL, and act on what came before it.
pub fn c_string(text: impl AsRef<[u8]>) -> Outcome<CString> {
    let text = text.as_ref();
    CString::new(text).map_err(|_| Status::new(format!("{:?} holds a NUL character", String::from_utf8_lossy(text))))
}

/// A path as the engine takes it.
pub fn c_path(path: &std::path::Path) -> Outcome<Vec<sys::os_char>> {
    c_string(path.as_os_str().as_encoded_bytes())?;
    Ok(crate::system::path_characters(path).into_iter().chain([0]).collect())
}

fn default_allocator() -> Outcome<*mut sys::OrtAllocator> {
    // SAFETY: takes no input; the allocator is a static of the engine.
    unsafe { fetch!(GetAllocatorWithDefaultOptions()) }
}

/// Takes a string that the engine made with the default allocator.
///
/// # Safety
/// `pointer` is such a string, and is not used again.
unsafe fn take_string(pointer: *mut c_char) -> Outcome<CString> {
    // SAFETY: as the caller promised.
    unsafe {
        let copy = CStr::from_ptr(pointer).to_owned();
        call!(AllocatorFree(default_allocator()?, pointer.cast()))?;
        Ok(copy)
    }
}

/// An engine object, released on drop.
struct Handle<T> {
    pointer: NonNull<T>,
    release: unsafe extern "system" fn(*mut T),
}

impl<T> Handle<T> {
    /// # Safety
    /// The caller owns `pointer`, and `release` is what frees it.
    unsafe fn new(pointer: *mut T, release: unsafe extern "system" fn(*mut T)) -> Outcome<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, release }).ok_or_else(missing)
    }

    #[inline]
    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that `release` frees this pointer, which nothing else owns.
        unsafe { (self.release)(self.get()) }
    }
}

fn missing() -> Status {
    Status::new("the engine returned no object")
}

/// Keys and values as the two arrays that the C API takes.
struct Pairs {
    keys: Vec<*const c_char>,
    values: Vec<*const c_char>,
    _strings: Vec<(CString, CString)>,
}

impl Pairs {
    fn new(pairs: &[(String, String)]) -> Outcome<Self> {
        let strings: Vec<_> = pairs.iter().map(|(k, v)| Ok((c_string(k)?, c_string(v)?))).collect::<Outcome<_>>()?;
        let (keys, values) = strings.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr())).unzip();
        Ok(Self { keys, values, _strings: strings })
    }
}

/// A slice from the engine, whose pointer may be null if it is empty.
///
/// # Safety
/// `pointer` leads to `len` items that stay unchanged for `'a`.
#[inline]
unsafe fn slice<'a, T>(pointer: *const T, len: usize) -> &'a [T] {
    // SAFETY: as the caller promised; an empty slice reads nothing.
    unsafe { std::slice::from_raw_parts(if len == 0 { ptr::dangling() } else { pointer }, len) }
}
