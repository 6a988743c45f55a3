//! The Python classes: convert, call the core, map errors.

mod arrays;
mod engine;
mod errors;
mod inputs;
mod interpreter;
mod options;
mod outputs;
mod run;
mod run_options;
mod session;

use pyo3::prelude::*;

/// An attribute of a Python module, imported on first use. It takes no lock, so a fork cannot leave one held.
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: std::sync::OnceLock<Py<PyAny>> = std::sync::OnceLock::new();
        match FOUND.get() {
            Some(found) => Ok(found.bind($py)),
            None => $py
                .import($module)
                .and_then(|module| module.getattr($name))
                .map(|found| FOUND.get_or_init(|| found.unbind()).bind($py)),
        }
    }};
}
pub(crate) use imported;

// Instant runs and the exit guard both lean on the GIL.
#[pymodule(gil_used = true)]
mod _corten {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        engine::{engine_info, init},
        options::check_options,
        run::Mailbox,
        run_options::PyRunOptions,
        session::PySession,
    };

    #[pymodule_init]
    fn set_up(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        // Imports numpy now, so that a missing one is an ImportError here and not a panic later.
        module.py().import("numpy")?;
        super::arrays::dtype(module.py(), crate::Element::Float32)?;
        super::interpreter::watch_exit(module.py())
    }
}
