//! From corten's options to the engine's.

use std::collections::BTreeMap;

use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};

use super::{OptimizationLevel, Options, Precision};
use crate::{
    ErrorKind, Result,
    capi::{c_path, session::Builder},
    engine::Engine,
    error::Blame,
    model::External,
};

/// How long the engine's threads spin for more work before they sleep. Its own default is tens of milliseconds, which
/// burns a core on a live stream; this still bridges the gap between back-to-back runs.
const SPIN_MICROSECONDS: &str = "500";
/// An older engine can only stop the spinning at the end of each run.
const FIRST_WITH_SPIN_DURATION: u32 = 26;

pub(super) const DISABLED_PASSES_KEY: &str = "optimization.disable_specified_optimizers";

pub(super) type Entries = Vec<(&'static str, String)>;

/// Gives the builder, and the names of its providers. The user's config entries outrank `entries`, but the two
/// lists of disabled passes are joined.
pub(super) fn builder(
    engine: &Engine,
    options: &Options,
    mut entries: Entries,
    with_kernels: bool,
) -> Result<(Builder, Vec<String>)> {
    entries.push(("session.intra_op.spin_duration_us", SPIN_MICROSECONDS.into()));
    entries.push(("session.inter_op.spin_duration_us", SPIN_MICROSECONDS.into()));
    if engine.minor_version() < FIRST_WITH_SPIN_DURATION {
        entries.push(("session.force_spinning_stop", "1".into()));
    }
    if options.precision != Precision::Medium {
        // Left to itself, the engine rounds the floats that it multiplies with quantized weights to 8 bits.
        entries.push(("session.qdq_matmulnbits_accuracy_level", "0".into()));
    }
    if !options.is_cpu_only() {
        entries.push(("session.record_ep_graph_assignment_info", "1".into()));
    }
    let plain =
        SessionBuilder::new(&engine.environment).blame(ErrorKind::Config, "cannot make the session's options")?;
    let mut plain = configure(plain, options, &entries).blame(ErrorKind::Config, "the engine refuses an option")?;
    for path in &options.operator_libraries {
        let subject = format!("cannot load the operator library {path:?}");
        c_path(path).blame(ErrorKind::Config, &subject)?;
        plain = plain.with_operator_library(path).blame(ErrorKind::Config, &subject)?;
    }

    let mut builder = Builder::new(plain, options.prepacked_weights.clone());
    builder.is_customized = options.customize.is_some();
    for (name, value) in &options.initializers {
        builder
            .share_initializer(name, value.to_value()?)
            .blame(ErrorKind::Config, format_args!("initializers[{name:?}]"))?;
    }
    for (name, given) in &options.external_data {
        if let External::Tensor(value) = given {
            builder
                .supply_initializer(name, value.to_value()?)
                .blame(ErrorKind::Config, format_args!("external_data[{name:?}]"))?;
        }
    }
    if !options.independent_thread_pool {
        builder.use_shared_threads().blame(ErrorKind::Config, "cannot use the shared thread pool")?;
    }
    if let Some(kernels) = with_kernels.then(|| engine.kernels()).flatten() {
        let added = kernels.append_to(&engine.environment, &mut builder.options, &[]);
        added.blame(ErrorKind::Provider, "cannot start corten's kernels")?;
    }
    let providers = engine.add_providers(&mut builder.options, &options.providers)?;
    Ok((builder, providers))
}

fn configure(builder: SessionBuilder, options: &Options, entries: &Entries) -> ort::Result<SessionBuilder> {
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
        .with_execution_providers([ort::ep::CPU::default()
            .with_arena_allocator(options.memory_pool)
            .build()
            .error_on_failure()])?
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
    let mut all: BTreeMap<_, _> = entries.iter().cloned().collect();
    for (key, value) in &options.config_entries {
        let ours = all.get(&**key).filter(|_| key == DISABLED_PASSES_KEY);
        all.insert(key, ours.map_or_else(|| value.clone(), |ours| format!("{ours};{value}")));
    }
    let builder = all.into_iter().try_fold(builder, |builder, (key, value)| builder.with_config_entry(key, value))?;
    options.customize.iter().try_fold(builder, |builder, customize| customize(builder))
}
