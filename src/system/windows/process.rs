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
