//! The window of a convolution or a pool, and the sizes that follow from it. One axis is a picture of one row.

use super::{Tensor, tensor::Shape, turned::channels_second};
use crate::{
    Result,
    error::fail,
    math::{Pictures, Sweep},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: [usize; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Padding {
    Given,
    /// Enough for an output at every stride, with the larger half on this side.
    SameAfter,
    SameBefore,
}

/// What becomes of a last window that reaches past the padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Dropped,
    /// The engine's pools keep it if it is the only one. Before opset 19, they take the rest of it for padding.
    KeptIfAlone {
        is_padded: bool,
    },
    Kept,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub axes: [Axis; 2],
    pub padding: Padding,
    pub rounding: Rounding,
}

impl Axis {
    pub const POINT: Self = Self { taps: 1, stride: 1, dilation: 1, pads: [0; 2] };

    pub fn span(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }
}

/// A turned map's batch, height, width and channels.
pub fn sizes_of(map: &Tensor) -> Result<[usize; 4]> {
    match *map.shape {
        [batch, width, channels] => Ok([batch, 1, width, channels]),
        [batch, height, width, channels] => Ok([batch, height, width, channels]),
        _ => fail!("a feature map has three axes or four, not {:?}", map.shape),
    }
}

/// A shape with as many axes as `map` has.
pub fn shape_like(map: &Tensor, sizes: [usize; 4]) -> Shape {
    sizes.into_iter().enumerate().filter(|it| it.0 != 1 || map.shape.len() == 4).map(|it| it.1).collect()
}

pub fn check_channels(shape: &[usize], wanted: usize) -> Result<()> {
    if shape.last() != Some(&wanted) {
        fail!("dimension mismatch: a convolution of {wanted} channels cannot take {:?}", channels_second(shape));
    }
    Ok(())
}

impl Window {
    pub const POINT: Self = Self { axes: [Axis::POINT; 2], padding: Padding::Given, rounding: Rounding::Dropped };

    fn sweep(&self, axis: &Axis, inputs: usize) -> Option<Sweep> {
        let Axis { taps, stride, dilation, mut pads } = *axis;
        if self.padding != Padding::Given {
            let needed = (inputs.next_multiple_of(stride) + axis.span()).saturating_sub(inputs + stride);
            let before = if self.padding == Padding::SameAfter { needed / 2 } else { needed.div_ceil(2) };
            pads = [before, needed - before];
        }
        let (room, step) = ((inputs + pads[0] + pads[1]) as isize - axis.span() as isize, stride as isize);
        let outputs = match self.rounding {
            Rounding::Dropped => (room >= 0).then_some(room / step + 1)?,
            Rounding::KeptIfAlone { .. } => room / step + 1,
            Rounding::Kept => {
                let last = (room + step - 1).div_euclid(step);
                last + isize::from(last * step < (inputs + pads[0]) as isize)
            }
        };
        if self.rounding == (Rounding::KeptIfAlone { is_padded: true }) && room < 0 {
            pads[1] += room.unsigned_abs();
        }
        let (outputs, pads) = (outputs.try_into().ok()?, pads.map(|pad| pad as isize));
        Some(Sweep { inputs, outputs, taps, stride, dilation, pads })
    }

    /// Lays it over a map. Also gives the result's shape, for this many channels.
    pub fn over<'a>(&self, map: &Tensor<'a>, width: usize) -> Result<(Pictures<'a>, Shape)> {
        let [count, height, len, channels] = sizes_of(map)?;
        let (Some(mut down), Some(mut across)) = (self.sweep(&self.axes[0], height), self.sweep(&self.axes[1], len))
        else {
            let window = self.axes.map(|axis| axis.span());
            fail!("invalid input shape: {:?} is too small for a window of {window:?}", channels_second(map.shape))
        };
        let shape = shape_like(map, [count, down.outputs, across.outputs, width]);
        // A single column lies in memory as a row does, and the kernels work along rows.
        if len == 1 && self.axes[1] == Axis::POINT {
            (down, across) = (across, down);
        }
        Ok((Pictures { data: map.floats()?, count, channels, down, across }, shape))
    }
}
