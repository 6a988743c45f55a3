use std::{
    collections::BTreeMap,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
};

use crate::{
    Call, ErrorKind, Result,
    error::fail,
    process::{PerProcess, lock},
    run::Control,
};

/// Whose memory a run reads and writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// A stop is reported at once, while the engine finishes its node.
    Own,
    /// A stop is reported only when the engine has let go.
    Callers,
}

type Deliver = Box<dyn FnOnce(Result<Call>) + Send>;

/// Delivers one outcome, to whichever of the worker and a stop comes first.
struct Reply(Mutex<Option<Deliver>>);

impl Reply {
    fn send(&self, outcome: Result<Call>) {
        let deliver = lock(&self.0).take();
        if let Some(deliver) = deliver {
            deliver(outcome);
        }
    }
}

struct Job {
    call: Call,
    control: Control,
    reply: Arc<Reply>,
}

/// A session's runs that wait for a worker.
pub(crate) struct Queue {
    most_workers: usize,
    most_jobs: usize,
    most_bytes: usize,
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
    let (loaded, stop) = (call.loaded().clone(), control.stop().clone());
    let (queue, reply) = (&loaded.queue, Arc::new(Reply(Mutex::new(Some(Box::new(deliver))))));
    let mut state = lock(queue.state.get());
    if state.workers < queue.most_workers {
        let loaded = loaded.clone();
        super::spawn(move || loaded.queue.serve())?;
        state.workers += 1;
        state.arriving += 1;
    } else {
        queue.check_room(&state, call.input_bytes())?;
    }
    let number = state.next_number;
    state.next_number += 1;
    state.bytes += call.input_bytes();
    state.jobs.insert(number, Job { call, control, reply: reply.clone() });
    drop(state);

    let (loaded, reply) = (Arc::downgrade(&loaded), Arc::downgrade(&reply));
    stop.listen(move |reason| {
        let (Some(loaded), Some(reply)) = (loaded.upgrade(), reply.upgrade()) else { return };
        let withdrawn = lock(loaded.queue.state.get()).remove(number);
        if withdrawn.is_some() || memory == Memory::Own {
            drop(withdrawn);
            reply.send(Err(reason.error()));
        }
    });
    Ok(())
}

impl Queue {
    pub fn new(most_workers: usize, most_jobs: usize, most_bytes: usize) -> Self {
        Self { most_workers, most_jobs, most_bytes, state: PerProcess::new() }
    }

    pub fn waiting(&self) -> usize {
        lock(self.state.get()).jobs.len()
    }

    fn check_room(&self, state: &State, bytes: usize) -> Result<()> {
        let about_to_start = state.jobs.values().take(state.arriving);
        let waiting = state.jobs.len().saturating_sub(state.arriving);
        let waiting_bytes = state.bytes - about_to_start.map(|job| job.call.input_bytes()).sum::<usize>();
        if waiting >= self.most_jobs {
            fail!(Overloaded, "{waiting} runs are already waiting, and max_queue is {}", self.most_jobs);
        } else if waiting_bytes + bytes > self.most_bytes {
            let limit = self.most_bytes;
            fail!(
                Overloaded,
                "{waiting_bytes} bytes are waiting, this run adds {bytes}, and max_queue_bytes is {limit}"
            );
        }
        Ok(())
    }

    fn serve(&self) {
        let mut state = lock(self.state.get());
        state.arriving -= 1;
        while let Some(job) = state.jobs.keys().next().copied().and_then(|first| state.remove(first)) {
            drop(state);
            let Job { mut call, control, reply } = job;
            let outcome = catch_unwind(AssertUnwindSafe(|| call.run(Some(&control))));
            drop(control);
            reply.send(outcome.unwrap_or_else(|_| Err(ErrorKind::Run.error("the run panicked"))).map(|()| call));
            state = lock(self.state.get());
        }
        state.workers -= 1;
    }

    pub fn refuse_waiting(&self) {
        let mut state = lock(self.state.get());
        let jobs = mem::take(&mut state.jobs);
        state.bytes = 0;
        drop(state);
        for job in jobs.into_values() {
            job.reply.send(Err(ErrorKind::Closed.error("the session was closed while the run waited")));
        }
    }
}
