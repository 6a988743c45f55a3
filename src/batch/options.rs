use std::{sync::Arc, time::Duration};

use crate::{Options, Value};

/// For one output: each axis that padding lengthens, with the input whose length it has, or `None` if it has none's.
pub type Trim = Vec<(isize, Option<String>)>;

/// How a [`Batcher`](super::Batcher) merges. `docs/batching.md` describes each field.
#[derive(Clone)]
pub struct BatchOptions {
    /// `None` learns it from measured cost.
    pub max_batch_size: Option<usize>,
    pub max_delay: Duration,
    pub max_queue: usize,
    pub max_queue_bytes: usize,
    /// By input, a tensor of one element of that input's type.
    pub pad: Vec<(String, Arc<Value>)>,
    pub trim: Vec<(String, Trim)>,
    /// The batch axis by input or output. `None` marks a value that merged requests must share.
    pub axes: Vec<(String, Option<isize>)>,
    /// Outputs, each with the input that it feeds at a stream's next step.
    pub state: Vec<(String, String)>,
    pub verify: bool,
}

impl Default for BatchOptions {
    fn default() -> Self {
        let Options { max_queue, max_queue_bytes, .. } = Options::default();
        Self {
            max_batch_size: None,
            max_delay: Duration::ZERO,
            max_queue,
            max_queue_bytes,
            pad: Vec::new(),
            trim: Vec::new(),
            axes: Vec::new(),
            state: Vec::new(),
            verify: true,
        }
    }
}
