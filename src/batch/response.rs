//! Whether an output would show it if padding changed it. One that is saturated, or that is a small signal on a large
//! offset, agrees with its solo run either way.

use super::compare::{Yardstick, floats};
use crate::value::TensorView;

/// Values are distinct if they are this many times further apart than padding has moved any.
const MARGIN: f64 = 1000.0;
/// The most elements of an answer that are followed.
const MOST_FOLLOWED: usize = 1 << 18;

#[derive(Default)]
pub struct Response {
    /// Whether an element has had three distinct values. One that is stuck at its bounds has two.
    pub is_seen: bool,
    /// The first two of each element, which are equal until there is a second.
    values: Vec<[f64; 2]>,
    worst_gap: f64,
}

impl Response {
    /// Notes a request's answer `alone`, and the one that agreed with it when it was `padded`.
    pub fn note(&mut self, alone: TensorView<'_>, padded: TensorView<'_>, yardstick: &Yardstick) {
        let (false, Some(alone), Some(padded)) = (self.is_seen, floats(alone), floats(padded)) else {
            // Any other type is compared exactly.
            self.is_seen = true;
            return;
        };
        self.worst_gap = self.worst_gap.max(yardstick.worst_gap(alone.clone(), padded));
        let apart = (MARGIN * self.worst_gap).clamp(yardstick.tolerance, yardstick.tolerance.sqrt());
        for (place, new) in alone.take(MOST_FOLLOWED).enumerate() {
            match self.values.get_mut(place) {
                None => self.values.push([new; 2]),
                Some(old) if old.iter().any(|&old| yardstick.gap(place, old, new) <= apart) => {}
                Some([first, second]) if first.total_cmp(second).is_eq() => *second = new,
                Some(_) => return *self = Self { is_seen: true, ..Self::default() },
            }
        }
    }
}
