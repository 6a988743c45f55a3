use std::{sync::Arc, time::Instant};

use super::{Reason, RunOptions, RunSettings, Stop, deadline};
use crate::{Result, error::fail, process::exit};

/// Ties one run to all that may stop it: its options and its deadline.
pub struct Control {
    stop: Arc<Stop>,
    /// The options, their settings when the run was asked for, and the key to leave their group with.
    options: Option<(RunOptions, Arc<RunSettings>, usize)>,
    deadline: Option<Instant>,
}

/// A run that has begun, and that the end of the process stops too.
pub(super) struct Begun<'a> {
    pub engine_options: &'a ort::session::RunOptions,
    exit_key: usize,
}

impl Control {
    pub fn new(options: Option<&RunOptions>, deadline: Option<Instant>) -> Result<Self> {
        let stop = Arc::new(Stop::new());
        let options = options.map(|options| (options.clone(), options.settings(), options.group().join(&stop)));
        let control = Self { options, stop, deadline };
        if let Some(deadline) = deadline {
            deadline::arm(deadline, &control.stop)?;
        }
        Ok(control)
    }

    pub fn stop(&self) -> &Arc<Stop> {
        &self.stop
    }

    pub(super) fn settings(&self) -> Option<&RunSettings> {
        self.options.as_ref().map(|(_, settings, _)| &**settings)
    }

    /// Fails if the run has been stopped, or its time is up.
    pub(crate) fn check(&self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.stop.trigger(Reason::Timeout);
        }
        self.stop.reason().map_or(Ok(()), |reason| Err(reason.error()))
    }

    /// Makes the engine's options for the run, which `adjust` may add to.
    pub(super) fn begin(
        &self,
        adjust: impl FnOnce(&mut ort::session::RunOptions) -> ort::Result<()>,
    ) -> Result<Begun<'_>> {
        if self.stop.is_armed() {
            fail!(Run, "a control serves one run");
        }
        self.check()?;
        let engine_options = self.stop.arm(self.settings().unwrap_or(&RunSettings::default()).for_engine(adjust)?)?;
        let begun = Begun { engine_options, exit_key: exit::RUNS.join(&self.stop) };
        if exit::must_yield() {
            fail!(Closed, "the process is exiting");
        }
        Ok(begun)
    }
}

impl Drop for Begun<'_> {
    fn drop(&mut self) {
        exit::RUNS.leave(self.exit_key);
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if !self.stop.is_ours() {
            return;
        }
        if let Some((options, _, key)) = &self.options {
            options.group().leave(*key);
        }
        if let Some(deadline) = self.deadline {
            deadline::disarm(deadline, &self.stop);
        }
    }
}
