use std::time::Duration;

use super::{Batcher, Request, Shared, State, policy::Size};

/// What a [`Batcher`] has done in this process.
#[derive(Debug, Clone, Default)]
pub struct Stats {
    /// Requests that were run, the runs that gave their answers, and their rows.
    pub requests: usize,
    pub batches: usize,
    pub rows: usize,
    /// Extra runs, made only to compare.
    pub checks: usize,
    /// The input elements that the engine was given, and those of them that were padding.
    pub elements: usize,
    pub padding: usize,
    /// Summed over requests, and over runs. Those of a few microseconds, which the caller runs itself, are not timed.
    pub queue_time: Duration,
    pub run_time: Duration,
    /// Why requests are not merged, or not padded.
    pub merging_off: Option<String>,
    pub padding_off: Option<String>,
    /// Each reason that requests have run alone for, with how many did.
    pub alone: Vec<(&'static str, usize)>,
}

/// Why a request ran alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alone {
    NoCompany,
    MergingOff,
    Output,
    NotTensors,
    Irregular,
    Unlike,
    PaddingOff,
    Full,
    NoGain,
    Trial,
    Untelling,
    Failure,
}

/// In the order of `Alone`.
pub const REASONS: [&str; 12] = [
    "no other request was waiting, or a core was free for each",
    "merging is off",
    "an output that was asked for cannot be split among requests",
    "an input is not a tensor in the host's memory",
    "the inputs are empty, or their sizes disagree",
    "the requests that waited had other shapes, shared values or outputs; `pad` merges different lengths",
    "the requests that waited had other lengths, and padding is off",
    "one more request would have passed `max_batch_size`",
    "merging or padding was measured to be no quicker",
    "the batch was a trial, and got its solo results",
    "the batch had only one request besides zeros, which is too little for a trial",
    "the merged run failed, or did not pass its check",
];

impl State {
    /// Counts a run that gave answers.
    #[inline]
    pub(super) fn count_run(&mut self, size: Size, padding: usize) {
        self.stats.batches += 1;
        self.stats.elements += size.rows * size.length;
        self.stats.padding += padding;
    }
}

impl Shared {
    /// Counts a request that ran alone, for the reason `why` unless it could never have merged.
    #[inline]
    pub(super) fn count_alone(&self, state: &mut State, request: &Request, why: Alone) {
        let why = if self.may_merge(state) { request.kind.err().unwrap_or(why) } else { Alone::MergingOff };
        state.alone[why as usize] += 1;
        state.count_run(request.size(), 0);
    }

    /// Why nothing has merged so far, if that lies with the requests.
    fn why_none_merged(&self, state: &State) -> Option<String> {
        const MANY: usize = 16;
        let count = |why: &Alone| state.alone[*why as usize];
        if state.has_merged {
            return None;
        } else if count(&Alone::Output) + count(&Alone::Failure) > 0
            && let Some(why) = self.layout.outputs.iter().find_map(|output| output.obstacle.get())
        {
            return Some(why.clone());
        }
        let is_usual = |why: &Alone| count(why) >= MANY.max(state.stats.requests / 2);
        let why = [Alone::NotTensors, Alone::Unlike, Alone::Untelling].into_iter().find(is_usual)?;
        Some(REASONS[why as usize].into())
    }
}

impl Batcher {
    pub fn stats(&self) -> Stats {
        let (shared, state) = (&*self.shared, self.shared.lock());
        let merging_off = shared.obstacle.as_ref().or(state.guard.merging_off.as_ref());
        Stats {
            merging_off: merging_off.cloned().or_else(|| shared.why_none_merged(&state)),
            padding_off: shared.verifier.obstacle.as_ref().or(state.guard.why_not_padding()).cloned(),
            alone: REASONS.into_iter().zip(state.alone).filter(|(_, count)| *count > 0).collect(),
            ..state.stats.clone()
        }
    }
}
