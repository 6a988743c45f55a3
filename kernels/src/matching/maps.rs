//! What lies between convolutions, and would otherwise have their feature maps turned back and forth.

use super::{
    chain::Chain,
    graph::{Element, NodeId},
    group::Group,
    moves,
    window::window,
};
use crate::{
    math::Function,
    ops::{Concat, Coordinates, Kernel, Pool, Resize, Rounding, Sampling, Sketch, Taps, Term, axis_of},
};

pub fn pool(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node, rank) = (group.graph, &group.graph.nodes[id], group.rank?);
    let taps = match &*node.op {
        "MaxPool" | "GlobalMaxPool" | "ReduceMax" => Taps::Max,
        "AveragePool" | "GlobalAveragePool" | "ReduceMean" => {
            Taps::Mean { counts_padding: node.integer("count_include_pad").is_some_and(|flag| flag != 0) }
        }
        _ => return None,
    };
    let window = if node.op.starts_with("Reduce") {
        let axes = graph.listed(node, "axes", 1)?;
        let is_listed = |axis| axes.iter().any(|&listed| axis_of(listed, rank) == Some(axis));
        (axes.len() == rank - 2 && (2..rank).all(is_listed)).then_some(None)?
    } else if node.op.starts_with("Global") {
        None
    } else {
        let rounding = if node.integer("ceil_mode") == Some(1) {
            Rounding::Kept
        } else {
            Rounding::KeptIfAlone { is_padded: node.version < 19 }
        };
        let window = window(node, rank, None, rounding)?;
        // Every window then has an input in it.
        let is_plain =
            window.axes.iter().all(|axis| axis.dilation == 1 && axis.pads.iter().all(|&pad| pad < axis.taps));
        is_plain.then_some(Some(window))?
    };
    let (input, drops_axes) = (group.map(node.input(0)?)?, node.integer("keepdims") == Some(0));
    let tail = if drops_axes { Default::default() } else { Chain::after(node.outputs[0]).grow(group)?.0 };
    Some(Kernel::Pool(Pool { input, taps, window, drops_axes, tail }))
}

pub fn resize(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (graph, node) = (group.graph, &group.graph.nodes[id]);
    let is_plain = node.op == "Resize"
        && node.version >= 11
        && node.attribute("axes").is_none()
        && ["antialias", "exclude_outside"].iter().all(|flag| node.integer(flag).unwrap_or(0) == 0)
        && node.text("keep_aspect_ratio_policy").is_none_or(|policy| policy == b"stretch");
    let coordinates = match node.text("coordinate_transformation_mode").unwrap_or(b"half_pixel") {
        _ if !is_plain => return None,
        b"asymmetric" => Coordinates::Asymmetric,
        b"half_pixel" => Coordinates::HalfPixel,
        b"pytorch_half_pixel" => Coordinates::PytorchHalfPixel,
        b"align_corners" => Coordinates::AlignCorners,
        _ => return None,
    };
    let sampling =
        match (node.text("mode").unwrap_or(b"nearest"), node.text("nearest_mode").unwrap_or(b"round_prefer_floor")) {
            // With three axes, the engine may draw its line between the pictures of a batch.
            (b"linear", _) if group.rank == Some(4) => Sampling::Linear,
            (b"nearest", b"floor") => Sampling::Floor,
            (b"nearest", b"ceil") => Sampling::Ceil,
            (b"nearest", b"round_prefer_floor") => Sampling::Nearest { prefers_ceil: false },
            (b"nearest", b"round_prefer_ceil") => Sampling::Nearest { prefers_ceil: true },
            _ => return None,
        };
    let given = |place| node.input(place).filter(|&value| graph.sizes(value) != Some(vec![0]));
    let target = match (given(2), given(3)) {
        (Some(scales), None) => group.slot(scales, Element::Float)?,
        (None, Some(sizes)) => group.slot(sizes, Element::Int64)?,
        _ => return None,
    };
    let (input, (tail, _)) = (group.map(node.input(0)?)?, Chain::after(node.outputs[0]).grow(group)?);
    Some(Kernel::Resize(Resize { input, target, coordinates, sampling, tail }))
}

pub fn concat(group: &mut Group, id: NodeId) -> Option<Kernel> {
    // A limit keeps the matching linear.
    const MOST_INPUTS: usize = 256;
    let (node, rank) = (&group.graph.nodes[id], group.rank?);
    let axis = node.integer("axis").filter(|_| node.op == "Concat" && node.inputs.len() <= MOST_INPUTS)?;
    let axis = match axis_of(axis, rank)? {
        0 => 0,
        1 => rank - 1,
        axis => axis - 1,
    };
    let inputs = node.inputs.iter().map(|&input| group.map(input.filter(|&it| group.graph.rank(it) == Some(rank))?));
    Some(Kernel::Concat(Concat { inputs: inputs.collect::<Option<_>>()?, axis }))
}

/// The last of some moves whose result several kernels read. It is turned once for them all.
pub fn moved(group: &mut Group, id: NodeId) -> Option<Kernel> {
    let (node, mut sketch) = (&group.graph.nodes[id], Sketch::default());
    let (last, value) = moves::step(group, node)?;
    let input = group.map(value)?;
    group.steps.push((input, last));
    let copy = sketch.call(Function::Copy, &[Term::Input(input)]);
    Some(Kernel::Elementwise(sketch.finish(copy)))
}
