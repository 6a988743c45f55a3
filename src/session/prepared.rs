//! A model that has been read, checked, rewritten and keyed, once. Every engine session of it starts from here.

use std::{path::PathBuf, sync::Arc, thread};

use corten_kernels::{Role, Target};

use super::{
    Instance, OptimizationLevel, Options, Place, Signature, checks, kernels,
    key::settings,
    load::{Loader, Opened},
    pace::Gait,
    private::Rewrite,
};
use crate::{
    Error, Result,
    cache::{
        self,
        optimized::{HeldEntry, Slot},
    },
    engine::{self, LogLevel, log},
    model::{Model, pools::LeastSize},
    pool,
    process::{self, exit},
    system,
};

pub(crate) struct Prepared {
    /// As the user gave it, but for a large buffer, which has moved to the disk.
    given: Arc<Model>,
    /// The same in private copies, where a later load needs them.
    held: Arc<Model>,
    rewrite: Rewrite,
    target: Option<Target>,
    /// The level that was asked for, or the highest at which the model loads.
    level: OptimizationLevel,
    /// The optimized model, if the first session came from the cache.
    cached: Option<HeldEntry>,
    pub is_predictable: bool,
    pub gait: Gait,
}

impl Prepared {
    /// Prepares the model, and makes its first session. `options` has its threads resolved.
    pub(super) fn load(model: Model, options: &Options) -> Result<(Self, Opened, Signature)> {
        undisturbed(options, || {
            model.verify()?;
            checks::check(&model, options)?;
            let (rewrite, unzipped) = Rewrite::of(&model, options)?;
            let model = Arc::new(model);
            let mut prepared = Self {
                target: kernels::target(&model, options)?,
                level: options.optimization_level,
                is_predictable: model.is_predictable(),
                gait: Gait::of(&model),
                given: model.clone(),
                held: model,
                cached: None,
                rewrite,
            };
            let opened = prepared.open_and_hold(options)?;
            let signature = Signature::read(&opened.instance.engine, unzipped)?;
            Ok((prepared, opened, signature))
        })
    }

    /// Makes another session, with the arithmetic of the first. The user's files are not read.
    pub(super) fn load_again(&self, options: &Options) -> Result<Instance> {
        undisturbed(options, || {
            let (loader, options) = (self.loader()?, &Options { optimization_level: self.level, ..options.clone() });
            let opened = match &self.cached {
                Some(entry) => entry.with_folder(|folder| loader.open_saved(folder, options))?,
                None => loader.open_plain(options, loader.setup(options, Role::Run).as_ref())?.0,
            };
            Ok(opened.instance)
        })
    }

    pub fn least_sizes(&self) -> &[LeastSize] {
        &self.rewrite.least_sizes
    }

    /// The user's model, or the copy of it if its files have changed.
    pub(super) fn model(&self) -> Arc<Model> {
        if self.given.verify().is_ok() { self.given.clone() } else { self.held.clone() }
    }

    fn loader(&self) -> Result<Loader<'_>> {
        Ok(Loader { engine: engine::started()?, model: &self.held, rewrite: &self.rewrite, target: self.target })
    }

    /// Makes the first session, and meanwhile a copy of the model that no deploy can change.
    fn open_and_hold(&mut self, options: &Options) -> Result<Opened> {
        let (model, root) = (self.given.clone(), cache_root(&self.given, options));
        // A child has only the CPU.
        let may_reload = system::CAN_FORK && options.is_cpu_only();
        let is_large_file = model.is_large() && model.content.stamp().is_some();
        let copy_is_needed = |is_cached: bool| model.holds_idle_memory() || may_reload && !is_cached && is_large_file;
        let (opened, copy) = thread::scope(|scope| {
            let copier =
                copy_is_needed(root.is_some()).then(|| pool::thread().spawn_scoped(scope, || model.content.spilled()));
            let opened = self.open_first(options, root).or_else(|error| self.open_less_optimized(options, error));
            (opened, copier.and_then(|copier| copier.ok()?.join().ok()))
        });
        let opened = opened?;
        // The cache may have failed, or the thread.
        let copy_late = || copy_is_needed(self.cached.is_some()).then(|| model.content.spilled());
        if let Some(content) = copy.or_else(copy_late).flatten() {
            model.verify()?;
            self.held = Arc::new(self.held.with_content(content.clone()));
            if model.holds_idle_memory() {
                self.given = Arc::new(model.with_content(content));
            }
        }
        Ok(opened)
    }

    fn open_first(&mut self, options: &Options, cache_root: Option<PathBuf>) -> Result<Opened> {
        let Some(root) = cache_root else { return self.open_uncached(options) };
        self.open_cached(root, options).or_else(|error| {
            let opened = self.open_uncached(options)?;
            log::record(LogLevel::Warning, format!("{} is loaded without the cache: {error}", self.given.name()));
            Ok(opened)
        })
    }

    /// The last resort for a model that the engine's optimizer breaks. Gives `error` for one that is broken anyway.
    fn open_less_optimized(&mut self, options: &Options, error: Error) -> Result<Opened> {
        use OptimizationLevel::{Basic, Disable, Extended};
        let asked = options.optimization_level;
        if asked == Disable || error.engine_status().is_none() || error.is_shortage() {
            return Err(error);
        }
        let at = |optimization_level| Options { optimization_level, ..options.clone() };
        let trial = Options { log_level: Some(LogLevel::Fatal), optimized_model_path: None, ..at(Disable) };
        self.target = None;
        if self.loader()?.open_plain(&trial, None).is_ok() {
            for level in [Extended, Basic, Disable].into_iter().filter(|&level| (level as u8) < asked as u8) {
                let Ok(opened) = self.open_uncached(&at(level)) else { continue };
                let (name, lower) = (self.given.name(), level.name());
                log::record(LogLevel::Warning, format!("{name} is loaded at optimization level {lower:?}: {error}"));
                self.level = level;
                return Ok(opened);
            }
        }
        Err(error)
    }

    fn open_uncached(&mut self, options: &Options) -> Result<Opened> {
        let loader = self.loader()?;
        let setup = loader.setup(options, Role::Run);
        let (opened, weight_files) = loader.open_plain(options, setup.as_ref()).or_else(|error| {
            // Some things the engine cannot do with fused nodes, such as the saving that `customize` may ask for.
            if !setup.is_some_and(|setup| setup.has_claimed()) || error.is_shortage() {
                return Err(error);
            }
            let opened = loader.open_plain(options, None)?;
            let name = self.given.name();
            log::record(LogLevel::Warning, format!("{name} is loaded without corten's kernels: {error}"));
            Ok(opened)
        })?;
        self.target = self.target.filter(|_| !opened.fused.is_empty());
        if system::CAN_FORK && !weight_files.is_empty() {
            self.held = Arc::new(self.held.with_copies(weight_files));
        }
        Ok(opened)
    }

    fn open_cached(&mut self, root: PathBuf, options: &Options) -> Result<Opened> {
        let loader = self.loader()?;
        let slot = Slot::of(root, &self.given, &settings(&loader, options))?;
        let open = |folder| Ok((loader.open_saved(folder, options)?, slot.hold()?));
        let (opened, entry) = match slot.find().map(open) {
            Some(Ok(found)) => found,
            _ => open(slot.fill(|folder| loader.save(folder, options))?).inspect_err(|_| slot.discard())?,
        };
        self.cached = Some(entry);
        Ok(opened)
    }
}

/// Calls `load` where no fork or exit can cut across it.
fn undisturbed<T>(options: &Options, load: impl FnOnce() -> Result<T>) -> Result<T> {
    let _turn = options.device_turn();
    let _no_fork = process::hold_off_fork();
    let _inside = exit::enter_engine()?;
    system::prepare_for_exceptions();
    let loaded = load()?;
    static GUARDED: std::sync::Once = std::sync::Once::new();
    GUARDED.call_once(exit::guard);
    Ok(loaded)
}

/// Where the optimized model goes, if it is all that the session needs and depends on nothing that a key cannot hold.
fn cache_root(model: &Model, options: &Options) -> Option<PathBuf> {
    let can_save = options.is_cpu_only()
        && !model.is_ort_format()
        && options.given_weights().is_empty()
        && options.customize.is_none()
        && options.optimized_model_path.is_none();
    match &options.cache {
        Place::On if can_save => Some(cache::root()),
        Place::At(folder) if can_save => Some(folder.clone()),
        _ => None,
    }
}
