//! The engine: one ONNX Runtime library per process, started once and never released.

mod library;
pub mod log;
mod provider;

use std::{
    env,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

pub use library::MINIMUM_MINOR_VERSION;
pub use log::LogLevel;
use ort::environment::Environment;
pub use provider::Provider;
pub(crate) use provider::add_providers;

use crate::{
    ErrorKind, Result,
    error::{Blame, fail},
    process,
};

/// Process-wide settings, for [`init`].
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The engine library. Without one, `CORTEN_ENGINE` is next, and then `fallbacks`.
    pub engine: Option<PathBuf>,
    /// Libraries to try in order, each with a word for where it comes from.
    pub fallbacks: Vec<(PathBuf, String)>,
    /// The level of sessions that set none.
    pub log_level: Option<LogLevel>,
}

#[derive(Debug)]
pub struct Engine {
    pub path: PathBuf,
    pub version: String,
    /// What chose the library: `init`, `CORTEN_ENGINE`, or a fallback's word.
    pub origin: String,
    pub(crate) environment: Arc<Environment>,
}

static ENGINE: OnceLock<Engine> = OnceLock::new();

impl Engine {
    pub fn build_info(&self) -> &'static str {
        ort::info()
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

/// Starts the engine. Once it runs, only the log level can change.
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
    if let Some(level) = settings.log_level {
        engine.environment.set_log_level(level.into());
    }
    Ok(engine)
}

fn start(settings: &Settings) -> Result<Engine> {
    const TELEMETRY_OFF: &str = "ORT_DISABLE_TELEMETRY";
    if env::var_os(TELEMETRY_OFF).is_none_or(|value| value != "1") {
        // SAFETY: the engine has no other switch that works before it starts. Rust's readers take the same lock, and
        // the Python package sets this at import, so only a C thread of a Rust program could race with it.
        unsafe { env::set_var(TELEMETRY_OFF, "1") };
    }
    let (path, version, origin) = library::choose(settings)?;
    let subject = format!("cannot start the engine {path:?}");
    let builder = ort::init_from(&path).blame(ErrorKind::Provider, &subject)?;
    builder.with_name("corten").with_telemetry(false).with_logger(Arc::new(log::from_engine)).commit();
    let environment = Environment::current().blame(ErrorKind::Provider, &subject)?;
    environment.set_log_level(LogLevel::Warning.into());
    Ok(Engine { path, version, origin, environment })
}
