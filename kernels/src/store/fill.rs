//! Packs constants into new memory, on several threads.

use std::{ops::Range, thread};

use memmap2::{Mmap, MmapMut};

use super::{Request, cast};
use crate::{
    Error, Result,
    matching::Form,
    math::Matrix,
    ops::{Output, Threads, share},
};

/// The panels that one task packs.
const PANELS: usize = 8;
const HUGE_PAGE: usize = 2 << 20;

/// New memory with each constant in its range.
pub fn fill(constants: &[(&Request, u128, Range<usize>)], len: usize, threads: &dyn Threads) -> Result<Mmap> {
    let mut memory = MmapMut::map_anon(len.max(1)).map_err(|_| Error::shortage())?;
    // Huge pages make both this first writing and every later reading quicker. They are a wish, and may be refused.
    #[cfg(target_os = "linux")]
    let _ = (len > HUGE_PAGE).then(|| memory.advise(memmap2::Advice::HugePage));
    let mut jobs = Vec::new();
    let contents = constants.iter().map(|it| (it.0.read)()).collect::<Result<Vec<_>>>()?;
    for ((request, _, range), bytes) in constants.iter().zip(&contents) {
        let Form::Packed { packing, transposed } = request.form else {
            memory[range.clone()][..bytes.len()].copy_from_slice(bytes);
            continue;
        };
        let (data, [rows, columns]) = (cast(bytes)?, [0, 1].map(|axis| request.shape[axis]));
        let matrix = match transposed {
            true => Matrix { data, rows: columns, columns: rows, row_stride: 1, column_stride: columns },
            false => Matrix { data, rows, columns, row_stride: columns, column_stride: 1 },
        };
        let (panels, panel_len) = (matrix.columns.div_ceil(packing.width()), packing.panel_len());
        for first in (0..panels).step_by(PANELS) {
            let start = range.start / size_of::<f32>() + first * panel_len;
            jobs.push((packing, matrix, first, start, PANELS.min(panels - first) * panel_len));
        }
    }
    // SAFETY: any bits are a float, and a mapping is aligned to a page.
    let out = Output::new(unsafe { memory.align_to_mut() }.1);
    share(threads, threads.worth(len / 4), jobs.len(), [], |tasks, []| {
        for (packing, matrix, first, start, len) in tasks.map(|task| jobs[task]) {
            // SAFETY: each job has panels of its own.
            packing.pack(&matrix, first, unsafe { out.part(start, len) });
        }
    })?;
    memory.make_read_only().map_err(|_| Error::shortage())
}

/// Threads for one job. The engine lends its own only during a run.
pub struct Spawned(pub usize);

impl Threads for Spawned {
    fn count(&self) -> usize {
        self.0
    }

    fn run(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        thread::scope(|scope| {
            // The tasks of a thread that cannot start go to the others.
            let spawn = |worker| thread::Builder::new().spawn_scoped(scope, move || work(worker)).ok();
            let others: Vec<_> = (1..workers).map_while(spawn).collect();
            work(0);
            others.into_iter().for_each(|thread| drop(thread.join()));
        });
        Ok(())
    }
}
