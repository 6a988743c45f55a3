//! Resize, by the nearest pixel or by a line between two. The coordinates are rounded as the engine's are.

use super::{
    Context, Program, Slot, map,
    tensor::{Shape, count},
    turned::channels_second,
    window::{shape_like, sizes_of},
};
use crate::{Error, Result, error::fail, math};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coordinates {
    Asymmetric,
    HalfPixel,
    /// The same, but a single output is the first input.
    PytorchHalfPixel,
    AlignCorners,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sampling {
    Linear,
    Floor,
    Ceil,
    Nearest { prefers_ceil: bool },
}

#[derive(Debug)]
pub struct Resize {
    pub input: Slot,
    /// Sizes or scales, for the model's own axes.
    pub target: Slot,
    pub coordinates: Coordinates,
    pub sampling: Sampling,
    pub tail: Program,
}

/// The two inputs that an output lies between, and the second's share in it.
type Between = ([usize; 2], f32);

impl Resize {
    /// The size and the scale of each turned axis.
    fn sizes(&self, context: &Context) -> Result<Vec<(usize, f32)>> {
        let (old, target) = (channels_second(context.inputs[self.input].shape), &context.inputs[self.target]);
        let by_scale = |(&old, &scale): (&usize, &f32)| (scale > 0.0).then_some(((old as f32 * scale) as usize, scale));
        let by_size = |(&old, &new): (&usize, &i64)| match (old, new) {
            (0, 0) => Some((0, 1.0)),
            (1.., 1..) => Some((new as usize, new as f32 / old as f32)),
            _ => None,
        };
        let sizes: Option<Vec<_>> = match target.floats() {
            _ if target.shape != [old.len()] => None,
            Ok(scales) => old.iter().zip(scales).map(by_scale).collect(),
            Err(_) => old.iter().zip(target.integers()?).map(by_size).collect(),
        };
        let Some(mut sizes) = sizes else { fail!("cannot resize {old:?} by those scales or to those sizes") };
        sizes[1..].rotate_left(1);
        Ok(sizes)
    }

    fn between(&self, old: usize, (new, scale): (usize, f32), output: usize) -> Between {
        let at = match self.coordinates {
            _ if scale == 1.0 => return ([output.min(old - 1); 2], 0.0),
            Coordinates::Asymmetric => output as f32 / scale,
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if new == 1 => 0.0,
            Coordinates::AlignCorners => output as f32 * (old as f32 - 1.0) / (new as f32 - 1.0),
            _ => (output as f32 + 0.5) / scale - 0.5,
        };
        let (at, is_half) = (at.clamp(0.0, (old - 1) as f32), (at - at.floor() - 0.5).abs() <= 1e-6);
        let first = match self.sampling {
            Sampling::Nearest { .. } if !is_half => at.round(),
            Sampling::Ceil | Sampling::Nearest { prefers_ceil: true } => at.ceil(),
            _ => at.floor(),
        };
        let (first, share) =
            ((first as usize).min(old - 1), if self.sampling == Sampling::Linear { at - first } else { 0.0 });
        ([first, (first + usize::from(share > 0.0)).min(old - 1)], share)
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        let level = context.level;
        let (input, mut sizes) = (&context.inputs[self.input], self.sizes(context)?);
        let (data, old) = (input.floats()?, sizes_of(input)?);
        if sizes.len() == 3 {
            sizes.insert(1, (1, 1.0));
        }
        let new = [0, 1, 2, 3].map(|axis| sizes[axis].0);
        let (shape, width): (Shape, _) = (shape_like(input, new), new[3]);
        map::with_tail(context, &shape, width, &self.tail, |tail, out| {
            let mut places = [const { Vec::new() }; 4];
            for (axis, places) in places.iter_mut().enumerate() {
                // The engine copies a tensor whose shape stays the same, whatever the scales.
                let size = if old == new { (old[axis], 1.0) } else { sizes[axis] };
                places.try_reserve_exact(new[axis]).map_err(|_| Error::shortage())?;
                places.extend((0..new[axis]).map(|output| self.between(old[axis], size, output)));
            }
            let [pictures, rows, columns, channels] = &places;
            let keeps_channels = channels.iter().enumerate().all(|(at, it)| it.0 == [at; 2]) && width == old[3];
            if pictures.iter().any(|it| it.1 > 0.0) {
                fail!("cannot resize between the pictures of a batch");
            }
            map::by_strips(context, tail, [count(&shape) / width, width], width, out, |strip, values| {
                let mut values = values.chunks_exact_mut(strip.pitch);
                for (picture, row, run) in math::runs(strip.rows.clone(), [new[1], new[2]]) {
                    let (ys, down) = rows[row];
                    let lines = ys.map(|y| &data[(pictures[picture].0[0] * old[1] + y) * old[2] * old[3]..]);
                    for (&(xs, across), values) in columns[run].iter().zip(&mut values) {
                        let corners = lines.map(|line| xs.map(|x| &line[x * old[3]..][..old[3]]));
                        let blend = |corners, out: &mut [f32]| math::blend(level, corners, [down, across], out);
                        if !keeps_channels {
                            for (&(ends, share), value) in channels.iter().zip(values) {
                                let mut pair = [0.0; 2];
                                for (end, out) in ends.into_iter().zip(pair.chunks_mut(1)) {
                                    blend(corners.map(|line| line.map(|pixel| &pixel[end..=end])), out);
                                }
                                *value = if share > 0.0 { pair[0] * (1.0 - share) + pair[1] * share } else { pair[0] };
                            }
                        } else {
                            blend(corners, &mut values[..width]);
                        }
                    }
                }
            })
        })
    }
}
