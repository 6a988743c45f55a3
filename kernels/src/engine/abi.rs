//! The plugin interface of `onnxruntime_ep_c_api.h` at version 24, which `ort-sys` does not declare. The engine reads
//! only the fields of the version that a struct states. Functions that the provider leaves out are [`Unused`].

use std::ffi::{c_char, c_void};

use ort_sys::{
    OrtAllocator, OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtKernelContext, OrtKeyValuePairs, OrtNode,
    OrtStatusPtr as Status,
};

pub const VERSION: u32 = 24;

pub type Unused = Option<unsafe extern "system" fn()>;
/// An object that only the engine looks into.
pub type Opaque = *mut c_void;

#[repr(C)]
pub struct Factory {
    pub version: u32,
    pub name: extern "system" fn(*const Self) -> *const c_char,
    pub vendor: extern "system" fn(*const Self) -> *const c_char,
    pub supported_devices: unsafe extern "system" fn(
        *mut Self,
        *const *const OrtHardwareDevice,
        usize,
        *mut *mut OrtEpDevice,
        usize,
        *mut usize,
    ) -> Status,
    pub create: unsafe extern "system" fn(*mut Self, Opaque, Opaque, usize, Opaque, Opaque, *mut *mut Ep) -> Status,
    pub release: unsafe extern "system" fn(*mut Self, *mut Ep),
    pub vendor_id: extern "system" fn(*const Self) -> u32,
    pub version_text: extern "system" fn(*const Self) -> *const c_char,
    pub validate_compatibility: Unused,
    pub create_allocator: unsafe extern "system" fn(*mut Self, Opaque, Opaque, *mut *mut OrtAllocator) -> Status,
    pub release_allocator: extern "system" fn(*mut Self, *mut OrtAllocator),
    pub create_data_transfer: unsafe extern "system" fn(*mut Self, *mut Opaque) -> Status,
    pub is_stream_aware: extern "system" fn(*const Self) -> bool,
    pub streams_and_custom_operators: [Unused; 5],
}

#[repr(C)]
pub struct Ep {
    pub version: u32,
    pub name: extern "system" fn(*const Self) -> *const c_char,
    pub capability: unsafe extern "system" fn(*mut Self, *const OrtGraph, Opaque) -> Status,
    pub compile: unsafe extern "system" fn(
        *mut Self,
        *const *const OrtGraph,
        *const *const OrtNode,
        usize,
        *mut *mut ComputeInfo,
        Opaque,
    ) -> Status,
    pub release_compute_infos: unsafe extern "system" fn(*mut Self, *mut *mut ComputeInfo, usize),
    pub layouts_runs_and_memory: [Unused; 8],
    pub kernel_registry: unsafe extern "system" fn(*mut Self, *mut Opaque) -> Status,
    pub supports_concurrent_runs: Unused,
}

#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

#[repr(C)]
pub struct ComputeInfo {
    pub version: u32,
    pub create_state: unsafe extern "system" fn(*mut Self, Opaque, *mut Opaque) -> Status,
    pub compute: unsafe extern "system" fn(*mut Self, Opaque, *mut OrtKernelContext) -> Status,
    pub release_state: extern "system" fn(*mut Self, Opaque),
}

#[repr(C)]
pub struct KernelImpl {
    pub version: u32,
    pub flags: u32,
    pub compute: extern "system" fn(*mut Self, Opaque) -> Status,
    pub release: unsafe extern "system" fn(*mut Self),
    pub prepacking: [Unused; 2],
}

type SetText = unsafe extern "system" fn(Opaque, *const c_char) -> Status;
type Release = unsafe extern "system" fn(Opaque);
type Create = unsafe extern "system" fn(*mut Opaque) -> Status;
type CreateKernel = unsafe extern "system" fn(Opaque, Opaque, *mut *mut KernelImpl) -> Status;

/// The start of `OrtEpApi`.
#[repr(C)]
pub struct EpApi {
    pub create_device: unsafe extern "system" fn(
        *mut Factory,
        *const OrtHardwareDevice,
        *const OrtKeyValuePairs,
        *const OrtKeyValuePairs,
        *mut *mut OrtEpDevice,
    ) -> Status,
    _release_device: Unused,
    pub add_nodes_to_fuse:
        unsafe extern "system" fn(Opaque, *const *const OrtNode, usize, *const FusionOptions) -> Status,
    pub add_single_node: unsafe extern "system" fn(Opaque, *const OrtNode) -> Status,
    _memory_streams_and_hardware: [Unused; 14],
    pub create_registry: Create,
    pub release_registry: Release,
    pub add_kernel: unsafe extern "system" fn(Opaque, Opaque, CreateKernel, Opaque) -> Status,
    pub create_builder: Create,
    pub release_builder: Release,
    pub set_operator: SetText,
    pub set_domain: SetText,
    pub set_versions: unsafe extern "system" fn(Opaque, i32, i32) -> Status,
    pub set_provider: SetText,
    _memory_types_and_aliases: [Unused; 5],
    pub build: unsafe extern "system" fn(Opaque, *mut Opaque) -> Status,
    pub release_definition: Release,
}
