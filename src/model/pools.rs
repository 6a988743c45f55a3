//! In the engine's blocked layout, a pool whose result has no rows divides by zero, which kills the process. A picture
//! that is too small for a network does that, so each pool's need is traced back to the input that decides it.

use super::{
    flow::{Flow, Op, Value},
    proto::text,
};

/// Nodes are followed at most this many times in all, so that no graph makes it slow.
const MOST_STEPS: usize = 100_000;
const HEIGHT: usize = 2;

/// The least size of one axis of an input.
pub(crate) struct LeastSize {
    pub input: String,
    pub axis: usize,
    pub size: usize,
}

/// What the pools need that every run goes through.
pub fn least_sizes(flow: &Flow) -> Vec<LeastSize> {
    traced(flow, |pool| !pool.is_in_subgraph())
}

/// Whether another pool has a need. An input cannot be refused for that, since its run may skip the pool.
pub fn has_conditional_need(flow: &Flow) -> bool {
    !traced(flow, Op::is_in_subgraph).is_empty()
}

fn traced<'f>(flow: &'f Flow, counts: fn(Op<'f>) -> bool) -> Vec<LeastSize> {
    let mut steps = 0..MOST_STEPS;
    let pools = flow.all("MaxPool AveragePool").filter(|pool| pool.ints("kernel_shape").len() == 2 && counts(*pool));
    let mut trace = |pool: Op| {
        let mut open = vec![(pool.output(), HEIGHT, 1)];
        while let Some((value, axis, size)) = open.pop().filter(|_| steps.next().is_some()) {
            if let Some(name) = value.input_name() {
                return Some(LeastSize { input: text(name), axis, size: size as usize });
            }
            open.extend(value.maker().into_iter().flat_map(|op| needs(op, axis, size)).filter(|need| need.2 > 1));
        }
        None
    };
    pools.filter_map(&mut trace).collect()
}

/// The inputs that give `op`'s result its `size` along `axis`, each with the axis and the size that it needs.
fn needs(op: Op<'_>, axis: usize, size: i64) -> Vec<(Value<'_>, usize, i64)> {
    let first = |axis, size| vec![(op.input(0), axis, size)];
    match op.kind() {
        "Conv" | "MaxPool" | "AveragePool" if axis >= HEIGHT => {
            before_window(op, axis - HEIGHT, size).map_or_else(Vec::new, |size| first(axis, size))
        }
        "Pad" => padding(op, axis).map_or_else(Vec::new, |added| first(axis, size.saturating_sub(added))),
        "Transpose" => op.ints("perm").get(axis).map_or_else(Vec::new, |&from| first(from as usize, size)),
        "LRN" => first(axis, size),
        "Concat" if op.int("axis").map(|joined| joined.rem_euclid(4) as usize) != Some(axis) => first(axis, size),
        _ => {
            let alike = op.shape_givers().filter(|input| !input.is_constant() && input.rank().least >= 4);
            alike.map(|input| (input, axis, size)).collect()
        }
    }
}

/// The size from which a window gives `size` results along its axis number `place`.
fn before_window(op: Op, place: usize, size: i64) -> Option<i64> {
    let sizes = |name, usual| op.ints(name).get(place).copied().unwrap_or(usual);
    let stride = sizes("strides", 1);
    let spread = (size - 1).checked_mul(stride)?;
    if op.text("auto_pad").is_some_and(|mode| mode.starts_with(b"SAME")) {
        return spread.checked_add(1);
    }
    let of_weights = || op.input(1).tensor()?.integers.get(HEIGHT + place).copied();
    let window = op.ints("kernel_shape").get(place).copied().or_else(of_weights)?;
    let reach = window.checked_sub(1)?.checked_mul(sizes("dilations", 1))?;
    let pads = op.ints("pads");
    let padded = pads.get(place).zip(pads.get(place + pads.len() / 2)).map_or(0, |(a, b)| a.saturating_add(*b));
    // A pool's division rounds towards zero, or up, and so forgives a part of a stride.
    let forgiven = if !op.is("Conv") && (size == 1 || op.is_set("ceil_mode")) { stride.checked_sub(1)? } else { 0 };
    spread.checked_add(reach)?.checked_add(1)?.checked_sub(padded)?.checked_sub(forgiven)
}

fn padding(pad: Op, axis: usize) -> Option<i64> {
    let stored = pad.input(1).numbers().map(|all| all.iter().map(|&size| size as i64).collect());
    let pads: Vec<_> = stored.unwrap_or_else(|| pad.ints("pads").into());
    (!pad.input(3).exists()).then_some(pads.get(axis)?.saturating_add(*pads.get(axis + pads.len() / 2)?))
}
