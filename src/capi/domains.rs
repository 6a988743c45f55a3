//! Marks the session options that are given Rust operators. The crate lends each run `&mut` to their kernels, which is
//! sound only if runs never overlap, and its builder does not say whether it has any. So its one call that adds them is
//! routed through here.

use std::{ffi::CStr, sync::OnceLock};

use ort::{AsPointer, session::builder::SessionBuilder, sys};

use super::fetch;

type Add = unsafe extern "system" fn(*mut sys::OrtSessionOptions, *mut sys::OrtCustomOpDomain) -> sys::OrtStatusPtr;

/// A config entry, so that a clone of the builder has it too.
const MARK: &CStr = c"corten.has_rust_operators";

/// The engine's own function, and whether the crate calls ours in its place.
static ENGINES: OnceLock<Add> = OnceLock::new();
static WATCHED: OnceLock<bool> = OnceLock::new();

/// Gives the crate the engine's functions. This comes too late if the program has used the crate already.
pub fn watch(api: &sys::OrtApi) {
    ENGINES.get_or_init(|| api.AddCustomOpDomain);
    WATCHED.get_or_init(|| ort::set_api(sys::OrtApi { AddCustomOpDomain: add, ..api.clone() }));
}

unsafe extern "system" fn add(
    options: *mut sys::OrtSessionOptions,
    domain: *mut sys::OrtCustomOpDomain,
) -> sys::OrtStatusPtr {
    // SAFETY: the caller's arguments go unchanged to the function that it meant, and the entry is two C strings.
    unsafe {
        let marked = match is_marked(options) {
            true => sys::OrtStatusPtr(std::ptr::null_mut()),
            false => (ort::api().AddSessionConfigEntry)(options, MARK.as_ptr(), c"1".as_ptr()),
        };
        if marked.0.is_null() { ENGINES.wait()(options, domain) } else { marked }
    }
}

/// # Safety
/// `options` is live.
unsafe fn is_marked(options: *const sys::OrtSessionOptions) -> bool {
    // SAFETY: as the caller promised.
    unsafe { fetch!(HasSessionConfigEntry(options, MARK.as_ptr())) }.is_ok_and(|has| has != 0)
}

/// Whether a builder that the program has had in its hands may have Rust operators.
pub fn may_have_operators(builder: &SessionBuilder) -> bool {
    // SAFETY: the builder owns its options.
    WATCHED.get() != Some(&true) || unsafe { is_marked(builder.ptr()) }
}
