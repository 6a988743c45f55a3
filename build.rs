//! For a wheel, copies the engine out of the `onnxruntime` build requirement so that maturin can pack it.

use std::{env, error::Error, fs, path::PathBuf, process::Command};

const FIND_PACKAGE: &str =
    "import importlib.util as u; print(u.find_spec('onnxruntime').submodule_search_locations[0])";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_WHEEL").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-env-changed=PYO3_PYTHON");
    let python = env::var_os("PYO3_PYTHON").unwrap_or_else(|| "python3".into());
    let found = Command::new(&python).args(["-c", FIND_PACKAGE]).output()?;
    if !found.status.success() {
        return Err(format!("{} lacks `onnxruntime`, the build requirement in pyproject.toml", python.display()).into());
    }
    let package = PathBuf::from(String::from_utf8(found.stdout)?.trim_end());
    let library = fs::read_dir(package.join("capi"))?
        .flatten()
        .find(|entry| entry.file_name().to_string_lossy().starts_with("libonnxruntime."))
        .ok_or("the `onnxruntime` package holds no engine library")?
        .path();
    println!("cargo::rerun-if-changed={}", library.display());

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?).join("engine");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::create_dir(&out)?;
    let bridge = package.join("capi/libonnxruntime_providers_shared.so");
    for file in [library, package.join("LICENSE"), package.join("ThirdPartyNotices.txt")]
        .into_iter()
        .chain(bridge.exists().then_some(bridge))
    {
        fs::copy(&file, out.join(file.file_name().ok_or("an engine file has no name")?))?;
    }
    Ok(())
}
