//! The links of a Hugging Face cache. `<cache>/<repository>/snapshots/<commit>/<file>` leads to
//! `<cache>/<repository>/blobs/<etag>`, which may lead on to `<cache>/blobs/<xx>/<hash>`.

use std::path::Path;

/// Whether `file` is a blob that a model in `folder` may link to. Neither path has links.
pub fn is_blob_for(folder: &Path, file: &Path) -> bool {
    let shared = cache_of_shared(file.parent()).filter(|_| is_named_by_hash(file));
    let in_snapshots = folder.ancestors().filter_map(|folder| above(folder, "snapshots"));
    let is_its_own = |repository: &Path| {
        file.parent() == Some(&repository.join("blobs")) || shared.is_some() && shared == repository.parent()
    };
    in_snapshots.chain(above(folder, "blobs")).any(is_its_own)
        || shared.is_some() && shared == cache_of_shared(Some(folder))
}

fn above<'a>(folder: &'a Path, name: &str) -> Option<&'a Path> {
    folder.parent().filter(|_| folder.ends_with(name))
}

/// The cache whose `blobs/<xx>` this is.
fn cache_of_shared(folder: Option<&Path>) -> Option<&Path> {
    above(folder.filter(|folder| name(folder).len() == 2)?.parent()?, "blobs")
}

fn is_named_by_hash(file: &Path) -> bool {
    name(file).iter().all(u8::is_ascii_hexdigit) && file.parent().is_some_and(|xx| name(file).starts_with(name(xx)))
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}
