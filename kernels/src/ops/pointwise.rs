//! Convolutions that take each pixel by itself. A task may first make its pixels, which then never leave the cache.

use super::{
    Context, Layers, Pool, Program, Slot,
    layers::Left,
    map,
    program::Strip,
    tensor::{Shape, count},
    turned::channels_second,
    window::check_channels,
};
use crate::{
    Result,
    error::fail,
    math::{self, Rows},
};

/// Where the pixels come from.
#[derive(Debug)]
pub enum Pixels {
    Input(Slot),
    Chain(Program),
    /// A depthwise convolution, whose tail reads no tensor.
    Window(Pool),
}

#[derive(Debug)]
pub struct Pointwise {
    pub pixels: Pixels,
    pub layers: Layers,
}

impl Pointwise {
    pub fn run(&self, context: &Context) -> Result<()> {
        let (level, depth) = (context.level, self.layers.first().depth);
        match &self.pixels {
            Pixels::Input(input) => {
                let input = &context.inputs[*input];
                let words = input.floats()?;
                self.multiply(context, input.shape, |count| Left::Rows(Rows { words, count, stride: depth }))
            }
            Pixels::Chain(program) => {
                let shape = program.shape(&[], context.inputs)?;
                check_channels(&shape, depth)?;
                let Some(chain) = &program.bind(level, context.inputs, &shape, depth) else {
                    fail!("cannot lay out {shape:?}")
                };
                self.multiply(context, &shape, |count| Left::Made { count, fill: &|_, _| (), chain })
            }
            Pixels::Window(pool) => {
                let ((pictures, shape), tail) = (pool.pictures(context)?, pool.tail.bind_closed(level)?);
                let (how, chain) = pool.reduction(context, &tail)?;
                let fill = &|strip: &Strip, out: &mut [f32]| {
                    math::slide(level, &pictures, how, strip.rows.clone(), out, strip.pitch)
                };
                self.multiply(context, &shape, |count| Left::Made { count, fill, chain: &chain })
            }
        }
    }

    /// `left` gives the pixels of a map of this shape, from their count.
    fn multiply<'a>(&self, context: &Context, shape: &[usize], left: impl Fn(usize) -> Left<'a>) -> Result<()> {
        check_channels(shape, self.layers.first().depth)?;
        let (pixels, last) = (&shape[..shape.len() - 1], &self.layers.last);
        if pixels[1..].contains(&0) {
            fail!("invalid input shape: {:?} has no pixels", channels_second(shape));
        }
        let made: Shape = pixels.iter().copied().chain([last.width]).collect();
        map::with_tail(context, &made, last.width, &last.tail, |tail, out| {
            self.layers.multiply(context, left(count(pixels)), tail, out)
        })
    }
}
