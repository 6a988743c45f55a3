use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ort::session::builder::{PrepackedWeights, SessionBuilder};

use crate::{
    Result,
    engine::{self, Device, Engine, LogLevel, Provider, Turn},
    model::{External, Model},
    value::Constant,
    words::choice,
};

choice!(OptimizationLevel, "optimization level", {
    Disable = "disable", Basic = "basic", Extended = "extended", Layout = "layout", All = "all",
});

choice!(
    /// The least precision of the products in corten's kernels: float32, 16-bit integers or 8-bit integers.
    Precision, "precision", { Highest = "highest", High = "high", Medium = "medium" }
);
choice!(
    /// Whether corten's kernels run the operators that they are faster at, or the engine runs them all.
    Kernels, "choice of kernels", { Auto = "auto", Engine = "engine" }
);

pub(super) const WEIGHTS_FOLDER_KEY: &str = "session.model_external_initializers_file_folder_path";

/// A feature that writes files.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Off,
    /// Where corten sees fit.
    On,
    At(PathBuf),
}

/// Gives `ort`'s builder what only Rust can: operator domains, a logger, a thread manager. It is called for each of
/// the engine's sessions, and what it adds lives as long as that does.
pub type Customize = Arc<dyn Fn(SessionBuilder) -> ort::Result<SessionBuilder> + Send + Sync>;

/// How a session is built. `docs/sessions.md` describes each field.
#[derive(Clone)]
pub struct Options {
    pub optimization_level: OptimizationLevel,
    pub precision: Precision,
    pub kernels: Kernels,
    /// 0 takes the shared pool if there is one, and otherwise follows the cores that the process may use.
    pub intra_threads: usize,
    /// The same, but used only with `parallel_execution`.
    pub inter_threads: usize,
    pub parallel_execution: bool,
    pub independent_thread_pool: bool,
    /// None means those of [`engine::init`], or else the CPU.
    pub providers: Vec<Provider>,
    pub memory_pool: bool,
    pub memory_pattern: bool,
    /// A name for [`Device::find`]. With no index, it is the device that the providers run on.
    pub allocator: String,
    pub max_queue: usize,
    pub max_queue_bytes: usize,
    /// The place is a prefix for the name of the trace.
    pub profiling: Place,
    pub dimension_overrides: Vec<(String, usize)>,
    pub initializers: Vec<(String, Constant)>,
    pub external_data: Vec<(String, External)>,
    pub prepacked_weights: Option<PrepackedWeights>,
    pub operator_libraries: Vec<PathBuf>,
    pub deterministic_compute: bool,
    pub optimized_model_path: Option<PathBuf>,
    pub log_level: Option<LogLevel>,
    pub config_entries: Vec<(String, String)>,
    /// The place is a folder.
    pub cache: Place,
    pub customize: Option<Customize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            optimization_level: OptimizationLevel::All,
            precision: Precision::Highest,
            kernels: Kernels::Auto,
            intra_threads: 0,
            inter_threads: 0,
            parallel_execution: false,
            independent_thread_pool: false,
            providers: Vec::new(),
            memory_pool: true,
            memory_pattern: true,
            allocator: "cpu".into(),
            max_queue: 100_000,
            max_queue_bytes: 1 << 30,
            profiling: Place::Off,
            dimension_overrides: Vec::new(),
            initializers: Vec::new(),
            external_data: Vec::new(),
            prepacked_weights: None,
            operator_libraries: Vec::new(),
            deterministic_compute: false,
            optimized_model_path: None,
            log_level: None,
            config_entries: Vec::new(),
            cache: Place::Off,
            customize: None,
        }
    }
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        for (name, count) in [("intra_threads", self.intra_threads), ("inter_threads", self.inter_threads)] {
            engine::thread_count(name, count.max(1))?;
        }
        Device::parse(&self.allocator).map(drop)
    }

    /// These options with all that a later load must not find changed: the providers, and the working directory.
    pub(super) fn pinned(mut self, engine: &Engine, model: &Model) -> Result<Self> {
        // The engine must read only private copies, so its own key for where the weights are becomes ours.
        for (_, folder) in self.config_entries.extract_if(.., |(key, _)| key == WEIGHTS_FOLDER_KEY) {
            for location in model.weight_locations(|_| false)? {
                self.external_data
                    .push((location.to_string_lossy().into(), External::File(Path::new(&folder).join(location))));
            }
        }
        if self.providers.is_empty() {
            self.providers = engine.default_providers();
        }
        let files = self
            .external_data
            .iter_mut()
            .filter_map(|(_, given)| if let External::File(path) = given { Some(path) } else { None });
        let places = [&mut self.cache, &mut self.profiling]
            .into_iter()
            .filter_map(|place| if let Place::At(path) = place { Some(path) } else { None });
        // A library that is not a file here is for the system to find.
        for path in files.chain(places).chain(self.operator_libraries.iter_mut().filter(|path| path.is_file())) {
            *path = std::path::absolute(&*path).unwrap_or_else(|_| path.clone());
        }
        Ok(self)
    }

    /// These options with the threads that this process would use.
    pub(super) fn resolved(&self, engine: &Engine) -> Result<Self> {
        let has_its_own = self.independent_thread_pool || self.intra_threads > 0 || self.inter_threads > 0;
        let shared = engine.shared_threads().filter(|_| !has_its_own);
        let inter_threads = if self.parallel_execution { self.inter_threads } else { self.inter_threads.max(1) };
        let (intra_threads, inter_threads) = match shared {
            Some(counts) => counts,
            None => (
                engine::thread_count("intra_threads", self.intra_threads)?,
                engine::thread_count("inter_threads", inter_threads)?,
            ),
        };
        Ok(Self { intra_threads, inter_threads, independent_thread_pool: shared.is_none(), ..self.clone() })
    }

    /// These options for loading the same model again, which should write no file.
    pub fn for_a_copy(&self) -> Self {
        // A session that saves its model runs on the engine's kernels, and its copy must give the same bits.
        let kernels = if self.optimized_model_path.is_some() { Kernels::Engine } else { self.kernels };
        Self { optimized_model_path: None, kernels, ..self.clone() }
    }

    /// Waits until the providers' device may be used.
    pub(super) fn device_turn(&self) -> Option<Turn> {
        self.providers.iter().find_map(|provider| Turn::for_provider(&provider.name))
    }

    /// The tensors that the user gives for the model's own, by name.
    pub(super) fn given_weights(&self) -> Vec<(&str, &Constant)> {
        let supplied = self.external_data.iter().filter_map(|(name, given)| match given {
            External::Tensor(tensor) => Some((&**name, tensor)),
            _ => None,
        });
        supplied.chain(self.initializers.iter().map(|(name, tensor)| (&**name, tensor))).collect()
    }

    pub(super) fn is_cpu_only(&self) -> bool {
        self.providers.iter().all(Provider::is_cpu)
    }
}
