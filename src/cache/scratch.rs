use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::process;

const PREFIX: &str = "corten-scratch-";
/// Long enough for the maker of a new folder to have locked it.
const YOUNGEST_SWEPT: Duration = Duration::from_secs(2);

/// A private folder that goes when this is dropped. One that a killed process left goes when the next is made.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _lock: File,
    generation: u32,
}

impl Scratch {
    pub fn within(parent: &Path) -> io::Result<Self> {
        super::make_private(parent)?;
        sweep(parent);
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        // Where folders cannot be locked, they cannot be swept either.
        let _ = lock.lock();
        Ok(Self { path: folder.keep(), _lock: lock, generation: process::generation() })
    }

    /// Has `fill` write a new folder, in the first place that has room: the cache, which is on a disk, and then the
    /// temporary folders, which may be memory.
    pub fn fill<T>(mut fill: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let mut attempt = |parent: &Path| {
            let scratch = Self::within(parent)?;
            fill(&scratch.path).map(|made| (scratch, made))
        };
        attempt(&super::root().join("scratch"))
            .or_else(|error| attempt(&env::temp_dir()).or_else(|_| attempt(Path::new("/dev/shm"))).or(Err(error)))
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
        if self.generation == process::generation() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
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
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
