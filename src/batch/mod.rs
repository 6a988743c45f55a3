//! Merges the requests of many callers into few runs, and gives each the answer that it would get alone.
//!
//! `scheduler` takes batches from the `backlog` as the `policy` advises, and `execute` runs them as the `guard` allows.
//! The guard goes by what `verify` finds.

mod backlog;
mod blocks;
mod compare;
mod execute;
mod gather;
mod guard;
mod layout;
mod merge;
mod options;
mod pieces;
mod policy;
mod repeats;
mod request;
mod response;
mod scale;
mod scheduler;
mod stats;
mod stream;
mod unread;
mod variety;
mod verify;
mod witness;

use std::sync::{
    Arc, Condvar, Mutex, MutexGuard,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    mpsc,
};

pub use gather::Gathered;
pub use options::{BatchOptions, Trim};
pub use request::Request;
use slab::Slab;
pub use stats::Stats;
pub use stream::{Step, Stream};
pub use unread::{Seat, Unread};

use crate::{
    Call, ErrorKind, Result, Session, Value,
    engine::{LogLevel, log},
    error::{Blame, fail},
    pool::{Deliver, Job, Room},
    process::{self, PerProcess, lock},
    run::{Control, Stop},
};

/// A scheduler for one session. Clones share it.
#[derive(Clone)]
pub struct Batcher {
    shared: Arc<Shared>,
}

struct Shared {
    session: Arc<Session>,
    options: BatchOptions,
    layout: layout::Layout,
    /// Why the model's requests are never merged.
    obstacle: Option<String>,
    verifier: verify::Verifier,
    room: Room,
    cores: usize,
    closed: AtomicBool,
    state: PerProcess<Mutex<State>>,
    company: PerProcess<Condvar>,
    gathered: PerProcess<Mutex<backlog::Backlog>>,
    between_steps: AtomicUsize,
}

#[derive(Default)]
struct State {
    backlog: backlog::Backlog,
    /// The workers that have been called, those of them that have a batch, and how many there should be.
    workers: usize,
    running: usize,
    lanes: usize,
    /// Callers that run their own request.
    direct: usize,
    /// The stop of each run in progress, with those of the requests that it serves.
    flights: Slab<(Arc<Stop>, Vec<Arc<Stop>>)>,
    policy: policy::Policy,
    guard: guard::Guard,
    repeated: Option<Arc<repeats::Repeated>>,
    stats: Stats,
    /// The requests that ran alone, by reason.
    alone: [usize; stats::REASONS.len()],
    has_merged: bool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(self.state.get())
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}

/// Says that a caller runs its own request. While this lives, others go to the queue, where they merge.
pub struct Direct<'a>(&'a Shared, std::time::Instant, u32);

impl Drop for Direct<'_> {
    fn drop(&mut self) {
        if self.2 == process::generation() {
            let mut state = self.0.lock();
            state.direct -= 1;
            state.stats.run_time += self.1.elapsed();
        }
    }
}

impl Batcher {
    pub fn new(session: Arc<Session>, options: BatchOptions) -> Result<Self> {
        if options.max_batch_size == Some(0) {
            fail!(Config, "max_batch_size must be 1 or more");
        }
        let (model, layout) = (session.model()?, layout::Layout::new(session.signature(), &options)?);
        let screened = options.verify.then(|| model.may_mix_rows()).flatten();
        let obstacle = screened.or_else(|| layout.obstacle.clone());
        if let Some(why) = &obstacle {
            log::record(LogLevel::Warning, format!("the Batcher will not merge requests: {why}"));
        }
        let verifier = match options.verify && obstacle.is_none() {
            true => verify::Verifier::new(&session, &options)?,
            false => verify::Verifier::default(),
        };
        if let Some(why) = &verifier.obstacle {
            log::record(LogLevel::Warning, format!("the Batcher will not pad requests: {why}"));
        }
        let shared = Shared {
            room: Room { most_jobs: options.max_queue, most_bytes: options.max_queue_bytes },
            cores: process::allowed_cores(),
            closed: AtomicBool::new(false),
            state: PerProcess::new(),
            company: PerProcess::new(),
            gathered: PerProcess::new(),
            between_steps: AtomicUsize::new(0),
            session,
            options,
            layout,
            obstacle,
            verifier,
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    pub fn session(&self) -> &Session {
        &self.shared.session
    }

    /// Checks a sealed call of the session as a request.
    #[inline]
    pub fn describe(&self, call: &Call) -> Result<Request> {
        self.check_open()?;
        self.shared.layout.describe(call)
    }

    /// Runs a call, perhaps with others, and hands it or its error to `deliver`, exactly once and on any thread. If
    /// this fails, `deliver` is not called. The call must own its inputs.
    pub fn submit(
        &self,
        call: Call,
        request: Request,
        control: Control,
        deliver: impl FnOnce(Result<Call>) + Send + 'static,
    ) -> Result<()> {
        control.check()?;
        self.shared.enqueue(backlog::Member::new(Job::new(call, control, deliver), request)).map_err(|(_, error)| error)
    }

    /// Lets the caller run its request on its own thread, if nothing else runs or waits.
    pub fn claim_direct(&self, request: &Request) -> Option<Direct<'_>> {
        let (shared, mut state) = (&*self.shared, self.shared.lock());
        let is_idle = state.direct + state.running + state.backlog.len() == 0;
        if !is_idle
            || !shared.options.max_delay.is_zero()
            || request.rows > 1 && shared.piece_rows(&state, request).is_some()
        {
            return None;
        }
        state.direct += 1;
        drop(state);
        self.count_direct(request);
        Some(Direct(shared, std::time::Instant::now(), process::generation()))
    }

    /// Counts a request that its caller runs.
    #[inline]
    pub fn count_direct(&self, request: &Request) {
        let state = &mut *self.shared.lock();
        (state.stats.requests, state.stats.rows) = (state.stats.requests + 1, state.stats.rows + request.rows);
        self.shared.count_alone(state, request, stats::Alone::NoCompany);
    }

    /// Runs the model on named inputs, and gives all its outputs in order. Call it from many threads.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Vec<Value>> {
        let mut call = self.session().call_with(inputs)?;
        let (request, control) = (self.describe(&call)?, Control::new(None, None)?);
        match self.claim_direct(&request) {
            Some(_direct) => call.run(Some(&control))?,
            None => call = wait_for(|deliver| self.submit(call, request, control, deliver))?.1,
        }
        call.take_outputs()
    }

    /// Refuses the requests that wait, and all later ones. Runs that have started finish, and the session stays open.
    pub fn close(&self) {
        self.shared.closed.store(true, Relaxed);
        let waiting = self.shared.lock().backlog.take_all();
        self.shared.company.get().notify_all();
        self.shared.verifier.witness.iter().for_each(witness::Witness::close);
        waiting.into_iter().for_each(|member| member.job.refuse_as_closed("Batcher"));
    }

    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed() {
            fail!(Closed, "the Batcher is closed");
        }
        Ok(())
    }
}

/// Gives what `submit` returns, and the call that it delivers.
fn wait_for<T>(submit: impl FnOnce(Deliver) -> Result<T>) -> Result<(T, Call)> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let submitted = submit(Box::new(move |outcome| drop(sender.send(outcome))))?;
    Ok((submitted, receiver.recv().blame(ErrorKind::Run, "the request got no answer")??))
}
