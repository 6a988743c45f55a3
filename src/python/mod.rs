//! The Python classes: convert, call the core, map errors.

mod arrays;
mod batch;
mod binding;
mod dlpack;
mod editable;
mod engine;
mod errors;
mod first_use;
mod inputs;
mod inspection;
mod interpreter;
mod listed;
mod options;
mod outputs;
mod records;
mod run;
mod run_options;
mod session;
mod source;
mod tensor;

use pyo3::prelude::*;

/// An attribute of a Python module, imported on first use. It takes no lock, so a fork cannot leave one held.
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: std::sync::OnceLock<Py<PyAny>> = std::sync::OnceLock::new();
        match FOUND.get() {
            Some(found) => Ok(found.bind($py)),
            None => $crate::python::import($py, $module)
                .and_then(|module| module.getattr($name))
                .map(|found| FOUND.get_or_init(|| found.unbind()).bind($py)),
        }
    }};
}
pub(crate) use imported;

/// PyO3's `intern!` gives up the GIL with its lock held, and a fork just then leaves the child waiting for ever.
macro_rules! interned {
    ($py:expr, $text:literal) => {{
        static MADE: std::sync::OnceLock<Py<pyo3::types::PyString>> = std::sync::OnceLock::new();
        MADE.get_or_init(|| pyo3::types::PyString::intern($py, $text).unbind()).bind($py)
    }};
}
pub(crate) use interned;

/// A `pathlib.Path`. PyO3's own conversion has such a lock too.
fn path<'py>(py: Python<'py>, path: &std::path::Path) -> PyResult<Bound<'py, PyAny>> {
    imported!(py, "pathlib", "Path")?.call1((path.as_os_str(),))
}

#[cold]
fn import<'py>(py: Python<'py>, module: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("corten._imports")?.call_method1("load", (module,))
}

// Instant runs and the exit guard both lean on the GIL.
#[pymodule(gil_used = true)]
mod _corten {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        arrays::{onnx_dtype, onnx_type},
        batch::{PyBatcher, PyStream},
        binding::PyBinding,
        editable::PyEditable,
        engine::{
            allowed_cores, available_providers, devices, engine_info, init, kernel_level, register_provider_library,
            tiny_model,
        },
        inspection::{Inspection, inspect},
        listed::{CompatSession, SortedCaller},
        options::{PyAdapter, PyPrepackedWeights, check_options},
        run::Mailbox,
        run_options::PyRunOptions,
        session::PySession,
        source::{cache_entries, fetch, model_bytes},
        tensor::{PyAllocator, PyTensor, array_from_dlpack},
    };

    #[pymodule_init]
    fn set_up(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        super::first_use::of_python(module)?;
        super::interpreter::watch_exit(module.py())
    }
}
