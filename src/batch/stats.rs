use std::time::Duration;

/// What a [`Batcher`](super::Batcher) has done in this process.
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
}
