//! The cache of optimized models. Their weights are mapped, so loads are quick and processes share the memory.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::Xxh3;

use super::{Entry, Kind, Note, Scratch};
use crate::{
    ErrorKind, Result,
    error::{Blame, fail},
    model::{Model, content::Content, file::Stamp},
    system,
};

pub const MODEL_FILE: &str = "model.onnx";
pub const WEIGHTS_FILE: &str = "weights.bin";
/// The weights of corten's kernels. It is there only if they run some of the model.
pub const PACKED_FILE: &str = "packed.bin";
const DEFAULT_MOST_BYTES: u64 = 10 << 30;
/// A smaller file is hashed every time.
const LEAST_REMEMBERED: usize = 1 << 20;
const MOST_REMEMBERED: usize = 1000;

const FILES: [&str; 3] = [MODEL_FILE, WEIGHTS_FILE, PACKED_FILE];

/// An entry that can be opened again, even after the cache has dropped it.
pub struct HeldEntry {
    slot: Slot,
    files: Vec<(&'static str, Content)>,
}

impl HeldEntry {
    /// Calls `open` with the entry's folder, or else with a passing copy of it.
    pub fn with_folder<T>(&self, open: impl Fn(&Path) -> Result<T>) -> Result<T> {
        if let Some(Ok(opened)) = self.slot.find().map(&open) {
            return Ok(opened);
        }
        let restore =
            |folder: &Path| self.files.iter().try_for_each(|(name, it)| it.copy_to(&folder.join(name)).map(drop));
        let (copy, ()) = Scratch::fill(restore).blame(ErrorKind::Model, "cannot copy the optimized model")?;
        open(copy.path())
    }
}

/// The place of one model, with one set of options, in the cache at `root`.
#[derive(Clone)]
pub struct Slot {
    root: PathBuf,
    path: PathBuf,
    origin: String,
}

impl Slot {
    /// `settings` spells out all else that the optimized model depends on.
    pub fn of(root: PathBuf, model: &Model, settings: &str) -> Result<Self> {
        let mut key = Xxh3::new();
        key.update(settings.as_bytes());
        for content in model.contents() {
            key.update(digest(&root, content)?.as_bytes());
        }
        let origin = model.path().map_or_else(|| "a buffer".into(), |path| path.to_string_lossy().into_owned());
        Ok(Self { path: Entry::path_of(&root, Kind::Optimized, key.digest128()), root, origin })
    }

    /// The entry's folder, if it is there and as it was written.
    pub fn find(&self) -> Option<&Path> {
        let note = Note::read(&self.path).filter(|note| note.files.iter().any(|(file, _)| file == MODEL_FILE))?;
        let is_intact = |(file, expected): &(PathBuf, _)| self.digest_of(&self.path.join(file)).ok() == *expected;
        note.files.iter().all(is_intact).then(|| Note::mark_used(&self.path)).map(|()| &*self.path)
    }

    fn digest_of(&self, file: &Path) -> Result<String> {
        digest(&self.root, &Content::File(Stamp::take(file)?))
    }

    /// Makes the entry from the files that `save` writes into a folder, unless another process is first.
    pub fn fill(&self, save: impl FnOnce(&Path) -> Result<()>) -> Result<&Path> {
        let subject = format!("cannot write to the cache {:?}", self.root);
        let scratch = Scratch::within(&self.root.join(Kind::Optimized.name())).blame(ErrorKind::Model, &subject)?;
        save(scratch.path())?;
        let (mut note, mut bytes) = (Note { origin: self.origin.clone(), files: Vec::new() }, 0);
        for name in FILES {
            let path = scratch.path().join(name);
            if !path.exists() {
                continue;
            }
            seal(&path).blame(ErrorKind::Model, &subject)?;
            bytes += Stamp::take(&path)?.len;
            note.files.push((name.into(), Some(self.digest_of(&path)?)));
        }
        self.make_room(bytes)?;
        note.write(scratch.path()).blame(ErrorKind::Model, &subject)?;
        if scratch.keep_as(&self.path).is_err() && self.find().is_none() {
            self.discard();
            scratch.keep_as(&self.path).blame(ErrorKind::Model, &subject)?;
        }
        Ok(&self.path)
    }

    /// Maps the files of an entry that has been found or filled.
    pub fn hold(&self) -> Result<HeldEntry> {
        // SAFETY: the folder is private, and its files are written once, and only ever unlinked.
        let map = |name| unsafe { Content::map(&File::open(self.path.join(name))?) }.map(|content| (name, content));
        let files = FILES.into_iter().filter(|name| *name == MODEL_FILE || self.path.join(name).exists()).map(map);
        let files = files.collect::<io::Result<_>>().blame(ErrorKind::Model, "cannot map the optimized model")?;
        Ok(HeldEntry { slot: self.clone(), files })
    }

    pub fn discard(&self) {
        let _ = Entry::remove(&self.path);
    }

    /// Removes the entries that have gone unused for longest, until `bytes` more would fit.
    fn make_room(&self, bytes: u64) -> Result<()> {
        const VARIABLE: &str = "CORTEN_CACHE_MAX_BYTES";
        let given = env::var(VARIABLE).ok().map(|text| text.parse().blame(ErrorKind::Config, VARIABLE));
        let most = given.transpose()?.unwrap_or(DEFAULT_MOST_BYTES);
        if bytes > most {
            fail!(Model, "the optimized model has {bytes} bytes, and {VARIABLE} is {most}");
        }
        let mut held = bytes;
        for entry in super::list(&self.root)
            .iter()
            .rev()
            .filter(|entry| entry.kind == Kind::Optimized && entry.path != self.path)
        {
            held += entry.bytes;
            if held > most {
                let _ = Entry::remove(&entry.path);
            }
        }
        forget_digests(&self.root, MOST_REMEMBERED);
        Ok(())
    }
}

fn digests(root: &Path) -> PathBuf {
    root.join(Kind::Optimized.name()).join("corten-digests")
}

/// Puts a file on the disk, read-only.
fn seal(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    let mut permissions = file.metadata()?.permissions();
    permissions.set_readonly(true);
    file.sync_all().and_then(|()| file.set_permissions(permissions))
}

/// The hash of some content. That of a large file is remembered, under the name of the file's state.
fn digest(root: &Path, content: &Content) -> Result<String> {
    let name = content.stamp().filter(|_| content.len() >= LEAST_REMEMBERED).and_then(Stamp::settled_name);
    let memo = name.map(|name| digests(root).join(name));
    let ours = memo
        .as_ref()
        .filter(|memo| memo.symlink_metadata().is_ok_and(|status| status.is_file() && system::is_ours(&status)));
    if let Some(known) = ours.and_then(|memo| fs::read_to_string(memo).ok()).filter(|known| known.len() == 32) {
        return content.verify().map(|()| known);
    }
    let digest = format!("{:032x}", content.digest()?);
    let remember = |memo| -> io::Result<File> {
        super::make_private(&digests(root))?;
        let mut file = tempfile::NamedTempFile::new_in(digests(root))?;
        file.write_all(digest.as_bytes())?;
        Ok(file.persist(memo)?)
    };
    let _ = memo.map(remember);
    Ok(digest)
}

/// Forgets all remembered hashes, if there are more than `most`.
pub(super) fn forget_digests(root: &Path, most: usize) {
    if fs::read_dir(digests(root)).is_ok_and(|memos| memos.count() > most) {
        let _ = fs::remove_dir_all(digests(root));
    }
}
