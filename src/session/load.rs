//! From a model and options to the engine's session.

use std::{os::unix::ffi::OsStrExt, sync::Once};

use ort::session::builder::{BuilderResult, GraphOptimizationLevel, SessionBuilder};

use super::{Instance, OptimizationLevel, Options, Signature, trim::Trimmer};
use crate::{
    ErrorKind, Result,
    capi::{
        c_string,
        session::{EngineSession, ModelInput},
    },
    engine,
    error::{Blame, fail},
    model::Model,
    process::{self, exit},
    words::suggestion,
};

/// How long the engine's threads spin for more work before they sleep. Its own default is tens of milliseconds, which
/// burns a core on a live stream; this still bridges the gap between back-to-back runs.
const SPIN_MICROSECONDS: &str = "500";

/// Gives the session, its signature and its providers. `options` has its thread counts resolved.
pub(super) fn load(model: &Model, options: &Options) -> Result<(Instance, Signature, Vec<String>)> {
    options.validate()?;
    let engine = engine::started()?;
    let _no_fork = process::hold_off_fork();
    let _inside = exit::enter_engine()?;
    model.verify()?;
    check_dimension_names(model, options)?;
    check_save_path(model, options)?;

    let builder = SessionBuilder::new().blame(ErrorKind::Config, "cannot make the session's options")?;
    let builder = configure(builder, model, options).blame(ErrorKind::Config, "the engine refuses an option")?;
    let (builder, providers) = engine::add_providers(engine, builder, &options.providers, options.memory_pool)?;

    // A saved model must be the user's own.
    let unzipped = if options.optimized_model_path.is_some() { None } else { model.unzipped()? };
    let input = unzipped.as_ref().map_or(model.for_engine(), |unzipped| ModelInput::Bytes(&unzipped.bytes));
    let session = EngineSession::create(&engine.environment, builder, input);
    model.verify()?;
    let session = session.blame(ErrorKind::Model, format_args!("cannot load {}", model.name()))?;

    static GUARDED: Once = Once::new();
    GUARDED.call_once(exit::guard);
    let signature = Signature::read(&session, unzipped)?;
    let trimmer = options.memory_pool.then(|| Trimmer::new(&session)).flatten();
    Ok((Instance { trimmer, engine: session }, signature, providers))
}

fn configure(builder: SessionBuilder, model: &Model, options: &Options) -> BuilderResult {
    let level = match options.optimization_level {
        OptimizationLevel::Disable => GraphOptimizationLevel::Disable,
        OptimizationLevel::Basic => GraphOptimizationLevel::Level1,
        OptimizationLevel::Extended => GraphOptimizationLevel::Level2,
        OptimizationLevel::Layout => GraphOptimizationLevel::Level3,
        OptimizationLevel::All => GraphOptimizationLevel::All,
    };
    // Always a number: left to count for itself, the engine also pins its threads.
    let mut builder = builder
        .with_intra_threads(options.intra_threads)?
        .with_inter_threads(options.inter_threads)?
        .with_parallel_execution(options.parallel_execution)?
        .with_optimization_level(level)?
        .with_memory_pattern(options.memory_pattern)?
        .with_deterministic_compute(options.deterministic_compute)?;
    if let Some(level) = options.log_level {
        builder = builder.with_log_level(level.into())?;
    }
    if let Some(path) = &options.optimized_model_path {
        builder = builder.with_optimized_model_path(path)?;
    }
    for (name, size) in &options.dimension_overrides {
        builder = builder.with_dimension_override(name, *size as i64)?;
    }

    let directly = if model.directly { "1" } else { "0" };
    let ours = [
        ("session.load_model_format", if model.is_ort_format { "ORT" } else { "ONNX" }),
        ("session.use_ort_model_bytes_directly", directly),
        ("session.use_ort_model_bytes_for_initializers", directly),
        ("session.intra_op.spin_duration_us", SPIN_MICROSECONDS),
        ("session.inter_op.spin_duration_us", SPIN_MICROSECONDS),
    ];
    let theirs = || options.config_entries.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let not_overridden = ours.into_iter().filter(|(key, _)| theirs().all(|(given, _)| given != *key));
    not_overridden.chain(theirs()).try_fold(builder, |builder, (key, value)| builder.with_config_entry(key, value))
}

/// The engine ignores a name that the model lacks.
fn check_dimension_names(model: &Model, options: &Options) -> Result<()> {
    if options.dimension_overrides.is_empty() {
        return Ok(());
    }
    let Some(graph) = model.structure()?.and_then(|structure| structure.graph) else {
        fail!(Config, "dimension_overrides cannot change an .ort model, whose shapes were settled when it was saved");
    };
    let shapes = graph.inputs.iter().filter_map(|input| input.r#type.as_ref()?.tensor.as_ref()?.shape.as_ref());
    let mut names: Vec<_> =
        shapes.flat_map(|shape| &shape.dims).filter_map(|dim| str::from_utf8(&dim.name).ok()).collect();
    names.retain(|name| !name.is_empty());
    names.sort_unstable();
    names.dedup();
    match options.dimension_overrides.iter().find(|(name, _)| !names.contains(&name.as_str())) {
        Some((name, _)) => fail!(Config, "the model's inputs have no dimension {name:?}; {}", suggestion(name, names)),
        None => Ok(()),
    }
}

fn check_save_path(model: &Model, options: &Options) -> Result<()> {
    let Some(path) = &options.optimized_model_path else { return Ok(()) };
    c_string(path.as_os_str().as_bytes()).blame(ErrorKind::Config, "optimized_model_path")?;
    let absolute = std::path::absolute(path).blame(ErrorKind::Config, "optimized_model_path")?;
    if absolute.is_dir() || !absolute.parent().is_some_and(|folder| folder.is_dir()) {
        fail!(Config, "optimized_model_path must be a file in a folder that exists, got {path:?}");
    }
    if model.depends_on(path) {
        fail!(Config, "optimized_model_path {path:?} would overwrite the model itself");
    }
    Ok(())
}
