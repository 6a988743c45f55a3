use std::path::PathBuf;

use pyo3::{prelude::*, types::PyDict};

use super::{
    imported,
    interpreter::{detach, enter},
    options::{dict, engine_settings, read},
};
use crate::engine::{self, Device, Engine, MINIMUM_MINOR_VERSION, Provider, Settings};

fn start(py: Python<'_>, settings: Settings) -> PyResult<&'static Engine> {
    super::first_use::import_numpy(py)?;
    let fallbacks = imported!(py, "corten._library", "candidates")?.call1((MINIMUM_MINOR_VERSION,))?.extract()?;
    let kernels_library = Some(imported!(py, "corten._corten", "__file__")?.extract()?);
    Ok(engine::init(Settings { fallbacks, kernels_library, ..settings })?)
}

/// The engine, started if need be from where Python packages keep it.
pub fn started(py: Python<'_>) -> PyResult<&'static Engine> {
    engine::running().map_or_else(|| start(py, Settings::default()), Ok)
}

/// Loads what these providers need from the installed packages.
pub fn prepare(py: Python<'_>, providers: &[Provider]) -> PyResult<&'static Engine> {
    let engine = started(py)?;
    let names = Vec::from_iter(providers.iter().filter(|it| !it.is_cpu()).map(|it| &it.name));
    if !names.is_empty() {
        imported!(py, "corten._plugins", "prepare")?.call1((names,))?;
    }
    Ok(engine)
}

/// The device of a name such as `"cuda:0"`; `None` is the host.
pub fn device(py: Python<'_>, name: &str) -> PyResult<Option<&'static Device>> {
    let Some((provider, _)) = Device::parse(name)? else { return Ok(None) };
    imported!(py, "corten._plugins", "prepare_device")?.call1((&provider.name, started(py)?.path.as_os_str()))?;
    Ok(detach(py, || Device::find(name))?)
}

/// Start the engine now, with process-wide settings. Optional: the first session starts it otherwise.
///
/// `engine` is the path of an ONNX Runtime library. `log_level` and `providers` are those of sessions that set none.
/// With `intra_threads` or `inter_threads`, sessions share one thread pool. The library and the pool cannot change
/// once the engine runs.
#[pyfunction]
#[pyo3(
    signature = (**settings),
    text_signature = "(*, engine=None, log_level=None, providers=None, intra_threads=None, inter_threads=None)"
)]
pub fn init(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
    enter(py, || {
        let settings = engine_settings(settings)?;
        start(py, Settings { providers: None, ..settings.clone() })?;
        prepare(py, settings.providers.as_deref().unwrap_or_default())?;
        Ok(detach(py, || engine::init(settings)).map(drop)?)
    })
}

/// Say which engine library runs, starting it if need be.
#[pyfunction]
pub fn engine_info(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    enter(py, || {
        let engine = started(py)?;
        let providers = engine.available_providers()?;
        let fields = (&engine.version, engine.path.as_os_str(), &engine.origin, engine.build_info(), providers);
        imported!(py, "corten._records", "EngineInfo")?.call1(fields)
    })
}

/// List the providers of the engine and of the installed plugin packages. One may still lack its driver.
///
/// This does not initialize CUDA, so it is safe before a fork.
#[pyfunction]
pub fn available_providers(py: Python<'_>) -> PyResult<Vec<String>> {
    enter(py, || imported!(py, "corten._plugins", "available")?.call0()?.extract())
}

/// List the hardware that each provider finds. This initializes CUDA, which a forked child then cannot use.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    enter(py, || {
        let record = |hardware: &engine::Hardware| {
            let fields = (
                hardware.device_name(),
                &hardware.provider,
                hardware.kind,
                &hardware.vendor,
                dict(py, &hardware.metadata)?,
            );
            imported!(py, "corten._records", "DeviceInfo")?.call1(fields)
        };
        let engine = started(py)?;
        imported!(py, "corten._plugins", "prepare_all")?.call1((engine.path.as_os_str(),))?;
        engine.hardware()?.iter().map(record).collect()
    })
}

/// Load a plugin provider's library, for the rest of the process. Installed plugin packages need no such call.
#[pyfunction]
pub fn register_provider_library(name: &Bound<'_, PyAny>, path: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = name.py();
    enter(py, || {
        let (name, path, engine) = (read::<String>("name", name)?, read::<PathBuf>("path", path)?, started(py)?);
        Ok(detach(py, || engine.register_provider_library(&name, &path))?)
    })
}

/// The cores that this process may keep busy.
#[pyfunction]
pub fn allowed_cores() -> usize {
    crate::process::allowed_cores()
}

/// A model of one `Relu`, to try a provider on.
#[pyfunction]
pub fn tiny_model() -> Vec<u8> {
    crate::model::fresh::one_node("Relu", true, Vec::new())
}

/// The instruction set of corten's kernels, or `None` if the engine runs everything.
#[pyfunction]
pub fn kernel_level() -> PyResult<Option<&'static str>> {
    Ok(crate::session::kernel_level()?)
}
