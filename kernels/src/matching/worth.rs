//! Rough figures for what a group on feature maps saves against the engine, and what turning its maps costs. Both are
//! in products, for each pixel of the graph's input.

use super::{
    graph::{Graph, ValueId},
    group::Plan,
};
use crate::{
    Level,
    math::Format,
    ops::{Kernel, Layer, Layers, Pixels, Pool, Taps, Turned},
};

/// What it costs to turn a float, and for the engine to pass over it.
const TURNING: f32 = 36.0;
const PASS: f32 = 8.0;
/// What it costs to lay a float out in a patch.
const GATHERING: f32 = 3.0;

fn channels(graph: &Graph, value: ValueId) -> Option<f32> {
    graph.values[value].shape.as_ref()?.get(1)?.map(|channels| channels as f32)
}

pub fn worth(graph: &Graph, plan: &Plan, level: Level) -> f32 {
    let Kernel::Turned(turned) = &plan.kernel else { return 0.0 };
    let made = graph.nodes[plan.nodes[0]].outputs[0];
    let (pixels, width) = (graph.area(made), channels(graph, made).unwrap_or(0.0));
    // The engine takes one node into a convolution too.
    let fused = plan.nodes.len().saturating_sub(2) as f32 * PASS * width;
    // Moves before a map, or after it, are usually the model's own turning.
    let turned_in = turned.maps.iter().filter(|map| !map.is_held_turned && map.source.steps.is_empty());
    let turned_out = turned.exit.as_ref().is_some_and(Vec::is_empty).then_some(plan.output);
    let crossing = turned_in.map(|map| plan.inputs[map.source.slot].value).chain(turned_out).map(|value| {
        let unknown = match &turned.kernel {
            Kernel::Convolution(it) => it.channels as f32,
            Kernel::Pointwise(it) => it.layers.first().depth as f32,
            _ => width,
        };
        Some(channels(graph, value).unwrap_or(unknown)).filter(|&it| it > 1.0).unwrap_or(0.0) * graph.area(value)
    });
    pixels * (fused + saved(turned, level)) - TURNING * crossing.sum::<f32>()
}

fn saved(turned: &Turned, level: Level) -> f32 {
    // The engine works along the pixels when the channels are few, and leaves no lane idle.
    let idle = |width: usize| (width.next_multiple_of(level.lanes()) - width) as f32;
    let is_line = turned.rank == 3;
    let by_layer = |layer: &Layer, has_shortcut: bool| {
        let share = match has_shortcut || layer.packing.format != Format::Float {
            true => 0.4,
            false if is_line => 0.2,
            false => 0.1,
        };
        layer.depth as f32 * (share * layer.width as f32 - idle(layer.width) / 2.0)
    };
    let by_layers =
        |layers: &Layers, has_shortcut| layers.all().map(|layer| by_layer(layer, has_shortcut)).sum::<f32>();
    let by_window = |pool: &Pool| {
        let (Taps::Weighted(.., channels), Some(window)) = (pool.taps, pool.window) else { return 0.0 };
        (window.axes[0].taps * window.axes[1].taps) as f32
            * (channels as f32 - idle(channels))
            * if is_line { 6.0 } else { 0.5 }
    };
    match &turned.kernel {
        Kernel::Convolution(it) if it.winograd.is_some() => by_layers(&it.layers, true),
        Kernel::Convolution(it) => {
            it.groups as f32 * (by_layers(&it.layers, false) - GATHERING * it.layers.first().depth as f32)
        }
        Kernel::Pointwise(it) => {
            by_layers(&it.layers, false) + if let Pixels::Window(pool) = &it.pixels { by_window(pool) } else { 0.0 }
        }
        Kernel::Transposed(it) => by_layer(&it.layer, true) * it.filter.outputs as f32 / it.layer.width as f32,
        Kernel::Pool(pool) => by_window(pool),
        _ => 0.0,
    }
}
