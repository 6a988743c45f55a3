//! Registers the provider of corten's kernels. The engine takes one only by the path of a library.

use std::path::Path;

use corten_kernels::PROVIDER;

use super::{Engine, Hardware, LogLevel, log};
use crate::{
    ErrorKind, Result, capi,
    error::{Blame, fail},
    process::lock,
};

impl Engine {
    /// The provider's device, or `None` if it cannot be registered. The caller holds off forks.
    pub(crate) fn kernels(&self) -> Option<&Hardware> {
        let warn = |error| log::record(LogLevel::Warning, format!("the engine's own kernels are used: {error}"));
        let register = || match &self.kernels_library {
            Some(path) => self.register_kernels(path),
            None => forwarder::with(|path| self.register_kernels(path)),
        };
        self.kernels.get_or_init(|| register().map_err(warn).ok()).as_ref()
    }

    fn register_kernels(&self, path: &Path) -> Result<Hardware> {
        let (_one_at_a_time, subject) = (lock(&self.libraries), format!("cannot load corten's kernels from {path:?}"));
        self.environment.register_ep_library(PROVIDER.to_string_lossy(), path).blame(ErrorKind::Provider, &subject)?;
        let all = capi::device::hardware(&self.environment).blame(ErrorKind::Provider, &subject)?;
        let Some(ours) = all.into_iter().find(Hardware::is_kernels) else {
            fail!(Provider, "{subject}: it finds no CPU")
        };
        Ok(ours)
    }
}

impl Hardware {
    /// To users, the kernels are part of the CPU provider.
    pub(super) fn is_kernels(&self) -> bool {
        self.provider.as_bytes() == PROVIDER.to_bytes()
    }
}

/// A program is no library, so it carries a tiny one whose entry points lead back into it.
mod forwarder {
    use std::{env::consts::DLL_EXTENSION, fs, path::Path};

    use corten_kernels::{CreateEpFactories, ReleaseEpFactory};
    use libloading::Library;

    use crate::{ErrorKind, Result, cache::Scratch, error::Blame};

    /// `build.rs` compiles it from `kernels/forwarder.rs`. It is empty in the Python extension, which is a library.
    const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder"));

    pub fn with<T>(register: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let loaded = Scratch::fill(|folder| {
            let path = folder.join("corten_kernels").with_extension(DLL_EXTENSION);
            fs::write(&path, LIBRARY)?;
            // SAFETY: the library is our own, in a private folder, and its static is two addresses that nothing reads yet.
            unsafe {
                let library = Library::new(&path).map_err(std::io::Error::other)?;
                let targets =
                    library.get::<*mut [*const (); 2]>("CORTEN_ENTRY_POINTS").map_err(std::io::Error::other)?;
                targets.write([CreateEpFactories as *const (), ReleaseEpFactory as *const ()]);
                std::mem::forget(library);
            }
            Ok(path)
        });
        let (_scratch, path) =
            loaded.blame(ErrorKind::Provider, "cannot write and load the library of corten's kernels")?;
        register(&path)
    }
}
