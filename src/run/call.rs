use std::{
    mem::{self, ManuallyDrop},
    ptr,
    sync::Arc,
    time::Instant,
};

use super::{
    Control, Pace, Reason, SMALL_TENSOR,
    frame::{Frame, Input, Output},
};
use crate::{
    Element, ErrorKind, Result, Value,
    capi::{Status, session::add_run_entry},
    error::fail,
    process::{self, exit},
    session::{Instance, Loaded, Signature, Work},
    value::ValueType,
    words::quoted,
};

/// One run of a session: feed it, [`seal`](Self::seal) it, [`run`](Self::run) it, and read its outputs.
///
/// Inputs go by their place in [`Signature::feeds`], and outputs by their position in the selection.
pub struct Call {
    loaded: Arc<Loaded>,
    frame: ManuallyDrop<Box<Frame>>,
    generation: u32,
    selected: bool,
    sealed: bool,
    /// Whether an input is a sequence or a map, whose cost its shape does not tell.
    opaque: bool,
    input_bytes: usize,
}

impl Call {
    #[inline]
    pub(crate) fn new(loaded: Arc<Loaded>) -> Self {
        let (frame, generation) = (ManuallyDrop::new(loaded.frames.take(&loaded.signature)), process::generation());
        Self { loaded, frame, generation, selected: false, sealed: false, opaque: false, input_bytes: 0 }
    }

    #[inline]
    pub fn signature(&self) -> &Signature {
        &self.loaded.signature
    }

    pub(crate) fn loaded(&self) -> &Arc<Loaded> {
        &self.loaded
    }

    pub fn input_bytes(&self) -> usize {
        self.input_bytes
    }

    /// Feeds a copy of a tensor's bytes, laid out as the engine stores `element`.
    #[inline]
    pub fn feed_copy(&mut self, index: usize, element: Element, shape: &[usize], bytes: &[u8]) -> Result<()> {
        let input = &mut self.frame.inputs[index];
        let same_type = self.loaded.signature.feeds()[index].value_type.element() == Some(element);
        if input.refill_at != 0 && same_type && input.size == bytes.len() && input.shape.iter().eq(shape) {
            // SAFETY: `refill_at` is the memory of the frame's own tensor, which has `size` bytes.
            unsafe {
                ptr::copy_nonoverlapping(bytes.as_ptr(), ptr::with_exposed_provenance_mut(input.refill_at), input.size)
            };
            (input.fed, self.sealed) = (true, false);
            self.input_bytes += bytes.len();
            return Ok(());
        }
        let value = Value::from_bytes(element, shape, bytes)?;
        let address = value.tensor()?.data().expose_provenance();
        self.feed(index, value)?;
        if bytes.len() <= SMALL_TENSOR {
            self.frame.inputs[index].refill_at = address;
        }
        Ok(())
    }

    pub fn feed(&mut self, index: usize, value: Value) -> Result<()> {
        let port = &self.loaded.signature.feeds()[index];
        let (shape, size) = if port.value_type.element().is_some() {
            let tensor = value.tensor().map_err(|_| port.refuse("a value that is not a tensor"))?;
            port.check_tensor(tensor.element, tensor.shape)?;
            (
                tensor.shape.into(),
                if tensor.element == Element::String { value.string_bytes()? } else { tensor.byte_len() },
            )
        } else {
            self.opaque = true;
            Default::default()
        };
        let frame = &mut **self.frame;
        let input = &mut frame.inputs[index];
        frame.changed |= self.opaque || input.shape != shape || input.size != size;
        *input = Input { value: Some(value), fed: true, was_fed: input.was_fed, shape, size, refill_at: 0 };
        self.input_bytes += size;
        self.sealed = false;
        Ok(())
    }

    /// Counts memory that the call holds in a sequence or a map, towards the limit of a queue.
    pub fn count_bytes(&mut self, bytes: usize) {
        self.input_bytes += bytes;
    }

    /// Asks for these outputs, by their place in the signature, and none twice. The default is all.
    pub fn select(&mut self, outputs: &[usize]) -> Result<()> {
        if outputs.is_empty() {
            fail!(Input, "no outputs are asked for; pass None for all of them");
        }
        self.frame.select(outputs.iter().copied());
        (self.selected, self.sealed) = (true, false);
        Ok(())
    }

    #[inline]
    pub fn selection(&self) -> &[usize] {
        &self.frame.selection
    }

    /// Checks that no input is missing, and looks up what is known of runs like this one.
    #[inline]
    pub fn seal(&mut self) -> Result<()> {
        let (frame, signature) = (&mut **self.frame, &*self.loaded.signature);
        if !self.selected {
            frame.select(0..signature.outputs().len());
        }
        frame.arguments.input_names.clear();
        frame.arguments.inputs.clear();
        for (input, port) in frame.inputs.iter_mut().zip(signature.feeds()) {
            frame.changed |= mem::replace(&mut input.was_fed, input.fed) != input.fed;
            match &input.value {
                Some(value) if input.fed => {
                    frame.arguments.input_names.push(port.engine_name.as_ptr());
                    frame.arguments.inputs.push(value.as_ptr());
                }
                _ if port.required => return Err(self.missing_inputs()),
                _ => {}
            }
        }
        if mem::take(&mut frame.changed) {
            (frame.key, frame.shortcut) = (frame.hash_shapes(), None);
            frame.outputs.fill_with(Output::default);
            frame.arguments.output_names.clear();
            let names = frame.selection.iter().map(|&index| signature.outputs()[index].engine_name.as_ptr());
            frame.arguments.output_names.extend(names);
        }
        if frame.shortcut.is_none() {
            frame.pace = self.loaded.router.pace(frame.key);
        }
        self.sealed = true;
        Ok(())
    }

    #[cold]
    fn missing_inputs(&self) -> crate::Error {
        let ports = self.signature().feeds().iter().zip(&self.frame.inputs);
        let missing: Vec<_> = ports.filter(|(port, input)| port.required && !input.fed).map(|(port, _)| port).collect();
        ErrorKind::Input.error(match missing[..] {
            [port] => format!("input {:?} is missing; it must be {}", port.name, port.value_type),
            _ => format!("inputs {} are missing", quoted(missing.iter().map(|port| &*port.name))),
        })
    }

    /// Has a sealed call write an output into `target`, a tensor of the type and shape that it will have.
    pub fn write_into(&mut self, position: usize, target: Value) {
        self.frame.outputs[position] = Output { value: Some(target), reusable: false };
    }

    /// How long a sealed call will take.
    #[inline]
    pub fn pace(&self) -> Pace {
        self.frame.pace
    }

    /// Runs a sealed call on this thread. Without a `control`, nothing can stop it.
    #[inline]
    pub fn run(&mut self, control: Option<&Control>) -> Result<()> {
        if !self.sealed || self.generation != process::generation() {
            fail!(Run, "the run is not sealed, or was begun before a fork");
        } else if self.loaded.is_closed() {
            fail!(Closed, "the session is closed");
        }
        match (control, self.frame.shortcut.take()) {
            (None, Some((instance, runs))) => {
                let outcome = self.enter_engine(&instance, None);
                self.frame.shortcut = (runs > 1).then(|| (instance, runs - 1));
                outcome.map_err(failure)
            }
            (None, None) => self.run_routed(&Control::new(None, None)?, 0),
            (Some(control), _) => self.run_routed(control, self.loaded.queue.waiting()),
        }
    }

    fn run_routed(&mut self, control: &Control, waiting: usize) -> Result<()> {
        let (loaded, stop) = (self.loaded.clone(), control.stop());
        let _inside = exit::enter_engine()?;
        let _turn = loaded.take_turn();
        control.begin()?;
        let route = loaded.router.begin(self.frame.key, waiting);
        let start = Instant::now();
        let outcome = match route.shrinks {
            // SAFETY: `begin` succeeds once, so no other run has these options.
            true => unsafe { add_run_entry(stop.engine_options(), c"memory.enable_memory_arena_shrinkage", c"cpu:0") },
            false => Ok(()),
        }
        .and_then(|()| self.enter_engine(&route.instance, Some(stop.engine_options())));
        let work = Work { took: start.elapsed(), input_bytes: self.input_bytes, sure: self.is_predictable() };

        let lesson = loaded.router.end(self.frame.key, &route, work, outcome.is_ok());
        self.frame.pace = lesson.pace;
        self.frame.shortcut = (lesson.untimed_runs > 0).then_some((route.instance, lesson.untimed_runs));
        if lesson.load_twin {
            loaded.load_twin();
        }
        match (outcome, stop.reason()) {
            // The engine does not look for a stop after its last node, but a late answer is still late.
            (Err(_), Some(reason)) | (Ok(()), Some(reason @ Reason::Timeout)) => Err(reason.error()),
            (outcome, _) => outcome.map_err(failure),
        }
    }

    fn is_predictable(&self) -> bool {
        self.loaded.predictable && !self.opaque
    }

    #[inline]
    fn enter_engine(&mut self, instance: &Instance, options: Option<&ort::session::RunOptions>) -> Result<(), Status> {
        let predictable = self.is_predictable();
        let Frame { arguments, outputs, selection, .. } = &mut **self.frame;
        arguments.outputs.clear();
        arguments
            .outputs
            .extend(outputs.iter().map(|output| output.value.as_ref().map_or(ptr::null_mut(), Value::as_ptr)));
        // SAFETY: `seal` listed the signature's names and the frame's values, and any change since would have
        // unsealed the call. Whoever made a value over borrowed memory answers for that.
        let outcome = unsafe { instance.engine.run(options, arguments) };
        for ((output, &made), &index) in outputs.iter_mut().zip(&arguments.outputs).zip(&*selection) {
            if output.value.is_none() && !made.is_null() {
                // SAFETY: the engine made this output for us.
                let value = unsafe { Value::from_raw(made) }?;
                let port = &self.loaded.signature.outputs()[index];
                // The same input shapes will give an output of the same shape.
                output.reusable = predictable
                    && !port.passes_through
                    && (port.labels.is_some() || matches!(port.value_type, ValueType::Tensor { .. }))
                    && value
                        .tensor()
                        .is_ok_and(|tensor| tensor.element.is_plain() && tensor.byte_len() <= SMALL_TENSOR);
                output.value = Some(value);
            }
        }
        outcome
    }

    /// An output of a finished run. A later run may write into it, so copy from it, or take it.
    #[inline]
    pub fn output(&self, position: usize) -> Result<&Value> {
        self.frame.outputs[position].value.as_ref().ok_or_else(no_output)
    }

    /// An output of a finished run, to keep. It shares no memory with an input or with another output.
    pub fn take_output(&mut self, position: usize) -> Result<Value> {
        let value = mem::take(&mut self.frame.outputs[position]).value.ok_or_else(no_output)?;
        if self.signature().outputs()[self.frame.selection[position]].passes_through
            && let Ok(tensor) = value.tensor()
            && tensor.element != Element::String
        {
            return Value::from_bytes(tensor.element, tensor.shape, tensor.bytes());
        }
        Ok(value)
    }
}

fn no_output() -> crate::Error {
    ErrorKind::Run.error("the run gave no such output")
}

#[cold]
fn failure(status: Status) -> crate::Error {
    let about_an_input = ["Unexpected input data type", "input with name:", "Input with name:"];
    let kind =
        if about_an_input.iter().any(|words| status.0.contains(words)) { ErrorKind::Input } else { ErrorKind::Run };
    kind.error(status)
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `frame` is not used again.
        let frame = unsafe { ManuallyDrop::take(&mut self.frame) };
        self.loaded.frames.put_back(frame);
    }
}
