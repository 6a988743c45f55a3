use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use super::{Reason, RunOptions, RunSettings, Stop, deadline};
use crate::{Result, error::fail, process::exit};

/// Ties one run to all that may stop it: its options, its deadline and the end of the process.
pub struct Control {
    stop: Arc<Stop>,
    exit_key: usize,
    options: Option<(RunOptions, usize)>,
    deadline: Option<Instant>,
    begun: AtomicBool,
}

impl Control {
    pub fn new(options: Option<&RunOptions>, deadline: Option<Instant>) -> Result<Self> {
        let engine_options = match options {
            Some(options) => options.settings().for_engine(),
            None => RunSettings::default().for_engine(),
        };
        let stop = Arc::new(Stop::new(engine_options?));
        let options = options.map(|options| (options.clone(), options.group().join(&stop)));
        let control = Self { exit_key: exit::RUNS.join(&stop), options, stop, deadline, begun: AtomicBool::new(false) };
        if let Some(deadline) = deadline {
            deadline::arm(deadline, &control.stop)?;
        }
        Ok(control)
    }

    pub fn stop(&self) -> &Arc<Stop> {
        &self.stop
    }

    /// Fails if the run was stopped before it began.
    pub(super) fn begin(&self) -> Result<()> {
        if self.begun.swap(true, Relaxed) {
            fail!(Run, "a control serves one run");
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.stop.trigger(Reason::Timeout);
        }
        self.stop.reason().map_or(Ok(()), |reason| Err(reason.error()))
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if !self.stop.is_ours() {
            return;
        }
        exit::RUNS.leave(self.exit_key);
        if let Some((options, key)) = &self.options {
            options.group().leave(*key);
        }
        if let Some(deadline) = self.deadline {
            deadline::disarm(deadline, &self.stop);
        }
    }
}
