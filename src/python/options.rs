//! Keyword options, to and from the core's structs.

use std::path::PathBuf;

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyDict, PyList, PyMapping, PyString, PyTuple},
};

use super::errors::a_type;
use crate::{
    Options,
    engine::{LogLevel, Provider, Settings},
    error::fail,
    run::RunSettings,
    session::{OptimizationLevel, WorkloadType},
    words::suggestion,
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
    match (T::from_python(name, value)?, value.extract::<f64>()) {
        (Some(setting), _) => Ok(setting),
        (None, Ok(_)) => fail!(Config, "{name} must be {}, got {value}", T::WANTED),
        (None, Err(_)) => fail!(Config, "{name} must be {}, got {}", T::WANTED, a_type(value)),
    }
}

/// Defines the reading of a struct from keywords, where `None` leaves the default, and its writing as a dict.
macro_rules! keywords {
    ($struct:ty, $read:ident, $($write:ident)?, [$($field:ident),+ $(,)?]) => {
        pub fn $read(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<$struct> {
            let mut settings = <$struct>::default();
            for (name, value) in keywords.into_iter().flat_map(|keywords| keywords.items()).map(pair).collect::<PyResult<Vec<_>>>()? {
                match name.as_str() {
                    $(stringify!($field) if value.is_none() => {})+
                    $(stringify!($field) => settings.$field = read(&name, &value)?,)+
                    _ => fail!(Config, "there is no option {name:?}; {}", suggestion(&name, [$(stringify!($field)),+])),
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
        intra_threads,
        inter_threads,
        parallel_execution,
        providers,
        memory_pool,
        memory_pattern,
        max_queue,
        max_queue_bytes,
        dimension_overrides,
        deterministic_compute,
        optimized_model_path,
        log_level,
        config_entries,
    ]
);
keywords!(RunSettings, run_settings, , [tag, log_level, config_entries]);
keywords!(Settings, engine_settings, , [engine, log_level]);

/// Gives session options in their plain form, or raises `ConfigError`.
#[pyfunction]
pub fn check_options<'py>(options: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let checked = session_options(Some(options))?;
    checked.validate()?;
    session_keywords(options.py(), &checked)
}

fn pair(item: Bound<'_, PyAny>) -> PyResult<(String, Bound<'_, PyAny>)> {
    let (key, value): (Bound<'_, PyAny>, _) = item.extract()?;
    Ok((read("a key", &key)?, value))
}

macro_rules! setting {
    ($type:ty, $wanted:literal, |$name:pat_param, $value:ident| $from:expr, |$this:ident, $py:ident| $to:expr) => {
        impl Setting for $type {
            const WANTED: &str = $wanted;

            fn from_python($name: &str, $value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
                Ok($from)
            }

            fn to_python<'py>(&self, $py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                let $this = self;
                $to.into_bound_py_any($py)
            }
        }
    };
    ($($choice:ty),+) => {$(
        setting!($choice, "a name", |name, value| {
            String::from_python(name, value)?.map(|text| text.to_lowercase().parse()).transpose()?
        }, |this, py| this.name());
    )+};
}

setting!(OptimizationLevel, LogLevel, WorkloadType);
setting!(bool, "True or False", |_, value| value.extract().ok(), |this, py| this);
setting!(PathBuf, "a path", |_, value| value.extract().ok(), |this, py| this.as_os_str());
setting!(
    usize,
    "a whole number, 0 or more",
    |_, value| value
        .extract::<i64>()
        .ok()
        .filter(|_| !value.is_instance_of::<PyBool>())
        .and_then(|n| n.try_into().ok()),
    |this, py| this
);
setting!(
    String,
    "a str with no NUL in it",
    |_, value| value.extract::<String>().ok().filter(|text| !text.contains('\0')),
    |this, py| this
);
setting!(Vec<(String, usize)>, "a mapping of names to sizes", |name, value| entries(name, value, read)?, |this, py| {
    PyDict::from_sequence(&this.into_pyobject(py)?)?
});
setting!(
    Vec<(String, String)>,
    "a mapping of keys to values",
    |name, value| entries(name, value, engine_text)?,
    |this, py| PyDict::from_sequence(&this.into_pyobject(py)?)?
);
setting!(
    Vec<Provider>,
    "a list of names or of (name, options) pairs",
    |_, value| {
        let is_one_pair = value.is_instance_of::<PyTuple>()
            && value.get_item(1).is_ok_and(|second| second.cast::<PyMapping>().is_ok());
        if value.is_instance_of::<PyString>() || is_one_pair {
            Some(vec![provider(value)?])
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            Some(value.try_iter()?.map(|item| provider(&item?)).collect::<PyResult<_>>()?)
        } else {
            None
        }
    },
    |this, py| this
        .iter()
        .map(|provider| match provider.options.is_empty() {
            true => provider.name.to_python(py),
            false => (&provider.name, provider.options.to_python(py)?).into_bound_py_any(py),
        })
        .collect::<PyResult<Vec<_>>>()?
);

impl<T: Setting> Setting for Option<T> {
    const WANTED: &str = T::WANTED;

    fn from_python(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        if value.is_none() { Ok(Some(None)) } else { Ok(T::from_python(name, value)?.map(Some)) }
    }

    fn to_python<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.as_ref().map_or_else(|| Ok(py.None().into_bound(py)), |setting| setting.to_python(py))
    }
}

fn entries<T>(
    name: &str,
    mapping: &Bound<'_, PyAny>,
    read_value: impl Fn(&str, &Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Option<Vec<(String, T)>>> {
    let Ok(mapping) = mapping.cast::<PyMapping>() else { return Ok(None) };
    let entry = |item| {
        let (key, value) = pair(item)?;
        let value = read_value(&format!("{name}[{key:?}]"), &value)?;
        Ok((key, value))
    };
    mapping.items()?.iter().map(entry).collect::<PyResult<_>>().map(Some)
}

/// The engine takes every value as text, with "1" and "0" for true and false.
fn engine_text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    if let Ok(flag) = value.extract::<bool>() {
        Ok(u8::from(flag).to_string())
    } else if value.extract::<f64>().is_ok() || value.hasattr("__fspath__")? {
        read(name, value.str()?.as_any())
    } else {
        read(name, value)
    }
}

fn provider(item: &Bound<'_, PyAny>) -> PyResult<Provider> {
    let (name, options) = match item.extract::<[Bound<'_, PyAny>; 2]>() {
        Ok([name, options]) if !item.is_instance_of::<PyString>() => (name, read("a provider's options", &options)?),
        _ => (item.clone(), None),
    };
    Ok(Provider::new(&read::<String>("a provider", &name)?, Option::unwrap_or_default(options))?)
}
