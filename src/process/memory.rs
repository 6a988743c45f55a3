//! Running out of memory. Rust aborts when an allocation fails, so whatever grows with the input asks here first.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    hint::black_box,
    ptr,
    sync::atomic::{AtomicPtr, Ordering::*},
};

use crate::{Error, ErrorKind, Result};

const SHORTAGE: &str = "there is not enough memory";
/// Asking for less than this would cost more than the reserve does.
const LEAST_ASKED: usize = 64 << 10;

#[cold]
pub(crate) fn shortage() -> Error {
    ErrorKind::Run.error(SHORTAGE)
}

/// Fails unless `count` more `T`s could be allocated now.
#[inline]
pub(crate) fn require<T>(count: usize) -> Result<()> {
    if count.saturating_mul(size_of::<T>()) < LEAST_ASKED {
        return Ok(());
    }
    vec_for::<T>(count).map(|room| drop(black_box(room)))
}

/// An empty vector with room for `count` items.
pub(crate) fn vec_for<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| shortage()).map(|()| items)
}

impl Error {
    /// Whether it was memory that corten or the engine lacked.
    pub fn is_shortage(&self) -> bool {
        [SHORTAGE, "bad_alloc", "bad allocation", "Failed to allocate"]
            .iter()
            .any(|words| self.message().contains(words))
    }
}

/// The system's allocator, with some room held back. When all else is gone, that serves the small allocations on the
/// way to an error.
pub struct WithReserve(AtomicPtr<u8>);

const RESERVE: Layout = Layout::new::<[u8; 4 << 20]>();

impl WithReserve {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Takes the room, if it is not held and can be had. It is never written, so it is only addresses.
    #[inline]
    pub fn refill(&self) {
        if self.0.load(Relaxed).is_null() {
            // SAFETY: the layout has a size.
            self.replace(unsafe { System.alloc(RESERVE) });
        }
    }

    /// Says whether there was room to free.
    #[cold]
    fn replace(&self, room: *mut u8) -> bool {
        let held = self.0.swap(room, AcqRel);
        if !held.is_null() {
            // SAFETY: it came from `refill`, and the swap made it ours alone.
            unsafe { System.dealloc(held, RESERVE) };
        }
        !held.is_null()
    }

    #[inline]
    fn retrying(&self, size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
        let block = allocate();
        if block.is_null() && size < RESERVE.size() / 2 && self.replace(ptr::null_mut()) { allocate() } else { block }
    }
}

// SAFETY: each call goes to the system's allocator as it came. One that failed changed nothing, and may be repeated.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.retrying(layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.retrying(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.retrying(size, || unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
