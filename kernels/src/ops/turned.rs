//! Runs a kernel on feature maps, which it sees with their channels last.
//!
//! The engine knows every tensor by the model's own shape, with the channels second. One that only these kernels
//! touch is held turned all the same. Any other is turned on its way in, or back on its way out.

use std::cell::{OnceCell, RefCell};

use smallvec::SmallVec;

use super::{
    Context, Data, Kernel, Output, Slot, Source, Step, Tensor,
    layout::{Layout, raise_rank},
    source::View,
    tensor::{Shape, count, room},
};
use crate::{Result, error::fail};

#[derive(Debug)]
pub struct Turned {
    pub kernel: Kernel,
    /// That of every map, once it is broadcast.
    pub rank: usize,
    pub maps: Vec<Map>,
    pub norms: Vec<BatchNorm>,
    /// The nodes that move the result, or `None` if it is held turned.
    pub exit: Option<Vec<Step>>,
}

/// An input that the kernel sees turned.
#[derive(Debug)]
pub struct Map {
    pub source: Source,
    pub is_held_turned: bool,
}

/// The kernel sees a factor in place of the scale, and an addend in place of the bias.
#[derive(Debug, Clone, Copy)]
pub struct BatchNorm {
    /// The scale, the bias, the mean and the variance.
    pub slots: [Slot; 4],
    pub epsilon: f32,
}

/// The model's shape for one that a kernel sees.
pub fn channels_second(shape: &[usize]) -> Shape {
    let mut shape = Shape::from(shape);
    shape[1..].rotate_right(1);
    shape
}

impl BatchNorm {
    fn fold(&self, inputs: &[Tensor]) -> Result<[Vec<f32>; 2]> {
        let [scale, bias, mean, variance] = self.slots.map(|slot| inputs[slot].floats());
        let (scale, len) = (scale?, count(inputs[self.slots[0]].shape));
        let roots = variance?[..len].iter().map(|variance| (variance + self.epsilon).sqrt());
        let factors: Vec<f32> = scale.iter().zip(roots).map(|(scale, root)| scale / root).collect();
        let addends =
            bias?.iter().zip(mean?).zip(&factors).map(|((bias, mean), factor)| bias - mean * factor).collect();
        Ok([factors, addends])
    }
}

impl Turned {
    fn view<'a>(&self, context: &Context<'a>, map: &Map) -> Result<View<'a>> {
        let input = &context.inputs[map.source.slot];
        if map.is_held_turned && map.source.steps.is_empty() && input.shape.len() == self.rank {
            let mut layout = Layout::dense(input.shape);
            layout.shape[1..].rotate_left(1);
            return Ok(View::new(context, input.floats()?, layout));
        }
        let layout = if map.is_held_turned { Layout::turned(input.shape) } else { Layout::dense(input.shape) };
        let mut view = View::new(context, input.floats()?, layout).after(&map.source.steps, context.inputs)?;
        // A kernel's first map is never broadcast, unless a chain reads it.
        let is_broadcast = map.source.slot != self.maps[0].source.slot || self.kernel.starts_with_chain();
        let rank = view.layout.shape.len();
        if rank > self.rank || rank < self.rank && !is_broadcast {
            fail!("dimension mismatch: {:?} does not have {} axes", view.layout.shape, self.rank);
        }
        raise_rank(&mut view.layout.shape, self.rank);
        view.transpose(&[0].into_iter().chain(2..self.rank).chain([1]).collect::<Shape>())?;
        view.make_dense().map(|()| view)
    }

    /// The shape of the output, if a result of this `shape` can be written straight to it.
    fn direct_shape(&self, shape: &[usize], inputs: &[Tensor]) -> Result<Option<Shape>> {
        let Some(steps) = &self.exit else { return Ok(Some(channels_second(shape))) };
        let mut layout = Layout::turned(&channels_second(shape));
        for step in steps {
            if !step.relabel(&mut layout, inputs)? {
                return Ok(None);
            }
        }
        Ok(layout.walk.is_dense().then_some(layout.shape))
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        let views = self.maps.iter().map(|map| self.view(context, map)).collect::<Result<SmallVec<_, 3>>>()?;
        let folded = self.norms.iter().map(|norm| norm.fold(context.inputs)).collect::<Result<Vec<_>>>()?;
        let mut inputs = SmallVec::<_, 12>::from(context.inputs);
        for (map, view) in self.maps.iter().zip(&views) {
            inputs[map.source.slot] = Tensor { shape: &view.layout.shape, data: Data::Floats(view.floats()) };
        }
        for (norm, folded) in self.norms.iter().zip(&folded) {
            norm.slots.iter().zip(folded).for_each(|(&slot, floats)| inputs[slot].data = Data::Floats(floats));
        }
        let (held, held_shape) = (RefCell::new(Vec::new()), OnceCell::new());
        let output = |shape: &[usize]| {
            if let Some(shape) = self.direct_shape(shape, context.inputs)? {
                return (context.output)(&shape);
            }
            assert!(held_shape.set(channels_second(shape)).is_ok(), "a kernel has one output");
            held.replace(room(count(shape))?);
            // SAFETY: the list is set this once, and is not touched again until the kernel has returned.
            Ok(Output::blank(&mut unsafe { &mut *held.as_ptr() }.spare_capacity_mut()[..count(shape)]))
        };
        self.kernel.run(&Context { inputs: &inputs, output: &output, ..*context })?;
        let (Some(shape), Some(steps), mut result) = (held_shape.get(), &self.exit, held.take()) else { return Ok(()) };
        // SAFETY: a kernel that succeeds has written all of its output.
        unsafe { result.set_len(count(shape)) };
        let view = View::new(context, &result, Layout::turned(shape)).after(steps, context.inputs)?;
        view.copy_to(&(context.output)(&view.layout.shape)?)
    }
}
