//! Hardware, and its memory. The crate turns a device's memory into the CPU's when it copies a description of it,
//! and its `Tensor::to` cannot reach a plugin's device.

use std::ptr;

use ort::{AsPointer, environment::Environment, session::builder::SessionBuilder, sys};

use super::{Outcome, Pairs, Status, call, fetch, slice, text};

/// A piece of hardware, as one provider sees it. It lasts as long as the engine, which is for good.
#[derive(Debug, Clone)]
pub struct Hardware {
    pub provider: String,
    /// `cpu`, `gpu` or `npu`.
    pub kind: &'static str,
    pub vendor: String,
    pub metadata: Vec<(String, String)>,
    pub(crate) memory: Option<Memory>,
    address: usize,
}

/// The engine's description of one kind of memory, which is never freed.
#[derive(Debug, Clone, Copy)]
pub struct Memory(usize);

/// # Safety
/// `pairs` is null or live.
unsafe fn copy_pairs(pairs: *const sys::OrtKeyValuePairs) -> Vec<(String, String)> {
    let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
    // SAFETY: as the caller promised; the engine gives `count` C strings of each.
    unsafe {
        if !pairs.is_null() {
            (ort::api().GetKeyValuePairs)(pairs, &mut keys, &mut values, &mut count);
        }
        slice(keys, count).iter().zip(slice(values, count)).map(|(&key, &value)| (text(key), text(value))).collect()
    }
}

pub fn hardware(environment: &Environment) -> Outcome<Vec<Hardware>> {
    let (api, mut devices) = (ort::api(), ptr::null());
    // SAFETY: the engine gives `count` devices, and no provider library is ever unregistered.
    unsafe {
        let count = fetch!(GetEpDevices(environment.ptr(), &mut devices))?;
        let describe = |&device: &*const sys::OrtEpDevice| {
            let physical = (api.EpDevice_Device)(device);
            let memory = (api.EpDevice_MemoryInfo)(device, sys::OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT);
            let kinds = ["cpu", "gpu", "npu"];
            Hardware {
                provider: text((api.EpDevice_EpName)(device)),
                kind: kinds.get((api.HardwareDevice_Type)(physical) as usize).unwrap_or(&"other"),
                vendor: text((api.HardwareDevice_Vendor)(physical)),
                metadata: [(api.HardwareDevice_Metadata)(physical), (api.EpDevice_EpMetadata)(device)]
                    .into_iter()
                    .flat_map(|pairs| copy_pairs(pairs))
                    .collect(),
                memory: (!memory.is_null() && !is_host(memory)).then(|| Memory(memory.expose_provenance())),
                address: device.expose_provenance(),
            }
        };
        Ok(slice(devices, count).iter().map(describe).collect())
    }
}

/// # Safety
/// `memory` is live.
pub(super) unsafe fn is_host(memory: *const sys::OrtMemoryInfo) -> bool {
    let mut kind = 0i32;
    // SAFETY: as the caller promised; the C enum is an `int`.
    unsafe { (ort::api().MemoryInfoGetDeviceType)(memory, (&raw mut kind).cast()) };
    kind == sys::OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU as i32
}

impl Hardware {
    /// Adds this hardware's provider to a session.
    pub(crate) fn append_to(
        &self,
        environment: &Environment,
        builder: &mut SessionBuilder,
        options: &[(String, String)],
    ) -> Outcome<()> {
        let (pairs, device) = (Pairs::new(options)?, ptr::with_exposed_provenance(self.address));
        let (keys, values, environment) = (pairs.keys.as_ptr(), pairs.values.as_ptr(), environment.ptr().cast_mut());
        // SAFETY: one live device, and as many C strings of each kind as `options` has, which the engine copies.
        unsafe {
            call!(SessionOptionsAppendExecutionProvider_V2(
                builder.ptr_mut(),
                environment,
                &device,
                1,
                keys,
                values,
                options.len()
            ))
        }
    }
}

impl Memory {
    pub(super) fn as_ptr(self) -> *const sys::OrtMemoryInfo {
        ptr::with_exposed_provenance(self.0)
    }

    /// The number that the device's driver knows it by.
    pub fn index(self) -> usize {
        // SAFETY: the description is never freed.
        unsafe { fetch!(MemoryInfoGetId(self.as_ptr())) }.map_or(0, |index| index as usize)
    }

    /// The allocator that the engine keeps for this memory.
    pub(super) fn allocator(self, environment: &Environment) -> Outcome<*mut sys::OrtAllocator> {
        // SAFETY: both arguments are live.
        let allocator: *mut sys::OrtAllocator =
            unsafe { fetch!(GetSharedAllocator(environment.ptr().cast_mut(), self.as_ptr())) }?;
        if allocator.is_null() { Err(Status::new("the provider has no allocator for it")) } else { Ok(allocator) }
    }
}
