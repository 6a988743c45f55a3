//! Places other than the host where a tensor can be.

use std::{
    cell::Cell,
    fmt,
    sync::{Mutex, MutexGuard},
};

use super::{Engine, Provider, provider};
use crate::{
    ErrorKind, Result,
    capi::{self, device::Memory},
    error::{Blame, fail},
    process::{PerProcess, lock},
};

pub use crate::capi::device::Hardware;

/// The memory of one device. Wherever one is optional, `None` is the host.
#[derive(Debug)]
pub struct Device {
    /// The engine's name for the provider that owns it.
    pub provider: String,
    pub index: usize,
    pub(crate) memory: Memory,
}

static DEVICES: PerProcess<Mutex<Vec<&'static Device>>> = PerProcess::new();

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", provider::short_name(&self.provider), self.index)
    }
}

impl Device {
    /// Splits a name such as `cuda:1` or `webgpu` into a provider and an index. Gives `None` for `cpu`.
    pub fn parse(name: &str) -> Result<Option<(Provider, usize)>> {
        let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
        let Ok(index) = index.parse() else { fail!(Config, "a device is like \"cpu\" or \"cuda:0\", got {name:?}") };
        Provider::new(kind, Vec::new()).map(|provider| (!provider.is_cpu()).then_some((provider, index)))
    }

    /// The device of that name.
    pub fn find(name: &str) -> Result<Option<&'static Device>> {
        let Some((Provider { name: provider, .. }, index)) = Self::parse(name)? else { return Ok(None) };
        let mut known = lock(DEVICES.get());
        if let Some(device) = known.iter().find(|device| device.provider == provider && device.index == index) {
            return Ok(Some(device));
        }
        let engine = super::started()?;
        engine.claim_accelerators()?;
        let hardware = engine.hardware()?.into_iter().filter(|hardware| hardware.provider == provider);
        let Some(memory) = hardware.filter_map(|hardware| hardware.memory).find(|memory| memory.index() == index)
        else {
            engine.require(&provider)?;
            fail!(Provider, "there is no device {name:?}: {provider} has no memory of its own with that number");
        };
        let device = Box::leak(Box::new(Device { provider, index, memory }));
        known.push(device);
        Ok(Some(device))
    }

    /// Waits until the device may be used.
    pub(crate) fn take_turn(&self) -> Result<Option<Turn>> {
        super::started()?.claim_accelerators()?;
        Ok(Turn::for_provider(&self.provider))
    }
}

/// All of WebGPU's sessions and tensors share one command encoder, which has no lock of its own.
pub(crate) struct Turn(#[expect(dead_code, reason = "held for its drop")] MutexGuard<'static, ()>);

thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });

impl Turn {
    /// `None` if the provider needs no turn, or this thread has it already.
    pub fn for_provider(name: &str) -> Option<Self> {
        static WEBGPU: PerProcess<Mutex<()>> = PerProcess::new();
        (name == "WebGpuExecutionProvider" && !HAS_TURN.replace(true)).then(|| Self(lock(WEBGPU.get())))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}

impl Hardware {
    /// The name of its memory, as [`Device::find`] takes it.
    pub fn device_name(&self) -> String {
        self.memory.map_or_else(
            || "cpu".into(),
            |memory| format!("{}:{}", provider::short_name(&self.provider), memory.index()),
        )
    }
}

impl Engine {
    /// What the CPU provider and the registered provider libraries can run on.
    pub fn hardware(&self) -> Result<Vec<Hardware>> {
        let _no_fork = crate::process::hold_off_fork();
        let _not_while_registering = lock(&self.libraries);
        let all = capi::device::hardware(&self.environment).blame(ErrorKind::Provider, "cannot list the devices")?;
        Ok(all.into_iter().filter(|hardware| !hardware.is_kernels()).collect())
    }
}
