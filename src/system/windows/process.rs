//! What Windows has no need of.

pub const CAN_FORK: bool = false;

/// It has no fork.
pub fn on_fork(_before: extern "C" fn(), _in_parent: extern "C" fn(), _in_child: extern "C" fn()) {}

/// It ends all other threads before it destroys a library's statics.
pub fn guard_exit(_may_go_on: fn() -> bool) {}

/// Its heap gives large blocks back as they are freed.
pub fn release_free_heap() {}

/// It trims the pages of mapped files by itself.
pub fn release_pages(_map: &memmap2::Mmap) {}

/// The engine reads no variable for it there, and obeys the switch of its API.
pub fn turn_telemetry_off() {}

/// Hands the whole pages in a stretch of memory to the system. The addresses stay valid.
///
/// # Safety
/// The memory is the caller's, and nothing reads it again before writing it.
pub unsafe fn discard_pages(start: *mut u8, len: usize) {
    let (first, len) = crate::system::whole_pages(start, len, 4096);
    // SAFETY: as the caller promised.
    unsafe { windows_sys::Win32::System::Memory::DiscardVirtualMemory(first.cast(), len) };
}

/// A thread has all its storage from the start.
pub fn prepare_for_exceptions() {}
