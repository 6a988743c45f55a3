//! All that differs from one operating system or CPU to another. `unix` and `windows` give the same names.

mod cpu;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod native;

pub use cpu::allowed_cores;
pub(crate) use cpu::{cpu_features, vectorized};
pub(crate) use native::*;

/// What tells one state of one file from any other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileState {
    /// Its device, and its number there.
    pub identity: (u64, u64),
    /// In nanoseconds from 1970. It moves on with any write, even one that restores the other times.
    pub changed: i128,
}

/// The start and the length of the pages that lie wholly inside a stretch of memory.
fn whole_pages(start: *mut u8, len: usize, page: usize) -> (*mut u8, usize) {
    let skipped = start.addr().next_multiple_of(page) - start.addr();
    (start.wrapping_add(skipped), len.saturating_sub(skipped) / page * page)
}
