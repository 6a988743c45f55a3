//! The copy of a model that the engine is given, where the user's own would not do. The user's files never change.

use std::{
    hash::Hash,
    io::{self, Seek, SeekFrom, Write},
    ops::Range,
    sync::OnceLock,
};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::{OptimizationLevel, Options};
use crate::{
    ErrorKind, Result,
    cache::Scratch,
    capi::session::ModelInput,
    error::Blame,
    model::{
        Model,
        content::Content,
        division,
        external::WeightFile,
        flow::Flow,
        fresh, locale, passes,
        patch::{Edits, Patch},
        pools::{self, LeastSize},
        proto::Graph,
        subnormal::{self, Find},
        zipmap::{self, Unzipped},
    },
};

/// How the engine's copy differs from the user's model.
pub(super) struct Rewrite {
    edits: Option<Edits>,
    /// The passes of the engine's optimizer that would get this model wrong.
    pub flawed_passes: Vec<&'static str>,
    /// Smaller inputs would crash the engine.
    pub least_sizes: Vec<LeastSize>,
    /// Finding these reads all the weights, which a load from the cache has no need to.
    changes: OnceLock<Vec<Change>>,
}

pub(super) struct PrivateCopy<'a> {
    model: &'a Model,
    /// `None` where the engine can read the user's file.
    bytes: Option<Bytes>,
    /// The engine maps external weights, so it must have files that nobody else can write. They lose their names
    /// when this is dropped.
    pub weights_folder: Option<Scratch>,
    weight_files: Vec<WeightFile>,
}

/// One tensor's data, by its place among the model's contents, to overwrite with `given` or to rid of subnormals.
struct Change {
    file: usize,
    range: Range<usize>,
    given: Option<Bytes>,
}

impl Change {
    fn apply(&self, data: &mut [u8]) {
        match &self.given {
            Some(given) => data.copy_from_slice(given),
            None => subnormal::zero(data),
        }
    }
}

/// Where an initializer's data is, if it is kept as plain bytes.
fn place_of(model: &Model, name: &str) -> Option<(usize, Range<usize>)> {
    model.locate(model.graph("load").ok()?.initializers.iter().find(|tensor| tensor.name == name.as_bytes())?)
}

/// The changes to a model's structure, and what is needed to hide them from the user.
fn rewrite<'a>(
    model: &'a Model,
    flow: Option<&Flow>,
    options: &Options,
) -> Result<(Option<Patch<'a>>, Option<Unzipped>)> {
    let Some(structure) = model.structure() else { return Ok((None, None)) };
    let mut patch = model.patch("load")?;
    for (name, value) in options.initializers.iter().filter(|(name, _)| place_of(model, name).is_none()) {
        let names = patch.graph.initializers.iter().map(|tensor| &tensor.name);
        patch.retire_named(Graph::INITIALIZERS, names, |own| own == name.as_bytes());
        patch.added.initializers.push(fresh::Tensor::new(name, value));
    }
    if let Some(flow) = flow {
        division::guard(flow, &mut patch)?;
        locale::stand_in(flow, &mut patch)?;
    }
    // A saved model must have the user's own outputs.
    let unzipped = if options.optimized_model_path.is_some() { None } else { zipmap::unzip(structure, &mut patch)? };
    Ok(((!patch.is_empty()).then_some(patch), unzipped))
}

impl Rewrite {
    /// Also gives what the signature must hide.
    pub fn of(model: &Model, options: &Options) -> Result<(Self, Option<Unzipped>)> {
        let flow = Flow::of(model, &options.given_weights())?;
        let (patch, unzipped) = rewrite(model, flow.as_ref(), options)?;
        let flawed_passes = if model.is_ort_format() { Vec::new() } else { passes::flawed(flow.as_ref()) };
        let is_blocked = matches!(options.optimization_level, OptimizationLevel::Layout | OptimizationLevel::All);
        let least_sizes = flow.as_ref().filter(|_| is_blocked).map(pools::least_sizes).unwrap_or_default();
        Ok((
            Self { edits: patch.map(Patch::finish).transpose()?, flawed_passes, least_sizes, changes: OnceLock::new() },
            unzipped,
        ))
    }

    pub fn digest(&self) -> u128 {
        // The changes follow from the weights, the options and corten's source.
        let Self { edits, flawed_passes, least_sizes: _, changes: _ } = self;
        let mut hasher = Xxh3::new();
        (edits, flawed_passes).hash(&mut hasher);
        hasher.digest128()
    }

    fn changes(&self, model: &Model, options: &Options) -> Result<&[Change]> {
        if let Some(changes) = self.changes.get() {
            return Ok(changes);
        }
        let finds = match options.optimization_level {
            OptimizationLevel::All => model.find_subnormals(&options.given_weights())?,
            _ => Vec::new(),
        };
        let mut changes: Vec<_> =
            finds.into_iter().map(|Find { file, range, .. }| Change { file, range, given: None }).collect();
        // The engine would fold and fuse with the model's own values, and only then put the given ones in place.
        for (name, value) in &options.initializers {
            changes.extend(place_of(model, name).map(|(file, range)| Change {
                file,
                range,
                given: Some(value.data().clone()),
            }));
        }
        Ok(self.changes.get_or_init(|| changes))
    }
}

impl<'a> PrivateCopy<'a> {
    pub fn new(model: &'a Model, rewrite: &Rewrite, options: &Options) -> Result<Self> {
        let changes = rewrite.changes(model, options)?;
        let inside: Vec<_> = changes.iter().filter(|change| change.file == 0).collect();
        let bytes = if rewrite.edits.is_some() || !inside.is_empty() {
            let mut bytes = model.content.read(0..model.content.len())?;
            inside.iter().for_each(|change| change.apply(&mut bytes[change.range.clone()]));
            Some(rewrite.edits.iter().try_fold(bytes, |bytes, edits| edits.apply(bytes))?.into())
        } else if model.content.stamp().is_none() || !model.weight_files.is_empty() {
            Some(model.content.bytes()?)
        } else {
            None
        };
        let copied = (!model.weight_files.is_empty()).then(|| copy_weights(model, changes)).transpose()?;
        let (weights_folder, weight_files) = copied.unzip();
        Ok(Self { model, bytes, weights_folder, weight_files: weight_files.unwrap_or_default() })
    }

    /// The copies of the weight files, which outlast their names.
    pub fn into_weight_files(self) -> Vec<WeightFile> {
        self.weight_files
    }

    pub fn for_engine(&self) -> ModelInput<'_> {
        match (&self.bytes, self.model.content.stamp()) {
            (None, Some(stamp)) => ModelInput::File(&stamp.path),
            (bytes, _) => ModelInput::Bytes(bytes.as_deref().unwrap_or_default()),
        }
    }
}

fn copy_weights(model: &Model, changes: &[Change]) -> Result<(Scratch, Vec<WeightFile>)> {
    let copied = Scratch::fill(|folder| {
        let mut copies = Vec::new();
        for (file, place) in model.weight_files.iter().zip(1..) {
            let mut copy = file.content.copy_to(&folder.join(&file.location))?;
            for change @ Change { range, .. } in changes.iter().filter(|change| change.file == place) {
                let mut weights = file.content.read(range.clone()).map_err(io::Error::other)?;
                change.apply(&mut weights);
                copy.seek(SeekFrom::Start(range.start as u64))?;
                copy.write_all(&weights)?;
            }
            // SAFETY: the folder is private, and this was the last write.
            copies.push(WeightFile { location: file.location.clone(), content: unsafe { Content::map(&copy) }? });
        }
        Ok(copies)
    });
    model.verify()?;
    let subject = "cannot make a private copy of the external weights (CORTEN_CACHE or TMPDIR says where)";
    copied.blame(ErrorKind::Model, subject)
}
