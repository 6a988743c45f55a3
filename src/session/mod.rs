//! A loaded model, safe to share among threads and to inherit through a fork.

mod checks;
mod compiled;
mod configure;
mod crowd;
mod empty_sequence;
mod instance;
mod kernels;
mod key;
mod load;
mod loaded;
mod options;
pub(crate) mod pace;
mod prepared;
mod private;
mod shapes;
mod signature;
mod trim;

use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
pub use empty_sequence::empty_sequence;
pub(crate) use instance::Instance;
pub use kernels::kernel_level;
pub(crate) use loaded::Loaded;
pub use options::{Customize, Kernels, OptimizationLevel, Options, Place, Precision};
pub use signature::{Metadata, Port, Signature};
pub(crate) use trim::{Trimmer, Work};

use crate::{
    Call, ErrorKind, Result, Source, Value,
    engine::{self, Device},
    error::{Blame, fail},
    model::Model,
    process::{PerProcess, lock},
    profile::Profiler,
    run::Control,
    words::choice,
};

choice!(
    /// Whether providers should favour speed or low power. The CPU provider ignores it.
    WorkloadType, "workload type", { Default = "default", Efficient = "efficient" }
);

pub struct Session {
    /// Empty once closed.
    loaded: ArcSwapOption<Loaded>,
    reviving: PerProcess<Mutex<()>>,
    options: Options,
    threads: (usize, usize),
    signature: Arc<Signature>,
    metadata: Metadata,
    providers: Vec<String>,
    profiler: Option<Arc<Profiler>>,
    allocator: Option<&'static Device>,
}

impl Session {
    pub fn new(source: Source, options: Options) -> Result<Self> {
        Self::of(Model::open(source)?, options)
    }

    pub fn of(model: Model, options: Options) -> Result<Self> {
        let options = options.pinned(engine::started()?, &model)?;
        let model = model.with_weight_files(&options.external_data)?.kept_if_small()?;
        let allocator = Device::find_for(&options.allocator, &options.providers)?;
        let loaded = Arc::new(Loaded::new(model, &options)?);
        Ok(Self {
            metadata: loaded.instance(None)?.engine.metadata().blame(ErrorKind::Model, "cannot read the metadata")?,
            signature: loaded.signature.clone(),
            providers: loaded.providers.clone(),
            threads: (loaded.options.intra_threads, loaded.options.inter_threads),
            profiler: loaded.profiler.clone(),
            allocator,
            loaded: ArcSwapOption::new(Some(loaded)),
            reviving: PerProcess::new(),
            options,
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The options, with the thread counts that were chosen at the load.
    pub fn options_in_use(&self) -> Options {
        Options { intra_threads: self.threads.0, inter_threads: self.threads.1, ..self.options.clone() }
    }

    /// The providers in use, in order of preference.
    pub fn providers(&self) -> &[String] {
        &self.providers
    }

    /// The device that the `allocator` option names.
    pub fn allocator(&self) -> Option<&'static Device> {
        self.allocator
    }

    /// The record of the runs, if profiling is on. It outlasts `close`.
    pub fn profiler(&self) -> Option<&Profiler> {
        self.profiler.as_deref()
    }

    pub fn model(&self) -> Result<Arc<Model>> {
        Ok(self.open()?.prepared.model())
    }

    /// Runs the model on named inputs, and gives all its outputs in order.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Vec<Value>> {
        let mut call = self.call_with(inputs)?;
        call.run(Some(&Control::new(None, None)?))?;
        call.take_outputs()
    }

    /// A sealed call on named inputs, for all the outputs.
    pub fn call_with<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Call> {
        let mut call = self.call()?;
        for (name, value) in inputs {
            call.feed(self.signature.input_index(name)?, value)?;
        }
        call.seal().map(|()| call)
    }

    /// Begins a run. In a forked child, the first run may have to wait for the engine to load the model again.
    #[inline]
    pub fn call(&self) -> Result<Call> {
        let loaded = self.open()?;
        if loaded.is_ours() {
            return Ok(Call::new(loaded));
        }
        drop(loaded);
        self.revive().map(Call::new)
    }

    pub fn set_workload_type(&self, workload: WorkloadType) -> Result<()> {
        let value = if workload == WorkloadType::Efficient { "Efficient" } else { "Default" };
        let loaded = self.revive()?;
        let instance = loaded.instance(None)?;
        let _turn = loaded.take_turn();
        let outcome = instance.engine.set_dynamic_option(c"ep.dynamic.workload_type", value);
        outcome.blame(ErrorKind::Provider, "cannot set the workload type")
    }

    /// Frees the model once the runs that have started are over. Runs that still wait fail.
    pub fn close(&self) {
        if let Some(loaded) = self.loaded.swap(None) {
            loaded.close();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.loaded.load().is_none()
    }

    #[inline]
    fn open(&self) -> Result<Arc<Loaded>> {
        match self.loaded.load_full() {
            Some(loaded) => Ok(loaded),
            None => fail!(Closed, "the session is closed"),
        }
    }

    /// Gives this process the inherited session where that is safe, or else a new one, which is yet to be loaded.
    #[cold]
    fn revive(&self) -> Result<Arc<Loaded>> {
        let _one_at_a_time = lock(self.reviving.get());
        let inherited = self.open()?;
        if inherited.is_ours() || inherited.adopt() {
            return Ok(inherited);
        }
        self.loaded.compare_and_swap(&inherited, Some(Arc::new(inherited.for_a_child(&self.options)?)));
        self.open()
    }
}
