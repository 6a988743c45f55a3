//! Runs one batch: merged where that is trusted, and alone where it is not, or where it fails.

use std::{sync::Arc, time::Instant};

use super::{
    Request, Shared,
    backlog::Member,
    guard::{Case, Check, Verdict},
    policy::Size,
    scheduler::Lane,
    stats::Alone,
};
use crate::{
    Call, Error, ErrorKind, Result,
    pool::{Job, without_panic},
    run::{Control, Reason, Stop},
};

/// A request in a run, and its outcome once it has one.
pub struct Part<'a> {
    pub call: &'a mut Call,
    pub request: Request,
    pub stop: &'a Arc<Stop>,
    pub outcome: Option<Result<()>>,
}

impl Shared {
    /// Gives each job with its outcome. `why` is the reason that the batch is not larger.
    pub(super) fn execute(&self, mut batch: Vec<Member>, lane: Lane, why: Alone) -> Vec<(Job, Result<()>)> {
        let now = Instant::now();
        let waited = batch.iter().map(|member| now - member.since).sum::<std::time::Duration>();
        let mut parts: Vec<_> = batch
            .iter_mut()
            .map(|Member { job, request, .. }| Part {
                call: &mut job.call,
                request: *request,
                stop: job.control.stop(),
                outcome: None,
            })
            .collect();
        let ran = without_panic(|| {
            match &mut parts[..] {
                [] => {}
                [only] => {
                    self.run_in_pieces(only, lane);
                    self.run_alone(only, lane, Some(why));
                }
                several => self.run_merged(several, lane),
            }
            Ok(())
        });
        let outcomes: Vec<_> = parts.into_iter().map(|part| part.outcome.unwrap_or_else(|| ran.clone())).collect();
        batch.iter().for_each(Member::fill_seat);
        let mut state = self.lock();
        state.guard.count_batch();
        state.stats.requests += batch.len();
        state.stats.rows += batch.iter().map(|member| member.request.rows).sum::<usize>();
        state.stats.queue_time += waited;
        drop(state);
        // A late answer is still late.
        let settle = |(Member { job, .. }, outcome): (Member, Result<()>)| {
            let stopped = job.control.stop().reason().map(Reason::error);
            (job, stopped.map_or(outcome, Err))
        };
        batch.into_iter().zip(outcomes).map(settle).collect()
    }

    /// The one way that a Batcher runs a call. It is stopped when all of `owners` are. With a `size`, its cost is learned.
    pub(super) fn run_for(
        &self,
        call: &mut Call,
        owners: Vec<Arc<Stop>>,
        size: Option<Size>,
        lane: Lane,
    ) -> Result<()> {
        let control = Control::new(None, None)?;
        let mut state = self.lock();
        if owners.iter().all(|stop| stop.reason().is_some()) {
            return Err(Reason::Terminated.error());
        }
        let key = state.flights.insert((control.stop().clone(), owners));
        drop(state);
        let start = Instant::now();
        let outcome = call.run_among(&control, lane.crowd);
        let (took, mut state) = (start.elapsed(), self.lock());
        state.flights.remove(key);
        state.stats.run_time += took;
        outcome.map(|()| size.into_iter().for_each(|size| state.policy.record(size, lane.side_by_side, took)))
    }

    /// Runs a part that has no outcome yet. Without a reason `why` it is not merged, that counts as a check.
    pub(super) fn run_alone(&self, part: &mut Part, lane: Lane, why: Option<Alone>) {
        if part.outcome.is_none() {
            part.outcome = Some(self.run_for(part.call, vec![part.stop.clone()], Some(part.request.size()), lane));
            let mut state = self.lock();
            match why.filter(|_| !lane.probe) {
                Some(why) => self.count_alone(&mut state, &part.request, why),
                None => state.stats.checks += 1,
            }
        }
    }

    /// Gives each of several parts an outcome. A probe may be left without.
    pub(super) fn run_merged(&self, parts: &mut [Part], lane: Lane) {
        let calls: Vec<&Call> = parts.iter().map(|part| &*part.call).collect();
        let size = Size {
            rows: parts.iter().map(|part| part.request.rows).sum(),
            length: parts.iter().map(|part| part.request.length).max().unwrap_or(1),
        };
        let case = self.case_of(parts, &calls, size);
        let check = if self.options.verify { self.lock().guard.check_for(case) } else { Check::None };
        let are_copies = check != Check::None && case.varied == [0, 0];
        if (check == Check::All || are_copies) && !self.layout.is_telling(&calls) {
            if lane.probe {
                return;
            } else if !are_copies {
                return parts.iter_mut().for_each(|part| self.run_alone(part, lane, Some(Alone::Untelling)));
            }
        }
        let owners = parts.iter().map(|part| part.stop.clone()).collect();
        let served =
            calls[0].sibling().and_then(|empty| self.layout.merge(empty, &calls, None)).and_then(|mut call| {
                self.run_for(&mut call, owners, Some(size), lane)?;
                self.layout.check_outputs(&call, size.rows)?;
                Ok(call)
            });
        let served = served.and_then(|call| match are_copies {
            true => self.serve_copies(parts, lane),
            false => self.check_and_serve(&call, parts, case, check, lane),
        });

        let useful: usize = parts.iter().map(|part| part.request.rows * part.request.length).sum();
        let mut state = self.lock();
        if matches!(served, Ok(true)) && !lane.probe {
            state.count_run(size, size.rows * size.length - useful);
            state.has_merged = true;
        } else {
            state.stats.checks += 1;
        }
        drop(state);
        if !matches!(served, Ok(true)) {
            parts.iter_mut().for_each(|part| self.run_alone(part, lane, Some(Alone::Failure)));
        }
        if let Err(error) = served {
            self.blame(parts, case, check, &error);
        }
    }

    fn case_of(&self, parts: &[Part], calls: &[&Call], size: Size) -> Case {
        let first = parts[0].request;
        let padded = parts.iter().any(|part| part.request.lengths != first.lengths);
        let varied = match self.options.verify {
            true => [self.layout.varied_inputs(calls), if padded { self.layout.padded_axes(calls) } else { 0 }],
            false => [0, 0],
        };
        let shortest = parts.iter().map(|part| part.request.length).min().unwrap_or(1);
        let stretch = (size.length - shortest) as f64 / shortest as f64;
        Case { kind: first.kind.unwrap_or_default(), padded, rows: size.rows, varied, shortest, stretch }
    }

    /// One bad request fails its whole batch. If none fails alone, it is the merge that the model cannot take.
    fn blame(&self, parts: &[Part], case: Case, check: Check, error: &Error) {
        let is_explained =
            error.is_shortage() || error.kind() == ErrorKind::Closed || self.layout.has_obstacle(parts[0].call);
        if !is_explained
            && parts.iter().all(|part| matches!(part.outcome, Some(Ok(()))) && part.stop.reason().is_none())
        {
            let why = format!("a merged run failed where each request alone did not: {error}");
            let verdict = if case.padded { Verdict::StopPadding(why) } else { Verdict::StopMerging(why) };
            self.lock().guard.note(case, check, verdict);
        }
    }

    /// Runs alone the parts that `check` names. If they agree with the merged `call`, gives the others their shares.
    /// Says whether any answer came from it.
    fn check_and_serve(&self, call: &Call, parts: &mut [Part], case: Case, check: Check, lane: Lane) -> Result<bool> {
        let only = |member: usize| member..member + 1;
        let checked = match check {
            Check::All => 0..parts.len(),
            Check::One(number) => only(number % parts.len()),
            Check::Shortest => only(parts.iter().position(|part| part.request.length == case.shortest).unwrap_or(0)),
            Check::None => 0..0,
        };
        if !checked.is_empty() {
            for part in &mut parts[checked.clone()] {
                self.run_alone(part, lane, (check == Check::All).then_some(Alone::Trial));
            }
            let verdict = self.verify(call, parts, checked, lane)?;
            let agrees = matches!(verdict, Verdict::Agrees);
            self.lock().guard.note(case, check, verdict);
            if !agrees || check == Check::All {
                return Ok(false);
            }
        }
        let (merged, mut first_row) = (self.layout.check_outputs(call, case.rows)?, 0);
        for part in parts {
            let rows = first_row..first_row + part.request.rows;
            first_row = rows.end;
            if part.outcome.is_none() {
                part.outcome = Some(Ok(merged.give(part.call, rows)?));
            }
        }
        Ok(true)
    }
}
