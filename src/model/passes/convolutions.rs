//! Passes that merge a convolution or a pool with the nodes around it, or change its layout.

use super::{Flaw, flaw, flaw_of_graph};
use crate::model::{
    flow::{Op, Value},
    pools,
};

pub(super) const FLAWS: &[Flaw] = &[
    flaw("Pad_Fusion", "Conv MaxPool AveragePool", cannot_take_its_pad),
    // They use the stored statistics, also in training.
    flaw("ConvBNFusion;NchwcTransformer", "BatchNormalization", |op| op.is_set("training_mode")),
    // It takes the scales to be for all axes in order.
    flaw("NchwcTransformer", "Resize", |op| !op.ints("axes").is_sorted()),
    flaw_of_graph("NchwcTransformer", pools::has_conditional_need),
];

fn cannot_take_its_pad(op: Op) -> bool {
    // The pass takes the Pad to give the data, and not the weights.
    op.inputs().skip(1).any(|input| !input.is_constant() && input.may_come_from("Pad"))
        || op.input(0).made_by("Pad").filter(|pad| may_add_zeros(*pad)).any(|pad| {
            // Past a Cast, it reads a shape that may not be there.
            op.input(0).may_come_from("Cast")
                || !op.is("Conv") && (op.is_set("ceil_mode") || !fits_in_window(pad, op))
                // A MaxPool's own padding never wins, and zeros may.
                || op.is("MaxPool") && !is_never_negative(pad.input(0))
        })
}

fn may_add_zeros(pad: Op) -> bool {
    pad.text("mode").is_none_or(|mode| mode == b"constant") && pad.input(2).number().is_none_or(|fill| fill == 0.0)
}

/// A pool refuses padding that is as wide as its window.
fn fits_in_window(pad: Op, pool: Op) -> bool {
    let widest = |pads: &[i64]| pads.iter().copied().max().unwrap_or(0) as f64;
    let added =
        pad.input(1).numbers().map_or(widest(pad.ints("pads")), |pads| pads.iter().copied().fold(0.0, f64::max));
    pool.ints("kernel_shape").iter().all(|&window| added + widest(pool.ints("pads")) < window as f64)
}

fn is_never_negative(value: Value) -> bool {
    let moved = value.maker().filter(|op| op.is("Transpose Identity")).map_or(value, |op| op.input(0));
    moved.maker().is_some_and(|op| op.is("Relu Sigmoid") || op.is("Clip") && op.input(1).number() >= Some(0.0))
}
