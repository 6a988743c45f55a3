use std::{
    fs::{DirBuilder, File, Metadata},
    io, mem,
    os::windows::{
        ffi::OsStrExt,
        fs::{FileExt, OpenOptionsExt},
        io::AsRawHandle,
    },
    path::{Path, PathBuf},
};

use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS, FILE_READ_ATTRIBUTES, FileBasicInfo,
    GetFileInformationByHandle, GetFileInformationByHandleEx,
};

use crate::system::FileState;

/// Windows counts time in steps of 100 ns from 1601.
const STEPS_TO_1970: i128 = 116_444_736_000_000_000;

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn path_characters(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().collect()
}

pub fn file_state(path: &Path, _status: &Metadata) -> io::Result<FileState> {
    let file = File::options().access_mode(FILE_READ_ATTRIBUTES).open(path)?;
    // SAFETY: the handle is open, all zeros is valid for both structs, and each call writes only the one it is given.
    let (about, times) = unsafe {
        let (mut about, mut times): (BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO) = mem::zeroed();
        let (handle, size) = (file.as_raw_handle(), size_of_val(&times) as u32);
        if GetFileInformationByHandle(handle, &mut about) == 0
            || GetFileInformationByHandleEx(handle, FileBasicInfo, (&raw mut times).cast(), size) == 0
        {
            return Err(io::Error::last_os_error());
        }
        (about, times)
    };
    let number = u64::from(about.nFileIndexHigh) << 32 | u64::from(about.nFileIndexLow);
    // FAT keeps no change time.
    let changed = if times.ChangeTime == 0 { times.LastWriteTime } else { times.ChangeTime };
    Ok(FileState {
        identity: (about.dwVolumeSerialNumber.into(), number),
        changed: (i128::from(changed) - STEPS_TO_1970) * 100,
    })
}

pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: usize) -> io::Result<()> {
    while !buffer.is_empty() {
        match file.seek_read(buffer, offset as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => (buffer, offset) = (&mut buffer[count..], offset + count),
        }
    }
    Ok(())
}

/// The access list of the folder above decides who can write here, and those of a user's own folders are private.
pub fn is_ours(_status: &Metadata) -> bool {
    true
}

pub fn private_folders() -> DirBuilder {
    DirBuilder::new()
}

/// A folder cannot be locked, but while it is open nobody can open it unshared.
pub fn claim_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

pub fn is_unclaimed(path: &Path) -> bool {
    File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).share_mode(0).open(path).is_ok()
}
