//! Packs a convolution's weights as the right sides of its products.

use std::ops::Range;

use super::{Matrix, Method, Packing};

/// The columns that are packed, and in Winograd's method multiplied, together.
pub const BAND: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scheme {
    /// A matrix for each group. A column has each tap's channels in turn.
    Direct { groups: usize },
    /// A matrix for each point, one band of columns after another.
    Winograd(Method),
    /// A transposed convolution makes a cell of outputs from each place of a plain window. A column for each of them.
    Cells { strides: [usize; 2], dilations: [usize; 2] },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Filter {
    /// The channels that go in to a group, and come out of it.
    pub inputs: usize,
    pub outputs: usize,
    pub taps: [usize; 2],
    pub scheme: Scheme,
}

impl Filter {
    /// The taps of the window whose inputs are a row of the product.
    pub fn window(&self) -> [usize; 2] {
        match self.scheme {
            Scheme::Direct { .. } => self.taps,
            Scheme::Winograd(_) => [1, 1],
            Scheme::Cells { strides, dilations } => {
                [0, 1].map(|axis| (self.taps[axis] - 1) * dilations[axis] / strides[axis] + 1)
            }
        }
    }

    pub fn depth(&self) -> usize {
        self.window().iter().product::<usize>() * self.inputs
    }

    pub fn width(&self) -> usize {
        self.outputs * if let Scheme::Cells { strides, .. } = self.scheme { strides[0] * strides[1] } else { 1 }
    }

    /// Each band's group and columns, and how many floats it packs to.
    pub fn bands(&self, packing: Packing) -> impl Iterator<Item = (usize, Range<usize>, usize)> + use<> {
        let [groups, points] = match self.scheme {
            Scheme::Direct { groups } => [groups, 1],
            Scheme::Winograd(method) => [1, method.count()],
            Scheme::Cells { .. } => [1, 1],
        };
        let width = self.width();
        (0..groups).flat_map(move |group| {
            let bands = (0..width).step_by(BAND).map(move |left| left..width.min(left + BAND));
            bands.map(move |band| (group, band.clone(), points * packing.len_of(band.len())))
        })
    }

    /// The taps that a column has before any transform.
    fn lines(&self) -> usize {
        if let Scheme::Cells { .. } = self.scheme { self.window() } else { self.taps }.iter().product()
    }

    /// The floats of room that packing takes.
    pub fn room(&self) -> usize {
        self.width().min(BAND) * (self.lines() + 1) * self.inputs
    }

    /// Packs one band of the operator's `weights`.
    pub fn pack(
        &self,
        packing: &Packing,
        weights: &[f32],
        (group, band): (usize, Range<usize>),
        room: &mut [f32],
        out: &mut [f32],
    ) {
        let (inputs, taps, count) = (self.inputs, self.taps[0] * self.taps[1], band.len());
        let pack = |data: &[f32], out: &mut [f32]| {
            let rows = self.depth();
            packing.pack(&Matrix { data, rows, columns: count, row_stride: 1, column_stride: rows }, 0, out)
        };
        let lines = self.lines();
        let (columns, values) = room[..count * (lines + 1) * inputs].split_at_mut(count * lines * inputs);
        for (column, out) in band.zip(columns.chunks_exact_mut(lines * inputs)) {
            for (line, out) in out.chunks_exact_mut(inputs).enumerate() {
                let Some((start, step)) = self.find(group * self.outputs + column, line) else {
                    out.fill(0.0);
                    continue;
                };
                let weights = &weights[start..=start + (inputs - 1) * step];
                out.iter_mut().enumerate().for_each(|(input, out)| *out = weights[input * step]);
            }
        }
        let Scheme::Winograd(method) = self.scheme else { return pack(columns, out) };
        for (point, out) in out.chunks_exact_mut(packing.len_of(count)).enumerate() {
            values.fill(0.0);
            for (tap, share) in (0..taps).map(|tap| (tap, method.share(point, tap))).filter(|it| it.1 != 0.0) {
                for (values, column) in values.chunks_exact_mut(inputs).zip(columns.chunks_exact(taps * inputs)) {
                    values.iter_mut().zip(&column[tap * inputs..]).for_each(|(value, weight)| *value += share * weight);
                }
            }
            pack(values, out);
        }
    }

    /// Where a column's weights for one tap of the window start, and the step from one input's to the next.
    fn find(&self, column: usize, line: usize) -> Option<(usize, usize)> {
        let taps = self.taps[0] * self.taps[1];
        let Scheme::Cells { strides, dilations } = self.scheme else {
            return Some((column * self.inputs * taps + line, taps));
        };
        let (window, place) = (self.window(), column / self.outputs);
        let tap = |axis: usize, place: usize, line: usize| {
            let reach = place + (window[axis] - 1 - line) * strides[axis];
            Some(reach / dilations[axis]).filter(|&tap| tap * dilations[axis] == reach && tap < self.taps[axis])
        };
        let (y, x) = (tap(0, place / strides[1], line / window[1])?, tap(1, place % strides[1], line % window[1])?);
        Some((column % self.outputs * taps + y * self.taps[1] + x, self.outputs * taps))
    }
}
