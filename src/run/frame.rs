//! The lists and small tensors of a call, kept for the next one: making them anew costs a fifth of a small run.

use std::sync::Mutex;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Pace;
use crate::{Value, capi::session::RunArguments, engine::Device, session::Signature};

/// Up to this many bytes, copying a tensor is quicker than telling the engine or numpy where it is.
pub const SMALL_TENSOR: usize = 4096;
const MOST_SPARE_FRAMES: usize = 128;

#[derive(Default)]
pub(super) struct Input {
    pub value: Option<Value>,
    pub fed: bool,
    /// Whether the frame's last call fed this input, and with what shape and size.
    pub was_fed: bool,
    pub shape: SmallVec<usize, 4>,
    pub size: usize,
    /// The address of `value`'s memory, if that is small and ours to refill; otherwise 0.
    pub refill_at: usize,
}

#[derive(Default)]
pub(super) struct Output {
    pub value: Option<Value>,
    /// Whether `value` is a small tensor that only this frame has, and so one that the next run may write into.
    pub reusable: bool,
    /// Where the caller wants it, if not on the host.
    pub device: Option<&'static Device>,
}

#[derive(Default)]
pub(super) struct Frame {
    pub inputs: Vec<Input>,
    /// The outputs asked for, as places in the signature, and their values.
    pub selection: Vec<usize>,
    pub outputs: Vec<Output>,
    pub arguments: RunArguments,
    /// Whether the shapes or the selection differ from those that `key`, `pace` and `outputs` are for.
    pub changed: bool,
    pub has_adapters: bool,
    pub key: u64,
    pub pace: Pace,
}

impl Frame {
    pub fn select(&mut self, selection: impl Iterator<Item = usize> + Clone) {
        if !self.selection.iter().copied().eq(selection.clone()) {
            self.selection = selection.collect();
            self.outputs.clear();
            self.outputs.resize_with(self.selection.len(), Output::default);
            self.changed = true;
        }
    }

    /// Hashes all that a run's cost can depend on, other than the data. Text counts by its order of magnitude.
    pub fn hash_shapes(&self) -> u64 {
        let mut words = SmallVec::<usize, 64>::from(&self.selection[..]);
        for (index, input) in self.inputs.iter().enumerate().filter(|(_, input)| input.fed) {
            words.extend([index, input.size.next_power_of_two(), input.shape.len()]);
            words.extend(&input.shape);
        }
        // SAFETY: integers have no padding.
        let bytes = unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(&*words)) };
        xxh3_64_with_seed(bytes, self.selection.len() as u64)
    }

    /// Lets go of all that is the caller's or is large.
    #[inline]
    fn clear(&mut self) {
        self.has_adapters = false;
        for input in &mut self.inputs {
            input.fed = false;
            if input.refill_at == 0 {
                input.value = None;
            }
        }
        for output in self.outputs.iter_mut().filter(|output| !output.reusable) {
            *output = Output::default();
        }
    }
}

/// A session's spare frames. Nobody waits for them: a caller that finds them locked does without.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "frames move on every call")]
pub(crate) struct Frames(Mutex<Vec<Box<Frame>>>);

impl Frames {
    #[inline]
    pub(super) fn take(&self, signature: &Signature) -> Box<Frame> {
        self.0.try_lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_else(|| {
            let inputs = signature.feeds().iter().map(|_| Input::default()).collect();
            Box::new(Frame { inputs, changed: true, ..Frame::default() })
        })
    }

    #[inline]
    pub(super) fn put_back(&self, mut frame: Box<Frame>) {
        frame.clear();
        if let Ok(mut spare) = self.0.try_lock()
            && spare.len() < MOST_SPARE_FRAMES
        {
            spare.push(frame);
        }
    }
}
