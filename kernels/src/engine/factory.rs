//! The library's two entry points, and the factory that makes a provider for each session.

use std::{
    ffi::{c_char, c_void},
    ptr,
    sync::atomic::Ordering::Relaxed,
};

use ort_sys::{OrtAllocator, OrtApiBase, OrtEpDevice, OrtHardwareDevice, OrtHardwareDeviceType, OrtStatusPtr};

use super::{
    API, PROVIDER, SUCCESS,
    abi::{Ep, Factory, Opaque, VERSION},
    answer, api, fetch, plugin_api,
    provider::Provider,
    slice,
};

static FACTORY: Factory = Factory {
    version: VERSION,
    name,
    vendor,
    supported_devices,
    create,
    release,
    vendor_id,
    version_text,
    validate_compatibility: None,
    create_allocator,
    release_allocator,
    create_data_transfer,
    is_stream_aware,
    streams_and_custom_operators: [None; 5],
};

/// What the engine calls when the library is registered.
///
/// # Safety
/// The arguments are the engine's, and a process has one engine.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn CreateEpFactories(
    _name: *const c_char,
    base: *const OrtApiBase,
    _logger: *const c_void,
    factories: *mut *const c_void,
    room: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: as the caller promised. An engine that is too old gives no API, and so gets no factory.
    unsafe {
        let api = ((*base).GetApi)(ort_sys::ORT_API_VERSION);
        *count = usize::from(!api.is_null() && room > 0);
        if *count == 1 {
            API.store(api.cast_mut(), Relaxed);
            *factories = ptr::from_ref(&FACTORY).cast();
        }
    }
    SUCCESS
}

/// What the engine calls when the library is unregistered. The factory is a static.
#[unsafe(no_mangle)]
pub extern "system" fn ReleaseEpFactory(_factory: *const c_void) -> OrtStatusPtr {
    SUCCESS
}

pub(super) extern "system" fn name<T>(_: *const T) -> *const c_char {
    PROVIDER.as_ptr()
}

extern "system" fn vendor(_: *const Factory) -> *const c_char {
    c"corten".as_ptr()
}

extern "system" fn vendor_id(_: *const Factory) -> u32 {
    0
}

extern "system" fn version_text(_: *const Factory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

unsafe extern "system" fn supported_devices(
    factory: *mut Factory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    devices: *mut *mut OrtEpDevice,
    room: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: the engine gives `hardware_count` live devices, and room for `room` results, which it then owns.
    answer(|| unsafe {
        *count = 0;
        let is_cpu = |&&it: &&_| (api().HardwareDevice_Type)(it) == OrtHardwareDeviceType::OrtHardwareDeviceType_CPU;
        if let Some(&cpu) = slice(hardware, hardware_count).iter().find(is_cpu).filter(|_| room > 0) {
            *devices = fetch!((plugin_api().create_device)(factory, cpu, ptr::null(), ptr::null()))?;
            *count = 1;
        }
        Ok(())
    })
}

unsafe extern "system" fn create(
    _: *mut Factory,
    _devices: Opaque,
    _metadata: Opaque,
    _count: usize,
    _options: Opaque,
    _logger: Opaque,
    provider: *mut *mut Ep,
) -> OrtStatusPtr {
    // SAFETY: the engine gives a place for the result. A provider starts with its `Ep`.
    answer(|| Provider::new().map(|new| unsafe { *provider = Box::into_raw(Box::new(new)).cast() }))
}

unsafe extern "system" fn release(_: *mut Factory, provider: *mut Ep) {
    // SAFETY: it came from `create`, and the engine is done with it.
    drop(unsafe { Box::from_raw(provider.cast::<Provider>()) });
}

/// The provider uses the session's own memory, so it has no allocator and nothing to copy.
unsafe extern "system" fn create_allocator(
    _: *mut Factory,
    _: Opaque,
    _: Opaque,
    out: *mut *mut OrtAllocator,
) -> OrtStatusPtr {
    // SAFETY: the engine gives a place for the result.
    unsafe { *out = ptr::null_mut() };
    SUCCESS
}

extern "system" fn release_allocator(_: *mut Factory, _: *mut OrtAllocator) {}

unsafe extern "system" fn create_data_transfer(_: *mut Factory, out: *mut Opaque) -> OrtStatusPtr {
    // SAFETY: the engine gives a place for the result.
    unsafe { *out = ptr::null_mut() };
    SUCCESS
}

extern "system" fn is_stream_aware(_: *const Factory) -> bool {
    false
}
