//! Requests that take microseconds never go to a worker. An event loop's tasks each leave theirs at their first
//! step, and the first to take its second step runs them all.

use std::sync::{Arc, Mutex, atomic::Ordering::Relaxed};

use super::{Batcher, Request, Shared, backlog::Member, scheduler::Lane};
use crate::{
    Call, ErrorKind, Result,
    pool::Job,
    process::{self, lock},
    run::{Control, Pace},
};

/// With instant requests, this bounds the time that the loop is held.
const MOST_GATHERED: usize = 64;

type Slot = Arc<Mutex<Option<Result<Call>>>>;

/// A request between its two steps.
pub struct Gathered {
    shared: Arc<Shared>,
    /// Its outcome if it had no company, and otherwise its number and where that will be.
    done: Option<Result<Call>>,
    waiting: Option<(u64, Slot)>,
    generation: u32,
}

impl Batcher {
    /// Whether a call is so quick that it should be [gathered](Self::gather) and not submitted.
    #[inline]
    pub fn is_instant(&self, call: &Call, request: &Request) -> bool {
        let options = &self.shared.options;
        call.pace() == Pace::Instant
            && options.max_delay.is_zero()
            && options.max_batch_size.is_none_or(|most| request.rows <= most)
    }

    /// Runs an instant call now, unless others are between their steps: then there will be more to merge it with.
    #[inline]
    pub fn gather(&self, mut call: Call, request: Request) -> Result<Gathered> {
        self.check_open()?;
        let shared = self.shared.clone();
        let has_company = shared.between_steps.fetch_add(1, Relaxed) > 0;
        let mut gathered = Gathered { shared, done: None, waiting: None, generation: process::generation() };
        let queue = (has_company && request.kind.is_ok()).then(|| self.shared.lock());
        let queue = queue.filter(|state| self.shared.may_merge(state)).map(|it| (it.backlog.len(), it.backlog.bytes));
        if let Some((queued, queued_bytes)) = queue {
            let (slot, mut backlog) = (Slot::default(), lock(self.shared.gathered.get()));
            self.shared.room.check(queued + backlog.len(), queued_bytes + backlog.bytes, call.input_bytes())?;
            let target = slot.clone();
            let job = Job::new(call, Control::new(None, None)?, move |outcome| *lock(&target) = Some(outcome));
            gathered.waiting = Some((backlog.push(Member::new(job, request)), slot));
        } else {
            self.count_direct(&request);
            gathered.done = Some(call.run(None).map(|()| call));
        }
        Ok(gathered)
    }
}

impl Gathered {
    #[inline]
    pub fn finish(mut self) -> Result<Call> {
        if let Some((_, slot)) = self.waiting.take() {
            // Held during each run, so a request that is not in it has its answer.
            let mut backlog = lock(self.shared.gathered.get());
            while backlog.len() > 0 && lock(&slot).is_none() {
                let (numbers, why) = self.shared.choose(&self.shared.lock(), &backlog, Lane::default(), MOST_GATHERED);
                let answers = self.shared.execute(backlog.take(numbers), Lane::default(), why);
                answers.into_iter().for_each(|(job, outcome)| job.answer(outcome));
            }
            self.done = lock(&slot).take();
        }
        self.done.take().unwrap_or_else(|| Err(ErrorKind::Run.error("the run was begun before a fork")))
    }
}

impl Drop for Gathered {
    #[inline]
    fn drop(&mut self) {
        self.shared.between_steps.fetch_sub(1, Relaxed);
        if let Some((number, slot)) = self.waiting.take()
            && Arc::strong_count(&slot) > 1
            && self.generation == process::generation()
        {
            let _dropped_after_unlocking = lock(self.shared.gathered.get()).remove(number);
        }
    }
}
