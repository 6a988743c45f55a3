//! Reads a graph's constants. Those in external files are mapped here: the engine fails on one that a subgraph takes
//! from the graph around it.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use memmap2::{Mmap, MmapMut, MmapOptions};
use ort_sys::{OrtValueInfo, os_char};

use super::{api, compute, fetch, read::Ref, slice};
use crate::{Error, Result, store::Content};

impl<'a> Ref<'a, OrtValueInfo> {
    /// The external file that a constant is in, and where it starts there.
    pub fn place(self) -> Result<Option<(PathBuf, u64)>> {
        // SAFETY: the value is live. The description is ours to release, and its path ends with a NUL.
        unsafe {
            let about = fetch!(ValueInfo_GetExternalInitializerInfo(self.0))?;
            if about.is_null() {
                return Ok(None);
            }
            let start = (api().ExternalInitializerInfo_GetFilePath)(about);
            let file = path(slice(start, (0..).take_while(|&at| *start.add(at) != 0).count()));
            let offset = (api().ExternalInitializerInfo_GetFileOffset)(about) as u64;
            (api().ReleaseExternalInitializerInfo)(about);
            // The engine's own mark for data in memory starts with a star.
            Ok((!file.starts_with("*")).then_some((file, offset)))
        }
    }

    /// A constant's `len` bytes. `folder` has the model's external files, which nothing changes.
    pub fn content(self, len: usize, folder: Option<&Path>) -> Result<Content<'a>> {
        if let Some((folder, (file, offset))) = folder.zip(self.place()?) {
            let unreadable = |error| Error(format!("cannot read the external weights in {file:?}: {error}"));
            return map(&folder.join(&file), offset, len).map(|map| Box::new(map) as Content).map_err(unreadable);
        }
        // SAFETY: the value is live, and the graph owns its tensor.
        unsafe {
            compute::raw(fetch!(ValueInfo_GetInitializerValue(self.0))?).map(|(_, _, bytes)| Box::new(bytes) as Content)
        }
    }
}

fn map(path: &Path, offset: u64, len: usize) -> io::Result<Mmap> {
    let mut file = File::open(path)?;
    if offset.saturating_add(len as u64) > file.metadata()?.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    } else if offset.is_multiple_of(size_of::<f32>() as u64) {
        // SAFETY: the range is within the file, which nothing changes.
        return unsafe { MmapOptions::new().offset(offset).len(len).map(&file) };
    }
    let mut aligned = MmapMut::map_anon(len)?;
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut aligned))?;
    aligned.make_read_only()
}

#[cfg(unix)]
fn path(characters: &[os_char]) -> PathBuf {
    use std::os::unix::ffi::OsStringExt;
    std::ffi::OsString::from_vec(characters.iter().map(|&byte| byte as u8).collect()).into()
}

#[cfg(windows)]
fn path(characters: &[os_char]) -> PathBuf {
    use std::os::windows::ffi::OsStringExt;
    std::ffi::OsString::from_wide(characters).into()
}
