//! The files of providers that compile a model. The engine names them after the model's path, which it is often not
//! given, and after the names in the graph. It never looks at the weights, so two models could get each other's.

use std::{fs, path::Path};

use xxhash_rust::xxh3::Xxh3;

use super::Options;
use crate::{ErrorKind, Result, error::Blame, model::Model};

const CONTEXT_FILE: &str = "ep.context_file_path";
const TENSORRT_PREFIX: &str = "trt_engine_cache_prefix";
const TENSORRT_CONTEXT: &str = "trt_ep_context_file_path";
/// CoreML's and MIGraphX's.
const CACHE_FOLDERS: [&str; 2] = ["ModelCacheDirectory", "migraphx_model_cache_dir"];

/// `given`, with names for those files that only this model has.
pub(super) fn with_own_files(model: &Model, given: &Options) -> Result<Options> {
    let mut options = given.clone();
    let entry = |wanted| given.config_entries.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str());
    let context_name = model.path().and_then(Path::file_stem).map(|stem| format!("{}_ctx.onnx", stem.display()));
    let saves_context = entry("ep.context_enable") == Some("1");
    if let (true, None, Some(path), Some(name)) = (saves_context, entry(CONTEXT_FILE), model.path(), &context_name) {
        options.config_entries.push((CONTEXT_FILE.into(), path.with_file_name(name).to_string_lossy().into()));
    }
    for provider in &mut options.providers {
        let dumps_context = provider.is_on("trt_dump_ep_context_model");
        if provider.is_tensorrt() && (saves_context || dumps_context || provider.is_on("trt_engine_cache_enable")) {
            let prefix = format!("{}-{}", provider.option(TENSORRT_PREFIX).unwrap_or("corten"), key(model, given)?);
            provider.set_option(TENSORRT_PREFIX, prefix);
        }
        // Given no file, TensorRT puts one named after the model in this folder, or in the working directory.
        let place = Path::new(provider.option(TENSORRT_CONTEXT).unwrap_or_default());
        if let (true, None, Some(name)) = (dumps_context, place.extension(), &context_name) {
            fs::create_dir_all(place).blame(ErrorKind::Config, TENSORRT_CONTEXT)?;
            provider.set_option(TENSORRT_CONTEXT, place.join(name).to_string_lossy().into());
        }
        for name in CACHE_FOLDERS {
            if let Some(folder) = provider.option(name).filter(|folder| !folder.is_empty()) {
                let own = Path::new(folder).join(key(model, given)?);
                fs::create_dir_all(&own).blame(ErrorKind::Config, name)?;
                provider.set_option(name, own.to_string_lossy().into());
            }
        }
    }
    Ok(options)
}

/// A hash of the model, and of the options that change its weights or shapes.
fn key(model: &Model, options: &Options) -> Result<String> {
    let mut hasher = Xxh3::new();
    for content in model.contents() {
        hasher.update(&content.digest()?.to_le_bytes());
    }
    for (name, value) in options.given_weights() {
        hasher.update(name.as_bytes());
        hasher.update(value.data());
    }
    hasher.update(format!("{:?}", options.dimension_overrides).as_bytes());
    Ok(format!("{:016x}", hasher.digest()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, engine::Provider, model::fresh};

    /// The value that a provider gets for `wanted`, when it is given `option`, for a model of one `op`.
    fn given(op: &str, provider: &str, option: (&str, &str), wanted: &str) -> Result<Option<String>> {
        let model = Model::open(Source::Memory(fresh::one_node(op, true, Vec::new()).into()))?;
        let provider = Provider::new(provider, vec![(option.0.into(), option.1.into())])?;
        let options = Options { providers: vec![provider], ..Options::default() };
        let options = with_own_files(&model.read_from(Some("models/ranker.onnx".into())), &options)?;
        Ok(options.providers[0].option(wanted).map(Into::into))
    }

    #[test]
    fn models_with_the_same_names_get_caches_of_their_own() -> Result<(), Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        for (provider, option, wanted) in [
            ("tensorrt", ("trt_engine_cache_enable", "True"), TENSORRT_PREFIX),
            ("coreml", (CACHE_FOLDERS[0], &folder.path().to_string_lossy()), CACHE_FOLDERS[0]),
        ] {
            let of = |op| given(op, provider, option, wanted);
            assert_ne!(of("Relu")?, of("Neg")?);
            assert_eq!(of("Relu")?, of("Relu")?);
        }
        Ok(())
    }

    #[test]
    fn tensorrts_context_is_named_after_the_model() -> Result<()> {
        let path = given("Relu", "tensorrt", ("trt_dump_ep_context_model", "1"), TENSORRT_CONTEXT)?;
        assert_eq!(path.as_deref(), Some("ranker_ctx.onnx"));
        Ok(())
    }
}
