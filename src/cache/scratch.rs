use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use crate::{
    process::{self, PerProcess, lock},
    system,
};

const PREFIX: &str = "corten-scratch-";
/// Long enough for the maker of a new folder to have claimed it.
const YOUNGEST_SWEPT: Duration = Duration::from_secs(2);

/// Windows cannot remove a file while a session maps it.
static LEFTOVERS: PerProcess<Mutex<Vec<PathBuf>>> = PerProcess::new();

/// A private folder that goes when this is dropped. One that a killed process left goes when the next is made.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _claim: File,
    generation: u32,
}

impl Scratch {
    pub fn within(parent: &Path) -> io::Result<Self> {
        super::make_private(parent)?;
        sweep(parent);
        let make = |path: &Path| system::private_folders().create(path);
        let made = tempfile::Builder::new().prefix(PREFIX).disable_cleanup(true).make_in(parent, make)?;
        let path = made.path().to_owned();
        Ok(Self { _claim: system::claim_folder(&path)?, path, generation: process::generation() })
    }

    /// Has `fill` write a new folder, in the first place that has room: the cache, which is on a disk, and then the
    /// temporary folders, which may be memory.
    pub fn fill<T>(mut fill: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let mut attempt = |parent: &Path| {
            let scratch = Self::within(parent)?;
            fill(&scratch.path).map(|made| (scratch, made))
        };
        attempt(&super::root().join("scratch")).or_else(|error| {
            let others = [env::temp_dir(), "/dev/shm".into()];
            others.iter().filter(|folder| folder.is_dir()).find_map(|folder| attempt(folder).ok()).ok_or(error)
        })
    }

    /// Tries again to remove the folders that would not go.
    pub fn remove_leftovers() {
        lock(LEFTOVERS.get()).retain(|folder| !remove(folder));
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the folder its lasting name, which must be free.
    pub fn keep_as(&self, path: &Path) -> io::Result<()> {
        fs::rename(&self.path, path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.generation == process::generation() && !remove(&self.path) {
            lock(LEFTOVERS.get()).push(self.path.clone());
        }
    }
}

/// Says whether the folder is gone.
fn remove(folder: &Path) -> bool {
    fs::remove_dir_all(folder).is_ok() || !folder.exists()
}

/// Removes the folders of processes that are gone.
pub(super) fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_old = || {
            entry
                .metadata()
                .and_then(|status| status.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > YOUNGEST_SWEPT))
        };
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && is_old()
            && system::is_unclaimed(&entry.path())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
