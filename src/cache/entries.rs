//! Listing and removing entries. Only a folder with a key for a name is one, so a cache can share the user's folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Scratch, scratch};
use crate::{system, words::choice};

choice!(
    /// The two caches, by the names of their folders.
    Kind, "cache", { Downloads = "downloads", Optimized = "optimized" }
);

/// What an entry says of itself. The file's time is that of the entry's last use.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Note {
    /// The URL, without its secrets, or the path of the model.
    pub origin: String,
    /// The files of the entry, with the hash of each if it is checked. A download's model comes first.
    pub files: Vec<(PathBuf, Option<String>)>,
}

impl Note {
    const FILE: &str = ".corten-entry.json";

    /// `None` for an entry that is missing, damaged or another user's.
    pub fn read(entry: &Path) -> Option<Self> {
        fs::symlink_metadata(entry).ok().filter(|status| status.is_dir() && system::is_ours(status))?;
        serde_json::from_slice(&fs::read(entry.join(Self::FILE)).ok()?).ok()
    }

    pub fn write(&self, entry: &Path) -> io::Result<()> {
        fs::write(entry.join(Self::FILE), serde_json::to_vec(self)?)
    }

    pub fn mark_used(entry: &Path) {
        let _ = fs::File::options()
            .write(true)
            .open(entry.join(Self::FILE))
            .and_then(|note| note.set_modified(SystemTime::now()));
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub kind: Kind,
    pub path: PathBuf,
    pub origin: String,
    pub bytes: u64,
    pub last_used: SystemTime,
}

impl Entry {
    pub(crate) fn path_of(root: &Path, kind: Kind, key: u128) -> PathBuf {
        root.join(kind.name()).join(format!("{key:032x}"))
    }

    /// Takes an entry away in one step. A session that has mapped its files keeps them.
    pub(crate) fn remove(path: &Path) -> io::Result<()> {
        let bin = Scratch::within(path.parent().unwrap_or(path))?;
        match fs::rename(path, bin.path().join("removed")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

/// The folders of one kind of entry.
pub(crate) fn folders(root: &Path, kind: Kind) -> impl Iterator<Item = PathBuf> + use<> {
    let is_key = |name: &[u8]| name.len() == 32 && name.iter().all(u8::is_ascii_hexdigit);
    let found = fs::read_dir(root.join(kind.name())).into_iter().flatten().flatten();
    found.filter(move |it| is_key(it.file_name().as_encoded_bytes())).map(|it| it.path()).filter(|path| path.is_dir())
}

/// The entries under `root`, least recently used first.
pub fn list(root: &Path) -> Vec<Entry> {
    let mut entries = Vec::new();
    for kind in [Kind::Downloads, Kind::Optimized] {
        for path in folders(root, kind) {
            let note = Note::read(&path).unwrap_or_default();
            let bytes =
                note.files.iter().filter_map(|(file, _)| path.join(file).metadata().ok()).map(|it| it.len()).sum();
            let last_used =
                path.join(Note::FILE).metadata().and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
            entries.push(Entry { kind, path, origin: note.origin, bytes, last_used });
        }
    }
    entries.sort_by_key(|entry| entry.last_used);
    entries
}

/// Removes every entry under `root`, and what killed processes left there. Gives the entries.
pub fn clear(root: &Path) -> io::Result<Vec<Entry>> {
    let entries = list(root);
    entries.iter().try_for_each(|entry| fs::remove_dir_all(&entry.path).or_else(|_| Entry::remove(&entry.path)))?;
    ["scratch", Kind::Downloads.name(), Kind::Optimized.name()]
        .iter()
        .for_each(|folder| scratch::sweep(&root.join(folder)));
    super::optimized::forget_digests(root, 0);
    Ok(entries)
}
