//! From a model and options to the engine's session.

use std::{
    cell::Cell,
    path::Path,
    sync::{Arc, Once},
};

use corten_kernels::{Role, Setup, Target};

use super::{
    Instance, OptimizationLevel, Options, Place, Signature, checks,
    configure::{self, Entries},
    kernels,
    private::{PrivateCopy, rewrite},
    trim::Trimmer,
};
use crate::{
    Error, ErrorKind, Result,
    cache::{
        self, Scratch,
        optimized::{MODEL_FILE, PACKED_FILE, Slot, WEIGHTS_FILE},
    },
    capi::session::{EngineSession, ModelInput},
    engine::{self, Engine, LogLevel, log},
    error::Blame,
    model::{Model, zipmap::Unzipped},
    process::{self, exit},
    profile::FusedNodes,
    system,
};

/// The engine frees its copy of the weights that the kernels pack. For a model this large, that is worth handing back.
const LEAST_RELEASED: usize = 1 << 20;

/// One load of a model. `options` has its threads resolved.
pub(super) struct Loader<'a> {
    engine: &'static Engine,
    model: &'a Model,
    options: &'a Options,
    target: Option<Target>,
    /// What the signature must hide, once the model has been rewritten. A load from the cache does not do that.
    unzipped: Cell<Option<Option<Unzipped>>>,
}

/// The engine's session, with the providers that it uses and the nodes that run on corten's kernels.
pub(super) struct Opened {
    pub instance: Instance,
    pub providers: Vec<String>,
    pub fused: FusedNodes,
}

impl<'a> Loader<'a> {
    /// Calls `work` where no fork or exit can cut across it.
    pub fn with<T>(model: &'a Model, options: &'a Options, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let engine = engine::started()?;
        let _turn = options.device_turn();
        let _no_fork = process::hold_off_fork();
        let _inside = exit::enter_engine()?;
        model.verify()?;
        checks::check(model, options)?;
        work(&Self { engine, model, options, target: kernels::target(model, options)?, unzipped: Cell::new(None) })
    }

    pub fn load(&self) -> Result<(Opened, Signature)> {
        let name = self.model.name();
        let uncached = || {
            let setup = self.setup(self.options, Role::Run);
            self.open_plain(self.options, Vec::new(), setup.as_ref()).or_else(|error| {
                // Some things the engine cannot do with fused nodes, such as the saving that `customize` may ask for.
                if !setup.is_some_and(|setup| setup.has_claimed()) || error.is_shortage() {
                    return Err(error);
                }
                let opened = self.open_plain(self.options, Vec::new(), None)?;
                log::record(LogLevel::Warning, format!("{name} is loaded without corten's kernels: {error}"));
                Ok(opened)
            })
        };
        let opened = match self.cache_root() {
            Some(root) => self.open_cached(root, self.options).or_else(|error| {
                let opened = uncached()?;
                log::record(LogLevel::Warning, format!("{name} is loaded without the cache: {error}"));
                Ok(opened)
            }),
            None => uncached(),
        }?;
        static GUARDED: Once = Once::new();
        GUARDED.call_once(exit::guard);
        let signature = Signature::read(
            &opened.instance.engine,
            self.unzipped.take().map_or_else(|| rewrite(self.model, self.options).map(|it| it.1), Ok)?,
        )?;
        Ok((opened, signature))
    }

    /// Gives a session of one thread. If it can share its weights only with a new session of these options, and
    /// `must_share` says that it should, this gives that one too.
    pub fn load_twin(&self, must_share: bool) -> Result<(Instance, Option<Instance>)> {
        let narrow = &Options { intra_threads: 1, ..self.options.clone() };
        if let Some(Ok(opened)) = self.cache_root().map(|root| self.open_cached(root, narrow)) {
            return Ok((opened.instance, None));
        } else if !must_share || !self.can_save() {
            return Ok((self.open_plain(narrow, Vec::new(), self.setup(narrow, Role::Run).as_ref())?.instance, None));
        }
        let saved = Scratch::fill(|folder| self.save(folder).map_err(std::io::Error::other));
        let (scratch, ()) = saved.blame(ErrorKind::Model, "cannot write the weights to share")?;
        let open = |options| self.open_saved(scratch.path(), options).map(|opened| opened.instance);
        Ok((open(narrow)?, Some(open(self.options)?)))
    }

    fn setup(&self, options: &Options, role: Role) -> Option<Arc<Setup>> {
        self.target.map(|target| Setup::new(target, options.intra_threads, role))
    }

    /// Whether the optimized model is all that the session needs, and depends on nothing that a key cannot hold.
    fn can_save(&self) -> bool {
        let options = self.options;
        let has_tensors =
            options.external_data.iter().any(|(_, given)| matches!(given, crate::model::External::Tensor(_)));
        options.is_cpu_only()
            && !self.model.is_ort_format()
            && options.initializers.is_empty()
            && !has_tensors
            && options.customize.is_none()
            && options.optimized_model_path.is_none()
    }

    fn cache_root(&self) -> Option<std::path::PathBuf> {
        match &self.options.cache {
            Place::On if self.can_save() => Some(cache::root()),
            Place::At(folder) if self.can_save() => Some(folder.clone()),
            _ => None,
        }
    }

    fn open_cached(&self, root: std::path::PathBuf, options: &Options) -> Result<Opened> {
        let Options {
            optimization_level,
            parallel_execution,
            dimension_overrides,
            deterministic_compute,
            config_entries,
            ..
        } = options;
        let library = |path| crate::model::file::Stamp::take(path).ok();
        let libraries: Vec<_> = options.operator_libraries.iter().map(|path| (path, library(path))).collect();
        let engine =
            (env!("CARGO_PKG_VERSION"), &self.engine.version, self.engine.build_info(), system::cpu_features());
        let chosen = (
            optimization_level,
            parallel_execution,
            dimension_overrides,
            deterministic_compute,
            config_entries,
            libraries,
        );
        let kernels = self.target.filter(|_| self.engine.kernels().is_some()).map(|it| (it, corten_kernels::BUILD));
        let slot = Slot::of(root, self.model, &format!("{engine:?} {chosen:?} {kernels:?}"))?;
        if let Some(Ok(opened)) = slot.find().map(|folder| self.open_saved(folder, options)) {
            return Ok(opened);
        }
        self.open_saved(slot.fill(|folder| self.save(folder))?, options).inspect_err(|_| slot.discard())
    }

    /// Writes the optimized model into `folder`, with its weights prepacked and in a file of their own.
    fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(MODEL_FILE);
        let entries = vec![
            ("session.optimized_model_external_initializers_file_name", WEIGHTS_FILE.into()),
            ("session.optimized_model_external_initializers_min_size_in_bytes", "1024".into()),
            ("session.save_external_prepacked_constant_initializers", "1".into()),
        ];
        // The engine warns that the result fits only this machine, which the key sees to.
        let (log_level, prepacked_weights) = (Some(LogLevel::Error), None);
        let quiet = Options { log_level, prepacked_weights, ..self.options.clone() };
        let reserver = self.setup(&quiet, Role::Reserve);
        self.open_plain(&Options { optimized_model_path: Some(path), ..quiet.clone() }, entries, reserver.as_ref())?;
        if let Some(packer) = reserver.filter(|it| it.has_claimed()).and(self.setup(&quiet, Role::Run)) {
            packer.record_packed();
            self.open_optimized(folder, &quiet, Some(&packer))?;
            packer.save_packed(&folder.join(PACKED_FILE)).blame(ErrorKind::Model, "cannot write the packed weights")?;
        }
        system::release_free_heap();
        Ok(())
    }

    fn open_saved(&self, folder: &Path, options: &Options) -> Result<Opened> {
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

    fn open_plain(&self, options: &Options, mut entries: Entries, setup: Option<&Arc<Setup>>) -> Result<Opened> {
        let (patch, unzipped) = rewrite(self.model, self.options)?;
        self.unzipped.set(Some(unzipped));
        let copy = PrivateCopy::new(self.model, self.options, patch)?;
        let directly = if self.model.directly { "1" } else { "0" };
        entries.push(("session.load_model_format", if self.model.is_ort_format() { "ORT" } else { "ONNX" }.into()));
        entries.push(("session.use_ort_model_bytes_directly", directly.into()));
        entries.push(("session.use_ort_model_bytes_for_initializers", directly.into()));
        if let Some(weights) = &copy.weights {
            entries.push((super::options::WEIGHTS_FOLDER_KEY, weights.path().to_string_lossy().into()));
            // SAFETY: these are private copies.
            setup.inspect(|setup| unsafe { setup.find_weights_in(weights.path()) });
        }
        let opened = self.open(copy.for_engine(), options, entries, setup);
        drop(copy);
        if setup.is_some_and(|setup| setup.has_claimed()) && self.model.size() > LEAST_RELEASED {
            system::release_free_heap();
        }
        self.model.verify().and(opened)
    }

    fn open(
        &self,
        input: ModelInput,
        options: &Options,
        entries: Entries,
        setup: Option<&Arc<Setup>>,
    ) -> Result<Opened> {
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
        let session = created.map_err(|status| {
            // The engine starts a provider only now, and has no code that says so.
            let text = status.text.to_lowercase();
            let names_it = |name: &&String| text.contains(name.to_lowercase().trim_end_matches("executionprovider"));
            match providers[..providers.len() - 1].iter().find(names_it) {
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
        let trimmer = options.memory_pool.then(|| Trimmer::new(&session)).flatten();
        let fused = setup.map(|setup| setup.take_fused()).unwrap_or_default();
        Ok(Opened { instance: Instance { trimmer, engine: session }, providers, fused })
    }
}
