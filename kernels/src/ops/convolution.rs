//! Convolutions that mix their channels, as products with a row for each output pixel.

use super::{
    Context, Layers, Output, Slot, Window, Winograd,
    layers::{Left, READING, Ready, most_rows},
    map::{self, STRIP},
    program::Bound,
    share,
    window::check_channels,
    workers::part_of,
};
use crate::{
    Result,
    math::{Pictures, Wanted},
};

#[derive(Debug)]
pub struct Convolution {
    pub input: Slot,
    pub window: Window,
    pub channels: usize,
    pub groups: usize,
    /// The first is one group's. With one group and no Winograd's method, pointwise convolutions may follow it.
    pub layers: Layers,
    pub winograd: Option<Winograd>,
}

impl Convolution {
    pub fn run(&self, context: &Context) -> Result<()> {
        let (input, last) = (&context.inputs[self.input], &self.layers.last);
        check_channels(input.shape, self.channels)?;
        let (pictures, shape) = self.window.over(input, self.groups * last.width)?;
        map::with_tail(context, &shape, self.groups * last.width, &last.tail, |tail, out| match &self.winograd {
            Some(winograd) if winograd.suits(&pictures) => winograd.run(context, &pictures, last, tail, out),
            _ if self.groups > 1 => self.run_groups(context, &pictures, tail, out),
            _ => self.layers.multiply(context, Left::Patches(&pictures), tail, out),
        })
    }

    fn run_groups(&self, context: &Context, pictures: &Pictures, tail: &Bound, out: &Output) -> Result<()> {
        let (layer, count, groups) = (&self.layers.last, pictures.outputs(), self.groups);
        let (all, channels) = (layer.ready(context.inputs)?, self.channels / groups);
        let workers = context.threads.worth((groups * layer.depth * layer.pitch()).saturating_mul(count + READING));
        let level = context.level;
        let blocks = count.div_ceil(most_rows(layer.depth));
        let [patches, quantized, products] =
            [layer.depth, layer.packing.quantized_len(), layer.pitch()].map(|len| count.div_ceil(blocks) * len);
        let scratch = [patches, quantized, products, tail.spare(layer.pitch().max(STRIP))];
        share(context.threads, workers, blocks * groups, scratch, |tasks, [patches, quantized, products, spare]| {
            for (range, group) in tasks.map(|task| (part_of(count, blocks, task / groups), task % groups)) {
                let rows = pictures.patches(level, range.clone(), group * channels..(group + 1) * channels, patches);
                let ready = Ready {
                    weights: &all.weights[group * layer.packing.len_of(layer.width)..],
                    bias: all.bias.map(|bias| &bias[group * layer.width..]),
                    place: (group * layer.width, groups * layer.width),
                    ..all
                };
                let (rows, mut next) = ((layer.convert(rows, quantized), range.start), Wanted::NOTHING);
                // SAFETY: no other task has these rows of this group's columns.
                unsafe { ready.run(rows, 0..layer.panels(), tail, [products, spare], out, &mut next) };
            }
        })
    }
}
