//! Holds nodes for the provider without fusing them. The engine's optimizer leaves such nodes alone, and can still save
//! the model. It wants a kernel for each, though none is ever run.

use std::{ffi::CString, ptr};

use ort_sys::OrtStatusPtr;

use super::{
    PROVIDER, SUCCESS,
    abi::{KernelImpl, Opaque, VERSION},
    answer, check, fetch, plugin_api,
};
use crate::{Result, error::fail, matching::operators};

pub struct Registry(pub Opaque);

impl Registry {
    pub fn new() -> Result<Self> {
        // SAFETY: takes no input.
        let registry = Self(unsafe { fetch!((plugin_api().create_registry)()) }?);
        operators().try_for_each(|op| registry.add(op)).map(|()| registry)
    }

    fn add(&self, op: &str) -> Result<()> {
        // The engine takes an open range of versions to mean its first alone.
        const LAST_VERSION: i32 = 1000;
        let (api, (domain, op)) = (plugin_api(), op.rsplit_once('.').unwrap_or(("", op)));
        let [domain, op] = [domain, op].map(|text| CString::new(text).unwrap_or_default());
        // SAFETY: the engine copies the strings and the definition, and both objects are ours to release.
        unsafe {
            let builder = fetch!((api.create_builder)())?;
            let definition = check((api.set_domain)(builder, domain.as_ptr()))
                .and(check((api.set_operator)(builder, op.as_ptr())))
                .and(check((api.set_versions)(builder, 1, LAST_VERSION)))
                .and(check((api.set_provider)(builder, PROVIDER.as_ptr())))
                .and_then(|()| fetch!((api.build)(builder)));
            (api.release_builder)(builder);
            let definition = definition?;
            let added = check((api.add_kernel)(self.0, definition, create, ptr::null_mut()));
            (api.release_definition)(definition);
            added
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { (plugin_api().release_registry)(self.0) }
    }
}

unsafe extern "system" fn create(_state: Opaque, _info: Opaque, out: *mut *mut KernelImpl) -> OrtStatusPtr {
    let kernel = KernelImpl { version: VERSION, flags: 0, compute, release, prepacking: [None; 2] };
    // SAFETY: the engine gives a place for the result.
    unsafe { *out = Box::into_raw(Box::new(kernel)) };
    SUCCESS
}

extern "system" fn compute(_: *mut KernelImpl, _context: Opaque) -> OrtStatusPtr {
    answer(|| fail!("this session was made only to save its model"))
}

unsafe extern "system" fn release(kernel: *mut KernelImpl) {
    // SAFETY: it came from `create`, and the engine is done with it.
    drop(unsafe { Box::from_raw(kernel) });
}
