//! The inputs under a window, as rows of a product. A task lays out only its own few, which stay in the cache.

use std::ops::Range;

use super::{Pictures, Rows};

impl<'a> Pictures<'a> {
    /// A row for each of the `outputs`, with these `channels` of each tap in turn. It may take `room`.
    pub fn patches(&self, outputs: Range<usize>, channels: Range<usize>, room: &'a mut [f32]) -> Rows<'a> {
        let (Self { down, across, .. }, count, inner) = (self, outputs.len(), self.across.inner());
        let (line, step) = (across.taps * channels.len(), across.stride * self.channels);
        let is_joined = across.taps == 1 || across.dilation == 1 && channels.len() == self.channels;
        let mut out = &mut room[..count * down.taps * line];
        for (picture, row, columns) in self.runs(outputs) {
            let patches = out.split_off_mut(..columns.len() * down.taps * line).unwrap_or_default();
            for tap in 0..down.taps {
                let lines = patches.chunks_exact_mut(down.taps * line).map(|patch| &mut patch[tap * line..][..line]);
                let Some(input) = down.input(row, tap) else {
                    lines.for_each(|line| line.fill(0.0));
                    continue;
                };
                let data = &self.data[(picture * down.inputs + input) * self.row_len()..];
                let from = |input: usize| &data[input * self.channels + channels.start..];
                let is_inner = inner.start <= columns.start && columns.end <= inner.end;
                if is_joined && is_inner && down.taps == 1 && columns.len() == count {
                    return Rows { words: from(across.place(columns.start, 0) as usize), count, stride: step };
                }
                for (column, line) in columns.clone().zip(lines) {
                    if is_joined && inner.contains(&column) {
                        line.copy_from_slice(&from(across.place(column, 0) as usize)[..line.len()]);
                        continue;
                    }
                    for (tap, out) in line.chunks_exact_mut(channels.len()).enumerate() {
                        match across.input(column, tap) {
                            Some(input) => out.copy_from_slice(&from(input)[..out.len()]),
                            None => out.fill(0.0),
                        }
                    }
                }
            }
        }
        Rows { words: room, count, stride: down.taps * line }
    }
}
