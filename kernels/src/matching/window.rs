//! The attributes that convolutions and pools share.

use super::graph::Node;
use crate::ops::{Axis, Padding, Rounding, Window};

/// No tap, stride, dilation or pad is larger, so that none of their products overflows.
const MOST: i64 = 1 << 14;

/// An attribute with a number for each of a map's axes after the channels, or this many. A missing height gets the default.
pub fn per_axis<const N: usize>(node: &Node, name: &str, rank: usize, default: usize) -> Option<[[usize; N]; 2]> {
    let (mut numbers, axes) = ([[default; N]; 2], rank - 2);
    if node.attribute(name).is_some() {
        let listed = node.integers(name).filter(|listed| listed.len() == N * axes)?;
        for (place, &number) in listed.iter().enumerate() {
            numbers[2 - axes + place % axes][place / axes] =
                (default as i64..=MOST).contains(&number).then_some(number as usize)?;
        }
    }
    Some(numbers)
}

/// `taps` are those of the node's weights, if it has any.
pub fn window(node: &Node, rank: usize, taps: Option<&[usize]>, rounding: Rounding) -> Option<Window> {
    let [listed, strides, dilations] =
        ["kernel_shape", "strides", "dilations"].map(|name| per_axis::<1>(node, name, rank, 1));
    let (listed, strides, dilations, pads) =
        (listed?.map(|it| it[0]), strides?, dilations?, per_axis(node, "pads", rank, 0)?);
    let taps = match taps {
        Some(&[width]) => [1, width],
        Some(&[height, width]) => [height, width],
        _ => node.attribute("kernel_shape").and(Some(listed))?,
    };
    let axes =
        [0, 1].map(|at| Axis { taps: taps[at], stride: strides[at][0], dilation: dilations[at][0], pads: pads[at] });
    // The engine has ways of its own with a dilation, and with a stride that would need negative padding.
    let is_plain = axes.iter().all(|axis| axis.dilation == 1 && axis.stride <= axis.taps + 1);
    let padding = match node.text("auto_pad").unwrap_or(b"NOTSET") {
        b"NOTSET" => Padding::Given,
        _ if node.attribute("pads").is_some() && pads != [[0; 2]; 2] => return None,
        b"VALID" => Padding::Given,
        b"SAME_UPPER" if is_plain => Padding::SameAfter,
        b"SAME_LOWER" if is_plain => Padding::SameBefore,
        _ => return None,
    };
    let agrees = node.attribute("kernel_shape").is_none() || listed == taps;
    (agrees && taps.iter().all(|&taps| (1..=MOST as usize).contains(&taps))).then_some(Window {
        axes,
        padding,
        rounding,
    })
}
