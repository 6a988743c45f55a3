//! The queue, and the workers that take batches from it. Each batch starts with the oldest request, so none starves.

use std::sync::{Arc, MutexGuard, PoisonError};

use super::{
    Request, Shared, State,
    backlog::{Backlog, Member},
    policy::Size,
    stats::Alone,
};
use crate::{
    Result,
    error::fail,
    pool::{self, Job, Memory},
    process,
    run::Reason,
};

/// A merge that will be checked against solo runs is kept this small.
const MOST_ON_TRIAL: usize = 4;

/// How a batch is to use the cores.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lane {
    pub side_by_side: bool,
    /// What the session is told is waiting, by which it chooses its threads.
    pub crowd: usize,
    /// Whether its runs answer no request.
    pub probe: bool,
}

impl Request {
    pub(super) fn size(&self) -> Size {
        Size { rows: self.rows, length: self.length }
    }
}

impl Shared {
    pub(super) fn enqueue(self: &Arc<Self>, member: Member) -> Result<(), (Job, crate::Error)> {
        let (watch, most_lanes) = (member.job.watch(), self.most_lanes(&member.job));
        let mut state = self.lock();
        if let Err(error) = self.admit(&mut state, &member.job, most_lanes) {
            return Err((member.job, error));
        }
        let number = state.backlog.push(member);
        drop(state);
        if self.fills_batches() {
            self.company.get().notify_all();
        }
        let this = Arc::downgrade(self);
        watch.answer_on_stop(Memory::Own, move || this.upgrade()?.withdraw(number));
        Ok(())
    }

    /// Makes sure that a worker will come for one more job, and that there is room for it until then.
    fn admit(self: &Arc<Self>, state: &mut State, job: &Job, most_lanes: usize) -> Result<()> {
        // Asked under the lock, so that `close` either is seen here or finds the job.
        if self.is_closed() {
            fail!(Closed, "the Batcher is closed");
        } else if state.workers < state.lanes.clamp(1, most_lanes) {
            return self.call_worker(state);
        }
        let (backlog, idle) = (&state.backlog, state.workers - state.running);
        let about_to_start: usize =
            backlog.oldest_first().take(idle).map(|(_, member)| member.job.call.input_bytes()).sum();
        self.room.check(backlog.len().saturating_sub(idle), backlog.bytes - about_to_start, job.call.input_bytes())
    }

    pub(super) fn call_worker(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let this = self.clone();
        pool::spawn(move || this.serve()).map(|()| state.workers += 1)
    }

    /// The runs that can go on at once without competing for threads.
    fn most_lanes(&self, job: &Job) -> usize {
        if job.call.loaded().shares_cores { self.cores } else { 1 }
    }

    /// Takes a stopped request out of the queue. If it has left, its run ends once nobody waits for that.
    fn withdraw(&self, number: u64) -> Option<Job> {
        let mut state = self.lock();
        let member = state.backlog.remove(number);
        let is_abandoned = |members: &[Arc<crate::run::Stop>]| members.iter().all(|stop| stop.reason().is_some());
        let abandoned: Vec<_> = state
            .flights
            .iter()
            .filter(|(_, flight)| is_abandoned(&flight.1))
            .map(|(_, flight)| flight.0.clone())
            .collect();
        drop(state);
        abandoned.iter().for_each(|run| run.trigger(Reason::Terminated));
        member.map(|member| member.job)
    }

    fn serve(self: &Arc<Self>) {
        let mut state = self.lock();
        loop {
            state = self.wait_for_company(state);
            let Some((_, oldest)) = state.backlog.oldest_first().next() else { break };
            let (outstanding, most_lanes) =
                (self.most_batches(&state, oldest) + state.running, self.most_lanes(&oldest.job));
            let lanes = state.policy.lanes(oldest.request.length, most_lanes.min(outstanding));
            // A new request may call a second worker at once, unless threads have proved the better use of the cores.
            state.lanes = if outstanding == 1 { most_lanes } else { lanes };
            if state.running >= lanes {
                break;
            }
            let crowd = if lanes > 1 || most_lanes == 1 && outstanding > 1 { self.cores } else { 0 };
            let lane = Lane { side_by_side: lanes > 1, crowd, probe: false };
            let share = state.backlog.len().div_ceil(if self.fills_batches() { 1 } else { lanes - state.running });
            let (numbers, why) = self.choose(&state, &state.backlog, lane, share);
            let batch = state.backlog.take(numbers);
            state.running += 1;
            if state.workers < lanes && state.backlog.len() > 0 {
                // Without it, this worker comes back for the rest.
                let _ = self.call_worker(&mut state);
            }
            drop(state);
            let answers = self.execute(batch, lane, why);
            // Before the answers, so that a caller who comes straight back finds the Batcher idle.
            self.lock().running -= 1;
            answers.into_iter().for_each(|(job, outcome)| job.answer(outcome));
            state = self.lock();
        }
        state.workers -= 1;
    }

    /// A caller who has requests wait for company wants them merged, and not spread over the cores.
    fn fills_batches(&self) -> bool {
        !self.options.max_delay.is_zero()
    }

    /// The rows at which a batch that starts with `oldest` is full, if that is known.
    fn full_rows(&self, state: &State, oldest: &Member) -> Option<usize> {
        self.options.max_batch_size.or_else(|| state.policy.settled_rows(oldest.request.length))
    }

    /// How many batches the waiting requests may be spread over.
    fn most_batches(&self, state: &State, oldest: &Member) -> usize {
        let waiting = state.backlog.len();
        if !self.fills_batches() || !self.may_merge(state) || oldest.request.kind.is_err() {
            return waiting;
        }
        self.full_rows(state, oldest).map_or(1, |full| state.backlog.rows.div_ceil(full).clamp(1, waiting))
    }

    /// Waits until the oldest request has had its `max_delay`, or a batch is full.
    fn wait_for_company<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        while self.fills_batches() && !process::exit::must_yield() {
            let Some((_, oldest)) = state.backlog.oldest_first().next() else { break };
            let full = self.full_rows(&state, oldest);
            let left = self.options.max_delay.saturating_sub(oldest.since.elapsed());
            if left.is_zero()
                || oldest.request.kind.is_err()
                || !self.may_merge(&state)
                || full.is_some_and(|full| state.backlog.rows >= full)
            {
                break;
            }
            state = self.company.get().wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        state
    }

    pub(super) fn may_merge(&self, state: &State) -> bool {
        self.obstacle.is_none() && state.guard.merging_off.is_none()
    }

    /// The numbers of the next batch, of at most `share` requests, and why it has no more.
    pub(super) fn choose(&self, state: &State, backlog: &Backlog, lane: Lane, share: usize) -> (Vec<u64>, Alone) {
        let Some((number, first)) = backlog.oldest_first().next() else { return (Vec::new(), Alone::NoCompany) };
        let (oldest, limit) = (&first.request, self.options.max_batch_size);
        let (Ok(kind), true) = (oldest.kind, self.may_merge(state) && backlog.mergeable().min(share) > 1) else {
            return (vec![number], Alone::NoCompany);
        };
        let most_rows = limit.unwrap_or_else(|| state.policy.most_rows(oldest.length, lane.side_by_side));
        let may_pad = self.verifier.obstacle.is_none() && state.guard.may_pad(kind);
        let trusted = [false, true].map(|padded| !self.options.verify || state.guard.trusts(kind, padded));
        let (mut numbers, mut sizes, mut rows) = (vec![number], vec![oldest.size()], oldest.rows);
        let (mut why, mut padded, mut are_copies) = (Alone::Unlike, false, !trusted[0]);
        for (number, Member { request, job, .. }) in backlog.likest_first().take(share).skip(1) {
            padded |= request.lengths != oldest.lengths;
            are_copies = are_copies && self.layout.are_copies(&[&first.job.call, &job.call]);
            rows += request.rows;
            why = if limit.is_some() && rows > most_rows { Alone::Full } else { Alone::NoGain };
            if padded && !may_pad {
                why = Alone::PaddingOff;
                break;
            } else if rows > most_rows || numbers.len() >= MOST_ON_TRIAL && !trusted[usize::from(padded)] && !are_copies
            {
                break;
            }
            numbers.push(number);
            sizes.push(request.size());
        }
        numbers.truncate(state.policy.count_to_merge(&sizes, lane.side_by_side));
        (numbers, why)
    }
}
