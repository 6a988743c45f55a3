use std::sync::Arc;

use arc_swap::ArcSwap;

use super::StopGroup;
use crate::{
    ErrorKind, Result,
    engine::{self, LogLevel},
    error::{Blame, fail},
};

#[derive(Debug, Clone, Default)]
pub struct RunSettings {
    /// Marks the run's log records.
    pub tag: String,
    pub log_level: Option<LogLevel>,
    pub config_entries: Vec<(String, String)>,
    pub adapters: Vec<Adapter>,
}

/// LoRA weights, which a run feeds to the inputs of the same names.
#[derive(Debug, Clone)]
pub struct Adapter(ort::session::Adapter);

// SAFETY: the engine only reads an adapter, from any thread, and the crate counts its owners atomically.
unsafe impl Send for Adapter {}
// SAFETY: as above.
unsafe impl Sync for Adapter {}

impl Adapter {
    /// Reads the bytes of an `.onnx_adapter` file, and keeps a copy. The engine would map the file itself.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        engine::started()?;
        if bytes.get(4..8) != Some(b"TORT") {
            fail!(Model, "that is not a LoRA adapter in the engine's format");
        }
        ort::session::Adapter::from_memory(bytes, None).map(Self).blame(ErrorKind::Model, "cannot read the adapter")
    }
}

impl RunSettings {
    pub(super) fn for_engine(
        &self,
        adjust: impl FnOnce(&mut ort::session::RunOptions) -> ort::Result<()>,
    ) -> Result<ort::session::RunOptions> {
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
            self.adapters.iter().try_for_each(|adapter| options.add_adapter(&adapter.0))?;
            adjust(&mut options).map(|()| options)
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

    /// False if these options can do nothing to a run that is over before it could be terminated.
    pub fn affects_a_short_run(&self) -> bool {
        let RunSettings { tag, log_level, config_entries, adapters } = &**self.0.0.load();
        self.is_terminated()
            || !tag.is_empty()
            || log_level.is_some()
            || !config_entries.is_empty()
            || !adapters.is_empty()
    }

    pub(super) fn group(&self) -> &StopGroup {
        &self.0.1
    }
}
