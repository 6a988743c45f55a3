//! Waits for what other libraries have queued on a CUDA device. The engine waits only on the thread's current device,
//! only for its CUDA provider's own nodes, and only after it has copied what any other node reads.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::OnceLock,
};

use libloading::Library;

use super::{LogLevel, log};
use crate::{
    capi::{Outcome, Status},
    system::CUDA_DRIVER,
};

type Context = *mut c_void;

/// The driver's functions. Each gives 0 for success.
struct Driver {
    device: unsafe extern "system" fn(*mut c_int, c_int) -> c_int,
    retain: unsafe extern "system" fn(*mut Context, c_int) -> c_int,
    push: unsafe extern "system" fn(Context) -> c_int,
    pop: unsafe extern "system" fn(*mut Context) -> c_int,
    wait_for_all: unsafe extern "system" fn() -> c_int,
    wait_for_stream: unsafe extern "system" fn(*mut c_void) -> c_int,
}

#[derive(Clone, Copy)]
pub(crate) enum Streams {
    /// The one that DLPack's producers are told of.
    Default,
    All,
}

impl Driver {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the provider has loaded this library already. It is kept for good, and these are its signatures.
        unsafe {
            let library = Box::leak(Box::new(Library::new(CUDA_DRIVER)?));
            Ok(Self {
                device: *library.get("cuDeviceGet")?,
                retain: *library.get("cuDevicePrimaryCtxRetain")?,
                push: *library.get("cuCtxPushCurrent_v2")?,
                pop: *library.get("cuCtxPopCurrent_v2")?,
                wait_for_all: *library.get("cuCtxSynchronize")?,
                wait_for_stream: *library.get("cuStreamSynchronize")?,
            })
        }
    }
}

/// The context that the engine and torch share on one device, once it has been asked for.
#[derive(Debug, Default)]
pub(super) struct PrimaryContext(OnceLock<usize>);

impl PrimaryContext {
    pub fn wait(&self, index: usize, streams: Streams) -> Outcome<()> {
        static DRIVER: OnceLock<Option<Driver>> = OnceLock::new();
        let warn = |error| log::record(LogLevel::Warning, format!("corten cannot wait for CUDA's streams: {error}"));
        let Some(driver) = DRIVER.get_or_init(|| Driver::load().map_err(warn).ok()) else { return Ok(()) };
        let check = |code| match code {
            0 => Ok(()),
            _ => Err(Status::new(format!("cannot wait for cuda:{index}: the driver gives error {code}"))),
        };
        let (mut device, mut context) = (0, ptr::null_mut());
        // SAFETY: listing the device started the driver. The context is never released, a null stream is the default
        // one, and the thread gets its own context back.
        unsafe {
            if self.0.get().is_none() {
                check((driver.device)(&mut device, index as c_int))?;
                check((driver.retain)(&mut context, device))?;
            }
            check((driver.push)(ptr::with_exposed_provenance_mut(
                *self.0.get_or_init(|| context.expose_provenance()),
            )))?;
            let waited = match streams {
                Streams::Default => (driver.wait_for_stream)(ptr::null_mut()),
                Streams::All => (driver.wait_for_all)(),
            };
            check((driver.pop)(&mut context)).and(check(waited))
        }
    }
}
