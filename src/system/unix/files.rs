use std::{
    ffi::{OsStr, c_char},
    fs::{DirBuilder, File, Metadata},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use crate::system::FileState;

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// A path in the engine's characters, without the final NUL.
pub fn path_characters(path: &Path) -> Vec<c_char> {
    path.as_os_str().as_bytes().iter().map(|&byte| byte as c_char).collect()
}

pub fn file_state(_path: &Path, status: &Metadata) -> io::Result<FileState> {
    let changed = i128::from(status.ctime()) * 1_000_000_000 + i128::from(status.ctime_nsec());
    Ok(FileState { identity: (status.dev(), status.ino()), changed })
}

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: usize) -> io::Result<()> {
    file.read_exact_at(buffer, offset as u64)
}

/// Whether a file belongs to this process's user.
pub fn is_ours(status: &Metadata) -> bool {
    // SAFETY: takes nothing, and cannot fail.
    status.uid() == unsafe { libc::geteuid() }
}

/// Makes folders that only this user can enter.
pub fn private_folders() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// Marks a folder as in use, until the handle closes or the process ends.
pub fn claim_folder(path: &Path) -> io::Result<File> {
    // Where folders cannot be locked, none is ever found unclaimed.
    File::open(path).inspect(|folder| drop(folder.lock()))
}

pub fn is_unclaimed(path: &Path) -> bool {
    File::open(path).is_ok_and(|folder| folder.try_lock().is_ok())
}
