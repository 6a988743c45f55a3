use ort::session::builder::SessionBuilder;

use super::Engine;
use crate::{
    ErrorKind, Result, capi,
    error::{Blame, fail},
    words::{quoted, suggestion},
};

const SUFFIX: &str = "ExecutionProvider";
const CPU: &str = "CPUExecutionProvider";

/// The engine's name without its suffix, another name for it, and the package that brings it.
const KNOWN: &[(&str, &str, Option<&str>)] = &[
    ("CPU", "cpu", None),
    ("CUDA", "cuda", Some("onnxruntime-gpu")),
    ("Tensorrt", "tensorrt", Some("onnxruntime-gpu")),
    ("OpenVINO", "openvino", Some("onnxruntime-ep-openvino")),
    ("WebGpu", "webgpu", Some("onnxruntime-ep-webgpu")),
    ("CoreML", "coreml", None),
    ("Dml", "directml", Some("onnxruntime-directml")),
    ("MIGraphX", "migraphx", Some("onnxruntime-migraphx")),
    ("QNN", "qnn", Some("onnxruntime-qnn")),
    ("NvTensorRTRTX", "nvrtx", None),
    ("Xnnpack", "xnnpack", None),
    ("Azure", "azure", None),
];

/// An execution provider, with its options.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    /// The engine's own name, such as `CUDAExecutionProvider`.
    pub name: String,
    pub options: Vec<(String, String)>,
}

impl Provider {
    /// Takes a short name (`"cuda"`) or the engine's, in any letter case.
    pub fn new(name: &str, options: Vec<(String, String)>) -> Result<Self> {
        let lower = name.to_lowercase();
        let stem = lower.strip_suffix(&SUFFIX.to_lowercase()).unwrap_or(&lower);
        let name = match KNOWN.iter().find(|(own, short, _)| own.eq_ignore_ascii_case(stem) || *short == stem) {
            Some((own, ..)) => format!("{own}{SUFFIX}"),
            None if name.contains(SUFFIX) => name.into(),
            None => fail!(Config, "there is no provider {name:?}; {}", suggestion(stem, KNOWN.iter().map(|row| row.1))),
        };
        if let (CPU, [(key, _), ..]) = (name.as_str(), options.as_slice()) {
            fail!(Config, "the CPU provider takes no options, got {key:?}");
        }
        Ok(Self { name, options })
    }

    pub fn is_cpu(&self) -> bool {
        self.name == CPU
    }

    fn package(&self) -> Option<&'static str> {
        KNOWN.iter().find(|(own, ..)| self.name.strip_suffix(SUFFIX) == Some(own))?.2
    }
}

impl Engine {
    /// The providers that this engine has, best first. One may still fail to start, for want of a driver.
    pub fn available_providers(&self) -> Result<Vec<String>> {
        capi::provider::built_in().blame(ErrorKind::Provider, "cannot list the providers")
    }
}

/// Adds `providers` in order, then the CPU for whatever they leave, and gives their names.
pub(crate) fn add_providers(
    engine: &Engine,
    mut builder: SessionBuilder,
    providers: &[Provider],
    memory_pool: bool,
) -> Result<(SessionBuilder, Vec<String>)> {
    let mut names: Vec<String> = Vec::new();
    let cpu = Provider { name: CPU.into(), options: Vec::new() };
    for provider in providers.iter().chain([&cpu]) {
        let (name, available) = (&provider.name, engine.available_providers()?);
        let subject = format!("cannot start {name}");
        if names.contains(name) {
            continue;
        } else if provider.is_cpu() {
            // Named outright, or the crate's device policy would choose among the plugins.
            let devices = engine.environment.devices().filter(|device| device.ep().is_ok_and(|ep| ep == CPU));
            let arena = ort::ep::CPU::default().with_arena_allocator(memory_pool).build().error_on_failure();
            builder = builder
                .with_execution_providers([arena])
                .and_then(|builder| builder.with_devices(devices.take(1), None))
                .blame(ErrorKind::Provider, &subject)?;
        } else if available.contains(name) {
            capi::provider::append(&mut builder, name, &provider.options).blame(ErrorKind::Provider, &subject)?;
        } else {
            let remedy = provider.package().map(|package| format!("; install {package}")).unwrap_or_default();
            let available = quoted(available.iter().map(String::as_str));
            fail!(Provider, "{subject}: the {} engine has only {available}{remedy}", engine.origin);
        }
        names.push(name.clone());
    }
    Ok((builder, names))
}
