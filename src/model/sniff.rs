//! Says what a file is from its first bytes.

pub const HEAD: usize = 512;

const EXPORT: &str = "export the model to ONNX";

pub fn is_ort_format(head: &[u8]) -> bool {
    head.get(4..8) == Some(b"ORTM")
}

/// Exporters write the IR version first.
pub fn starts_like_onnx(head: &[u8]) -> bool {
    matches!(head, [0x08] | [0x08, 1..=0x7f, ..])
}

/// The start of a file as text, without the byte-order mark and the blanks that may come first.
pub fn as_text(head: &[u8]) -> &[u8] {
    head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start()
}

pub fn is_lfs_pointer(head: &[u8]) -> bool {
    as_text(head).starts_with(b"version https://git-lfs")
}

/// The end of a sentence that starts "The file is", for what people mistake for a model.
pub fn other_format(head: &[u8]) -> Option<String> {
    let text = as_text(head).to_ascii_lowercase();
    let (what, remedy) = match head {
        [] => ("empty", "fetch or export it again"),
        _ if is_lfs_pointer(head) => ("a Git LFS pointer", "run `git lfs pull`"),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("a safetensors file", EXPORT),
        [b'P', b'K', 3 | 5, ..] => {
            ("a zip archive (as PyTorch and Keras save)", "unpack it, or export the model to ONNX")
        }
        [0x1f, 0x8b, ..] => ("a gzip archive", "unpack it"),
        _ if head.get(257..262) == Some(b"ustar") => ("a tar archive", "unpack it"),
        [b'G', b'G', b'U', b'F', ..] => ("a GGUF file", EXPORT),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", EXPORT),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => ("a TensorFlow Lite file", EXPORT),
        [0x80, 2..=5, ..] => ("a Python pickle", EXPORT),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("a numpy array", "pass the .onnx file"),
        _ if text.starts_with(b"<?xml") => ("an XML document", "pass the .onnx file"),
        _ if text.starts_with(b"<") => ("an HTML page", "download the raw file"),
        _ if text.starts_with(b"{") => ("a JSON document", "pass the .onnx file"),
        _ => return None,
    };
    Some(format!("{what}, not a model; {remedy}"))
}
