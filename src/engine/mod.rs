//! The engine: one ONNX Runtime library per process, started once and never released.

mod cuda;
mod device;
mod kernels;
mod library;
pub mod log;
pub(crate) mod operators;
mod provider;
pub(crate) mod replay;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, RwLock},
    thread,
};

use arc_swap::ArcSwap;
pub(crate) use cuda::Streams;
pub(crate) use device::Turn;
pub use device::{Device, Hardware};
pub use library::MINIMUM_MINOR_VERSION;
pub use log::LogLevel;
use ort::environment::{Environment, GlobalThreadPoolOptions};
pub use provider::Provider;

use crate::{
    ErrorKind, Result,
    error::{Blame, fail},
    pool, process, system,
};

/// Process-wide settings, for [`init`].
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The engine library. Without one, `CORTEN_ENGINE` is next, and then `fallbacks`.
    pub engine: Option<PathBuf>,
    /// Libraries to try in order, each with a word for where it comes from.
    pub fallbacks: Vec<(PathBuf, String)>,
    /// A shared library that this crate is part of. The engine then finds the kernels there, and no file is written.
    pub kernels_library: Option<PathBuf>,
    /// The level of sessions that set none.
    pub log_level: Option<LogLevel>,
    /// The providers of sessions that name none.
    pub providers: Option<Vec<Provider>>,
    /// With either count, sessions share one pool of threads. 0 follows the cores that the process may use.
    pub intra_threads: Option<usize>,
    pub inter_threads: Option<usize>,
}

impl Settings {
    fn shared_threads(&self) -> Result<Option<(usize, usize)>> {
        if self.intra_threads.or(self.inter_threads).is_none() {
            return Ok(None);
        }
        let intra = thread_count("intra_threads", self.intra_threads.unwrap_or(0))?;
        Ok(Some((intra, thread_count("inter_threads", self.inter_threads.unwrap_or(1))?)))
    }
}

/// The number of threads that an option asks for.
pub(crate) fn thread_count(option: &str, given: usize) -> Result<usize> {
    // Beyond this a count is a slip, and starting the threads could take the process down.
    const MOST_THREADS: usize = 1024;
    match given {
        0 => Ok(process::allowed_cores()),
        1..=MOST_THREADS => Ok(given),
        _ => fail!(Config, "{option} can be at most {MOST_THREADS}, got {given}"),
    }
}

/// Fails unless `count` more threads can run at once. The engine hangs or crashes if one of its own cannot start.
pub(crate) fn try_threads(count: usize) -> Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let threads: Vec<_> =
            (0..count).map_while(|_| pool::thread().spawn_scoped(scope, || drop(gate.read())).ok()).collect();
        drop(closed);
        // Joined outright, since a scope ends before its threads have left the system's count.
        let started = threads.into_iter().filter_map(|thread| thread.join().ok()).count();
        if started < count {
            fail!(
                Config,
                "the system lets only {started} of {count} more threads start; lower intra_threads or inter_threads"
            );
        }
        Ok(())
    })
}

#[derive(Debug)]
pub struct Engine {
    pub path: PathBuf,
    pub version: String,
    /// What chose the library: `init`, `CORTEN_ENGINE`, or a fallback's word.
    pub origin: String,
    pub(crate) environment: Environment,
    default_providers: ArcSwap<Vec<Provider>>,
    shared_threads: Option<(usize, usize)>,
    /// The provider libraries, by name.
    libraries: Mutex<Vec<(String, PathBuf)>>,
    kernels_library: Option<PathBuf>,
    kernels: OnceLock<Option<Hardware>>,
    /// The generations of the processes that started the engine, and that first used a provider other than the CPU.
    started_in: u32,
    accelerators_used_in: OnceLock<u32>,
}

static ENGINE: OnceLock<Engine> = OnceLock::new();

impl Engine {
    pub fn build_info(&self) -> &'static str {
        ort::info()
    }

    pub(crate) fn minor_version(&self) -> u32 {
        library::minor(&self.version)
    }

    /// The providers of sessions that name none.
    pub fn default_providers(&self) -> Vec<Provider> {
        self.default_providers.load().to_vec()
    }

    /// The sizes of the shared pools, within and across operators. Their threads are gone in a forked child.
    pub fn shared_threads(&self) -> Option<(usize, usize)> {
        self.shared_threads.filter(|_| self.started_in == process::generation())
    }
}

/// The engine, if it has started.
pub fn running() -> Option<&'static Engine> {
    ENGINE.get()
}

/// The engine, started with default settings if need be.
#[inline]
pub fn started() -> Result<&'static Engine> {
    ENGINE.get().map_or_else(|| init(Settings::default()), Ok)
}

/// Starts the engine. Once it runs, only the log level and the providers can change.
pub fn init(settings: Settings) -> Result<&'static Engine> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _no_fork = process::hold_off_fork();
    let _one_at_a_time = process::lock(&STARTING);
    let engine = match ENGINE.get() {
        Some(engine) => engine,
        None => {
            let engine = start(&settings)?;
            ENGINE.get_or_init(|| engine)
        }
    };
    if let Some(wanted) = &settings.engine
        && wanted.canonicalize().ok() != engine.path.canonicalize().ok()
    {
        fail!(Config, "the engine already runs from {:?}; call init before anything else", engine.path);
    }
    if settings.shared_threads()?.is_some_and(|wanted| Some(wanted) != engine.shared_threads) {
        fail!(Config, "the shared thread pool is made when the engine starts; call init before anything else");
    }
    if let Some(providers) = settings.providers {
        providers.iter().try_for_each(|provider| engine.require(&provider.name))?;
        engine.default_providers.store(providers.into());
    }
    if let Some(level) = settings.log_level {
        engine.environment.set_log_level(level.into());
    }
    Ok(engine)
}

fn start(settings: &Settings) -> Result<Engine> {
    system::turn_telemetry_off();
    let shared_threads = settings.shared_threads()?;
    let (path, version, origin) = library::choose(settings)?;
    let subject = format!("cannot start the engine {path:?}");
    let mut builder = ort::init_from(&path).blame(ErrorKind::Provider, &subject)?;
    if let Some((intra, inter)) = shared_threads {
        try_threads(intra + inter - 2)?;
        // This pool can spin for the engine's long default or not at all, and the first burns a core on a live stream.
        let pool = GlobalThreadPoolOptions::default().with_intra_threads(intra);
        let pool = pool.and_then(|pool| pool.with_inter_threads(inter)?.with_spin_control(false));
        builder = builder.with_global_thread_pool(pool.blame(ErrorKind::Config, &subject)?);
    }
    let builder = builder.with_name("corten").with_telemetry(false).with_logger(Arc::new(log::from_engine));
    let environment = builder.build().blame(ErrorKind::Provider, &subject)?;
    environment.set_log_level(LogLevel::Warning.into());
    Ok(Engine {
        path,
        version,
        origin,
        environment,
        default_providers: ArcSwap::default(),
        shared_threads,
        libraries: Mutex::default(),
        kernels_library: settings.kernels_library.clone(),
        kernels: OnceLock::new(),
        started_in: process::generation(),
        accelerators_used_in: OnceLock::new(),
    })
}
