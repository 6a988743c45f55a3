//! Where a window lies as it moves over a picture whose channels come last.

use std::ops::Range;

/// A window's way along one axis.
#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the inputs, and after them. A negative one skips some.
    pub pads: [isize; 2],
}

impl Sweep {
    /// One that leaves an axis of this size as it is.
    pub fn still(size: usize) -> Self {
        Self { inputs: size, outputs: size, taps: 1, stride: 1, dilation: 1, pads: [0; 2] }
    }

    /// The input under a tap, which may be in the padding.
    #[inline(always)]
    pub fn place(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.pads[0]
    }

    /// The same, unless it is.
    #[inline(always)]
    pub fn input(&self, output: usize, tap: usize) -> Option<usize> {
        Some(self.place(output, tap) as usize).filter(|&input| input < self.inputs)
    }

    /// The taps that are not in the padding.
    #[inline(always)]
    pub fn taps_of(&self, output: usize) -> Range<usize> {
        let first = self.place(output, 0);
        let taps_in = |len: isize| match len.max(0) as usize {
            len if self.dilation == 1 => len.min(self.taps),
            len => len.div_ceil(self.dilation).min(self.taps),
        };
        taps_in(-first)..taps_in(self.inputs as isize - first)
    }

    /// The outputs that have no tap in the padding.
    #[inline]
    pub fn inner(&self) -> Range<usize> {
        let outputs_in = |len: isize| (len.max(0) as usize).div_ceil(self.stride).min(self.outputs);
        let start = outputs_in(self.pads[0]);
        start..outputs_in(self.inputs as isize - self.place(0, self.taps - 1)).max(start)
    }
}

/// A batch of pictures under a window. Their outputs are numbered through, row by row.
#[derive(Clone, Copy)]
pub struct Pictures<'a> {
    pub data: &'a [f32],
    pub count: usize,
    pub channels: usize,
    pub down: Sweep,
    pub across: Sweep,
}

impl Pictures<'_> {
    #[inline]
    pub fn output_rows(&self) -> usize {
        self.count * self.down.outputs
    }

    #[inline]
    pub fn outputs(&self) -> usize {
        self.output_rows() * self.across.outputs
    }

    #[inline(always)]
    pub fn row_len(&self) -> usize {
        self.across.inputs * self.channels
    }

    /// Cuts some outputs into those of each row: the picture, the row within it, and the columns.
    #[inline]
    pub fn runs(&self, outputs: Range<usize>) -> impl Iterator<Item = (usize, usize, Range<usize>)> + use<> {
        runs(outputs, [self.down.outputs, self.across.outputs])
    }
}

/// The same for any grids of this size.
#[inline]
pub fn runs(places: Range<usize>, [height, width]: [usize; 2]) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let (top, mut left, mut len) = (places.start / width, places.start % width, places.len());
    let (mut grid, mut row) = (top / height, top % height);
    std::iter::from_fn(move || {
        let run = (grid, row, left..width.min(left + len));
        (left, len) = (0, len - run.2.len());
        (grid, row) = if row + 1 == height { (grid + 1, 0) } else { (grid, row + 1) };
        (!run.2.is_empty()).then_some(run)
    })
}
