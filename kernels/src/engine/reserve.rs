//! Holds nodes for the provider without fusing them. The engine's optimizer leaves such nodes alone, and can still save
//! the model. It wants a kernel for each, though none is ever run.

use std::{collections::HashSet, ffi::CString, ptr};

use ort_sys::{OrtNode, OrtStatusPtr};

use super::{
    PROVIDER, SUCCESS,
    abi::{KernelImpl, Opaque, VERSION},
    answer, check, fetch, plugin_api,
    read::Ref,
};
use crate::{Result, error::fail};

/// The engine shares it with the provider, so it can be filled as the nodes are met.
pub struct Registry {
    pub handle: Opaque,
    known: HashSet<(CString, CString, i32)>,
}

impl Registry {
    pub fn new() -> Result<Self> {
        // SAFETY: takes no input.
        Ok(Self { handle: unsafe { fetch!((plugin_api().create_registry)()) }?, known: HashSet::new() })
    }

    /// # Safety
    /// `claims` is the engine's record of what is claimed of the node's graph.
    pub unsafe fn reserve(&mut self, node: Ref<OrtNode>, claims: Opaque) -> Result<()> {
        let (api, (domain, op, version)) = (plugin_api(), node.operator()?);
        // SAFETY: as the caller promised. The engine copies the strings and the definition, and both objects are ours.
        unsafe {
            if self.known.insert((domain.into(), op.into(), version)) {
                let builder = fetch!((api.create_builder)())?;
                let definition = check((api.set_domain)(builder, domain.as_ptr()))
                    .and(check((api.set_operator)(builder, op.as_ptr())))
                    .and(check((api.set_versions)(builder, version, version)))
                    .and(check((api.set_provider)(builder, PROVIDER.as_ptr())))
                    .and_then(|()| fetch!((api.build)(builder)));
                (api.release_builder)(builder);
                let definition = definition?;
                let added = check((api.add_kernel)(self.handle, definition, create, ptr::null_mut()));
                (api.release_definition)(definition);
                added?;
            }
            check((api.add_single_node)(claims, node.0))
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { (plugin_api().release_registry)(self.handle) }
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
