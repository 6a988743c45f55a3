//! Options that the engine would ignore in silence, or obey to the user's harm.

use super::Options;
use crate::{
    ErrorKind, Result,
    capi::c_path,
    error::{Blame, fail},
    model::{External, Model},
    value::Constant,
    words::{bracketed, suggestion},
};

pub(super) fn check(model: &Model, options: &Options) -> Result<()> {
    options.validate()?;
    check_dimension_names(model, options)?;
    for (name, value) in &options.initializers {
        check_weight(model, "initializers", name, value)?;
    }
    for (name, given) in &options.external_data {
        if let External::Tensor(value) = given {
            check_weight(model, "external_data", name, value)?;
        }
    }
    check_save_path(model, options)
}

fn check_weight(model: &Model, option: &str, name: &str, value: &Constant) -> Result<()> {
    let Some(graph) = model.structure().and_then(|structure| structure.graph.as_ref()) else { return Ok(()) };
    let Some(tensor) = graph.initializers.iter().find(|tensor| tensor.name == name.as_bytes()) else {
        let names = graph.initializers.iter().filter_map(|tensor| str::from_utf8(&tensor.name).ok());
        fail!(Config, "{option} has {name:?}, but the model has no such initializer; {}", suggestion(name, names));
    };
    if tensor.element != value.element().onnx_code()
        || !tensor.integers.iter().map(|&size| size as usize).eq(value.shape().iter().copied())
    {
        let element = crate::Element::from_onnx_code(tensor.element).map_or("?", crate::Element::name);
        let (wanted, got) = (bracketed(&tensor.integers), bracketed(value.shape()));
        fail!(Config, "{option}[{name:?}] must be {element} {wanted}, got {} {got}", value.element());
    }
    Ok(())
}

fn check_dimension_names(model: &Model, options: &Options) -> Result<()> {
    if options.dimension_overrides.is_empty() {
        return Ok(());
    }
    let Some(graph) = model.structure().and_then(|structure| structure.graph.as_ref()) else {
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
    c_path(path).blame(ErrorKind::Config, "optimized_model_path")?;
    let absolute = std::path::absolute(path).blame(ErrorKind::Config, "optimized_model_path")?;
    if absolute.is_dir() || !absolute.parent().is_some_and(|folder| folder.is_dir()) {
        fail!(Config, "optimized_model_path must be a file in a folder that exists, got {path:?}");
    }
    if model.depends_on(path) {
        fail!(Config, "optimized_model_path {path:?} would overwrite the model itself");
    }
    Ok(())
}
