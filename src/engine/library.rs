//! Chooses the engine library. `ort` cannot retry a failed load, so each candidate is checked here first.

use std::{
    env,
    ffi::CStr,
    path::{self, Path, PathBuf},
};

use libloading::{Library, Symbol};
use ort::sys::OrtApiBase;

use super::{LogLevel, Settings, log};
use crate::{
    ErrorKind, Result, capi,
    error::{Blame, fail},
};

/// The engine must be 1.`MINIMUM_MINOR_VERSION` or newer.
pub const MINIMUM_MINOR_VERSION: u32 = ort::MINOR_VERSION;

/// The library's path, version and origin.
pub(super) fn choose(settings: &Settings) -> Result<(PathBuf, String, String)> {
    let from_environment = env::var_os("CORTEN_ENGINE").filter(|path| !path.is_empty());
    let named = settings.engine.clone().map(|path| (path, "init".to_string()));
    let candidates = match named.or(from_environment.map(|path| (path.into(), "CORTEN_ENGINE".into()))) {
        Some(named) => vec![named],
        None => settings.fallbacks.clone(),
    };
    let last = candidates.len().saturating_sub(1);
    for (index, (path, origin)) in candidates.into_iter().enumerate() {
        let subject = format!("cannot use {path:?} ({origin}) as the engine");
        let path = path::absolute(&path).blame(ErrorKind::Provider, &subject)?;
        match open(&path).blame(ErrorKind::Provider, &subject) {
            Ok(version) => return Ok((path, version, origin)),
            Err(error) if index == last => return Err(error),
            Err(error) => log::record(LogLevel::Warning, error.to_string()),
        }
    }
    fail!(Provider, "no engine library is named; set CORTEN_ENGINE to the path of libonnxruntime")
}

/// Loads the library for good if it is new enough, and gives its version.
fn open(path: &Path) -> Result<String, Box<dyn std::error::Error>> {
    if !path.metadata()?.is_file() {
        return Err("it is not a file".into());
    }
    // SAFETY: running this library is what the user asked for, and `OrtGetApiBase` has had one signature in every
    // release. It returns a static, whose version is a C string.
    let (library, base, version) = unsafe {
        let library = Library::new(path).map_err(with_cause)?;
        let base: Symbol<unsafe extern "C" fn() -> *const OrtApiBase> =
            library.get("OrtGetApiBase").map_err(|_| "it is not an ONNX Runtime library")?;
        let base = &*base();
        (library, base, CStr::from_ptr((base.GetVersionString)()).to_string_lossy().into_owned())
    };
    if minor(&version) < MINIMUM_MINOR_VERSION {
        return Err(format!("it is version {version}, and corten needs 1.{MINIMUM_MINOR_VERSION} or newer").into());
    }
    // SAFETY: this gives null, or a static of the library.
    let api = unsafe { (base.GetApi)(MINIMUM_MINOR_VERSION).as_ref() };
    capi::domains::watch(api.ok_or("it lacks the C API of its version")?);
    std::mem::forget(library);
    Ok(version)
}

/// 25 for `1.25.1`.
pub(super) fn minor(version: &str) -> u32 {
    version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0)
}

fn with_cause(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}
