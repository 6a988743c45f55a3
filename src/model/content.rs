//! The bytes of a model or of a weight file, wherever they are kept.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use memmap2::Mmap;
use xxhash_rust::xxh3::Xxh3;

use super::file::Stamp;
use crate::{
    ErrorKind, Result,
    cache::Scratch,
    error::{Blame, fail},
    system,
};

/// Fits the CPU's cache, and is a multiple of every element's size.
const PIECE: usize = 256 << 10;

#[derive(Debug, Clone)]
pub enum Content {
    Memory(Bytes),
    /// The user's file, which may change at any moment.
    File(Stamp),
    /// A private file, which outlasts its name. It takes no descriptor, and no memory between uses.
    Mapped(Arc<Mmap>),
}

/// Content that is open for reading.
pub enum Opened {
    Memory(Bytes),
    File(File),
}

/// One use of a mapped file, whose pages leave this process's memory when it ends.
struct Visit(Arc<Mmap>);

impl AsRef<[u8]> for Visit {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        system::release_pages(&self.0);
    }
}

impl Content {
    /// # Safety
    /// Nothing changes the file from now on.
    pub unsafe fn map(file: &File) -> io::Result<Self> {
        // SAFETY: as the caller promised.
        unsafe { Mmap::map(file) }.map(|map| Self::Mapped(map.into()))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(stamp) => stamp.len as usize,
            Self::Mapped(map) => map.len(),
        }
    }

    pub fn stamp(&self) -> Option<&Stamp> {
        if let Self::File(stamp) = self { Some(stamp) } else { None }
    }

    /// Fails if this is a file that has changed.
    pub fn verify(&self) -> Result<()> {
        self.stamp().map_or(Ok(()), Stamp::verify)
    }

    /// Calls `read`, and then checks that what it read was still this content.
    pub fn with<T>(&self, read: impl FnOnce(&Opened) -> io::Result<T>) -> Result<T> {
        self.verify()?;
        let outcome = read(&match self {
            Self::File(stamp) => Opened::File(stamp.open()?),
            _ => Opened::Memory(self.bytes()?),
        });
        self.verify()?;
        let name = self.stamp().map_or_else(|| "the model".into(), |stamp| format!("{:?}", stamp.path));
        outcome.blame(ErrorKind::Model, format_args!("cannot read {name}"))
    }

    /// A copy of a part, with room to append a little.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if range.end > self.len() || bytes.try_reserve_exact(range.len() + range.len().min(1 << 16)).is_err() {
            fail!(Model, "cannot read {} bytes of the model into memory", range.len());
        }
        self.with(|opened| opened.each_piece(range, |_, piece| bytes.write_all(piece)))?;
        Ok(bytes)
    }

    /// The encoded message at `span`, without the length in front of it.
    pub fn message(&self, span: &Range<usize>) -> Result<Vec<u8>> {
        Ok(self.read(span.clone())?.iter().skip_while(|&&byte| byte >= 0x80).skip(1).copied().collect())
    }

    /// All of it, shared if it is in memory.
    pub fn bytes(&self) -> Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::Mapped(map) => Ok(Bytes::from_owner(Visit(map.clone()))),
            Self::File(_) => self.read(0..self.len()).map(Into::into),
        }
    }

    pub fn digest(&self) -> Result<u128> {
        let mut hasher = Xxh3::new();
        self.with(|opened| opened.each_piece(0..self.len(), |_, piece| hasher.write_all(piece)))?;
        Ok(hasher.digest128())
    }

    /// Copies it to a new file, without moving any data where the file system can share it.
    pub fn copy_to(&self, path: &Path) -> io::Result<File> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut copy = File::options().read(true).write(true).create_new(true).open(path)?;
        match self {
            Self::File(stamp) => io::copy(&mut File::open(&stamp.path)?, &mut copy).map(drop)?,
            _ => copy.write_all(&self.bytes().map_err(io::Error::other)?)?,
        }
        Ok(copy)
    }

    /// The same bytes in a private file, if there is room for one.
    pub fn spilled(&self) -> Option<Self> {
        let (_gone_on_return, file) = Scratch::fill(|folder| self.copy_to(&folder.join("model"))).ok()?;
        // SAFETY: the file is private, and is about to lose its name.
        unsafe { Self::map(&file) }.ok()
    }
}

impl Opened {
    /// Calls `visit` with the offset and the bytes of each piece of `range`.
    pub fn each_piece(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::Memory(bytes) => visit(range.start, bytes.get(range).ok_or(io::ErrorKind::UnexpectedEof)?),
            Self::File(file) => {
                let mut buffer = vec![0; range.len().min(PIECE)];
                range.clone().step_by(PIECE).try_for_each(|start| {
                    let piece = &mut buffer[..PIECE.min(range.end - start)];
                    system::read_exact_at(file, piece, start)?;
                    visit(start, piece)
                })
            }
        }
    }
}
