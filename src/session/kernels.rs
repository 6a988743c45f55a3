//! Whether a session gets corten's kernels, and which.

use std::{env, ffi::OsString};

use corten_kernels::{ANCHORS, Bits, Level, Target};

use super::{Kernels, OptimizationLevel, Options, Precision};
use crate::{Result, error::fail, model::Model, words::quoted};

/// Names an instruction set to use whether or not it pays, for timing and testing it.
const LEVEL_VARIABLE: &str = "CORTEN_KERNEL_LEVEL";

pub(super) fn target(model: &Model, options: &Options) -> Result<Option<Target>> {
    // The engine cannot save a model with fused nodes, in either of its two ways.
    let saves = options.optimized_model_path.is_some()
        || options.config_entries.iter().any(|(key, _)| key.starts_with("ep.context"));
    let is_allowed = options.kernels == Kernels::Auto
        && options.optimization_level == OptimizationLevel::All
        && options.is_cpu_only()
        && !saves;
    if !is_allowed || !model.nodes().iter().any(|node| ANCHORS.iter().any(|op| node.op_type == op.as_bytes())) {
        return Ok(None);
    }
    let bits = match options.precision {
        Precision::Highest => Bits::Float32,
        Precision::High => Bits::Sixteen,
        Precision::Medium => Bits::Eight,
    };
    Ok(level()?.map(|level| Target { level, bits, is_forced: named_level().is_some() }))
}

/// The instruction set of corten's kernels in this process, or `None` if the engine runs everything.
pub fn kernel_level() -> Result<Option<&'static str>> {
    Ok(level()?.map(Level::name))
}

fn named_level() -> Option<OsString> {
    env::var_os(LEVEL_VARIABLE).filter(|name| !name.is_empty())
}

fn level() -> Result<Option<Level>> {
    let Some(name) = named_level() else { return Ok(Level::proven()) };
    let Some(level) = Level::available().find(|level| name == level.name()) else {
        fail!(
            Config,
            "{LEVEL_VARIABLE} is {name:?}, but this CPU has only [{}]",
            quoted(Level::available().map(Level::name))
        )
    };
    Ok(Some(level))
}
