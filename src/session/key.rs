//! All that an optimized model in the cache depends on, other than the model's own bytes.

use super::{Options, load::Loader};
use crate::{model::file::Stamp, system};

/// Changes with any line of corten's Rust, and so with any rewrite or layout of weights.
const SOURCE_HASH: &str = env!("SOURCE_HASH");

pub(super) fn settings(loader: &Loader, options: &Options) -> String {
    // With no `..`, a new field does not compile until it is counted or ruled out here.
    let Loader { engine, model: _, rewrite, target } = loader;
    let Options {
        optimization_level,
        parallel_execution,
        dimension_overrides,
        deterministic_compute,
        config_entries,
        operator_libraries,
        precision,
        // These are in `target`, and among the model's contents.
        kernels: _,
        external_data: _,
        // A session with any of these, or with more than the CPU, is not cached.
        providers: _,
        initializers: _,
        optimized_model_path: _,
        customize: _,
        // These change how a graph is run, and not the graph.
        intra_threads: _,
        inter_threads: _,
        independent_thread_pool: _,
        memory_pool: _,
        memory_pattern: _,
        allocator: _,
        max_queue: _,
        max_queue_bytes: _,
        profiling: _,
        prepacked_weights: _,
        log_level: _,
        cache: _,
    } = options;
    let libraries: Vec<_> = operator_libraries.iter().map(|path| (path, Stamp::take(path).ok())).collect();
    let machine = (SOURCE_HASH, &engine.version, engine.build_info(), system::cpu_features());
    let chosen = (optimization_level, parallel_execution, dimension_overrides, deterministic_compute, config_entries);
    let target = target.filter(|_| engine.kernels().is_some());
    format!("{machine:?} {chosen:?} {precision:?} {libraries:?} {target:?} {}", rewrite.digest())
}
