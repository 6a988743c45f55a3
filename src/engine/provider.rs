use std::path::Path;

use ort::session::builder::SessionBuilder;

use super::{Device, Engine, Hardware};
use crate::{
    Error, ErrorKind, Result, capi,
    error::{Blame, fail},
    process::{self, lock},
    words::{quoted, suggestion},
};

const SUFFIX: &str = "ExecutionProvider";
const CPU: &str = "CPUExecutionProvider";
pub(super) const CUDA: &str = "CUDAExecutionProvider";

/// The engine's name without its suffix, another name for it, and the package that brings it.
const KNOWN: &[(&str, &str, Option<&str>)] = &[
    ("CPU", "cpu", None),
    ("CUDA", "cuda", Some("onnxruntime-gpu")),
    ("Tensorrt", "tensorrt", Some("onnxruntime-gpu")),
    ("OpenVINO", "openvino", Some("onnxruntime-ep-openvino")),
    ("WebGpu", "webgpu", Some("onnxruntime-ep-webgpu")),
    ("CoreML", "coreml", None),
    ("Dml", "directml", Some("onnxruntime-windowsml")),
    ("MIGraphX", "migraphx", Some("onnxruntime-migraphx")),
    ("QNN", "qnn", Some("onnxruntime-qnn")),
    ("NvTensorRTRTX", "nvrtx", Some("onnxruntime-ep-nv-tensorrt-rtx")),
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
    /// Takes a short name (`"cuda"`) or the engine's, in any letter case. `"cuda:1"` sets `device_id`.
    pub fn new(given: &str, options: Vec<(String, String)>) -> Result<Self> {
        let (name, index) = given.split_once(':').map_or((given, None), |(name, index)| (name, Some(index)));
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
        let mut provider = Self { name, options };
        match (index.map(str::parse::<usize>), provider.option("device_id")) {
            (Some(Err(_)), _) => fail!(Config, "a device is like \"cpu\" or \"cuda:0\", got {given:?}"),
            (Some(Ok(index)), Some(other)) if other.parse() != Ok(index) => {
                fail!(Config, "the provider {given:?} cannot have the device_id {other}")
            }
            (Some(Ok(index)), _) if !provider.is_cpu() => provider.set_option("device_id", index.to_string()),
            _ => {}
        }
        Ok(provider)
    }

    pub fn cpu() -> Self {
        Self { name: CPU.into(), options: Vec::new() }
    }

    pub fn is_cpu(&self) -> bool {
        self.name == CPU
    }

    pub(crate) fn is_tensorrt(&self) -> bool {
        self.name == "TensorrtExecutionProvider"
    }

    /// The provider whose devices hold this one's tensors.
    pub(crate) fn memory_owner(&self) -> &str {
        if self.is_tensorrt() { CUDA } else { &self.name }
    }

    pub(crate) fn device_id(&self) -> usize {
        self.option("device_id").and_then(|index| index.parse().ok()).unwrap_or(0)
    }

    /// Whether a session with this provider has an allocator for `device`.
    pub(crate) fn allocates_on(&self, device: &Device) -> bool {
        self.memory_owner() == device.provider && self.device_id() == device.index
    }

    pub(crate) fn option(&self, wanted: &str) -> Option<&str> {
        self.options.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }

    pub(crate) fn is_on(&self, switch: &str) -> bool {
        self.option(switch).is_some_and(is_true)
    }

    pub(crate) fn set_option(&mut self, key: &str, value: String) {
        self.options.retain(|(own, _)| own != key);
        self.options.push((key.into(), value));
    }
}

pub(super) fn is_true(value: &str) -> bool {
    !matches!(&*value.to_lowercase(), "" | "0" | "false")
}

fn known(name: &str) -> Option<&'static (&'static str, &'static str, Option<&'static str>)> {
    KNOWN.iter().find(|(own, ..)| name.strip_suffix(SUFFIX) == Some(own))
}

/// `cuda` for `CUDAExecutionProvider`. A provider that corten does not know keeps its name.
pub(super) fn short_name(name: &str) -> &str {
    known(name).map_or(name, |row| row.1)
}

impl Engine {
    /// The providers that this engine and the registered libraries have, best first. One may still fail to start,
    /// for want of a driver.
    pub fn available_providers(&self) -> Result<Vec<String>> {
        let mut names = capi::provider::built_in().blame(ErrorKind::Provider, "cannot list the providers")?;
        for Hardware { provider, .. } in self.hardware()? {
            if !names.contains(&provider) {
                names.insert(names.len().saturating_sub(1), provider);
            }
        }
        Ok(names)
    }

    /// Fails, with the remedy, unless the provider is available.
    pub fn require(&self, name: &str) -> Result<()> {
        let available = self.available_providers()?;
        if available.iter().any(|available| available == name) {
            return Ok(());
        } else if lock(&self.libraries).iter().any(|(registered, _)| registered == name) {
            fail!(Provider, "cannot start {name}: its library is loaded, but finds no device or driver");
        }
        let remedy =
            known(name).and_then(|row| row.2).map(|package| format!("; install {package}")).unwrap_or_default();
        let available = quoted(available.iter().map(String::as_str));
        fail!(Provider, "cannot start {name}: the {} engine has only {available}{remedy}", self.origin)
    }

    /// Loads a provider's plugin library for good. Doing so again with the same name and file does nothing.
    pub fn register_provider_library(&self, name: &str, path: &Path) -> Result<()> {
        let subject = format!("cannot register {path:?} as {name:?}");
        let path = path.canonicalize().blame(ErrorKind::Provider, &subject)?;
        let _no_fork = process::hold_off_fork();
        let mut libraries = lock(&self.libraries);
        match libraries.iter().find(|(registered, _)| registered == name) {
            Some((_, first)) if *first == path => return Ok(()),
            Some((_, first)) => fail!(Provider, "{subject}: that name belongs to {first:?}"),
            None => self.environment.register_ep_library(name, &path).blame(ErrorKind::Provider, &subject)?,
        };
        libraries.push((name.into(), path));
        Ok(())
    }

    /// Drivers keep threads and handles that a fork does not copy, so a child of a process that used one cannot.
    pub(super) fn claim_accelerators(&self) -> Result<()> {
        if *self.accelerators_used_in.get_or_init(process::generation) != process::generation() {
            fail!(
                Provider,
                "only the CPU provider works in a fork of a process that used another; start workers with spawn, or load after the fork"
            );
        }
        Ok(())
    }

    /// Adds `providers` in order, then the CPU for whatever they leave, and gives their names.
    pub(crate) fn add_providers(&self, builder: &mut SessionBuilder, providers: &[Provider]) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        let built_in = capi::provider::built_in().blame(ErrorKind::Provider, "cannot list the providers")?;
        for provider @ Provider { name, options } in providers.iter().chain([&Provider::cpu()]) {
            if names.contains(name) {
                continue;
            } else if !provider.is_cpu() {
                self.require(name)?;
                self.claim_accelerators()?;
            }
            // The CPU is named outright too, or the crate's device policy would choose among the plugins.
            match provider.is_cpu() || !built_in.contains(name) {
                true => {
                    let (hardware, options) = self.choose_hardware(provider)?;
                    hardware.append_to(&self.environment, builder, &options)
                }
                false => capi::provider::append(builder, name, options),
            }
            .map_err(|status| {
                Error::from_engine(ErrorKind::Provider, status).about(format_args!("cannot start {name}"))
            })?;
            names.push(name.clone());
        }
        Ok(names)
    }

    /// A plugin takes a device where a built-in provider takes these two options. Gives it, and the other options.
    fn choose_hardware(&self, Provider { name, options }: &Provider) -> Result<(Hardware, Vec<(String, String)>)> {
        let (choices, others): (Vec<_>, _) =
            options.iter().cloned().partition(|(key, _)| matches!(&**key, "device_type" | "device_id"));
        let choice = |wanted: &str| choices.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str());
        let index = choice("device_id").unwrap_or("0").parse().blame(ErrorKind::Config, "device_id")?;
        let all: Vec<_> = self.hardware()?.into_iter().filter(|hardware| hardware.provider == *name).collect();
        let suits =
            |hardware: &&Hardware| choice("device_type").is_none_or(|kind| kind.eq_ignore_ascii_case(hardware.kind));
        match all.iter().filter(suits).nth(index) {
            Some(hardware) => Ok((hardware.clone(), others)),
            None => fail!(
                Provider,
                "cannot start {name}: no device fits {choices:?}; it has {}",
                quoted(all.iter().map(|it| it.kind))
            ),
        }
    }
}
