//! One run of a fused node: its inputs, its output and its threads, from the engine.

use std::{ffi::c_void, ptr};

use ort_sys::{ONNXTensorElementDataType::*, OrtKernelContext, OrtStatusPtr, OrtValue};
use smallvec::SmallVec;

use super::{
    SUCCESS,
    abi::{ComputeInfo, Opaque, VERSION},
    answer, api, check, fetch, slice,
};
use crate::{
    Error, Level, Result,
    error::fail,
    matching::graph::Element,
    ops::{Context, Data, Kernel, Output, Tensor, Threads},
    store::{Stored, cast},
};

/// Where a kernel's input comes from.
pub enum Feed {
    /// The fused node's input at this place.
    Given(usize),
    Constant(Element, Vec<usize>, Stored),
}

/// Runs share this, and only read it.
#[repr(C)]
pub struct Compiled {
    interface: ComputeInfo,
    kernel: Kernel,
    feeds: Vec<Feed>,
    level: Level,
    threads: usize,
}

impl Compiled {
    pub fn new(kernel: Kernel, feeds: Vec<Feed>, level: Level, threads: usize) -> Self {
        Self {
            interface: ComputeInfo { version: VERSION, create_state, compute, release_state },
            kernel,
            feeds,
            level,
            threads,
        }
    }

    /// # Safety
    /// `context` is that of a run of this node.
    unsafe fn run(&self, context: *mut OrtKernelContext) -> Result<()> {
        let mut inputs = SmallVec::<_, 12>::new();
        for feed in &self.feeds {
            let (element, shape, bytes) = match feed {
                // SAFETY: as the caller promised; the input lives until the node has run.
                Feed::Given(place) => unsafe { raw(fetch!(KernelContext_GetInput(context, *place))?) }?,
                Feed::Constant(element, shape, stored) => (*element, &shape[..], stored.bytes()),
            };
            let data = match element {
                Element::Float => Data::Floats(cast(bytes)?),
                Element::Int64 => Data::Integers(cast(bytes)?),
                Element::Int32 => Data::Int32s(cast(bytes)?),
                Element::Bool => Data::Booleans(bytes),
                Element::Other => fail!("an input does not have the type that the model declares"),
            };
            inputs.push(Tensor { shape, data });
        }
        let output = |shape: &[usize]| {
            let fits = |len: &usize| *len < isize::MAX as usize / size_of::<f32>();
            shape
                .iter()
                .try_fold(1, |len: usize, &size| len.checked_mul(size.max(1)).filter(fits))
                .ok_or_else(Error::shortage)?;
            // SAFETY: the sizes are valid as `i64`. The output is floats of that shape, which only this node touches.
            unsafe {
                let value = fetch!(KernelContext_GetOutput(context, 0, shape.as_ptr().cast(), shape.len()))?;
                Ok(Output::new(match shape.iter().product() {
                    0 => &mut [],
                    len => std::slice::from_raw_parts_mut(fetch!(GetTensorMutableData(value))?.cast(), len),
                }))
            }
        };
        self.kernel.run(&Context {
            level: self.level,
            inputs: &inputs,
            threads: &Pool(context, self.threads),
            output: &output,
        })
    }
}

pub fn element(code: i32) -> Element {
    let known = [
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, Element::Float),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, Element::Bool),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, Element::Int32),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, Element::Int64),
    ];
    known.into_iter().find(|it| it.0 as i32 == code).map_or(Element::Other, |it| it.1)
}

/// A tensor's element type, shape and data.
///
/// # Safety
/// `value` is null, or live and unchanged for `'a`.
#[inline]
pub unsafe fn raw<'a>(value: *const OrtValue) -> Result<(Element, &'a [usize], &'a [u8])> {
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    if value.is_null() {
        fail!("a tensor is missing");
    }
    let (mut code, mut sizes) = (0i32, ptr::null());
    // SAFETY: as the caller promised. A tensor's sizes are never negative, and it has the data for them.
    unsafe {
        let rank = fetch!(GetTensorElementTypeAndShapeDataReference(value, (&raw mut code).cast(), &mut sizes))?;
        let (element, shape) = (element(code), slice(sizes.cast::<usize>(), rank));
        let len = shape.iter().fold(element.size(), |len, &size| len.wrapping_mul(size));
        Ok((element, shape, slice(fetch!(GetTensorData(value))?.cast(), len)))
    }
}

/// The session's threads.
struct Pool(*const OrtKernelContext, usize);

// SAFETY: only the thread that runs the node calls `run`, since no task starts others.
unsafe impl Sync for Pool {}

impl Threads for Pool {
    fn count(&self) -> usize {
        self.1
    }

    fn run(&self, workers: usize, mut work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        unsafe extern "C" fn call(work: *mut c_void, worker: usize) {
            // SAFETY: this is the reference below, which outlives the loop.
            unsafe { (*work.cast::<&(dyn Fn(usize) + Sync)>())(worker) }
        }
        // SAFETY: the context is live, and the engine returns when every call has. `work` catches its own panics.
        unsafe { check((api().KernelContext_ParallelFor)(self.0, call, workers, 0, (&raw mut work).cast())) }
    }
}

unsafe extern "system" fn create_state(_: *mut ComputeInfo, _context: Opaque, state: *mut Opaque) -> OrtStatusPtr {
    // SAFETY: the engine gives a place for the result.
    unsafe { *state = ptr::null_mut() };
    SUCCESS
}

unsafe extern "system" fn compute(
    this: *mut ComputeInfo,
    _state: Opaque,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: the engine passes what `compile` gave it for the node, and the context of a run.
    answer(|| unsafe { (*this.cast::<Compiled>()).run(context) })
}

extern "system" fn release_state(_: *mut ComputeInfo, _state: Opaque) {}
