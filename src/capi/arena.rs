//! A session's CPU arena. The crate reaches an allocator only through its own session type.

use std::{ffi::CStr, ptr};

use ort::{
    AsPointer,
    logging::LogLevel,
    memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType},
    session::RunOptions,
    sys,
};

use super::{
    Handle, Outcome, Status, call, default_allocator, fetch,
    session::{EngineSession, RunArguments},
    take_string, text,
};
use crate::system;

/// The run option that has the arena free, at the end of the run, each of its regions that is wholly unused.
pub const SHRINK: (&str, &str) = ("memory.enable_memory_arena_shrinkage", "cpu:0");

/// It lasts as long as its session, this handle, or any output that was made in it.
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
        self.statistic(c"TotalAllocated")
    }

    pub fn used_bytes(&self) -> Option<usize> {
        self.statistic(c"InUse")
    }

    fn statistic(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the allocator is live, and the text is copied while we own the statistics.
        unsafe {
            let stats = fetch!(AllocatorGetStats(self.0.get())).ok()?;
            let stats = Handle::new(stats, ort::api().ReleaseKeyValuePairs).ok()?;
            text((ort::api().GetKeyValue)(stats.get(), name.as_ptr())).parse().ok()
        }
    }

    /// Gives the system the unused pages of regions that cannot be freed, because an output is still in them. The
    /// arena does not say where those are, so this takes blocks from it until it has to grow.
    pub fn discard_unused(&self) {
        const BLOCK: usize = 64 << 10;
        let Some(held) = self.held_bytes() else { return };
        let mut blocks: Vec<*mut u8> = Vec::new();
        let follows = |last: &*mut u8, next: &*mut u8| last.addr() + BLOCK == next.addr();
        // SAFETY: the blocks are ours until they go back to the allocator that made them, and hold nothing.
        unsafe {
            while blocks.len() <= held / BLOCK
                && let Ok(block) = fetch!(AllocatorAlloc(self.0.get(), BLOCK))
            {
                let is_new_stretch = !blocks.last().is_some_and(|last| follows(last, &block.cast()));
                blocks.push(block.cast());
                if is_new_stretch && self.held_bytes() != Some(held) {
                    break;
                }
            }
            blocks.chunk_by(follows).for_each(|stretch| system::discard_pages(stretch[0], stretch.len() * BLOCK));
            blocks.into_iter().for_each(|block| drop(call!(AllocatorFree(self.0.get(), block.cast()))));
        }
    }
}

impl EngineSession {
    /// Shrinks the arena now. Only a run can, so this makes one that stops before its first node.
    pub fn shrink_arena(&self) -> Outcome<()> {
        let stopped = || {
            let mut options = RunOptions::new()?;
            options.set(SHRINK.0, SHRINK.1)?;
            options.set_log_level(LogLevel::Fatal)?;
            options.terminate().map(|()| options)
        };
        // SAFETY: the name is ours to free. The run has no inputs, and one output, which is ours if it is made.
        unsafe {
            let name = take_string(fetch!(SessionGetOutputName(self.as_ptr(), 0, default_allocator()?))?)?;
            let mut arguments = RunArguments {
                output_names: vec![name.as_ptr()],
                outputs: vec![ptr::null_mut()],
                ..Default::default()
            };
            let _stopped = self.run(Some(&stopped().map_err(Status::new)?), &mut arguments);
            (ort::api().ReleaseValue)(arguments.outputs[0]);
        }
        Ok(())
    }
}
