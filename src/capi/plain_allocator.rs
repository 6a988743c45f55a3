//! An allocator for the copies that the engine makes of a sequence's items. Its own aligns each to 64 bytes, which takes
//! longer than the rest of a small copy.

use std::{
    alloc::{self, Layout},
    ffi::c_void,
    ptr,
};

use ort::sys::{OrtAllocator, OrtMemoryInfo};

/// Enough for every element, and for the size that is kept in front of each block.
const ALIGNMENT: usize = 16;

/// It claims the first version of the API, whose allocators have only these three functions.
static PLAIN: OrtAllocator = OrtAllocator {
    version: 1,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(info),
    Reserve: None,
    GetStats: None,
    AllocOnStream: None,
    Shrink: None,
};

pub fn get() -> *mut OrtAllocator {
    (&raw const PLAIN).cast_mut()
}

extern "system" fn allocate(_: *mut OrtAllocator, size: usize) -> *mut c_void {
    let Ok(layout) = Layout::from_size_align(size.saturating_add(ALIGNMENT), ALIGNMENT) else { return ptr::null_mut() };
    // SAFETY: the layout is not empty, and its first bytes have the room and the alignment for a size.
    unsafe {
        let block = alloc::alloc(layout);
        if block.is_null() {
            return ptr::null_mut();
        }
        block.cast::<usize>().write(layout.size());
        block.add(ALIGNMENT).cast()
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, data: *mut c_void) {
    if !data.is_null() {
        // SAFETY: the engine gives back only what `allocate` gave it, which has its size in front.
        unsafe {
            let block = data.cast::<u8>().sub(ALIGNMENT);
            alloc::dealloc(block, Layout::from_size_align_unchecked(block.cast::<usize>().read(), ALIGNMENT));
        }
    }
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    super::value::host_memory()
}
