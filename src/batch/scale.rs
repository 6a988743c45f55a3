//! How small the values of one output are, which says how small its rounding errors are near zero.

use super::compare::{Yardstick, floats, tolerance};
use crate::value::TensorView;

/// Larger magnitudes say nothing of rounding near zero. They may be masks, or columns in other units.
const LARGEST_ORDINARY: f64 = 16.0;
const OCTAVES: usize = 64;
/// A column has a floor of its own once so many of its values were not zero. Fewer may all be small by chance.
const LEAST_IN_COLUMN: u8 = 4;
const MOST_COLUMNS: usize = 4096;
/// The elements of an answer that are looked at.
const MOST_NOTED: usize = 1 << 14;

pub struct Scale {
    /// How many magnitudes have been seen up to 1, up to 1/2, up to 1/4 and so on.
    octaves: [u64; OCTAVES],
    /// For each place along the last axis, the largest magnitude, and how many there were.
    columns: Vec<(f64, u8)>,
}

impl Default for Scale {
    fn default() -> Self {
        Self { octaves: [0; OCTAVES], columns: Vec::new() }
    }
}

fn is_ordinary(size: f64) -> bool {
    size > 0.0 && size <= LARGEST_ORDINARY
}

impl Scale {
    /// Notes what a request gets alone.
    pub fn note(&mut self, answer: TensorView<'_>) {
        let width = answer.shape.last().copied().filter(|width| (1..=MOST_COLUMNS).contains(width)).unwrap_or(1);
        if self.columns.len() != width {
            self.columns = vec![(0.0, 0); width];
        }
        let sizes = floats(answer).into_iter().flatten().take(MOST_NOTED).map(f64::abs);
        for (size, column) in sizes.zip((0..width).cycle()).filter(|(size, _)| is_ordinary(*size)) {
            let halvings = 1022 - (size.to_bits() >> 52).min(1022) as usize;
            self.octaves[halvings.min(OCTAVES - 1)] += 1;
            let (largest, count) = &mut self.columns[column];
            (*largest, *count) = (largest.max(size), count.saturating_add(1));
        }
    }

    /// Of the ordinary magnitudes, rounded up to a power of two and at most 1.
    fn lower_quartile(&self) -> f64 {
        let total: u64 = self.octaves.iter().sum();
        // Rounded up, so that among a few values it is not the one that happens to be near zero.
        let (rank, mut smaller) = (total.div_ceil(4).min(total.saturating_sub(1)), 0);
        let halvings = (0..OCTAVES).rfind(|&halvings| {
            smaller += self.octaves[halvings];
            smaller > rank
        });
        0.5f64.powi(halvings.unwrap_or(OCTAVES - 1) as i32)
    }

    /// For an `answer` that has been noted.
    pub fn yardstick(&self, answer: TensorView<'_>, on_cpu: bool) -> Yardstick {
        let (tolerance, quartile) = (tolerance(answer.element, on_cpu), self.lower_quartile());
        let floor = |&(largest, count): &(f64, u8)| {
            let floor = if count < LEAST_IN_COLUMN { quartile } else { quartile.min(largest) };
            // The tolerance for a short mantissa is only a few steps of it, and a long sum is off by more.
            if tolerance > 1e-3 { (16.0 * floor).min(4.0) } else { floor }
        };
        Yardstick { tolerance, floors: self.columns.iter().map(floor).collect() }
    }
}

/// A floor for a difference that is known not to come from other requests' data: the size of the values around it.
pub fn wide_floor(merged: TensorView<'_>) -> f64 {
    let sizes = floats(merged).into_iter().flatten().take(MOST_NOTED).map(f64::abs);
    let mut sizes: Vec<_> = sizes.filter(|size| size.is_finite()).collect();
    sizes.sort_by(f64::total_cmp);
    // A mask counts once, however many elements have it.
    sizes.dedup();
    let largest_ordinary = sizes.iter().rfind(|size| is_ordinary(**size));
    largest_ordinary.into_iter().chain(sizes.get(sizes.len() / 2)).copied().fold(f64::MIN_POSITIVE, f64::max)
}
