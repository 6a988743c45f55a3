//! Compares a merged run with solo runs: first the answers, and then the floats behind any labels.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{
    BatchOptions, Shared,
    compare::Yardstick,
    execute::Part,
    guard::Verdict,
    response::Response,
    scale::{Scale, wide_floor},
    scheduler::Lane,
    witness::Witness,
};
use crate::{
    Call, Result, Session, Value,
    engine::Provider,
    process::{PerProcess, lock},
};

#[derive(Default)]
pub struct Verifier {
    pub witness: Option<Witness>,
    /// Why padding cannot be checked on this model.
    pub obstacle: Option<String>,
    /// For each output, whether agreement counts only once it has been seen to respond to its input.
    must_respond: Vec<bool>,
    /// By whether it is the witness's, and by output.
    evidence: PerProcess<Mutex<HashMap<(bool, usize), Evidence>>>,
}

type Evidence = (Scale, Response);

impl Verifier {
    pub fn new(session: &Arc<Session>, options: &BatchOptions) -> Result<Self> {
        let pads = !options.pad.is_empty();
        let decisions = session.model()?.decisions(pads);
        let witness = (!decisions.found.is_empty()).then(|| Witness::new(session, &decisions.found)).transpose();
        let why = decisions.out_of_reach.or_else(|| witness.as_ref().err().map(ToString::to_string));
        let outputs = session.signature().outputs().iter();
        Ok(Self {
            witness: witness.unwrap_or_default(),
            obstacle: why.filter(|_| pads).map(|why| format!("the floats behind a label cannot be checked: {why}")),
            must_respond: outputs.map(|port| decisions.smooth_outputs.contains(&port.name)).collect(),
            evidence: PerProcess::new(),
        })
    }
}

impl Shared {
    /// Judges the `merged` run of `parts` by those of them that are `checked`, which have run alone.
    pub(super) fn verify(&self, merged: &Call, parts: &[Part], checked: Range<usize>, lane: Lane) -> Result<Verdict> {
        let all: Vec<_> = parts.iter().collect();
        let padded = parts.iter().any(|part| part.request.lengths != parts[0].request.lengths);
        if parts[checked.clone()].iter().any(fails_in_the_engine) {
            let why = format!("a request that fails alone succeeds when {}", if padded { "padded" } else { "merged" });
            return Ok(if padded { Verdict::StopPadding(why) } else { Verdict::StopMerging(why) });
        } else if !parts[checked.clone()].iter().all(|part| matches!(part.outcome, Some(Ok(())))) {
            return Ok(Verdict::Unknown);
        }
        let solos: Vec<_> = checked.clone().map(|member| (member, &*parts[member].call)).collect();
        let verdict = Comparison { shared: self, witness: None, parts: &all, merged, padded, lane }.judge(&solos)?;
        // Floats that were asked for have just been compared. A trial must also see what padding adds to choose from.
        let is_sample = checked.len() == 1;
        let witness = self.verifier.witness.as_ref();
        let witness = witness.filter(|it| padded && !is_sample || !it.is_among(merged.selection()));
        if witness.is_none() || !matches!(verdict, Verdict::Agrees | Verdict::Blind(_)) {
            return Ok(verdict);
        }

        // The witness may have only one thread, so a sample takes one neighbour and not the whole batch.
        let neighbour = all[(checked.start + all.len() - 1) % all.len()];
        let (parts, checked) = if is_sample { (vec![neighbour, all[checked.start]], 1..2) } else { (all, checked) };
        let merged = &self.run_again(witness, &parts, Some(merged), lane)?;
        let alone = checked.clone().map(|member| self.run_again(witness, &[parts[member]], None, lane));
        let alone = alone.collect::<Result<Vec<_>>>()?;
        let solos: Vec<_> = checked.zip(&alone).collect();
        Ok(match (Comparison { shared: self, witness, parts: &parts, merged, padded, lane }).judge(&solos)? {
            Verdict::Agrees => verdict,
            worse => worse,
        })
    }

    /// Runs `parts` together, only to compare. They are padded at least as far as `like` is.
    fn run_again(&self, witness: Option<&Witness>, parts: &[&Part], like: Option<&Call>, lane: Lane) -> Result<Call> {
        let calls: Vec<_> = parts.iter().map(|part| &*part.call).collect();
        let empty = witness.map_or_else(|| calls[0].sibling(), Witness::call)?;
        let mut call = self.layout.merge(empty, &calls, like)?;
        self.lock().stats.checks += 1;
        self.run_for(&mut call, parts.iter().map(|part| part.stop.clone()).collect(), None, lane).map(|()| call)
    }
}

fn fails_in_the_engine(part: &Part) -> bool {
    part.stop.reason().is_none()
        && matches!(&part.outcome, Some(Err(error)) if error.engine_status().is_some() && !error.is_shortage())
}

/// One request's part of each output of a run, or why that cannot be checked.
type Share = Vec<Result<Value, &'static str>>;

/// A merged run, either for the answers or for the floats of a `witness`.
struct Comparison<'a> {
    shared: &'a Shared,
    witness: Option<&'a Witness>,
    parts: &'a [&'a Part<'a>],
    merged: &'a Call,
    padded: bool,
    lane: Lane,
}

impl Comparison<'_> {
    /// `solos` has members, each with its run alone.
    fn judge(&self, solos: &[(usize, &Call)]) -> Result<Verdict> {
        let rows_before = |member: usize| self.parts[..member].iter().map(|part| part.request.rows).sum();
        let total = rows_before(self.parts.len());
        for &(_, alone) in solos {
            self.with_evidence(|position, (scale, _)| alone.output(position)?.tensor().map(|it| scale.note(it)))?;
        }
        for &(member, alone) in solos {
            let on_cpu = self.shared.session.providers() == [Provider::cpu().name];
            let sticks =
                self.with_evidence(|at, (scale, _)| Ok(scale.yardstick(alone.output(at)?.tensor()?, on_cpu)))?;
            let share = self.share(self.merged, alone, rows_before(member)..rows_before(member + 1), total)?;
            let unchecked = share.iter().enumerate().find_map(|(position, it)| Some((position, it.as_ref().err()?)));
            let is_padded = self.padded && self.shared.layout.padded_axes(&[alone, self.merged]) != 0;
            if let Some((position, why)) = unchecked.filter(|_| self.padded) {
                return Ok(Verdict::StopPadding(format!("{} {why}", self.name(position))));
            } else if let Some(how) = self.mismatch(|position| alone.output(position).ok(), &share, &sticks)? {
                if is_padded && !matches!(self.agrees_when_only_padded(member, alone, &sticks), Ok(true)) {
                    return Ok(Verdict::StopPadding(format!("{how} when padded")));
                } else if !self.is_only_rounding(member, alone, &share, &sticks, total)? {
                    return Ok(Verdict::StopMerging(format!("{how} when merged")));
                }
            }
            if is_padded {
                self.with_evidence(|position, (_, response)| {
                    let Ok(got) = &share[position] else { return Ok(()) };
                    response.note(alone.output(position)?.tensor()?, got.tensor()?, &sticks[position]);
                    Ok(())
                })?;
            }
        }
        let must_respond = |at: usize| self.witness.is_some() || self.shared.verifier.must_respond[self.output(at)];
        let blind = self.with_evidence(|at, (_, response)| Ok(self.padded && !response.is_seen && must_respond(at)))?;
        Ok(blind.iter().position(|&is_blind| is_blind).map_or(Verdict::Agrees, |position| {
            Verdict::Blind(format!("{} has varied too little to show whether padding changes it", self.name(position)))
        }))
    }

    /// Calls `visit` for each output, with its position.
    fn with_evidence<T>(&self, visit: impl Fn(usize, &mut Evidence) -> Result<T>) -> Result<Vec<T>> {
        let mut all = lock(self.shared.verifier.evidence.get());
        let key = |position| (self.witness.is_some(), self.output(position));
        (0..self.merged.selection().len())
            .map(|position| visit(position, all.entry(key(position)).or_default()))
            .collect()
    }

    /// Whether a member keeps its answer when it is padded as it was, but with no other rows.
    fn agrees_when_only_padded(&self, member: usize, alone: &Call, sticks: &[Yardstick]) -> Result<bool> {
        let share = self.share_among_copies(member, alone, 1)?;
        Ok(self.mismatch(|position| alone.output(position).ok(), &share, sticks)?.is_none())
    }

    /// Large values that cancel can be off by more than the floor allows, because a batch is summed in another order.
    /// Then the difference is small beside them, and stays the same in another place and among other neighbours.
    fn is_only_rounding(
        &self,
        member: usize,
        alone: &Call,
        share: &Share,
        sticks: &[Yardstick],
        total: usize,
    ) -> Result<bool> {
        let widen = |(position, stick): (usize, &Yardstick)| {
            let wide = wide_floor(self.merged.output(position)?.tensor()?);
            Ok(Yardstick { floors: stick.floors.iter().map(|floor| floor.max(wide)).collect(), ..*stick })
        };
        let wide = sticks.iter().enumerate().map(widen).collect::<Result<Vec<_>>>()?;
        if self.mismatch(|position| alone.output(position).ok(), share, &wide)?.is_some() {
            return Ok(false);
        }
        let elsewhere = self.share_among_copies(member, alone, total.div_ceil(self.parts[member].request.rows))?;
        Ok(self.mismatch(|position| elsewhere[position].as_ref().ok(), share, sticks)?.is_none())
    }

    /// What a member gets as the first of so many `copies` of itself, padded as it was.
    fn share_among_copies(&self, member: usize, alone: &Call, copies: usize) -> Result<Share> {
        let part = self.parts[member];
        let call = self.shared.run_again(self.witness, &vec![part; copies], Some(self.merged), self.lane)?;
        self.share(&call, alone, 0..part.request.rows, copies * part.request.rows)
    }

    fn share(&self, run: &Call, alone: &Call, rows: Range<usize>, total: usize) -> Result<Share> {
        let Some(witness) = self.witness else {
            self.shared.layout.check_outputs(alone, rows.len())?;
            return Ok(self.shared.layout.check_outputs(run, total)?.share(alone, rows)?.into_iter().map(Ok).collect());
        };
        let cut = |position| witness.share(position, run.output(position)?, alone.output(position)?, &rows, total);
        (0..run.selection().len()).map(cut).collect()
    }

    fn mismatch<'v>(
        &self,
        expected: impl Fn(usize) -> Option<&'v Value>,
        share: &Share,
        sticks: &[Yardstick],
    ) -> Result<Option<String>> {
        for (position, (got, stick)) in share.iter().zip(sticks).enumerate() {
            if let (Some(expected), Ok(got)) = (expected(position), got)
                && let Some(how) = stick.difference(expected, got)?
            {
                return Ok(Some(format!("{} {how}", self.name(position))));
            }
        }
        Ok(None)
    }

    fn output(&self, position: usize) -> usize {
        self.merged.selection()[position]
    }

    fn name(&self, position: usize) -> String {
        let name = &self.merged.signature().outputs()[self.output(position)].name;
        match self.witness {
            Some(_) => format!("{name:?}, which the model decides by,"),
            None => format!("output {name:?}"),
        }
    }
}
