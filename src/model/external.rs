//! Weights that a model keeps in other files.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use bytes::Bytes;

use super::{Model, content::Content, file::Stamp, hub};
use crate::{Result, error::fail, system, value::Constant, words::suggestion};

/// What stands in for an external file that a model names, or for one tensor in such a file.
#[derive(Debug, Clone)]
pub enum External {
    Bytes(Bytes),
    File(PathBuf),
    Tensor(Constant),
}

#[derive(Debug, Clone)]
pub struct WeightFile {
    /// What the model calls it.
    pub location: PathBuf,
    pub content: Content,
}

/// A location without its `.` parts, so that two spellings of it are one.
pub fn tidy(location: &[u8]) -> PathBuf {
    system::path_from_bytes(location).components().filter(|part| *part != Component::CurDir).collect()
}

impl Model {
    /// The external files that the model names, but for those with only tensors that `is_supplied` accepts.
    pub(crate) fn weight_locations(&self, is_supplied: impl Fn(&[u8]) -> bool) -> Result<BTreeSet<PathBuf>> {
        let tensors = self.structure().map(|structure| structure.all_tensors()).unwrap_or_default();
        let needed = tensors.iter().filter(|tensor| !is_supplied(&tensor.name));
        let locations: BTreeSet<_> = needed.filter_map(|tensor| tensor.external_location()).map(tidy).collect();
        let stays_inside = |path: &&PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
        match locations.iter().find(|path| !stays_inside(path) || path.as_os_str().is_empty()) {
            Some(location) => {
                fail!(Model, "{} keeps weights in {location:?}, which is outside its folder", self.name())
            }
            None => Ok(locations),
        }
    }

    pub(super) fn find_weight_files(&self, supplied: &[(String, External)]) -> Result<Vec<WeightFile>> {
        let (tensors, files): (Vec<_>, Vec<_>) =
            supplied.iter().partition(|(_, given)| matches!(given, External::Tensor(_)));
        let locations = self.weight_locations(|name| tensors.iter().any(|(given, _)| given.as_bytes() == name))?;
        if let Some((name, _)) = files.iter().find(|(name, _)| !locations.contains(&tidy(name.as_bytes()))) {
            let hint = suggestion(name, locations.iter().filter_map(|location| location.to_str()));
            fail!(Config, "external_data has {name:?}, but the model keeps no weights in such a file; {hint}");
        }
        let pin = |location: PathBuf| {
            let content = match files.iter().find(|(name, _)| tidy(name.as_bytes()) == location) {
                Some((_, External::Bytes(bytes))) => Content::Memory(bytes.clone()),
                Some((_, External::File(path))) => Content::File(Stamp::take(path)?),
                _ => Content::File(self.beside(&location)?),
            };
            Ok(WeightFile { location, content })
        };
        locations.into_iter().map(pin).collect()
    }

    fn beside(&self, location: &Path) -> Result<Stamp> {
        let name = self.name();
        let Some((path, folder)) = self.path().and_then(|path| Some((path, path.parent()?))) else {
            fail!(
                Model,
                "{name} keeps weights in the external file {location:?}; load it by its path, or pass external_data"
            );
        };
        let stamp = Stamp::take(&folder.join(location))
            .map_err(|error| error.about(format_args!("{name} has external weights")))?;
        // Both files may be links into one folder.
        let homes = [folder.canonicalize().ok(), path.canonicalize().ok().and_then(|real| Some(real.parent()?.into()))];
        let is_at_home =
            |real: PathBuf| homes.iter().flatten().any(|home| real.starts_with(home) || hub::is_blob_for(home, &real));
        if !stamp.path.canonicalize().is_ok_and(is_at_home) {
            fail!(Model, "{name} keeps weights in {location:?}, which links to a file outside its folder");
        }
        Ok(stamp)
    }
}
