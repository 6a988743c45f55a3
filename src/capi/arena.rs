//! A session's CPU arena. The crate reaches an allocator only through its own session type.

use ort::{
    AsPointer,
    memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType},
    sys,
};

use super::{Handle, Outcome, Status, call, fetch, session::EngineSession, text};

pub struct Arena(Handle<sys::OrtAllocator>);

// SAFETY: the arena locks itself.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    pub fn of(session: &EngineSession) -> Outcome<Self> {
        let memory = MemoryInfo::new(AllocationDevice::CPU, 0, AllocatorType::Arena, MemoryType::Default)
            .map_err(Status::new)?;
        // SAFETY: both arguments are live; the allocator shares the arena by count, and is ours to release.
        unsafe {
            let allocator = fetch!(CreateAllocator(session.as_ptr(), memory.ptr()))?;
            Handle::new(allocator, ort::api().ReleaseAllocator).map(Self)
        }
    }

    /// The arena never frees its first region, so have that be a small one.
    pub fn start_small(&self) -> Outcome<()> {
        // SAFETY: the block goes straight back to the allocator that made it.
        unsafe { call!(AllocatorFree(self.0.get(), fetch!(AllocatorAlloc(self.0.get(), 1))?)) }
    }

    /// The bytes that the arena holds from the system, in use or not.
    pub fn held_bytes(&self) -> Option<usize> {
        // SAFETY: the allocator is live, and the text is copied while we own the statistics.
        unsafe {
            let stats = fetch!(AllocatorGetStats(self.0.get())).ok()?;
            let stats = Handle::new(stats, ort::api().ReleaseKeyValuePairs).ok()?;
            text((ort::api().GetKeyValue)(stats.get(), c"TotalAllocated".as_ptr())).parse().ok()
        }
    }
}
