use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{self, Component, Path, PathBuf},
    sync::OnceLock,
};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::{
    cost,
    file::{FileBuffer, Stamp},
    proto, reader,
    zipmap::{self, Unzipped},
};
use crate::{
    ErrorKind, Result,
    capi::session::ModelInput,
    error::{Blame, fail},
};

/// A file up to this size is kept in memory, so that copies of its session never depend on the disk.
const LARGEST_KEPT: u64 = 4 << 20;

/// Where a model comes from, in ONNX or `.ort` format.
#[derive(Debug, Clone)]
pub enum Source {
    File(PathBuf),
    Memory(Bytes),
    /// The weights of an `.ort` model are used where they lie, with no copy.
    MemoryDirectly(Bytes),
}

/// One model, pinned: it gives the bytes that it was opened on, or an error.
#[derive(Debug)]
pub struct Model {
    path: Option<PathBuf>,
    content: Content,
    weight_files: Vec<Stamp>,
    pub(crate) directly: bool,
    pub(crate) is_ort_format: bool,
    /// Whether input shapes settle the cost of a run, and its output shapes.
    pub(crate) predictable: bool,
    /// Whether a second session might answer differently, as with a seeded random operator.
    pub(crate) has_state: bool,
    has_zipmap: bool,
    digest: OnceLock<u128>,
}

#[derive(Debug)]
enum Content {
    Memory(Bytes),
    File(Stamp),
}

impl Model {
    pub fn open(source: Source) -> Result<Self> {
        let directly = matches!(source, Source::MemoryDirectly(_));
        let (path, content) = match source {
            Source::Memory(bytes) | Source::MemoryDirectly(bytes) => (None, Content::Memory(bytes)),
            Source::File(path) => {
                let path =
                    path::absolute(&path).blame(ErrorKind::ModelNotFound, format_args!("cannot open {path:?}"))?;
                (Some(path.clone()), Content::File(Stamp::take(&path)?))
            }
        };
        let weight_files = Vec::new();
        let mut model = Self {
            path,
            content,
            weight_files,
            directly,
            is_ort_format: true,
            predictable: false,
            has_state: true,
            has_zipmap: false,
            digest: OnceLock::new(),
        };
        let mut needs_its_folder = false;
        if let Some(structure) = model.structure()? {
            model.is_ort_format = false;
            model.predictable =
                structure.functions.is_empty() && structure.graph.iter().all(|g| cost::follows_from_shapes(g));
            model.has_zipmap = structure.graph.iter().flat_map(|graph| &graph.nodes).any(zipmap::is_zipmap);
            model.has_state = structure.all_nodes().into_iter().any(cost::may_have_state);
            model.weight_files = model.find_weight_files(&structure)?;
            // A compiled provider context names a file beside the model.
            needs_its_folder = structure.all_nodes().iter().any(|node| node.op_type == b"EPContext");
        }
        if let Content::File(file) = &model.content
            && file.len <= LARGEST_KEPT
            && model.weight_files.is_empty()
            && !needs_its_folder
        {
            model.content = Content::Memory(file.read()?.into());
        }
        Ok(model)
    }

    /// Says that a model in memory was read from `path`.
    pub fn read_from(self, path: Option<PathBuf>) -> Self {
        Self { path: path.or(self.path), ..self }
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The model itself, if it is held in memory.
    pub fn bytes(&self) -> Option<&Bytes> {
        match &self.content {
            Content::Memory(bytes) => Some(bytes),
            Content::File(_) => None,
        }
    }

    /// What errors call this model.
    pub(crate) fn name(&self) -> String {
        self.path.as_ref().map_or_else(|| "the buffer".into(), |path| format!("{path:?}"))
    }

    fn files(&self) -> impl Iterator<Item = &Stamp> {
        let own = if let Content::File(file) = &self.content { Some(file) } else { None };
        own.into_iter().chain(&self.weight_files)
    }

    /// The bytes of the model and of its weight files.
    pub fn size(&self) -> u64 {
        self.bytes().map_or(0, |bytes| bytes.len() as u64) + self.files().map(|file| file.len).sum::<u64>()
    }

    /// Whether `path` is the model's file or one of its weight files, under any name.
    pub(crate) fn depends_on(&self, path: &Path) -> bool {
        let Ok(other) = Stamp::take(path) else { return false };
        let own = self.path().and_then(|path| Stamp::take(path).ok());
        own.iter().chain(&self.weight_files).any(|file| file.identity == other.identity)
    }

    /// Fails if a file that the model depends on has changed.
    pub(crate) fn verify(&self) -> Result<()> {
        self.files().try_for_each(Stamp::verify)
    }

    /// A hash of the files that the model depends on, by which another process can know them.
    pub fn digest(&self) -> Result<u128> {
        if let Some(&digest) = self.digest.get() {
            return self.verify().map(|()| digest);
        }
        let mut hasher = Xxh3::new();
        self.files().try_for_each(|file| file.hash_into(&mut hasher))?;
        Ok(*self.digest.get_or_init(|| hasher.digest128()))
    }

    pub(crate) fn for_engine(&self) -> ModelInput<'_> {
        match &self.content {
            Content::Memory(bytes) => ModelInput::Bytes(bytes),
            Content::File(file) => ModelInput::File(&file.path),
        }
    }

    /// The model's structure, or `None` in `.ort` format.
    pub(crate) fn structure(&self) -> Result<Option<proto::Model>> {
        match &self.content {
            Content::Memory(bytes) => reader::read(&bytes[..], &self.name()),
            Content::File(file) => {
                let mut buffer = FileBuffer::new(file)?;
                let structure = reader::read(&mut buffer, &self.name());
                file.verify()?;
                buffer
                    .failure
                    .map_or(Ok(()), Err)
                    .blame(ErrorKind::Model, format_args!("cannot read {}", self.name()))?;
                structure
            }
        }
    }

    /// A copy in which `ZipMap` outputs are plain scores, if there are any and the model stands alone.
    pub(crate) fn unzipped(&self) -> Result<Option<Unzipped>> {
        if !self.has_zipmap || !self.weight_files.is_empty() {
            return Ok(None);
        }
        let bytes = match &self.content {
            Content::Memory(bytes) => bytes.clone(),
            Content::File(file) => file.read()?.into(),
        };
        Ok(reader::read(&bytes[..], &self.name())?.and_then(|structure| zipmap::unzip(&structure, &bytes)))
    }

    fn find_weight_files(&self, structure: &proto::Model) -> Result<Vec<Stamp>> {
        let tensors = structure.all_tensors();
        let locations: BTreeSet<_> = tensors.iter().filter_map(|tensor| tensor.external_location()).collect();
        let name = self.name();
        let stamp = |location: &[u8]| {
            let location = Path::new(OsStr::from_bytes(location));
            if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                fail!(Model, "{name} keeps weights in {location:?}, which is outside its folder");
            }
            let Some(folder) = self.path().and_then(Path::parent) else {
                fail!(Model, "{name} keeps weights in the external file {location:?}; load the model by its path");
            };
            Stamp::take(&folder.join(location))
                .map_err(|error| error.about(format_args!("{name} has external weights")))
        };
        locations.into_iter().map(stamp).collect()
    }
}
