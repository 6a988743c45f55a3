//! The one mapping from the core's errors to exceptions, which `corten/_errors.py` defines.

use pyo3::{exceptions::PyException, prelude::*};

use crate::{Error, ErrorKind};

impl From<Error> for PyErr {
    #[cold]
    fn from(error: Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Input => "InputError",
            ErrorKind::Config => "ConfigError",
            ErrorKind::Model => "ModelError",
            ErrorKind::ModelNotFound => "ModelNotFound",
            ErrorKind::Provider => "ProviderError",
            ErrorKind::Download => "DownloadError",
            ErrorKind::Run => "RunError",
            ErrorKind::Terminated => "RunTerminated",
            ErrorKind::Timeout => "RunTimeout",
            ErrorKind::Overloaded => "Overloaded",
            ErrorKind::Closed => "Closed",
        };
        Python::attach(|py| {
            let make = || {
                let made = py.import("corten._errors")?.getattr(class)?.call1((error.message(),))?;
                error.engine_status().map_or(Ok(()), |status| made.setattr("_engine_status", status)).map(|()| made)
            };
            make().map_or_else(|failure| failure, PyErr::from_value)
        })
    }
}

/// Raises `error` from `cause`, unless the cause is something like Ctrl-C, which must pass as it is.
pub fn caused_by(py: Python<'_>, error: Error, cause: PyErr) -> PyErr {
    if !cause.is_instance_of::<PyException>(py) {
        return cause;
    }
    let raised = PyErr::from(error);
    raised.set_cause(py, Some(cause));
    raised
}

/// "a list", for saying what came.
pub fn a_type(object: &Bound<'_, PyAny>) -> String {
    if object.is_none() {
        return "None".into();
    }
    let name = object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string());
    format!("{} {name}", if name.starts_with(['a', 'e', 'i', 'o']) { "an" } else { "a" })
}
