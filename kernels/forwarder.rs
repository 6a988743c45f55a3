//! A library with a provider's two entry points, for a program that has the kernels linked in. The program fills in
//! the addresses of its own before the engine sees this.

use std::ffi::c_void;

type Pointer = *mut c_void;
type Create = unsafe extern "system" fn(Pointer, Pointer, Pointer, Pointer, usize, Pointer) -> Pointer;
type Release = unsafe extern "system" fn(Pointer) -> Pointer;

#[unsafe(no_mangle)]
pub static mut CORTEN_ENTRY_POINTS: [usize; 2] = [0; 2];

/// # Safety
/// The addresses are filled in, and the arguments are the engine's.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn CreateEpFactories(
    name: Pointer,
    api: Pointer,
    logger: Pointer,
    factories: Pointer,
    room: usize,
    count: Pointer,
) -> Pointer {
    // SAFETY: as the caller promised.
    unsafe { std::mem::transmute::<usize, Create>(CORTEN_ENTRY_POINTS[0])(name, api, logger, factories, room, count) }
}

/// # Safety
/// As above.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn ReleaseEpFactory(factory: Pointer) -> Pointer {
    // SAFETY: as the caller promised.
    unsafe { std::mem::transmute::<usize, Release>(CORTEN_ENTRY_POINTS[1])(factory) }
}
