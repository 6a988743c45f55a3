use std::{
    path::{self, Path, PathBuf},
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::{
    content::Content,
    external::{External, WeightFile},
    file::Stamp,
    patch::Patch,
    placed::Placed,
    proto, reader,
};
use crate::{
    ErrorKind, Result, download,
    error::{Blame, fail},
};

/// A model up to this size is kept in memory, so that copies of its session never depend on the disk.
const LARGEST_KEPT: usize = 4 << 20;

/// Where a model comes from, in ONNX or `.ort` format.
#[derive(Debug, Clone)]
pub enum Source {
    File(PathBuf),
    /// Fetched into the cache if it is not there. See [`download`] for checksums and headers.
    Url(String),
    Memory(Bytes),
    /// The weights of an `.ort` model are used where they lie, with no copy.
    MemoryDirectly(Bytes),
}

/// One model, pinned: it gives the bytes that it was opened on, or an error.
#[derive(Debug, Clone)]
pub struct Model {
    path: Option<PathBuf>,
    pub(crate) content: Content,
    /// Empty until `with_weight_files`.
    pub(crate) weight_files: Vec<WeightFile>,
    pub(crate) directly: bool,
    structure: Option<Arc<proto::Model>>,
    digest: OnceLock<u128>,
}

impl Model {
    /// Reads the model's structure. This starts no engine, and does not look for external weights.
    pub fn open(source: Source) -> Result<Self> {
        let directly = matches!(source, Source::MemoryDirectly(_));
        match source {
            Source::Memory(bytes) | Source::MemoryDirectly(bytes) => Self::read(None, Content::Memory(bytes), directly),
            Source::Url(url) => {
                Self::open(Source::File(download::fetch(&download::Request::new(url), &mut |_| Ok(()))?))
            }
            Source::File(path) => {
                let path =
                    path::absolute(&path).blame(ErrorKind::ModelNotFound, format_args!("cannot open {path:?}"))?;
                Self::read(Some(path.clone()), Content::File(Stamp::take(&path)?), directly)
            }
        }
    }

    fn read(path: Option<PathBuf>, content: Content, directly: bool) -> Result<Self> {
        let mut model =
            Self { path, content, weight_files: Vec::new(), directly, structure: None, digest: OnceLock::new() };
        model.structure = reader::read(&model.content, &model.name())?.map(Arc::new);
        Ok(model)
    }

    /// Another model that has this one's place, and so its external weights.
    pub(super) fn with_bytes(&self, bytes: Bytes) -> Result<Self> {
        Self::read(self.path.clone(), Content::Memory(bytes), false)
    }

    /// Says that a model in memory was read from `path`.
    pub fn read_from(self, path: Option<PathBuf>) -> Self {
        Self { path: path.or(self.path), ..self }
    }

    /// Pins the external weights too: from `supplied`, or else from beside the model.
    pub(crate) fn with_weight_files(self, supplied: &[(String, External)]) -> Result<Self> {
        Ok(Self { weight_files: self.find_weight_files(supplied)?, ..self })
    }

    /// Takes a small model into memory.
    pub(crate) fn kept_if_small(mut self) -> Result<Self> {
        // A compiled provider context names a file beside the model, so the engine must be given the model's path.
        let needs_its_folder = self.nodes().iter().any(|node| node.op_type == b"EPContext");
        if self.content.len() <= LARGEST_KEPT && !needs_its_folder {
            self.content = Content::Memory(self.content.bytes()?);
        }
        Ok(self)
    }

    /// Whether this holds a large buffer that a session needs only to be copied.
    pub(crate) fn holds_idle_memory(&self) -> bool {
        matches!(&self.content, Content::Memory(bytes) if bytes.len() > LARGEST_KEPT && !self.directly)
    }

    /// Whether the model was too large for `kept_if_small`.
    pub(crate) fn is_large(&self) -> bool {
        self.content.len() > LARGEST_KEPT
    }

    /// The same model, read from a copy of its bytes.
    pub(crate) fn with_content(&self, content: Content) -> Self {
        Self { content, digest: OnceLock::new(), ..self.clone() }
    }

    /// The same model, with copies of its weight files.
    pub(crate) fn with_copies(&self, weight_files: Vec<WeightFile>) -> Self {
        Self { weight_files, digest: OnceLock::new(), ..self.clone() }
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The model itself, unless it is left in the file at its path.
    pub fn bytes(&self) -> Result<Option<Bytes>> {
        self.content.stamp().is_none().then(|| self.content.bytes()).transpose()
    }

    /// What errors call this model.
    pub(crate) fn name(&self) -> String {
        self.path.as_ref().map_or_else(|| "the buffer".into(), |path| format!("{path:?}"))
    }

    /// The model, and then its weight files.
    pub(crate) fn contents(&self) -> impl Iterator<Item = &Content> {
        [&self.content].into_iter().chain(self.weight_files.iter().map(|file| &file.content))
    }

    /// The bytes of the model and of its weight files.
    pub fn size(&self) -> usize {
        self.contents().map(Content::len).sum()
    }

    /// Whether `path` is the model's file or one of its weight files, under any name.
    pub(crate) fn depends_on(&self, path: &Path) -> bool {
        let Ok(other) = Stamp::take(path) else { return false };
        let own = self.path().and_then(|path| Stamp::take(path).ok());
        own.iter()
            .chain(self.contents().filter_map(Content::stamp))
            .any(|file| file.state.identity == other.state.identity)
    }

    /// Fails if a file that the model depends on has changed.
    pub(crate) fn verify(&self) -> Result<()> {
        self.contents().try_for_each(Content::verify)
    }

    /// A hash of the files that the model depends on, by which another process can know them.
    pub fn digest(&self) -> Result<u128> {
        if let Some(&digest) = self.digest.get() {
            return self.verify().map(|()| digest);
        }
        let mut hasher = Xxh3::new();
        for file in self.contents().filter(|content| content.stamp().is_some()) {
            hasher.update(&file.digest()?.to_le_bytes());
        }
        Ok(*self.digest.get_or_init(|| hasher.digest128()))
    }

    pub fn is_ort_format(&self) -> bool {
        self.structure.is_none()
    }

    /// The model's structure, or `None` in `.ort` format.
    pub(crate) fn structure(&self) -> Option<&proto::Model> {
        self.structure.as_deref()
    }

    /// Every node that can be seen.
    pub(crate) fn nodes(&self) -> Vec<&proto::Node> {
        self.structure().map(proto::Model::all_nodes).unwrap_or_default()
    }

    /// The main graph, for `purpose`: a verb, for the error that an `.ort` model gives.
    pub(crate) fn graph(&self, purpose: &str) -> Result<&Placed<proto::Graph>> {
        match self.structure().and_then(|structure| structure.graph.as_ref()) {
            Some(graph) => Ok(graph),
            None => fail!(
                Model,
                "cannot {purpose} {}: only the engine reads the .ort format; use the .onnx file",
                self.name()
            ),
        }
    }

    pub(crate) fn patch(&self, purpose: &str) -> Result<Patch<'_>> {
        Ok(Patch::new(&self.content, self.graph(purpose)?))
    }
}
