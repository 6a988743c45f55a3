//! Conv and ConvTranspose on constant weights, with one axis or two after the channels.

use super::{
    chain::Chain,
    graph::{Node, NodeId, ValueId},
    group::{Form, Group},
    linear::{Matched, joined},
    window::{per_axis, window},
};
use crate::{
    Bits, Target,
    math::{Filter, Format, MOST_LANES, Method, Packing, Scheme},
    ops::{
        Axis, Convolution, Kernel, Layer, Layers, Padding, Pixels, Pointwise, Pool, Rounding, Slot, Taps, Transposed,
        Window, Winograd,
    },
};

/// Winograd's method may add this many floats to a layer's weights. More would cost more to read than they save.
const MOST_GROWTH: usize = 1 << 19;
/// Its sums cost too much beside the products of fewer channels.
const LEAST_CHANNELS: usize = 16;
const MOST_DILATION: usize = 32;

/// What a node's attributes and constants say.
struct Described {
    weights: ValueId,
    /// The first two sizes of the weights.
    sizes: [usize; 2],
    groups: usize,
    window: Window,
}

fn describe(group: &mut Group, node: &Node, op: &str) -> Option<Described> {
    let weights = node.input(1).filter(|_| node.op == op)?;
    let shape = group.graph.weights(weights).filter(|shape| matches!(shape.len(), 3 | 4) && !shape.contains(&0))?;
    let groups =
        node.integer("group").unwrap_or(1).try_into().ok().filter(|&groups| shape[0].is_multiple_of(groups))?;
    let window = window(node, shape.len(), Some(&shape[2..]), Rounding::Dropped)?;
    (*group.rank.get_or_insert(shape.len()) == shape.len()).then_some(Described {
        weights,
        sizes: [shape[0], shape[1]],
        groups,
        window,
    })
}

/// Gives `None` for one that is not a constant, or not of this width.
fn bias(group: &mut Group, node: &Node, width: usize) -> Option<Option<Slot>> {
    let Some(bias) = node.input(2) else { return Some(None) };
    (group.graph.weights(bias)? == [width]).then(|| Some(group.slot_as(bias, Form::Plain)))
}

fn packed(group: &mut Group, weights: ValueId, filter: Filter, target: Target) -> (Slot, Packing) {
    let packing = Packing::new(target.level, target.format(filter.depth(), filter.width()), filter.depth());
    (group.slot_as(weights, Form::Filter(packing, filter)), packing)
}

pub fn plain(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let node = &group.graph.nodes[id];
    let Described { weights, sizes: [outputs, inputs], groups, mut window } = describe(group, node, "Conv")?;
    let padded = group.attempt(|group| padding(group, node.input(0)?, &mut window));
    let (x, taps, target) = (padded.or(node.input(0))?, window.axes.map(|axis| axis.taps), group.target);
    if groups == 1 && window.axes == [Axis::POINT; 2] {
        let pixels = Chain::leading_to(group, x).map(Pixels::Chain).or_else(|| group.map(x).map(Pixels::Input))?;
        let first = pointwise(group, node)?;
        return Some(Kernel::Pointwise(Box::new(Pointwise { pixels, layers: joined(group, first, pointwise).0 })));
    }
    let (input, bias) = (group.map(x)?, bias(group, node, outputs)?);
    let (tail, output) = Chain::after(node.outputs[0]).grow(group)?;
    if inputs == 1 && outputs == groups {
        let packing = Packing::new(target.level, Format::Float, taps[0] * taps[1]);
        let taps = Taps::Weighted(group.slot_as(weights, Form::Packed { packing, transposed: true }), bias, groups);
        let pool = Pool { input, taps, window: Some(window), drops_axes: false, tail };
        let next = group.attempt(|group| {
            let node = group.take_next(output, "Conv").filter(|_| pool.tail.is_closed(4))?;
            pointwise(group, node).filter(|next| next.0.depth == groups)
        });
        let Some(next) = next else { return Some(Kernel::Pool(pool)) };
        let layers = joined(group, next, pointwise).0;
        return Some(Kernel::Pointwise(Box::new(Pointwise { pixels: Pixels::Window(pool), layers })));
    }
    let filter = Filter { inputs, outputs: outputs / groups, taps, scheme: Scheme::Direct { groups } };
    let winograd = method(&filter, &window).filter(|_| groups == 1).map(|method| {
        // It multiplies the rounding of its products, which 8 bits cannot afford.
        let target = Target { bits: target.bits.max(Bits::Sixteen), ..target };
        let (weights, packing) = packed(group, weights, Filter { scheme: Scheme::Winograd(method), ..filter }, target);
        // Weights that grow this much would slow a small picture down, and are small enough to be held both ways.
        let least_tiles = if method.count() > 2 * taps[0] * taps[1] { 4 } else { 0 };
        Winograd { method, weights, packing, least_outputs: least_tiles * method.outputs().iter().product::<usize>() }
    });
    let (weights, packing) = match &winograd {
        Some(winograd) if winograd.least_outputs == 0 => (winograd.weights, winograd.packing),
        _ => packed(group, weights, filter, target),
    };
    let first = Layer { weights, bias, depth: filter.depth(), width: filter.width(), packing, tail };
    let layers = match groups == 1 && winograd.is_none() {
        true => joined(group, (first, None, output), pointwise).0,
        false => Layers { hidden: Vec::new(), last: first },
    };
    Some(Kernel::Convolution(Convolution { input, window, channels: groups * inputs, groups, layers, winograd }))
}

/// One that is a product with each pixel by itself.
fn pointwise(group: &mut Group, node: &Node) -> Option<Matched> {
    let Described { weights, sizes: [width, depth], groups, window } = describe(group, node, "Conv")?;
    (groups == 1 && window.axes == [Axis::POINT; 2]).then_some(())?;
    let filter = Filter { inputs: depth, outputs: width, taps: [1, 1], scheme: Scheme::Direct { groups } };
    let ((weights, packing), bias) = (packed(group, weights, filter, group.target), bias(group, node, width)?);
    let (tail, output) = Chain::after(node.outputs[0]).grow(group)?;
    Some((Layer { weights, bias, depth, width, packing, tail }, None, output))
}

fn method(filter: &Filter, Window { axes: [down, across], .. }: &Window) -> Option<Method> {
    const { assert!(LEAST_CHANNELS >= MOST_LANES) };
    let suits = [down.stride, across.stride, down.dilation] == [1; 3]
        && across.dilation <= if across.taps > 1 { MOST_DILATION } else { 1 }
        && filter.inputs.min(filter.outputs) >= LEAST_CHANNELS;
    let growth = |method: &Method| (method.count() - down.taps * across.taps) * filter.inputs * filter.outputs;
    Method::all(filter.taps).find(|method| suits && growth(method) <= MOST_GROWTH)
}

/// Takes a Pad with zeros into the `window`, and gives its input.
fn padding(group: &mut Group, value: ValueId, window: &mut Window) -> Option<ValueId> {
    let (graph, rank) = (group.graph, group.rank?);
    let node = group.take_maker(value, "Pad")?;
    let pads = graph.integers(node.input(1)?).filter(|pads| pads.len() == 2 * rank)?;
    let is_plain = node.text("mode").is_none_or(|mode| mode == b"constant")
        && node.input(2).is_none_or(|filler| graph.number(filler) == Some(0.0))
        && node.input(3).is_none()
        && pads.iter().enumerate().all(|(place, pad)| (0..=if place % rank < 2 { 0 } else { 1024 }).contains(pad));
    (is_plain && window.padding == Padding::Given).then_some(())?;
    for (place, &pad) in pads.iter().enumerate().filter(|it| it.0 % rank >= 2) {
        window.axes[place % rank + 2 - rank].pads[place / rank] += pad as usize;
    }
    node.input(0)
}

pub fn transposed(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node) = (group.graph, &group.graph.nodes[id]);
    let Described { weights, sizes: [inputs, outputs], groups, window } = describe(group, node, "ConvTranspose")?;
    let (axes, extra) = (window.axes, per_axis::<1>(node, "output_padding", group.rank?, 0)?.map(|it| it[0]));
    let scheme = Scheme::Cells { strides: axes.map(|axis| axis.stride), dilations: axes.map(|axis| axis.dilation) };
    let filter = Filter { inputs, outputs, taps: axes.map(|axis| axis.taps), scheme };
    // A cell's weights have zeros where no tap falls.
    let is_dense = filter.depth().checked_mul(filter.width())? <= 4 * inputs * outputs * axes[0].taps * axes[1].taps;
    let is_plain = groups == 1 && window.padding == Padding::Given && node.attribute("output_shape").is_none();
    (is_plain && is_dense && (0..2).all(|axis| extra[axis] < axes[axis].stride)).then_some(())?;

    let (input, mut output) = (group.map(node.input(0)?)?, node.outputs[0]);
    // The engine takes a constant that is added into a Conv's bias, but not into this one's.
    let bias = bias(group, node, outputs)?.or_else(|| {
        let (wanted, rank) = ([1, outputs, 1, 1], group.rank?);
        let is_bias =
            |&it: &ValueId| graph.weights(it).is_some_and(|shape| shape == wanted[..rank] || shape == wanted[1..rank]);
        group.take_bias(&mut output, is_bias).map(|bias| group.slot_as(bias, Form::Plain))
    });
    let (tail, _) = Chain { is_closed: true, ..Chain::after(output) }.grow(group)?;
    let (weights, packing) = packed(group, weights, filter, group.target);
    let layer = Layer { weights, bias, depth: filter.depth(), width: filter.width(), packing, tail };
    Some(Kernel::Transposed(Transposed { input, window, extra, filter, layer }))
}
