//! Places other than the host where a tensor can be.

use std::{
    cell::Cell,
    fmt,
    sync::{Mutex, MutexGuard},
};

use super::{Engine, Provider, Streams, cuda::PrimaryContext, provider};
use crate::{
    ErrorKind, Result,
    capi::{self, Outcome, device::Memory},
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
    cuda: Option<PrimaryContext>,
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
        let named = Provider::new(name, Vec::new())?;
        let owner = Provider { name: named.memory_owner().into(), options: Vec::new() };
        Ok((!named.is_cpu()).then(|| (owner, named.device_id())))
    }

    /// The same as [`Self::find`], but a name with no index means the device that `providers` run on.
    pub(crate) fn find_for(name: &str, providers: &[Provider]) -> Result<Option<&'static Device>> {
        Self::find(&Self::with_index(name, providers)?)
    }

    fn with_index(name: &str, providers: &[Provider]) -> Result<String> {
        let owner = Self::parse(name)?.filter(|_| !name.contains(':')).map(|(owner, _)| owner.name);
        let provider = providers.iter().find(|provider| Some(provider.memory_owner()) == owner.as_deref());
        Ok(provider.map_or_else(|| name.into(), |provider| format!("{name}:{}", provider.device_id())))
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
        let hardware: Vec<_> = engine.hardware()?.into_iter().filter(|it| it.provider == provider).collect();
        let Some(memory) = hardware.iter().filter_map(|it| it.memory).find(|memory| memory.index() == index) else {
            engine.require(&provider)?;
            if hardware.is_empty() {
                fail!(
                    Provider,
                    "there is no device {name:?}: the engine lists no hardware for {provider}. Either none is visible, \
                     or the engine cannot discover it, as on Jetson and under WSL. A session may still run there, on \
                     arrays in host memory and with the default allocator"
                );
            }
            fail!(Provider, "there is no device {name:?}: {provider} has no memory of its own with that number");
        };
        let cuda = (provider == provider::CUDA).then(PrimaryContext::default);
        let device = Box::leak(Box::new(Device { provider, index, memory, cuda }));
        known.push(device);
        Ok(Some(device))
    }

    /// Waits for the work that other libraries have queued on the device. Only CUDA's memory is shared with any.
    pub(crate) fn wait(&self, streams: Streams) -> Outcome<()> {
        self.cuda.iter().try_for_each(|context| context.wait(self.index, streams))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocator_with_no_index_is_on_the_providers_device() -> Result<()> {
        let by_option = Provider::new("cuda", vec![("device_id".into(), "1".into())])?;
        assert_eq!(Provider::new("cuda:1", Vec::new())?, by_option);
        for provider in [by_option, Provider::new("tensorrt:1", Vec::new())?] {
            for (name, index) in [("cuda", 1), ("tensorrt", 1), ("cuda:0", 0)] {
                let device = Device::parse(&Device::with_index(name, std::slice::from_ref(&provider))?)?;
                assert_eq!(device, Some((Provider::new("cuda", Vec::new())?, index)));
            }
        }
        Ok(())
    }
}
