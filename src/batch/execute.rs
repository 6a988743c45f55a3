//! Runs one batch: merged where that is trusted, and alone where it is not, or where it fails.

use std::{ops::Range, sync::Arc, time::Instant};

use super::{
    Request, Shared,
    backlog::Member,
    compare,
    guard::{Case, Check},
    merge::Merged,
    policy::Size,
    scheduler::Lane,
};
use crate::{
    Call, Result, Value,
    engine::Provider,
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

fn rows_of(parts: &[Part], member: usize) -> Range<usize> {
    let first = parts[..member].iter().map(|part| part.request.rows).sum();
    first..first + parts[member].request.rows
}

impl Shared {
    /// Gives each job with its outcome.
    pub(super) fn execute(&self, mut batch: Vec<Member>, lane: Lane) -> Vec<(Job, Result<()>)> {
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
                [only] => self.run_in_pieces(only, lane),
                several => self.run_merged(several, lane),
            }
            parts.iter_mut().for_each(|part| self.run_alone(part, lane, true));
            Ok(())
        });
        let outcomes: Vec<_> = parts.into_iter().map(|part| part.outcome.unwrap_or_else(|| ran.clone())).collect();
        let stats = &mut self.lock().stats;
        stats.requests += batch.len();
        stats.rows += batch.iter().map(|member| member.request.rows).sum::<usize>();
        stats.queue_time += waited;
        // A late answer is still late.
        let settle = |(Member { job, .. }, outcome): (Member, Result<()>)| {
            let stopped = job.control.stop().reason().map(Reason::error);
            (job, stopped.map_or(outcome, Err))
        };
        batch.into_iter().zip(outcomes).map(settle).collect()
    }

    /// The one way that a Batcher runs a call. It is stopped when all of `owners` are, and its cost is learned.
    pub(super) fn run_for(&self, call: &mut Call, owners: Vec<Arc<Stop>>, size: Size, lane: Lane) -> Result<()> {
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
        outcome.map(|()| state.policy.record(size, lane.side_by_side, took))
    }

    /// Runs a part that has no outcome yet. `serves` says that its result will be the answer.
    pub(super) fn run_alone(&self, part: &mut Part, lane: Lane, serves: bool) {
        if part.outcome.is_none() {
            part.outcome = Some(self.run_for(part.call, vec![part.stop.clone()], part.request.size(), lane));
            self.count(serves, lane, part.request.size(), 0);
        }
    }

    pub(super) fn count(&self, serves: bool, lane: Lane, size: Size, padding: usize) {
        let stats = &mut self.lock().stats;
        if serves && !lane.probe {
            stats.batches += 1;
            stats.elements += size.rows * size.length;
            stats.padding += padding;
        } else {
            stats.checks += 1;
        }
    }

    /// Gives outcomes to the parts that it can. The rest are left to run alone.
    pub(super) fn run_merged(&self, parts: &mut [Part], lane: Lane) {
        let calls: Vec<&Call> = parts.iter().map(|part| &*part.call).collect();
        let (first, rows) = (parts[0].request, parts.iter().map(|part| part.request.rows).sum());
        let padded = parts.iter().any(|part| part.request.lengths != first.lengths);
        let varied = if self.options.verify { self.layout.varied_inputs(&calls) } else { 0 };
        let case = Case { kind: first.kind.unwrap_or_default(), padded, rows, varied };
        let check = if self.options.verify { self.lock().guard.check_for(case) } else { Check::None };
        if check == Check::All && !self.layout.is_telling(&calls) {
            return;
        }
        let size = Size { rows, length: parts.iter().map(|part| part.request.length).max().unwrap_or(1) };
        let owners = parts.iter().map(|part| part.stop.clone()).collect();
        let call = self
            .layout
            .merge(&calls, None)
            .and_then(|mut call| self.run_for(&mut call, owners, size, lane).map(|()| call));

        let served = call.and_then(|call| self.check_and_serve(&call, parts, case, check, lane));
        let useful: usize = parts.iter().map(|part| part.request.rows * part.request.length).sum();
        self.count(matches!(served, Ok(true)), lane, size, rows * size.length - useful);
        if let Err(error) = served {
            // One bad request fails its whole batch. If none fails alone, it is the merge that the model cannot take.
            parts.iter_mut().for_each(|part| self.run_alone(part, lane, true));
            if !error.is_shortage()
                && parts.iter().all(|part| matches!(part.outcome, Some(Ok(()))) && part.stop.reason().is_none())
            {
                self.lock()
                    .guard
                    .failed(padded, format!("a merged run failed where each request alone did not: {error}"));
            }
        }
    }

    /// Runs alone the parts that `check` names. If they agree with the merged `call`, gives the others their shares.
    /// Says whether any answer came from it.
    fn check_and_serve(&self, call: &Call, parts: &mut [Part], case: Case, check: Check, lane: Lane) -> Result<bool> {
        let merged = self.layout.check_outputs(call, case.rows)?;
        let checked = match check {
            Check::All => 0..parts.len(),
            Check::One(number) => number % parts.len()..number % parts.len() + 1,
            Check::None => 0..0,
        };
        for part in &mut parts[checked.clone()] {
            self.run_alone(part, lane, check == Check::All);
        }
        if let Some((member, why)) = self.find_mismatch(&merged, parts, checked)? {
            let by_padding = case.padded && self.padding_alone_changes(call, &parts[member], lane);
            self.lock()
                .guard
                .failed(by_padding, format!("{why} when {}", if by_padding { "padded" } else { "merged" }));
            return Ok(false);
        } else if check == Check::All && parts.iter().all(|part| matches!(part.outcome, Some(Ok(())))) {
            self.lock().guard.passed(case);
        }
        let mut first_row = 0;
        for part in parts {
            let rows = first_row..first_row + part.request.rows;
            first_row = rows.end;
            if part.outcome.is_none() {
                part.outcome = Some(Ok(merged.give(part.call, rows)?));
            }
        }
        Ok(check != Check::All)
    }

    /// The first of the `checked` parts, which have run alone, that the merged run would have served otherwise.
    fn find_mismatch(&self, merged: &Merged, parts: &[Part], checked: Range<usize>) -> Result<Option<(usize, String)>> {
        const MOST_SURVEYED: usize = 16;
        if checked.is_empty() {
            return Ok(None);
        }
        let share = |member: usize| merged.share(parts[member].call, rows_of(parts, member));
        let survey = (0..parts.len().min(MOST_SURVEYED)).map(share).collect::<Result<Vec<_>>>()?;
        let usual: Vec<_> = (0..survey[0].len())
            .map(|position| compare::usual_magnitude(survey.iter().map(|it| &it[position])))
            .collect();
        for member in checked {
            let why = match &parts[member].outcome {
                Some(Ok(())) if member < survey.len() => mismatch(parts[member].call, &survey[member], &usual)?,
                Some(Ok(())) => mismatch(parts[member].call, &share(member)?, &usual)?,
                Some(Err(error))
                    if parts[member].stop.reason().is_none()
                        && error.engine_status().is_some()
                        && !error.is_shortage() =>
                {
                    Some("a request that fails alone succeeds".into())
                }
                _ => None,
            };
            if let Some(why) = why {
                return Ok(Some((member, why)));
            }
        }
        Ok(None)
    }

    /// Whether a part's answer changes when it is padded as in `merged`, even with no other rows.
    fn padding_alone_changes(&self, merged: &Call, part: &Part, lane: Lane) -> bool {
        let compare = || {
            let mut padded = self.layout.merge(&[part.call], Some(merged))?;
            padded.run_among(&Control::new(None, None)?, lane.crowd)?;
            let share =
                self.layout.check_outputs(&padded, part.request.rows)?.share(part.call, 0..part.request.rows)?;
            mismatch(part.call, &share, &vec![0.0; share.len()])
        };
        !matches!(compare(), Ok(None))
    }
}

fn mismatch(alone: &Call, share: &[Value], usual: &[f64]) -> Result<Option<String>> {
    let on_cpu = alone.loaded().providers == [Provider::cpu().name];
    for (position, (merged, &usual)) in share.iter().zip(usual).enumerate() {
        if let Some(how) = compare::difference(alone.output(position)?, merged, usual, on_cpu)? {
            return Ok(Some(format!(
                "output {:?} {how}",
                alone.signature().outputs()[alone.selection()[position]].name
            )));
        }
    }
    Ok(None)
}
