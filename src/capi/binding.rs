//! A run whose values may be on a device. The binding lasts for one run: the engine's would otherwise write into the
//! outputs of the run before.

use std::{collections::HashMap, ptr};

use ort::{AsPointer, session::RunOptions};

use super::{
    Handle, Outcome, call, check, default_allocator,
    device::{Memory, is_host},
    fetch,
    session::{EngineSession, RunArguments},
    signature::Side,
    slice, text,
    value::host_memory,
};

/// Which recorded graph a run is to replay.
pub fn graph_id(options: Option<&RunOptions>) -> i32 {
    // SAFETY: the options are live, and own the entry, which is null or a C string.
    let entry = options.map(|it| unsafe { text((ort::api().GetRunConfigEntry)(it.ptr(), c"gpu_graph_id".as_ptr())) });
    entry.and_then(|id| id.parse().ok()).unwrap_or(0)
}

impl EngineSession {
    /// For each input and output, the number of the device whose nodes use it, or `None` for the CPU.
    pub fn places(&self) -> Outcome<HashMap<String, Option<usize>>> {
        let (api, mut places) = (ort::api(), HashMap::new());
        for (side, describe) in
            [(Side::Inputs, api.SessionGetMemoryInfoForInputs), (Side::Outputs, api.SessionGetMemoryInfoForOutputs)]
        {
            let ports = self.ports(side)?;
            let mut memories = vec![ptr::null(); ports.len()];
            // SAFETY: the list has a place for each port, and the session owns the descriptions.
            unsafe {
                check(describe(self.as_ptr(), memories.as_mut_ptr(), ports.len()))?;
                for ((name, _), memory) in ports.into_iter().zip(memories) {
                    let index = fetch!(MemoryInfoGetId(memory))? as usize;
                    places.insert(name.to_string_lossy().into(), (!is_host(memory)).then_some(index));
                }
            }
        }
        Ok(places)
    }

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
            let _turn = self.take_turn();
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
