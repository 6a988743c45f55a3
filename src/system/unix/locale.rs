use std::{ffi::CString, ptr};

/// Whether the C library can load this locale.
pub fn has_locale(name: &[u8]) -> bool {
    let Ok(name) = CString::new(name) else { return false };
    // SAFETY: the name is a C string, and a null base asks for a new locale.
    let locale = unsafe { libc::newlocale(libc::LC_ALL_MASK, name.as_ptr(), ptr::null_mut()) };
    if !locale.is_null() {
        // SAFETY: it was just made, and nothing uses it.
        unsafe { libc::freelocale(locale) };
    }
    !locale.is_null()
}
