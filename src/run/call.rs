use std::{
    mem::{self, ManuallyDrop},
    ptr,
    sync::Arc,
};

use super::{
    Pace, SMALL_TENSOR,
    frame::{Frame, Input, Output},
};
use crate::{
    Element, ErrorKind, Result, Value,
    engine::Device,
    error::fail,
    process,
    session::{Loaded, Signature},
    value::{TensorView, ValueType},
    words::quoted,
};

/// One run of a session: feed it, [`seal`](Self::seal) it, [`run`](Self::run) it, and read its outputs.
///
/// Inputs go by their place in [`Signature::feeds`], and outputs by their position in the selection.
pub struct Call {
    pub(super) loaded: Arc<Loaded>,
    pub(super) frame: ManuallyDrop<Box<Frame>>,
    pub(super) generation: u32,
    selected: bool,
    pub(super) sealed: bool,
    /// Whether the shapes do not tell the cost, as with a sequence or a map.
    pub(super) opaque: bool,
    /// Whether the engine alone judges the inputs.
    unchecked: bool,
    /// One of the devices that the inputs and outputs are on, if any are.
    pub(super) device: Option<&'static Device>,
    pub(super) input_bytes: usize,
}

impl Call {
    #[inline]
    pub(crate) fn new(loaded: Arc<Loaded>) -> Self {
        let (frame, generation) = (ManuallyDrop::new(loaded.frames.take(&loaded.signature)), process::generation());
        Self {
            loaded,
            frame,
            generation,
            selected: false,
            sealed: false,
            opaque: false,
            unchecked: false,
            device: None,
            input_bytes: 0,
        }
    }

    /// Leaves the types and shapes of the inputs for the engine to judge, in its own words.
    #[inline]
    pub fn leave_unchecked(&mut self) {
        self.unchecked = true;
    }

    /// Says that the run has LoRA adapters, which feed inputs of their own.
    pub fn expect_adapters(&mut self) {
        self.opaque = true;
        self.frame.has_adapters = true;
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
        if bytes.len() <= SMALL_TENSOR && same_type && self.signature().feeds()[index].value_type.allows_shape(shape) {
            self.frame.inputs[index].refill_at = address;
        }
        Ok(())
    }

    pub fn feed(&mut self, index: usize, value: Value) -> Result<()> {
        let value =
            if value.device().is_some_and(|device| !self.reaches(device)) { value.copy_to(None)? } else { value };
        self.device = self.device.or(value.device());
        let port = &self.loaded.signature.feeds()[index];
        let (shape, size) = match port.value_type.element().map(|_| value.layout()) {
            Some(Ok(layout)) => {
                if let Err(error) = port.check_tensor(layout.element, layout.shape) {
                    self.opaque = true;
                    if !self.unchecked {
                        return Err(error);
                    }
                }
                let bytes = layout.element.byte_len(layout.shape.iter().product());
                (layout.shape.into(), if layout.element == Element::String { value.string_bytes()? } else { bytes })
            }
            Some(Err(_)) if !self.unchecked => return Err(port.refuse("a value that is not a tensor")),
            _ => {
                self.opaque = true;
                Default::default()
            }
        };
        let frame = &mut **self.frame;
        let input = &mut frame.inputs[index];
        frame.changed |= input.shape != shape || input.size != size;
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
                _ if port.required && !frame.has_adapters => return Err(self.missing_inputs()),
                _ => {}
            }
        }
        // What is learned of an unusual call must not be taken for the usual one's, nor the other way round.
        let unusual = self.opaque || self.device.is_some();
        if mem::replace(&mut frame.changed, unusual) || unusual {
            frame.key = frame.hash_shapes() ^ u64::from(unusual);
            frame.outputs.fill_with(Output::default);
            frame.arguments.output_names.clear();
            let names = frame.selection.iter().map(|&index| signature.outputs()[index].engine_name.as_ptr());
            frame.arguments.output_names.extend(names);
        }
        frame.pace = self.loaded.pace(frame.key, self.input_bytes);
        self.sealed = true;
        Ok(())
    }

    /// Looks up the pace of a sealed call again, since other runs may have been measured meanwhile.
    pub fn refresh_pace(&mut self) {
        if self.frame.outputs.iter().all(|output| output.device.is_none()) {
            self.frame.pace = self.loaded.pace(self.frame.key, self.input_bytes);
        }
    }

    /// Another call of the same session, for the same outputs.
    pub(crate) fn sibling(&self) -> Result<Self> {
        let mut sibling = Self::new(self.loaded.clone());
        sibling.select(self.selection()).map(|()| sibling)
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
    ///
    /// On the host, nothing else may be able to read it. So it cannot be [shared](Value::share), an item of a
    /// sequence, or an input that a model has passed through to its outputs.
    pub fn write_into(&mut self, position: usize, target: Value) -> Result<()> {
        if target.device().is_none() && !target.is_exclusive() {
            fail!(Input, "an output cannot be written to a value that shares its memory with another");
        }
        if let Some(device) = target.device().filter(|device| !self.reaches(device)) {
            fail!(Input, "an output cannot be written to {device}: the session does not use {}", device.provider);
        }
        self.device = self.device.or(target.device());
        self.set_output(position, target);
        Ok(())
    }

    /// Has a sealed call leave an output on `device`.
    pub fn place_output(&mut self, position: usize, device: &'static Device) {
        self.frame.outputs[position] = Output { value: None, reusable: false, device: Some(device) };
        if self.frame.pace == Pace::Instant {
            self.frame.pace = Pace::Brief;
        }
        self.device = self.device.or(self.reaches(device).then_some(device));
    }

    /// Gives a call an output that was computed elsewhere.
    pub(crate) fn set_output(&mut self, position: usize, value: Value) {
        self.frame.outputs[position] = Output { value: Some(value), reusable: false, device: None };
    }

    /// The same, from a tensor's bytes.
    pub(crate) fn set_output_bytes(
        &mut self,
        position: usize,
        element: Element,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<()> {
        if let Output { value: Some(value), reusable: true, .. } = &mut self.frame.outputs[position]
            && value.tensor().is_ok_and(|kept| kept.element == element && kept.shape == shape)
        {
            value.bytes_mut()?.copy_from_slice(bytes);
            return Ok(());
        }
        self.set_output(position, Value::from_bytes(element, shape, bytes)?);
        self.frame.outputs[position].reusable = self.may_reuse(position);
        Ok(())
    }

    /// An input that has been fed, and its shape if it is a tensor.
    #[inline]
    pub(crate) fn input(&self, index: usize) -> Option<(&Value, &[usize])> {
        let input = &self.frame.inputs[index];
        Some((input.value.as_ref().filter(|_| input.fed)?, &input.shape))
    }

    /// Whether every input is a tensor on the host.
    pub(crate) fn is_ordinary(&self) -> bool {
        !self.opaque && self.device.is_none()
    }

    /// Whether the shapes of the inputs settle what the run costs.
    pub(crate) fn is_predictable(&self) -> bool {
        self.loaded.predictable && !self.opaque
    }

    /// Whether a later run of the same shapes may write into an output, which must be small and this call's alone.
    pub(super) fn may_reuse(&self, position: usize) -> bool {
        let port = &self.signature().outputs()[self.frame.selection[position]];
        let is_small = |tensor: TensorView| tensor.element.is_plain() && tensor.byte_len() <= SMALL_TENSOR;
        // The engine makes an output in a shape that the model does not declare, but refuses to be handed one.
        let is_declared = |tensor: TensorView| port.labels.is_some() || port.value_type.allows_shape(tensor.shape);
        self.is_predictable()
            && !port.passes_through
            && (port.labels.is_some() || matches!(port.value_type, ValueType::Tensor { .. }))
            && self.output(position).and_then(Value::tensor).is_ok_and(|it| is_small(it) && is_declared(it))
    }

    /// How long a sealed call will take.
    #[inline]
    pub fn pace(&self) -> Pace {
        self.frame.pace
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
            && value.layout().is_ok_and(|layout| layout.element != Element::String)
        {
            return value.copy_to(value.device());
        }
        Ok(value)
    }

    /// About the memory that a finished run's outputs hold.
    pub fn output_bytes(&self) -> usize {
        fn size(value: &Value) -> usize {
            match value.tensor() {
                Ok(tensor) if tensor.element != Element::String => tensor.byte_len(),
                Ok(tensor) => value.string_bytes().unwrap_or(0) + tensor.count() * size_of::<String>(),
                Err(_) => value.parts().map_or(0, |parts| parts.flatten().map(|part| size(&part)).sum()),
            }
        }
        self.frame.outputs.iter().filter_map(|output| output.value.as_ref()).map(size).sum()
    }

    /// All the outputs of a finished run, to keep.
    pub fn take_outputs(&mut self) -> Result<Vec<Value>> {
        (0..self.selection().len()).map(|position| self.take_output(position)).collect()
    }
}

fn no_output() -> crate::Error {
    ErrorKind::Run.error("the run gave no such output")
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `frame` is not used again.
        let frame = unsafe { ManuallyDrop::take(&mut self.frame) };
        self.loaded.frames.put_back(frame);
    }
}
