//! Finds a download in the cache: under its URL, or by its checksum under another.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use ring::digest;

use super::{Address, weights};
use crate::{
    cache::{self, Kind, Note},
    model::{Model, Source},
};

/// The path of the model, if the cache has it whole. `own` is the URL's entry.
pub fn find(own: &Path, address: &Address, checksum: Option<&str>) -> Option<PathBuf> {
    whole(own, checksum).or_else(|| {
        let checksum = checksum?;
        let may_match = |note: Note| {
            let has_weights = note.files.len() > 1;
            match note.files.first() {
                Some((_, Some(recorded))) => *recorded == identity(checksum, address, has_weights),
                _ => !has_weights && note.origin == address.to_string(),
            }
        };
        let downloads = cache::folders(&cache::root(), Kind::Downloads);
        downloads
            .filter(|entry| Note::read(entry).is_some_and(may_match))
            .find_map(|entry| whole(&entry, Some(checksum)))
    })
}

/// What an entry records, so that another URL can find it. The checksum does not cover external weights, and two
/// trainings of one network have equal model files, so such a model is the same only at the same place.
pub fn identity(checksum: &str, address: &Address, has_weights: bool) -> String {
    if has_weights { format!("{checksum}@{:032x}", address.unsigned().key()) } else { checksum.into() }
}

fn whole(entry: &Path, checksum: Option<&str>) -> Option<PathBuf> {
    let path = entry.join(&Note::read(entry)?.files.first()?.0);
    weights::check(&Model::open(Source::File(path.clone())).ok()?, entry).ok()?;
    checksum.is_none_or(|wanted| sha256(&path).is_ok_and(|found| found == wanted)).then_some(path)
}

pub fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 256 << 10]);
    let mut context = digest::Context::new(&digest::SHA256);
    while let count @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..count]);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
