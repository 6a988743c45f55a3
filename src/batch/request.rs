//! What the scheduler knows of a call: its size, and which others it may be merged with.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    layout::{Layout, dims},
    stats::Alone,
};
use crate::{Call, Element, Result, error::fail, value::Dim};

/// A call that has been checked for a [`Batcher`](super::Batcher).
#[derive(Debug, Clone, Copy)]
pub struct Request {
    /// Equal for calls that differ only in their rows and their padded lengths. Or why it must run alone.
    pub(super) kind: Result<u128, Alone>,
    /// Equal for those whose padded lengths are equal too.
    pub(super) lengths: u64,
    pub(super) rows: usize,
    /// The elements in one row of all its inputs.
    pub(super) length: usize,
}

impl Layout {
    pub fn describe(&self, call: &Call) -> Result<Request> {
        let alone = |rows, why| Request { kind: Err(why), lengths: 0, rows, length: 1 };
        let feeds = call.signature().feeds();
        let (mut words, mut lengths) = (SmallVec::<u8, 256>::new(), 0u64);
        let mut note = |word: u128| words.extend(&word.to_le_bytes()[..if word > u64::MAX.into() { 16 } else { 8 }]);
        let (mut first, mut elements) = (None, 0);
        let mut can_merge = call.is_ordinary() && self.obstacle.is_none();
        let mut named = SmallVec::<(&str, usize), 4>::new();

        for (index, input) in self.inputs.iter().enumerate() {
            let Some((value, shape)) = call.input(index) else { continue };
            note((index << 8 | shape.len()) as u128);
            let Some(axis) = input.axis else {
                shape.iter().for_each(|&size| note(size as u128));
                match value.tensor() {
                    Ok(shared) if shared.element != Element::String => note(xxh3_128(shared.bytes())),
                    Ok(_) => value.joined()?.iter().for_each(|text| note(xxh3_128(text))),
                    Err(_) => can_merge = false,
                }
                continue;
            };
            let (Some(&rows), declared) = (shape.get(axis), dims(&feeds[index]).unwrap_or_default()) else {
                return Ok(alone(1, if call.is_ordinary() { Alone::Irregular } else { Alone::NotTensors }));
            };
            let name_of = |axis: usize| declared.get(axis).and_then(Dim::name);
            match *first.get_or_insert((index, rows, name_of(axis))) {
                (other, theirs, Some(name)) if theirs != rows && can_merge && name_of(axis) == Some(name) => {
                    fail!(
                        Input,
                        "input {:?} has {rows} rows, but {:?} has {theirs}",
                        feeds[index].name,
                        feeds[other].name
                    )
                }
                (_, theirs, _) => can_merge &= theirs == rows && !shape.contains(&0),
            }
            elements += shape.iter().product::<usize>();
            for (place, &size) in shape.iter().enumerate().filter(|(place, _)| *place != axis) {
                if input.padded.contains(&place) {
                    lengths = (lengths.rotate_left(21) ^ size as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                } else {
                    note(size as u128);
                }
                // Padding could make axes agree that should and do not, and so hide the caller's mistake.
                if let Some(name) = name_of(place) {
                    can_merge &= named.iter().all(|&(other, theirs)| other != name || theirs == size);
                    named.extend((named.len() < 16).then_some((name, size)));
                }
            }
        }
        let rows = first.map_or(1, |(_, rows, _)| rows);
        if !can_merge || first.is_none() {
            return Ok(alone(rows, if call.is_ordinary() { Alone::Irregular } else { Alone::NotTensors }));
        } else if self.has_obstacle(call) {
            return Ok(alone(rows, Alone::Output));
        }
        call.selection().iter().for_each(|&output| note(output as u128));
        Ok(Request { kind: Ok(xxh3_128(&words)), lengths, rows, length: elements / rows })
    }

    /// Whether a call asks for an output that cannot be split among requests.
    pub fn has_obstacle(&self, call: &Call) -> bool {
        call.selection().iter().any(|&output| self.outputs[output].obstacle.get().is_some())
    }
}
