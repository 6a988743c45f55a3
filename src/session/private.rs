//! The copy of a model that the engine is given, where the user's own would not do. The user's files never change.

use std::{io, os::unix::fs::FileExt};

use bytes::Bytes;

use super::{OptimizationLevel, Options};
use crate::{
    ErrorKind, Result,
    cache::Scratch,
    capi::session::ModelInput,
    error::Blame,
    model::{
        External, Model, fresh,
        patch::Patch,
        proto::Graph,
        subnormal::{self, Find},
        zipmap::{self, Unzipped},
    },
};

pub(super) struct PrivateCopy<'a> {
    model: &'a Model,
    /// `None` where the engine can read the user's file.
    bytes: Option<Bytes>,
    /// The engine maps external weights, so it must have files that nobody else can write. They lose their names
    /// when this is dropped.
    pub weights: Option<Scratch>,
}

/// The changes to a model's structure, and what is needed to hide them from the user.
pub(super) fn rewrite<'a>(model: &'a Model, options: &Options) -> Result<(Option<Patch<'a>>, Option<Unzipped>)> {
    let Some(structure) = model.structure() else { return Ok((None, None)) };
    let mut patch = model.patch("load")?;
    // The engine would fold and fuse with the model's own values, and only then put the given ones in place.
    let names = patch.graph.initializers.iter().map(|tensor| &tensor.name);
    patch.retire_named(Graph::INITIALIZERS, names, |name| {
        options.initializers.iter().any(|(given, _)| given.as_bytes() == name)
    });
    patch.added.initializers.extend(options.initializers.iter().map(|(name, value)| fresh::Tensor::new(name, value)));
    // A saved model must have the user's own outputs.
    let unzipped = if options.optimized_model_path.is_some() { None } else { zipmap::unzip(structure, &mut patch)? };
    Ok(((!patch.is_empty()).then_some(patch), unzipped))
}

impl<'a> PrivateCopy<'a> {
    pub fn new(model: &'a Model, options: &Options, patch: Option<Patch>) -> Result<Self> {
        let supplied = options.external_data.iter().filter(|(_, given)| matches!(given, External::Tensor(_)));
        let replaced: Vec<_> = options.initializers.iter().map(|it| &it.0).chain(supplied.map(|it| &it.0)).collect();
        let finds = match options.optimization_level {
            OptimizationLevel::All => {
                model.find_subnormals(|name| replaced.iter().any(|given| given.as_bytes() == name))?
            }
            _ => Vec::new(),
        };
        let inside: Vec<_> = finds.iter().filter(|find| find.file == 0).collect();
        let bytes = if patch.is_some() || !inside.is_empty() {
            let mut bytes = patch.map_or_else(|| model.content.read(0..model.content.len()), Patch::apply)?;
            inside.iter().for_each(|find| subnormal::zero(&mut bytes[find.range.clone()]));
            Some(bytes.into())
        } else if model.content.stamp().is_none() || !model.weight_files.is_empty() {
            Some(model.content.bytes()?)
        } else {
            None
        };
        let weights = (!model.weight_files.is_empty()).then(|| copy_weights(model, &finds)).transpose()?;
        Ok(Self { model, bytes, weights })
    }

    pub fn for_engine(&self) -> ModelInput<'_> {
        match (&self.bytes, self.model.content.stamp()) {
            (None, Some(stamp)) => ModelInput::File(&stamp.path),
            (bytes, _) => ModelInput::Bytes(bytes.as_deref().unwrap_or_default()),
        }
    }
}

fn copy_weights(model: &Model, finds: &[Find]) -> Result<Scratch> {
    let copied = Scratch::fill(|folder| {
        for (file, place) in model.weight_files.iter().zip(1..) {
            let copy = file.content.copy_to(&folder.join(&file.location))?;
            for Find { range, .. } in finds.iter().filter(|find| find.file == place) {
                let mut weights = file.content.read(range.clone()).map_err(io::Error::other)?;
                subnormal::zero(&mut weights);
                copy.write_all_at(&weights, range.start as u64)?;
            }
        }
        Ok(())
    });
    model.verify()?;
    let subject = "cannot make a private copy of the external weights (CORTEN_CACHE or TMPDIR says where)";
    copied.map(|(scratch, ())| scratch).blame(ErrorKind::Model, subject)
}
