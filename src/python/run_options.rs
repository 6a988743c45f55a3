use pyo3::{prelude::*, types::PyDict};

use super::{
    imported,
    options::{Setting, read},
};
use crate::{RunOptions, engine::LogLevel, run::RunSettings};

/// Settings for any number of runs, and a switch that terminates them all from any thread.
#[pyclass(frozen, name = "RunOptions", module = "corten")]
pub struct PyRunOptions(pub RunOptions);

impl PyRunOptions {
    fn change(&self, edit: impl FnOnce(&mut RunSettings) -> PyResult<()>) -> PyResult<()> {
        let mut settings = RunSettings::clone(&self.0.settings());
        edit(&mut settings).map(|()| self.0.set(settings))
    }
}

#[pymethods]
impl PyRunOptions {
    #[new]
    #[pyo3(signature = (**settings), text_signature = "(*, tag='', log_level=None, config_entries=None, adapters=None)")]
    fn new(settings: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = RunOptions::default();
        options.set(super::options::run_settings(settings)?);
        Ok(Self(options))
    }

    /// Stop every run that has these options at its next node, and refuse new ones until `unterminate`.
    fn terminate(&self) {
        self.0.terminate();
    }

    /// Let runs with these options start again.
    fn unterminate(&self) {
        self.0.unterminate();
    }

    /// Whether `terminate` is in force.
    #[getter]
    fn terminated(&self) -> bool {
        self.0.is_terminated()
    }

    /// Marks the log records of these runs.
    #[getter]
    fn tag(&self) -> String {
        self.0.settings().tag.clone()
    }

    #[setter]
    fn set_tag(&self, tag: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(|settings| read("tag", tag).map(|tag| settings.tag = tag))
    }

    /// The least severe engine record that these runs log; `None` follows the session.
    #[getter]
    fn log_level(&self) -> Option<&'static str> {
        self.0.settings().log_level.map(LogLevel::name)
    }

    #[setter]
    fn set_log_level(&self, level: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(|settings| read("log_level", level).map(|level| settings.log_level = level))
    }

    /// The engine's run config keys. Assign a new mapping to change them.
    #[getter]
    fn config_entries<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        imported!(py, "types", "MappingProxyType")?.call1((self.0.settings().config_entries.to_python(py)?,))
    }

    #[setter]
    fn set_config_entries(&self, entries: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(|settings| read("config_entries", entries).map(|entries| settings.config_entries = entries))
    }

    /// The LoRA adapters of these runs. Assign a new list to change them.
    #[getter]
    fn adapters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.settings().adapters.to_python(py)
    }

    #[setter]
    fn set_adapters(&self, adapters: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(|settings| read("adapters", adapters).map(|adapters| settings.adapters = adapters))
    }

    fn __repr__(&self) -> String {
        format!("<corten.RunOptions tag={:?}{}>", self.tag(), if self.terminated() { " terminated" } else { "" })
    }
}
