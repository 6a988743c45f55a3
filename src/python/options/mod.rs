//! Keyword options, to and from the core's structs.

mod objects;
mod plain;

pub use objects::{PyAdapter, PyPrepackedWeights};
use plain::pair;
pub use plain::{dict, entries};
use pyo3::{prelude::*, types::PyDict};

use super::errors::a_type;
use crate::{
    BatchOptions, Options, download::Request, engine::Settings, error::fail, run::RunSettings, words::suggestion,
};

/// The value of an option.
pub trait Setting: Sized {
    /// The end of "must be".
    const WANTED: &str;

    /// Gives `None` for a value of the wrong type.
    fn from_python(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Self>>;

    fn to_python<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>>;
}

pub fn read<T: Setting>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    match T::from_python(name, value)? {
        Some(setting) => Ok(setting),
        None if value.extract::<f64>().is_ok() => fail!(Config, "{name} must be {}, got {value}", T::WANTED),
        None => fail!(Config, "{name} must be {}, got {}", T::WANTED, a_type(value)),
    }
}

/// Defines the reading of a struct from keywords, where `None` leaves the default, and its writing as a dict.
macro_rules! keywords {
    ($struct:ty, $read:ident, $($write:ident)?, [$($field:ident),+ $(,)?] $(, $read_by_the_caller:ident)?) => {
        pub fn $read(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<$struct> {
            let mut settings = <$struct>::default();
            for (name, value) in keywords.into_iter().flat_map(|keywords| keywords.items()).map(pair).collect::<PyResult<Vec<_>>>()? {
                match name.as_str() {
                    $(stringify!($field) if value.is_none() => {})+
                    $(stringify!($field) => settings.$field = read(&name, &value)?,)+
                    $(stringify!($read_by_the_caller) => {})?
                    _ => {
                        let known = [$(stringify!($field),)+ $(stringify!($read_by_the_caller))?];
                        fail!(Config, "there is no option {name:?}; {}", suggestion(&name, known))
                    }
                }
            }
            Ok(settings)
        }
        keywords!(@write $struct, $($write)?, [$($field),+]);
    };
    (@write $struct:ty, , [$($field:ident),+]) => {};
    (@write $struct:ty, $write:ident, [$($field:ident),+]) => {
        pub fn $write<'py>(py: Python<'py>, settings: &$struct) -> PyResult<Bound<'py, PyDict>> {
            let keywords = PyDict::new(py);
            $(keywords.set_item(stringify!($field), settings.$field.to_python(py)?)?;)+
            Ok(keywords)
        }
    };
}

keywords!(
    Options,
    session_options,
    session_keywords,
    [
        optimization_level,
        precision,
        kernels,
        intra_threads,
        inter_threads,
        parallel_execution,
        independent_thread_pool,
        providers,
        memory_pool,
        memory_pattern,
        allocator,
        max_queue,
        max_queue_bytes,
        profiling,
        dimension_overrides,
        initializers,
        external_data,
        prepacked_weights,
        operator_libraries,
        deterministic_compute,
        optimized_model_path,
        log_level,
        config_entries,
        cache,
    ]
);
keywords!(RunSettings, run_settings, , [tag, log_level, config_entries, adapters]);
keywords!(Settings, engine_settings, , [engine, log_level, providers, intra_threads, inter_threads]);
keywords!(Request, download_request, , [sha256, headers, timeout, refresh, max_bytes]);
keywords!(BatchOptions, batch_options, , [max_batch_size, max_delay, max_queue, max_queue_bytes, trim, axes, state, verify], pad);

/// Gives session options in their plain form, or raises `ConfigError`.
#[pyfunction]
pub fn check_options<'py>(options: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let checked = session_options(Some(options))?;
    checked.validate()?;
    session_keywords(options.py(), &checked)
}
