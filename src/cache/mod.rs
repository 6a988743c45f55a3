//! What corten keeps on disk: downloads, optimized models, and short-lived private files. All of it is disposable.
//!
//! An entry is a folder that was filled under another name and then renamed, so it is whole or absent.

mod entries;
pub(crate) mod optimized;
mod scratch;

use std::{
    env, io,
    path::{self, Path, PathBuf},
};

pub use entries::{Entry, Kind, clear, list};
pub(crate) use entries::{Note, folders};
pub(crate) use scratch::Scratch;

/// `CORTEN_CACHE`, or else a folder in the platform's cache folder.
pub fn root() -> PathBuf {
    let chosen = env::var_os("CORTEN_CACHE").filter(|path| !path.is_empty()).and_then(|path| path::absolute(path).ok());
    chosen.unwrap_or_else(|| dirs::cache_dir().unwrap_or_else(env::temp_dir).join("corten"))
}

/// Makes a folder, and any above it, that only this user can enter.
pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    crate::system::private_folders().recursive(true).create(folder)
}
