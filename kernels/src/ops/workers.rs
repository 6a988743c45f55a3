//! Shares a kernel's tasks among the session's threads. Which thread does a task has no effect on its result.

use std::{
    cell::Cell,
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use smallvec::SmallVec;

use super::tensor::zeros;
use crate::{Result, error::contained, math::MOST_LANES};

pub trait Threads: Sync {
    fn count(&self) -> usize;

    /// Calls `work` once with each number below `workers`, and waits for them all.
    fn run(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) -> Result<()>;
}

/// The products that make a thread worth waking: a few microseconds.
const LEAST_WORK: usize = 200_000;
/// A thread keeps up to this many floats of scratch memory for its next kernel.
const MOST_KEPT: usize = 1 << 20;

impl dyn Threads + '_ {
    /// How many to use for work that costs as much as this many products.
    #[inline]
    pub fn worth(&self, work: usize) -> usize {
        (work / LEAST_WORK).clamp(1, self.count())
    }
}

/// One worker's stretch of the tasks, on a cache line of its own.
#[repr(align(128))]
struct Stretch {
    next: AtomicUsize,
    end: usize,
}

/// A worker's tasks: its own in order, so that it finds their data in its cache, and then what others have left.
pub struct Tasks<'a> {
    stretches: &'a [Stretch],
    turns: Range<usize>,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while !self.turns.is_empty() {
            let Stretch { next, end } = &self.stretches[self.turns.start % self.stretches.len()];
            match next.fetch_add(1, Relaxed) {
                task if task < *end => return Some(task),
                _ => self.turns.start += 1,
            }
        }
        None
    }
}

/// Has up to `workers` threads do `tasks` tasks. Each gets buffers of the `scratch` lengths, with any contents.
pub fn share<const N: usize>(
    threads: &dyn Threads,
    workers: usize,
    tasks: usize,
    scratch: [usize; N],
    work: impl Fn(Tasks, [&mut [f32]; N]) + Sync,
) -> Result<()> {
    let workers = workers.min(tasks);
    let stretch =
        |worker: usize| Stretch { next: (worker * tasks / workers).into(), end: (worker + 1) * tasks / workers };
    let stretches: SmallVec<_, 2> = (0..workers).map(stretch).collect();
    let failure = OnceLock::new();
    let worker = |worker| {
        let tasks = Tasks { stretches: &stretches, turns: worker..worker + workers };
        if let Err(error) = contained(|| with_scratch(scratch, |buffers| work(tasks, buffers))) {
            failure.get_or_init(|| error);
        }
    };
    match workers {
        0 => {}
        1 => worker(0),
        _ => threads.run(workers, &worker)?,
    }
    failure.into_inner().map_or(Ok(()), Err)
}

fn with_scratch<const N: usize>(lens: [usize; N], work: impl FnOnce([&mut [f32]; N])) -> Result<()> {
    thread_local!(static KEPT: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
    let needed = lens.iter().fold(MOST_LANES, |sum, len| sum.saturating_add(*len).saturating_add(MOST_LANES));
    let mut memory = KEPT.try_with(Cell::take).unwrap_or_default();
    if memory.len() < needed {
        memory = zeros(needed)?;
    }
    let unaligned = memory.as_ptr().align_offset(MOST_LANES * size_of::<f32>());
    let mut rest = &mut memory[unaligned..];
    work(lens.map(|len| &mut rest.split_off_mut(..len.next_multiple_of(MOST_LANES)).unwrap_or_default()[..len]));
    if memory.len() <= MOST_KEPT {
        let _ = KEPT.try_with(|kept| kept.set(memory));
    }
    Ok(())
}

/// Part `index` of `parts` nearly equal parts of `0..len`.
#[inline]
pub fn part_of(len: usize, parts: usize, index: usize) -> Range<usize> {
    index * len / parts..(index + 1) * len / parts
}
