use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex},
};

use super::{Job, Memory, Room, without_panic};
use crate::{
    Call, Result,
    error::fail,
    process::{PerProcess, lock},
    run::Control,
};

/// A session's runs that wait for a worker.
pub(crate) struct Queue {
    most_workers: usize,
    room: Room,
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By number, which is their order of arrival.
    jobs: BTreeMap<u64, Job>,
    next_number: u64,
    bytes: usize,
    workers: usize,
    /// Workers that have been called and have yet to take a job.
    arriving: usize,
}

impl State {
    fn remove(&mut self, number: u64) -> Option<Job> {
        self.jobs.remove(&number).inspect(|job| self.bytes -= job.call.input_bytes())
    }
}

/// Runs a sealed call on a worker, and hands it or its error to `deliver`, exactly once and on any thread. If this
/// fails, `deliver` is not called.
pub fn submit(
    call: Call,
    control: Control,
    memory: Memory,
    deliver: impl FnOnce(Result<Call>) + Send + 'static,
) -> Result<()> {
    let (loaded, job) = (call.loaded().clone(), Job::new(call, control, deliver));
    let (queue, watch) = (&loaded.queue, job.watch());
    let mut state = lock(queue.state.get());
    // Asked under the lock, so that `close` either is seen here or finds the job.
    if loaded.is_closed() {
        fail!(Closed, "the session is closed");
    } else if state.workers < queue.most_workers {
        let loaded = loaded.clone();
        super::spawn(move || loaded.queue.serve())?;
        state.workers += 1;
        state.arriving += 1;
    } else {
        let about_to_start: usize = state.jobs.values().take(state.arriving).map(|job| job.call.input_bytes()).sum();
        queue.room.check(
            state.jobs.len().saturating_sub(state.arriving),
            state.bytes - about_to_start,
            job.call.input_bytes(),
        )?;
    }
    let number = state.next_number;
    state.next_number += 1;
    state.bytes += job.call.input_bytes();
    state.jobs.insert(number, job);
    drop(state);

    let loaded = Arc::downgrade(&loaded);
    watch.answer_on_stop(memory, move || lock(loaded.upgrade()?.queue.state.get()).remove(number));
    Ok(())
}

impl Queue {
    pub fn new(most_workers: usize, room: Room) -> Self {
        Self { most_workers, room, state: PerProcess::new() }
    }

    pub fn waiting(&self) -> usize {
        lock(self.state.get()).jobs.len()
    }

    fn serve(&self) {
        let mut state = lock(self.state.get());
        state.arriving -= 1;
        while let Some(mut job) = state.jobs.keys().next().copied().and_then(|first| state.remove(first)) {
            let waiting = state.jobs.len();
            drop(state);
            let outcome = without_panic(|| job.call.run_among(&job.control, waiting));
            job.answer(outcome);
            state = lock(self.state.get());
        }
        state.workers -= 1;
    }

    pub fn refuse_waiting(&self) {
        let mut state = lock(self.state.get());
        let jobs = mem::take(&mut state.jobs);
        state.bytes = 0;
        drop(state);
        jobs.into_values().for_each(|job| job.refuse_as_closed("session"));
    }
}
