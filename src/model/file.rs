//! Files that may be replaced at any moment.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use bytes::Buf;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    Error, ErrorKind, Result,
    error::{Blame, fail},
};

/// A file as it was at one moment. Its change time moves on with any write, even one that restores the other times.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stamp {
    pub path: PathBuf,
    pub len: u64,
    pub identity: (u64, u64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn take(path: &Path) -> Result<Self> {
        let status = fs::metadata(path).map_err(|error| unreadable(path, &error))?;
        if status.is_dir() {
            fail!(Model, "{path:?} is a folder, not a model file");
        } else if !status.is_file() {
            fail!(Model, "{path:?} is a pipe or a device, not a model file; read it, and pass the bytes");
        }
        let (identity, changed) = ((status.dev(), status.ino()), (status.ctime(), status.ctime_nsec()));
        Ok(Self { path: path.into(), len: status.len(), identity, changed })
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

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes).map_err(|error| unreadable(&self.path, &error))?;
        self.verify()?;
        Ok(bytes)
    }

    pub fn hash_into(&self, hasher: &mut Xxh3) -> Result<()> {
        self.verify()?;
        let mut reader = io::BufReader::with_capacity(1 << 18, self.open()?);
        io::copy(&mut reader, hasher).blame(ErrorKind::Model, format_args!("cannot read {:?}", self.path))?;
        self.verify()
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
pub struct FileBuffer {
    file: File,
    len: usize,
    position: usize,
    window: Box<[u8; WINDOW]>,
    window_start: usize,
    /// Set if a read failed. The window then holds zeros, which no parser takes for a field.
    pub failure: Option<io::Error>,
}

impl FileBuffer {
    pub fn new(stamp: &Stamp) -> Result<Self> {
        let (file, len, window) = (stamp.open()?, stamp.len as usize, Box::new([0; WINDOW]));
        let mut buffer = Self { file, len, position: 0, window, window_start: 0, failure: None };
        buffer.refill();
        Ok(buffer)
    }

    fn refill(&mut self) {
        self.window_start = self.position;
        let wanted = self.remaining().min(WINDOW);
        if let Err(error) = self.file.read_exact_at(&mut self.window[..wanted], self.position as u64) {
            self.window.fill(0);
            self.failure = Some(error);
        }
    }
}

impl Buf for FileBuffer {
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
