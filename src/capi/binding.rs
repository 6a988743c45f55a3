//! A run whose values may be on a device. The binding lasts for one run: the engine's would otherwise write into the
//! outputs of the run before.

use std::ptr;

use ort::{AsPointer, session::RunOptions};

use super::{
    Handle, Outcome, call, default_allocator,
    device::Memory,
    fetch,
    session::{EngineSession, RunArguments},
    slice,
    value::host_memory,
};

impl EngineSession {
    /// Like `run`, but waits for the devices before and after, and has each new output made in its `places`. With
    /// no `places` they are made on the host, and the run heeds LoRA adapters, which a bound one ignores.
    ///
    /// # Safety
    /// As for `run`.
    pub unsafe fn run_bound(
        &self,
        options: Option<&RunOptions>,
        arguments: &mut RunArguments,
        places: Option<&[Option<Memory>]>,
    ) -> Outcome<()> {
        // SAFETY: as the caller promised. The engine gives a list of new values, one for each bound output and in
        // order, and each is either handed to the caller or released.
        unsafe {
            let owner = Handle::new(fetch!(CreateIoBinding(self.as_ptr()))?, ort::api().ReleaseIoBinding)?;
            let binding = owner.get();
            for (&name, &value) in arguments.input_names.iter().zip(&arguments.inputs) {
                call!(BindInput(binding, name, value))?;
            }
            call!(SynchronizeBoundInputs(binding))?;
            let Some(places) = places else { return self.run(options, arguments) };
            for ((&name, &value), place) in arguments.output_names.iter().zip(&arguments.outputs).zip(places) {
                match value.is_null() {
                    true => call!(BindOutputToDevice(binding, name, place.map_or_else(host_memory, Memory::as_ptr)))?,
                    false => call!(BindOutput(binding, name, value))?,
                }
            }
            call!(RunWithBinding(self.as_ptr(), options.map_or(ptr::null(), AsPointer::ptr), binding))?;
            call!(SynchronizeBoundOutputs(binding))?;

            let (allocator, mut made) = (default_allocator()?, ptr::null_mut());
            let count = fetch!(GetBoundOutputValues(binding, allocator, &mut made))?;
            for (output, &value) in arguments.outputs.iter_mut().zip(slice(made, count)) {
                if output.is_null() { *output = value } else { (ort::api().ReleaseValue)(value) }
            }
            call!(AllocatorFree(allocator, made.cast()))
        }
    }
}
