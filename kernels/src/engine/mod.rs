//! The engine's C interface: what it calls in the provider, and what the provider calls in it.

mod abi;
mod compute;
mod constant;
mod factory;
mod provider;
mod read;
mod reserve;

use std::{
    ffi::{CStr, CString, c_char},
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

pub use factory::{CreateEpFactories, ReleaseEpFactory};
use ort_sys::{OrtApi, OrtErrorCode, OrtStatusPtr};

use crate::{Error, Result, error::contained};

/// The provider's name, as profiles show it.
pub const PROVIDER: &CStr = c"CortenExecutionProvider";

const SUCCESS: OrtStatusPtr = OrtStatusPtr(ptr::null_mut());

static API: AtomicPtr<OrtApi> = AtomicPtr::new(ptr::null_mut());

#[inline]
fn api() -> &'static OrtApi {
    // SAFETY: the entry point sets this to a static of the engine, before the engine can call anything else here.
    unsafe { &*API.load(Relaxed) }
}

fn plugin_api() -> &'static abi::EpApi {
    // SAFETY: a static of the engine, which starts with these fields in every version from 24 on.
    unsafe { &*(api().GetEpApi)().cast() }
}

/// Calls a function of the C API whose last parameter receives its result.
macro_rules! fetch {
    ($function:ident($($argument:expr),*)) => {
        $crate::engine::fetch!(($crate::engine::api().$function)($($argument),*))
    };
    (($function:expr)($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        $crate::engine::check(($function)($($argument,)* &raw mut result)).map(|()| result)
    }};
}
use fetch;

/// # Safety
/// `status` is null, or a status that the caller owns.
#[inline]
unsafe fn check(status: OrtStatusPtr) -> Result<()> {
    if status.0.is_null() {
        return Ok(());
    }
    // SAFETY: as the caller promised; the message is copied before it is released.
    unsafe {
        let error = Error(text((api().GetErrorMessage)(status.0)));
        (api().ReleaseStatus)(status.0);
        Err(error)
    }
}

/// Does `work` for the engine, which gets a status for an error or a panic.
#[inline]
fn answer(work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    let Err(Error(words)) = contained(work) else { return SUCCESS };
    // SAFETY: the engine copies the message.
    unsafe { (api().CreateStatus)(OrtErrorCode::ORT_FAIL, CString::new(words).unwrap_or_default().as_ptr()) }
}

/// # Safety
/// `pointer` is a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: as the caller promised.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// A slice from the engine, whose pointer may be null if it is empty.
///
/// # Safety
/// `pointer` leads to `len` items that stay unchanged for `'a`.
#[inline]
unsafe fn slice<'a, T>(pointer: *const T, len: usize) -> &'a [T] {
    // SAFETY: as the caller promised.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(pointer, len) } }
}
