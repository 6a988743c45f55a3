use pyo3::{prelude::*, types::PyDict};

use super::{imported, interpreter::enter};
use crate::engine::{self, Engine, MINIMUM_MINOR_VERSION, Settings};

fn start(py: Python<'_>, settings: Settings) -> PyResult<&'static Engine> {
    let fallbacks = imported!(py, "corten._library", "candidates")?.call1((MINIMUM_MINOR_VERSION,))?.extract()?;
    Ok(engine::init(Settings { fallbacks, ..settings })?)
}

/// The engine, started if need be from where Python packages keep it.
pub fn started(py: Python<'_>) -> PyResult<&'static Engine> {
    engine::running().map_or_else(|| start(py, Settings::default()), Ok)
}

/// Start the engine now, with process-wide settings. Optional: the first session starts it otherwise.
///
/// `engine` is the path of an ONNX Runtime library, and cannot change once one runs. `log_level` is the level of
/// sessions that set none.
#[pyfunction]
#[pyo3(signature = (**settings), text_signature = "(*, engine=None, log_level=None)")]
pub fn init(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
    enter(py, || start(py, super::options::engine_settings(settings)?).map(drop))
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
