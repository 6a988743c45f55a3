//! The engine's telemetry has one full switch, a variable that it reads as it starts. By then other threads may be
//! reading the environment, and `setenv` frees what they read. So the variable is set when corten is loaded: in a
//! program, before `main`, and so before any thread.

use std::{
    ffi::{CStr, c_char},
    sync::atomic::{AtomicPtr, Ordering},
};

const OFF: &CStr = c"ORT_DISABLE_TELEMETRY=1";

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static AT_LOAD: extern "C" fn() = turn_telemetry_off;

/// Does nothing if the variable is set. There may be threads after all, if corten is loaded as a library or the program
/// has cleared the variable since, so this swaps in a new list and leaves the old one whole for them.
pub extern "C" fn turn_telemetry_off() {
    if std::env::var_os("ORT_DISABLE_TELEMETRY").is_some_and(|value| value == "1") {
        return;
    }
    // SAFETY: the list is null, or C strings and then a null. The new one is the same, and is never freed.
    unsafe {
        let environment = AtomicPtr::from_ptr(environment());
        let (mut old, mut new) = (environment.load(Ordering::Acquire), vec![OFF.as_ptr().cast_mut()]);
        while !old.is_null() && !old.read().is_null() {
            if !CStr::from_ptr(old.read()).to_bytes().starts_with(b"ORT_DISABLE_TELEMETRY=") {
                new.push(old.read());
            }
            old = old.add(1);
        }
        new.push(std::ptr::null_mut());
        environment.store(new.leak().as_mut_ptr(), Ordering::Release);
    }
}

#[cfg(target_vendor = "apple")]
fn environment() -> *mut *mut *mut c_char {
    // SAFETY: takes nothing, and gives the address of a static.
    unsafe { libc::_NSGetEnviron() }
}

#[cfg(not(target_vendor = "apple"))]
fn environment() -> *mut *mut *mut c_char {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    &raw mut environ
}
