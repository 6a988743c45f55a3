//! A request that is too large runs in pieces. That needs the same trust as merging, earned on its own rows.

use super::{Request, Shared, State, execute::Part, policy::Size, scheduler::Lane};
use crate::{Call, Result, process::memory};

const ROWS_PER_PROBE: usize = 4;
const MOST_PROBES: usize = 8;
/// About what a call takes, without its tensors.
const BYTES_PER_PIECE: usize = 1500;

impl Shared {
    /// The rows of each piece, if `request` should be split.
    pub(super) fn piece_rows(&self, state: &State, request: &Request) -> Option<usize> {
        let rows = self.options.max_batch_size.or_else(|| state.policy.piece_rows(request.size()))?;
        (request.rows > rows && request.kind.is_ok() && self.may_merge(state)).then_some(rows)
    }

    /// Gives `part` an outcome if it should be split and can be. It is left to run whole otherwise.
    pub(super) fn run_in_pieces(&self, part: &mut Part, lane: Lane) {
        let Some(most) = (part.request.rows > 1).then(|| self.piece_rows(&self.lock(), &part.request)).flatten() else {
            return;
        };
        let may_split = match self.options.verify {
            true => matches!(self.earn_trust(part, lane), Ok(true)),
            // Pieces of one row cannot tell an output that has a row for each from one that really has the size 1.
            false => most > 1 || !part.call.selection().iter().any(|&output| self.layout.outputs[output].is_doubted),
        };
        if !may_split {
            return;
        }
        match self.run_pieces(part, most, lane) {
            Ok(pieces) => part.outcome = self.layout.assemble(part.call, &pieces).ok().map(Ok),
            Err(error) => part.outcome = Some(Err(error)),
        }
    }

    /// Gives each finished piece, with its rows.
    fn run_pieces(&self, part: &Part, most: usize, lane: Lane) -> Result<Vec<(Call, usize)>> {
        let (Request { rows, length, .. }, slice) = (part.request, self.layout.slicer(part.call)?);
        memory::require::<[u8; BYTES_PER_PIECE]>(rows / most)?;
        let run = |first: usize| {
            let size = Size { rows: most.min(rows - first), length };
            let mut piece = slice(first..first + size.rows)?;
            self.run_for(&mut piece, vec![part.stop.clone()], Some(size), lane)?;
            self.lock().count_run(size, 0);
            Ok((piece, size.rows))
        };
        (0..rows).step_by(most).map(run).collect()
    }

    /// Merges single rows of the request, from all over it, at least once and until merging is trusted or off.
    fn earn_trust(&self, part: &Part, lane: Lane) -> Result<bool> {
        let (whole, count) = (part.request, ROWS_PER_PROBE.min(part.request.rows));
        let slice = self.layout.slicer(part.call)?;
        for probe in 0..MOST_PROBES {
            let row = |place: usize| (place * whole.rows / count + probe) % whole.rows;
            let calls = (0..count).map(|place| slice(row(place)..row(place) + 1));
            let mut calls = calls.collect::<Result<Vec<_>>>()?;
            let single = |call| Part { call, request: Request { rows: 1, ..whole }, stop: part.stop, outcome: None };
            self.run_merged(&mut calls.iter_mut().map(single).collect::<Vec<_>>(), Lane { probe: true, ..lane });
            let state = self.lock();
            if !self.may_merge(&state) || whole.kind.is_ok_and(|kind| state.guard.trusts(kind, false)) {
                return Ok(self.may_merge(&state));
            }
        }
        Ok(false)
    }
}
