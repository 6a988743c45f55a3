//! Options whose values are plain data.

use std::{path::PathBuf, time::Duration};

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyDict, PyList, PyMapping, PyString, PyTuple},
};

use super::{Setting, read};
use crate::{
    Element,
    batch::Trim,
    engine::{LogLevel, Provider},
    python::arrays,
    session::{Kernels, OptimizationLevel, Place, Precision, WorkloadType},
    value::Dim,
};

pub fn pair(item: Bound<'_, PyAny>) -> PyResult<(String, Bound<'_, PyAny>)> {
    let (key, value): (Bound<'_, PyAny>, _) = item.extract()?;
    Ok((read("a key", &key)?, value))
}

macro_rules! setting {
    ($type:ty, $wanted:expr, |$name:pat_param, $value:ident| $from:expr, |$this:ident, $py:ident| $to:expr) => {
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
pub(super) use setting;

setting!(OptimizationLevel, Precision, Kernels, LogLevel, WorkloadType);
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
setting!(u64, usize::WANTED, |name, value| usize::from_python(name, value)?.map(|number| number as u64), |this, py| {
    this
});
setting!(
    isize,
    "a whole number",
    |_, value| value.extract().ok().filter(|_| !value.is_instance_of::<PyBool>()),
    |this, py| this
);
setting!(
    Duration,
    "a number of seconds, from 0 to a year",
    |_, value| value
        .extract()
        .ok()
        .filter(|seconds| *seconds <= 3.2e7)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    |this, py| this.as_secs_f64()
);
setting!(
    Place,
    "True, False or a path",
    |_, value| match value.extract::<bool>() {
        Ok(on) => Some(if on { Place::On } else { Place::Off }),
        Err(_) => value.extract().ok().map(Place::At),
    },
    |this, py| match this {
        Place::At(path) => path.to_python(py)?,
        _ => (*this == Place::On).to_python(py)?,
    }
);
setting!(Vec<PathBuf>, "a list of paths", |name, value| one_or_more(name, value)?, |this, py| {
    this.iter().map(|path| path.as_os_str()).collect::<Vec<_>>()
});
setting!(Vec<String>, "a list of names", |name, value| one_or_more(name, value)?, |this, py| this);
setting!(Element, "a dtype", |_, value| arrays::element_named(value), |this, py| this.name());
setting!(
    Vec<Dim>,
    "a list of sizes, names and None",
    |name, value| items(value, |dim| {
        Ok(match (dim.is_none(), dim.extract::<String>()) {
            (true, _) => Dim::Unknown,
            (_, Ok(name)) => Dim::Named(name),
            _ => Dim::Fixed(read(name, dim)?),
        })
    })?,
    |this, py| PyTuple::new(
        py,
        this.iter()
            .map(|dim| match dim {
                Dim::Fixed(size) => size.into_py_any(py),
                Dim::Named(name) => name.into_py_any(py),
                Dim::Unknown => Ok(py.None()),
            })
            .collect::<PyResult<Vec<_>>>()?
    )?
);
setting!(Vec<usize>, "a list of sizes", |name, value| items(value, |size| read(name, size))?, |this, py| PyTuple::new(
    py, this
)?);
setting!(
    Vec<(String, Vec<usize>)>,
    "a mapping of input names to shapes",
    |name, value| entries(name, value, read)?,
    |this, py| dict(py, this)?
);
setting!(
    Vec<(String, Option<isize>)>,
    "a mapping of names to axes",
    |name, value| entries(name, value, read)?,
    |this, py| dict(py, this)?
);
setting!(
    Vec<(String, Trim)>,
    "a mapping like {output: {axis: input}}",
    |name, value| entries(name, value, read)?,
    |this, py| dict(py, this)?
);
setting!(
    Trim,
    "a mapping of axes to input names",
    |name, value| match value.cast::<PyMapping>() {
        Ok(trim) => items(trim.items()?.as_any(), |item| Ok((
            read(name, &item.get_item(0)?)?,
            read(name, &item.get_item(1)?)?
        )))?,
        Err(_) => None,
    },
    |this, py| PyDict::from_sequence(&this.into_pyobject(py)?)?
);
setting!(
    String,
    "a str with no NUL in it",
    |_, value| value.extract::<String>().ok().filter(|text| !text.contains('\0')),
    |this, py| this
);
setting!(Vec<(String, usize)>, "a mapping of names to sizes", |name, value| entries(name, value, read)?, |this, py| {
    dict(py, this)?
});
setting!(
    Vec<(String, String)>,
    "a mapping of keys to values",
    |name, value| entries(name, value, engine_text)?,
    |this, py| dict(py, this)?
);
setting!(
    Vec<Provider>,
    "a list of names or of (name, options) pairs",
    |_, value| {
        let is_one_pair = value.is_instance_of::<PyTuple>()
            && value.get_item(1).is_ok_and(|second| second.cast::<PyMapping>().is_ok());
        if value.is_instance_of::<PyString>() || is_one_pair {
            Some(vec![provider(value)?])
        } else {
            items(value, provider)?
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

pub fn entries<T>(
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

pub fn dict<'py>(py: Python<'py>, pairs: &[(String, impl Setting)]) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    pairs.iter().try_for_each(|(key, value)| dict.set_item(key, value.to_python(py)?)).map(|()| dict)
}

/// The items of a list or a tuple.
pub fn items<T>(
    list: &Bound<'_, PyAny>,
    read_item: impl Fn(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Option<Vec<T>>> {
    let is_list = list.is_instance_of::<PyList>() || list.is_instance_of::<PyTuple>();
    is_list.then(|| list.try_iter()?.map(|item| read_item(&item?)).collect()).transpose()
}

pub fn one_or_more<T: Setting>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Vec<T>>> {
    match items(value, |item| read(name, item))? {
        None => Ok(T::from_python(name, value)?.map(|one| vec![one])),
        several => Ok(several),
    }
}
