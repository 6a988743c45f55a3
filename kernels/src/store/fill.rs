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

/// Takes some room, and writes its part.
type Job<'a> = Box<dyn Fn(&mut [f32], &mut [f32]) + Sync + 'a>;

/// New memory with each constant in its range.
pub fn fill(constants: &[(&Request, u128, Range<usize>)], len: usize, threads: &dyn Threads) -> Result<Mmap> {
    let mut memory = MmapMut::map_anon(len.max(1)).map_err(|_| Error::shortage())?;
    // Huge pages make both this first writing and every later reading quicker. They are a wish, and may be refused.
    #[cfg(target_os = "linux")]
    let _ = (len > HUGE_PAGE).then(|| memory.advise(memmap2::Advice::HugePage));
    let contents = constants.iter().map(|it| (it.0.read)()).collect::<Result<Vec<_>>>()?;
    let (mut jobs, mut room) = (Vec::<(Range<usize>, Job)>::new(), 0);
    for ((request, _, range), bytes) in constants.iter().zip(&contents) {
        let mut end = range.start / size_of::<f32>();
        let mut next = |len: usize| {
            end += len;
            end - len..end
        };
        match request.form {
            Form::Plain | Form::Map => memory[range.clone()][..bytes.len()].copy_from_slice(bytes),
            Form::Packed { packing, transposed } => {
                let (data, rows, columns) = (cast(bytes)?, request.shape[0], request.shape[1..].iter().product());
                let matrix = match transposed {
                    true => Matrix { data, rows: columns, columns: rows, row_stride: 1, column_stride: columns },
                    false => Matrix::dense(data, [rows, columns], columns),
                };
                let panels = matrix.columns.div_ceil(packing.width());
                for first in (0..panels).step_by(PANELS) {
                    let place = next(PANELS.min(panels - first) * packing.panel_len());
                    jobs.push((place, Box::new(move |_, out| packing.pack(&matrix, first, out))));
                }
            }
            Form::Filter(packing, filter) => {
                let data = cast(bytes)?;
                room = room.max(filter.room());
                for (group, band, len) in filter.bands(packing) {
                    jobs.push((
                        next(len),
                        Box::new(move |room, out| filter.pack(&packing, data, (group, band.clone()), room, out)),
                    ));
                }
            }
        }
    }
    // SAFETY: any bits are a float, and a mapping is aligned to a page.
    let out = Output::new(unsafe { memory.align_to_mut() }.1);
    share(threads, threads.worth(len / 4), jobs.len(), [room], |tasks, [room]| {
        for (place, job) in tasks.map(|task| &jobs[task]) {
            // SAFETY: each job has a place of its own.
            job(room, unsafe { out.part(place.start, place.len()) });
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
