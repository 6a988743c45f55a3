use std::path::PathBuf;

use crate::{
    Result,
    engine::{LogLevel, Provider},
    error::fail,
    process,
    words::choice,
};

choice!(OptimizationLevel, "optimization level", {
    Disable = "disable", Basic = "basic", Extended = "extended", Layout = "layout", All = "all",
});

/// Beyond this a thread count is a slip, and starting the threads could take the process down.
const MOST_THREADS: usize = 1024;

/// How a session is built. `docs/sessions.md` describes each field.
#[derive(Debug, Clone)]
pub struct Options {
    pub optimization_level: OptimizationLevel,
    /// 0 follows the cores that the process may use.
    pub intra_threads: usize,
    /// 0 follows the cores that the process may use. Used only with `parallel_execution`.
    pub inter_threads: usize,
    pub parallel_execution: bool,
    pub providers: Vec<Provider>,
    pub memory_pool: bool,
    pub memory_pattern: bool,
    pub max_queue: usize,
    pub max_queue_bytes: usize,
    pub dimension_overrides: Vec<(String, usize)>,
    pub deterministic_compute: bool,
    pub optimized_model_path: Option<PathBuf>,
    pub log_level: Option<LogLevel>,
    pub config_entries: Vec<(String, String)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            optimization_level: OptimizationLevel::All,
            intra_threads: 0,
            inter_threads: 0,
            parallel_execution: false,
            providers: Vec::new(),
            memory_pool: true,
            memory_pattern: true,
            max_queue: 100_000,
            max_queue_bytes: 1 << 30,
            dimension_overrides: Vec::new(),
            deterministic_compute: false,
            optimized_model_path: None,
            log_level: None,
            config_entries: Vec::new(),
        }
    }
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        for (name, count) in [("intra_threads", self.intra_threads), ("inter_threads", self.inter_threads)] {
            if count > MOST_THREADS {
                fail!(Config, "{name} can be at most {MOST_THREADS}, got {count}");
            }
        }
        Ok(())
    }

    /// These options with the thread counts that this process would use.
    pub fn resolved(&self) -> Self {
        let count = |given| if given == 0 { process::allowed_cores() } else { given };
        let inter_threads = if self.parallel_execution { count(self.inter_threads) } else { self.inter_threads.max(1) };
        Self { intra_threads: count(self.intra_threads), inter_threads, ..self.clone() }
    }

    /// These options for loading the same model again, which should write no file.
    pub fn for_a_copy(&self) -> Self {
        Self { optimized_model_path: None, ..self.clone() }
    }
}
