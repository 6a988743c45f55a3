//! From a prepared model and options to one of the engine's sessions.

use std::{path::Path, sync::Arc};

use corten_kernels::{Role, Setup, Target};

use super::{
    Instance, OptimizationLevel, Options, compiled,
    configure::{self, Entries},
    private::{PrivateCopy, Rewrite},
    trim::Trimmer,
};
use crate::{
    Error, ErrorKind, Result,
    cache::optimized::{MODEL_FILE, PACKED_FILE, WEIGHTS_FILE},
    capi::session::{EngineSession, ModelInput},
    engine::{
        self, Engine, LogLevel, log,
        replay::{Capture, Replays},
    },
    error::Blame,
    model::{Model, external::WeightFile},
    profile::FusedNodes,
    system,
};

/// The engine frees its copy of the weights that the kernels pack. For a model this large, that is worth handing back.
const LEAST_RELEASED: usize = 1 << 20;

/// What a load starts from. The options that its methods take have their threads resolved.
pub(super) struct Loader<'a> {
    pub engine: &'static Engine,
    pub model: &'a Model,
    pub rewrite: &'a Rewrite,
    pub target: Option<Target>,
}

/// The engine's session, with the providers that it uses and the nodes that run on corten's kernels.
pub(super) struct Opened {
    pub instance: Instance,
    pub providers: Vec<String>,
    pub fused: FusedNodes,
}

impl Loader<'_> {
    pub fn setup(&self, options: &Options, role: Role) -> Option<Arc<Setup>> {
        self.target.map(|target| Setup::new(target, options.intra_threads, role))
    }

    /// Writes the optimized model into `folder`, with its weights prepacked and in a file of their own.
    pub fn save(&self, folder: &Path, options: &Options) -> Result<()> {
        let path = folder.join(MODEL_FILE);
        let entries = vec![
            ("session.optimized_model_external_initializers_file_name", WEIGHTS_FILE.into()),
            ("session.optimized_model_external_initializers_min_size_in_bytes", "1024".into()),
            ("session.save_external_prepacked_constant_initializers", "1".into()),
        ];
        // The engine warns that the result fits only this machine, which the key sees to.
        let (log_level, prepacked_weights) = (Some(LogLevel::Error), None);
        let quiet = Options { log_level, prepacked_weights, ..options.clone() };
        let reserver = self.setup(&quiet, Role::Reserve);
        self.open_copy(&Options { optimized_model_path: Some(path), ..quiet.clone() }, entries, reserver.as_ref())?;
        if let Some(packer) = reserver.filter(|it| it.has_claimed()).and(self.setup(&quiet, Role::Run)) {
            packer.record_packed();
            self.open_optimized(folder, &quiet, Some(&packer))?;
            packer.save_packed(&folder.join(PACKED_FILE)).blame(ErrorKind::Model, "cannot write the packed weights")?;
        }
        system::release_free_heap();
        Ok(())
    }

    pub fn open_saved(&self, folder: &Path, options: &Options) -> Result<Opened> {
        let packed = folder.join(PACKED_FILE);
        let setup = self.setup(options, Role::Run).filter(|_| packed.exists());
        if let Some(setup) = &setup {
            // SAFETY: the folder is private, and its files are written once, and only ever unlinked.
            unsafe { setup.use_packed(&packed) }.blame(ErrorKind::Model, "cannot map the packed weights")?;
        }
        self.open_optimized(folder, options, setup.as_ref())
    }

    fn open_optimized(&self, folder: &Path, options: &Options, setup: Option<&Arc<Setup>>) -> Result<Opened> {
        // SAFETY: the folder is private, and its files are written once, and only ever unlinked.
        setup.inspect(|setup| unsafe { setup.find_weights_in(folder) });
        let options =
            Options { optimization_level: OptimizationLevel::Disable, prepacked_weights: None, ..options.clone() };
        self.open(ModelInput::File(&folder.join(MODEL_FILE)), &options, Vec::new(), setup)
    }

    /// Optimizes the model and opens it. Also gives the private copies of its weight files.
    pub fn open_plain(&self, options: &Options, setup: Option<&Arc<Setup>>) -> Result<(Opened, Vec<WeightFile>)> {
        self.open_copy(options, Vec::new(), setup)
    }

    fn open_copy(
        &self,
        options: &Options,
        mut entries: Entries,
        setup: Option<&Arc<Setup>>,
    ) -> Result<(Opened, Vec<WeightFile>)> {
        let copy = PrivateCopy::new(self.model, self.rewrite, options)?;
        let directly = if self.model.directly { "1" } else { "0" };
        entries.push(("session.load_model_format", if self.model.is_ort_format() { "ORT" } else { "ONNX" }.into()));
        entries.push(("session.use_ort_model_bytes_directly", directly.into()));
        entries.push(("session.use_ort_model_bytes_for_initializers", directly.into()));
        entries.push((configure::DISABLED_PASSES_KEY, self.rewrite.flawed_passes.join(";")));
        if let Some(weights) = &copy.weights_folder {
            entries.push((super::options::WEIGHTS_FOLDER_KEY, weights.path().to_string_lossy().into()));
            // SAFETY: these are private copies.
            setup.inspect(|setup| unsafe { setup.find_weights_in(weights.path()) });
        }
        let opened = self.open(copy.for_engine(), options, entries, setup);
        let weight_files = copy.into_weight_files();
        if setup.is_some_and(|setup| setup.has_claimed()) && self.model.size() > LEAST_RELEASED {
            system::release_free_heap();
        }
        self.model.verify().and(opened).map(|opened| (opened, weight_files))
    }

    fn open(
        &self,
        input: ModelInput,
        options: &Options,
        entries: Entries,
        setup: Option<&Arc<Setup>>,
    ) -> Result<Opened> {
        let options = &compiled::with_own_files(self.model, options)?;
        let (builder, mut providers) = configure::builder(self.engine, options, entries, setup.is_some())?;
        if options.independent_thread_pool {
            engine::try_threads(
                options.intra_threads - 1 + if options.parallel_execution { options.inter_threads - 1 } else { 0 },
            )?;
        }
        let create = || EngineSession::create(&self.engine.environment, builder, input);
        let created = match setup {
            Some(setup) => setup.during(create),
            None => create(),
        };
        let mut session = created.map_err(|status| {
            // The engine starts a provider only now, and has no code that says so.
            let text = status.text.to_lowercase();
            let names_it = |name: &&String| text.contains(name.to_lowercase().trim_end_matches("executionprovider"));
            let others = &providers[..providers.len() - 1];
            match others.iter().find(names_it).or(others.first().filter(|_| text.contains("::createprovider"))) {
                Some(name) => {
                    Error::from_engine(ErrorKind::Provider, status).about(format_args!("cannot start {name}"))
                }
                None => Error::from_engine(ErrorKind::Model, status)
                    .about(format_args!("cannot load {}", self.model.name())),
            }
        })?;
        if !options.is_cpu_only()
            && !self.model.is_ort_format()
            && let Ok(assigned) = session.assigned_providers()
        {
            let cpu = engine::Provider::cpu().name;
            for idle in providers.extract_if(.., |name| *name != cpu && !assigned.contains(name)) {
                log::record(LogLevel::Warning, format!("{idle} runs no node of {}", self.model.name()));
            }
        }
        if let Some(capture) = Capture::asked_of(&options.providers, &options.config_entries) {
            let places = session.places().blame(ErrorKind::Provider, "cannot prepare for graph capture")?;
            session.replays = Some(Replays::new(capture, places).into());
        }
        let trimmer = options.memory_pool.then(|| Trimmer::new(&session, options.is_cpu_only())).flatten();
        let fused = setup.map(|setup| setup.take_fused()).unwrap_or_default();
        Ok(Opened { instance: Instance { crowd: None, trimmer, engine: session }, providers, fused })
    }
}
