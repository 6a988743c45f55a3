//! Tells a model's weight files from what servers send in their place.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::{
    Element, ErrorKind, Result,
    error::{Blame, fail},
    model::{Model, sniff},
    system,
};

/// Fails unless each weight file in `folder` can hold the tensors that `model` keeps there.
pub fn check(model: &Model, folder: &Path) -> Result<()> {
    let mut needs = BTreeMap::new();
    for tensor in model.structure().map(|structure| structure.all_tensors()).unwrap_or_default() {
        let Some(location) = tensor.external_location() else { continue };
        let bits = Element::from_onnx_code(tensor.element).map_or(0, Element::bits);
        let bytes = tensor.count().unwrap_or(0).saturating_mul(bits).div_ceil(8);
        let end = tensor.external_offset().unwrap_or(0).saturating_add(bytes) as u64;
        let needed = needs.entry(system::path_from_bytes(location)).or_insert(0);
        *needed = end.max(*needed);
    }
    for (location, needed) in needs {
        let subject = format!("its weights {location:?}");
        let (head, size) = head_and_size(&folder.join(&location)).blame(ErrorKind::Download, &subject)?;
        let text = sniff::as_text(&head);
        let is_text = text.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        // Weights can hold any bytes, a document's too, so one that has just the right size is believed.
        let is_document = size != needed && is_text && matches!(text, [b'<' | b'{', ..]);
        if sniff::is_lfs_pointer(&head) {
            fail!(Model, "{subject} are a Git LFS pointer; use a URL that gives the files themselves");
        } else if is_document {
            fail!(Model, "{subject} are an HTML, XML or JSON document, such as a sign-in page or an error");
        } else if size < needed {
            fail!(Model, "{subject} are cut short: the file has {size} bytes, and the model needs {needed}");
        }
    }
    Ok(())
}

fn head_and_size(path: &Path) -> io::Result<(Vec<u8>, u64)> {
    let (file, mut head) = (File::open(path)?, Vec::new());
    (&file).take(sniff::HEAD as u64).read_to_end(&mut head)?;
    Ok((head, file.metadata()?.len()))
}
