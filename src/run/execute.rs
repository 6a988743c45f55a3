//! The way of a sealed call into the engine, and what the session learns from it.

use std::{ptr, time::Instant};

use super::{Call, Control, Pace, Reason, frame::Frame};
use crate::{
    Result, Value,
    capi::{Status, arena::SHRINK},
    error::fail,
    model::pools::LeastSize,
    process::{self, exit},
    profile::Profiler,
    session::{Instance, Trimmer, Work},
    system,
};

impl Call {
    /// Runs a sealed call on this thread. Without a `control`, nothing can stop it.
    #[inline]
    pub fn run(&mut self, control: Option<&Control>) -> Result<()> {
        self.check_ready()?;
        if let Some(control) = control {
            return self.run_among(control, self.loaded.queue.waiting());
        }
        let loaded = self.loaded.clone();
        match loaded.unwatched_instance().filter(|_| self.frame.pace == Pace::Instant) {
            Some(instance) => {
                self.rest_threads_if_light(instance);
                self.enter_engine(instance, None).map_err(|status| self.failure(status))
            }
            None => self.run_among(&Control::new(None, None)?, 0),
        }
    }

    fn check_sizes(&self) -> Result<()> {
        for LeastSize { input, axis, size } in self.loaded.prepared.least_sizes() {
            let fed = self.input(self.signature().input_index(input)?).and_then(|(_, shape)| shape.get(*axis));
            if let Some(got) = fed.filter(|got| *got < size) {
                fail!(Input, "input {input:?} is too small for the model's pools: axis {axis} needs {size}, got {got}");
            }
        }
        Ok(())
    }

    #[inline]
    fn rest_threads_if_light(&self, instance: &Instance) -> bool {
        let crowd = instance.crowd.as_ref().filter(|_| self.loaded.paces.is_light(self.frame.key));
        crowd.inspect(|crowd| crowd.note_light_run(&instance.engine)).is_some()
    }

    #[inline]
    fn check_ready(&self) -> Result<()> {
        if !self.sealed || self.generation != process::generation() {
            fail!(Run, "the run is not sealed, or was begun before a fork");
        } else if self.loaded.is_closed() {
            fail!(Closed, "the session is closed");
        }
        Ok(())
    }

    /// Runs a sealed call that has `waiting` others behind it, which decides how many threads it should take.
    pub(crate) fn run_among(&mut self, control: &Control, waiting: usize) -> Result<()> {
        self.check_ready()?;
        self.check_sizes()?;
        let loaded = self.loaded.clone();
        let instance = loaded.instance(Some(control))?;
        let _inside = exit::enter_engine()?;
        system::prepare_for_exceptions();
        let _turn = loaded.take_turn();
        let recording = loaded.profiler.as_deref().map(Profiler::begin).transpose()?.flatten();
        let is_light = self.rest_threads_if_light(instance);
        let member = instance.crowd.as_ref().filter(|_| !is_light).map(|crowd| crowd.join(&instance.engine, waiting));
        // A memory pool shrinks only at the end of a run.
        let shrinks = instance.trimmer.as_ref().is_some_and(Trimmer::claim_shrink);
        let begun = control.begin(|options| {
            recording.iter().try_for_each(|recording| options.enable_profiling(recording.prefix()))?;
            if shrinks { options.set(SHRINK.0, SHRINK.1) } else { Ok(()) }
        });
        self.frame.has_adapters = control.settings().is_some_and(|settings| !settings.adapters.is_empty());
        let start = Instant::now();
        let outcome = begun.and_then(|begun| {
            self.enter_engine(instance, Some(begun.engine_options)).map_err(|status| self.failure(status))
        });
        let work = Work { took: start.elapsed(), input_bytes: self.input_bytes, sure: self.is_predictable() };
        drop(member);

        instance.trimmer.iter().for_each(|trimmer| trimmer.observe(work, shrinks));
        loaded.paces.note(self.frame.key, work, outcome.is_ok());
        self.refresh_pace();
        match (outcome, control.stop().reason()) {
            // The engine does not look for a stop after its last node, but a late answer is still late.
            (Err(_), Some(reason)) | (Ok(()), Some(reason @ Reason::Timeout)) => return Err(reason.error()),
            (outcome, _) => outcome?,
        }
        loaded.profiler.iter().zip(recording).try_for_each(|(profiler, recording)| profiler.finish(recording))?;
        self.move_outputs()
    }

    #[inline]
    fn enter_engine(&mut self, instance: &Instance, options: Option<&ort::session::RunOptions>) -> Result<(), Status> {
        let Frame { arguments, outputs, .. } = &mut **self.frame;
        arguments.outputs.clear();
        arguments
            .outputs
            .extend(outputs.iter().map(|output| output.value.as_ref().map_or(ptr::null_mut(), Value::as_ptr)));
        // SAFETY: `seal` listed the signature's names and the frame's values, and any change since would have
        // unsealed the call. Whoever made a value over borrowed memory answers for that.
        let outcome = unsafe {
            if self.device.is_none() && instance.engine.replays.is_none() {
                instance.engine.run(options, arguments)
            } else {
                self.run_on_devices(&instance.engine, options)
            }
        };
        for position in 0..self.frame.outputs.len() {
            let made = self.frame.arguments.outputs[position];
            if self.frame.outputs[position].value.is_none() && !made.is_null() {
                // SAFETY: the engine made this output for us.
                let mut value = unsafe { Value::from_raw(made) }?;
                let wanted = self.frame.outputs[position].device;
                if let Some(device) = wanted.or(self.device) {
                    value = value.perhaps_on(device);
                    if value.tensor().is_err() {
                        // A provider frees the memory of its outputs through their session.
                        value = value.keeping(self.loaded.clone());
                    }
                }
                let port = &self.signature().outputs()[self.frame.selection[position]];
                if port.passes_through {
                    let input = self.signature().input_index(&port.name).ok().and_then(|index| self.input(index));
                    input.map(|(input, _)| input).into_iter().chain([&value]).for_each(Value::note_alias);
                } else if let Some(trimmer) = &instance.trimmer {
                    trimmer.note_output(&mut value);
                }
                self.frame.outputs[position].value = Some(value);
                self.frame.outputs[position].reusable = wanted.is_none() && self.may_reuse(position);
            }
        }
        outcome
    }

    /// Copies each output that the engine left on the host to the device that it is wanted on.
    fn move_outputs(&mut self) -> Result<()> {
        for output in self.frame.outputs.iter_mut().filter(|output| output.device.is_some()) {
            if let Some(value) = output.value.as_mut().filter(|value| value.device().is_none()) {
                *value = value.copy_to(output.device)?;
            }
        }
        Ok(())
    }
}
