//! Hashes the source, builds what lets a Rust program register the kernels, and for a wheel, fetches the engine.

use std::{
    env,
    error::Error,
    fs,
    hash::{DefaultHasher, Hasher},
    io,
    path::{Path, PathBuf},
    process::Command,
};

const FIND_PACKAGE: &str =
    "import importlib.util as u; print(u.find_spec('onnxruntime').submodule_search_locations[0])";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut hasher = DefaultHasher::new();
    for folder in ["src", "kernels/src"] {
        println!("cargo::rerun-if-changed={folder}");
        hash(Path::new(folder), &mut hasher)?;
    }
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hasher.finish());
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    fs::write(out.join("forwarder"), [])?;
    match env::var_os("CARGO_FEATURE_WHEEL") {
        Some(_) => copy_engine(&out.join("engine")),
        None => build_forwarder(&out.join("forwarder")),
    }
}

/// An optimized model in the cache fits only the code that made it.
fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        return fs::read(path).map(|source| hasher.write(&source));
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash(entry, hasher))
}

/// Cargo cannot yet make one crate's library a file for another to embed.
fn build_forwarder(out: &Path) -> Result<(), Box<dyn Error>> {
    const SOURCE: &str = "kernels/forwarder.rs";
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "--target", &env::var("TARGET")?, "-o"]).arg(out);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if !rustc.status()?.success() {
        // A check of another platform's code has no linker, and needs none.
        println!("cargo::warning=cannot link {SOURCE}, so sessions will use the engine's own kernels");
        fs::write(out, [])?;
    }
    Ok(())
}

/// Copies the engine out of the `onnxruntime` build requirement, so that maturin can pack it.
fn copy_engine(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=PYO3_PYTHON");
    let python = env::var_os("PYO3_PYTHON").unwrap_or_else(|| "python3".into());
    let found = Command::new(&python).args(["-c", FIND_PACKAGE]).output()?;
    if !found.status.success() {
        return Err(format!("{} lacks `onnxruntime`, the build requirement in pyproject.toml", python.display()).into());
    }
    let package = PathBuf::from(String::from_utf8(found.stdout)?.trim_end());
    let files: Vec<_> = fs::read_dir(package.join("capi"))?.flatten().map(|entry| entry.path()).collect();
    // As in `libonnxruntime.so.1.32.0`, `libonnxruntime.1.32.0.dylib` and `onnxruntime.dll`.
    let library_named = |stem: &str| {
        let start = format!("{stem}.");
        let is_it = |name: &str| name.trim_start_matches("lib").starts_with(&start);
        files.iter().find(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_it)).cloned()
    };
    let library = library_named("onnxruntime").ok_or("the `onnxruntime` package holds no engine library")?;
    println!("cargo::rerun-if-changed={}", library.display());

    if out.exists() {
        fs::remove_dir_all(out)?;
    }
    fs::create_dir(out)?;
    for file in [library, package.join("LICENSE"), package.join("ThirdPartyNotices.txt")]
        .into_iter()
        .chain(library_named("onnxruntime_providers_shared"))
    {
        fs::copy(&file, out.join(file.file_name().ok_or("an engine file has no name")?))?;
    }
    Ok(())
}
