//! The ways that Python names a model.

use std::{ffi::OsString, path::PathBuf};

use bytes::Bytes;
use pyo3::{
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyBytes, PyDict},
};

use super::{
    imported,
    interpreter::{detach, enter},
    options::download_request,
    session::PySession,
};
use crate::{
    ErrorKind, Source,
    cache::{self, Entry},
    download::{self, Progress},
    error::{Blame, fail},
    process::exit,
};

/// A path or `bytes`, as `corten._source` gives them.
pub fn resolved(resolved: &Bound<'_, PyAny>, directly: bool) -> PyResult<Source> {
    let Ok(bytes) = resolved.cast::<PyBytes>() else { return resolved.extract().map(Source::File) };
    let bytes = Bytes::from_owner(PyBackedBytes::from(bytes.clone()));
    Ok(if directly { Source::MemoryDirectly(bytes) } else { Source::Memory(bytes) })
}

/// A path, a buffer, a binary file, or a URL, which this fetches.
pub fn any(source: &Bound<'_, PyAny>) -> PyResult<Source> {
    resolved(&imported!(source.py(), "corten._source", "resolve")?.call1((source,))?, false)
}

/// The model of a session that was loaded from memory.
#[pyfunction]
pub fn model_bytes<'py>(session: &Bound<'py, PySession>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let (py, core) = (session.py(), &session.get().core);
    enter(py, || detach(py, || core.model()?.bytes())?.map(|bytes| copied(py, &bytes)).transpose())
}

/// `PyBytes::new` panics when there is no memory for the copy.
pub fn copied<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |room| {
        room.copy_from_slice(bytes);
        Ok(())
    })
}

/// Fetch a model and its external weights into the cache, unless they are there, and return the model's path.
///
/// `sha256` is the model file's checksum. `headers` go only to the URL's own host. `timeout` is the longest wait for
/// the server, in seconds. `refresh` fetches it again. `max_bytes` limits the files' total size.
#[pyfunction(name = "download")]
#[pyo3(
    signature = (url, **options),
    text_signature = "(url, *, sha256=None, headers=None, timeout=30.0, refresh=False, max_bytes=68719476736)"
)]
pub fn fetch<'py>(py: Python<'py>, url: String, options: Option<&Bound<'py, PyDict>>) -> PyResult<Bound<'py, PyAny>> {
    enter(py, || {
        let request = download::Request { url, ..download_request(options)? };
        if request.timeout.is_zero() {
            fail!(Config, "timeout must be more than 0 seconds");
        }
        let (bar, mut raised) = (imported!(py, "corten._progress", "DownloadBar")?.call0()?.unbind(), None);
        let mut report = |progress: Option<Progress>| {
            let show = |py: Python<'_>| {
                py.check_signals()?;
                progress.map_or(Ok(()), |it| bar.call_method1(py, "show", (it.name, it.received, it.total)).map(drop))
            };
            if exit::must_yield() || Python::attach(show).map_err(|error| raised = Some(error)).is_err() {
                fail!(Download, "it was interrupted");
            }
            Ok(())
        };
        let outcome = detach(py, || download::fetch(&request, &mut report));
        bar.call_method0(py, "close")?;
        raised.map_or_else(|| super::path(py, &outcome?), Err)
    })
}

/// An entry's kind, path, origin, size and time of last use.
type Listed = (&'static str, OsString, String, u64, f64);

/// The cache's folder and its entries, which `clear` also removes.
#[pyfunction]
pub fn cache_entries(py: Python<'_>, folder: Option<PathBuf>, clear: bool) -> PyResult<(OsString, Vec<Listed>)> {
    let root = folder.unwrap_or_else(cache::root);
    let entries = enter(py, || {
        let entries = detach(py, || if clear { cache::clear(&root) } else { Ok(cache::list(&root)) });
        Ok(entries.blame(ErrorKind::Config, format_args!("cannot clear {root:?}"))?)
    })?;
    let listed = |Entry { kind, path, origin, bytes, last_used }| {
        (
            kind.name(),
            path.into(),
            origin,
            bytes,
            last_used.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
        )
    };
    Ok((root.into(), entries.into_iter().map(listed).collect()))
}
