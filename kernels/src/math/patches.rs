//! The inputs under a window, as rows of a product. A task lays out only its own few, which stay in the cache.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Level, Pictures, Rows, copy::copy_runs, level::vectorized};

impl<'a> Pictures<'a> {
    /// A row for each of the `outputs`, with these `channels` of each tap in turn. It may take `room`.
    pub fn patches(
        &self,
        level: Level,
        outputs: Range<usize>,
        channels: Range<usize>,
        room: &'a mut [f32],
    ) -> Rows<'a> {
        vectorized!(level, simd => self.patches_with(simd, outputs, channels, room))
    }

    #[inline(always)]
    fn patches_with<S: Simd>(
        &self,
        simd: S,
        outputs: Range<usize>,
        channels: Range<usize>,
        room: &'a mut [f32],
    ) -> Rows<'a> {
        let (&Self { down, across, channels: pixel, .. }, count, inner) = (self, outputs.len(), self.across.inner());
        let (line, width) = (across.taps * channels.len(), channels.len());
        let is_joined = across.taps == 1 || across.dilation == 1 && width == pixel;
        let (stride, mut top) = (down.taps * line, 0);
        for (picture, row, columns) in self.runs(outputs) {
            let is_inner = is_joined && inner.start <= columns.start && columns.end <= inner.end;
            for tap in 0..down.taps {
                let out = &mut room[top * stride + tap * line..][..(columns.len() - 1) * stride + line];
                let Some(input) = down.input(row, tap) else {
                    out.chunks_mut(stride).for_each(|out| out[..line].fill(0.0));
                    continue;
                };
                let data = &self.data[(picture * down.inputs + input) * self.row_len()..];
                let start = |column, tap| across.place(column, tap) as usize * pixel + channels.start;
                if is_inner && down.taps == 1 && columns.len() == count {
                    return Rows { words: &data[start(columns.start, 0)..], count, stride: across.stride * pixel };
                }
                let [first, last] = [inner.start, inner.end].map(|column| column.clamp(columns.start, columns.end));
                let (pieces, len) = if is_joined { (1, line) } else { (across.taps, width) };
                for tap in (0..pieces).filter(|_| first < last) {
                    let (step, more) = (across.stride * pixel, last - first - 1);
                    let from = data[start(first, tap)..][..more * step + len].as_ptr();
                    let to = out[(first - columns.start) * stride + tap * width..][..more * stride + len].as_mut_ptr();
                    // SAFETY: both slices have those runs.
                    unsafe { copy_runs(simd, (from, step), (to, stride), [more + 1, len]) };
                }
                for column in (columns.start..first).chain(last..columns.end) {
                    for (tap, out) in
                        out[(column - columns.start) * stride..][..line].chunks_exact_mut(width).enumerate()
                    {
                        match across.input(column, tap) {
                            Some(_) => out.copy_from_slice(&data[start(column, tap)..][..width]),
                            None => out.fill(0.0),
                        }
                    }
                }
            }
            top += columns.len();
        }
        Rows { words: room, count, stride }
    }
}
