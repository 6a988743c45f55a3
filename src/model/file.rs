//! Files that may be replaced at any moment.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use bytes::Buf;

use crate::{Error, ErrorKind, Result, error::fail, system};

/// A file as it was at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stamp {
    pub path: PathBuf,
    pub len: u64,
    pub state: system::FileState,
}

impl Stamp {
    pub fn take(path: &Path) -> Result<Self> {
        let status = fs::metadata(path).map_err(|error| unreadable(path, &error))?;
        if status.is_dir() {
            fail!(Model, "{path:?} is a folder, not a model file");
        } else if !status.is_file() {
            fail!(Model, "{path:?} is a pipe or a device, not a model file; read it, and pass the bytes");
        }
        let state = system::file_state(path, &status).map_err(|error| unreadable(path, &error))?;
        Ok(Self { path: path.into(), len: status.len(), state })
    }

    pub fn verify(&self) -> Result<()> {
        if Self::take(&self.path).ok().as_ref() != Some(self) {
            fail!(Model, "{:?} has changed or gone since the model was opened", self.path);
        }
        Ok(())
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| unreadable(&self.path, &error))
    }

    /// Names this state of the file, if it has stood long enough that a write would show in its change time.
    pub fn settled_name(&self) -> Option<String> {
        let system::FileState { identity: (device, number), changed } = self.state;
        // A file system that keeps no nanoseconds may count in steps of two seconds.
        let tick = Duration::from_millis(if changed % 1_000_000_000 == 0 { 2000 } else { 20 });
        let age = UNIX_EPOCH.checked_add(Duration::from_nanos(changed.try_into().ok()?))?.elapsed().ok()?;
        (age > tick).then(|| format!("{device:x}-{number:x}-{:x}-{changed:x}", self.len))
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            ErrorKind::ModelNotFound.error(format_args!("there is no file {path:?}"))
        }
        _ => ErrorKind::Model.error(format_args!("cannot read {path:?}: {error}")),
    }
}

const WINDOW: usize = 16 << 10;

/// A file as a buffer that reads only what is not skipped. A mapping would do the same, but kills the process if the
/// file is cut short meanwhile.
pub struct FileBuffer<'a> {
    file: &'a File,
    len: usize,
    position: usize,
    window: Box<[u8; WINDOW]>,
    window_start: usize,
    /// Set if a read failed. The window then holds zeros, which no parser takes for a field.
    pub failure: Option<io::Error>,
}

impl<'a> FileBuffer<'a> {
    pub fn new(file: &'a File, len: usize) -> Self {
        let mut buffer = Self { file, len, position: 0, window: Box::new([0; WINDOW]), window_start: 0, failure: None };
        buffer.refill();
        buffer
    }

    fn refill(&mut self) {
        self.window_start = self.position;
        let wanted = self.remaining().min(WINDOW);
        if let Err(error) = system::read_exact_at(self.file, &mut self.window[..wanted], self.position) {
            self.window.fill(0);
            self.failure = Some(error);
        }
    }
}

impl Buf for FileBuffer<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.len - self.position
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.window[self.position - self.window_start..WINDOW.min(self.len - self.window_start)]
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.position = self.len.min(self.position + count);
        if self.position >= self.window_start + WINDOW {
            self.refill();
        }
    }
}
