use std::sync::Arc;

use arc_swap::ArcSwap;

use super::StopGroup;
use crate::{
    ErrorKind, Result,
    engine::{self, LogLevel},
    error::Blame,
};

#[derive(Debug, Clone, Default)]
pub struct RunSettings {
    /// Marks the run's log records.
    pub tag: String,
    pub log_level: Option<LogLevel>,
    pub config_entries: Vec<(String, String)>,
}

impl RunSettings {
    pub(super) fn for_engine(&self) -> Result<ort::session::RunOptions> {
        engine::started()?;
        let build = || {
            let mut options = ort::session::RunOptions::new()?;
            if !self.tag.is_empty() {
                options.set_tag(&self.tag)?;
            }
            if let Some(level) = self.log_level {
                options.set_log_level(level.into())?;
            }
            self.config_entries.iter().try_for_each(|(key, value)| options.set(key, value))?;
            ort::Result::<_>::Ok(options)
        };
        build().blame(ErrorKind::Config, "the engine refuses a run option")
    }
}

/// Settings for any number of runs, and a switch that terminates them all. Clones share both.
#[derive(Clone, Default)]
pub struct RunOptions(Arc<(ArcSwap<RunSettings>, StopGroup)>);

impl RunOptions {
    pub fn settings(&self) -> Arc<RunSettings> {
        self.0.0.load_full()
    }

    /// Changes the settings of runs that begin from now on.
    pub fn set(&self, settings: RunSettings) {
        self.0.0.store(Arc::new(settings));
    }

    /// Stops every run that has these options at its next node, and refuses new ones until `unterminate`.
    pub fn terminate(&self) {
        self.group().terminate();
    }

    pub fn unterminate(&self) {
        self.group().unterminate();
    }

    pub fn is_terminated(&self) -> bool {
        self.group().is_terminated()
    }

    pub(super) fn group(&self) -> &StopGroup {
        &self.0.1
    }
}
