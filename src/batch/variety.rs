//! How the members of a batch differ from each other, which is what a check of that batch can speak for.

use super::{compare::same, layout::Layout};
use crate::{Call, Element, Value};

impl Layout {
    fn columns<'a>(&'a self, members: &'a [&Call]) -> impl Iterator<Item = (usize, impl Iterator<Item = &'a Value>)> {
        let batched = self.inputs.iter().enumerate().filter(|(_, input)| input.axis.is_some());
        batched.map(|(index, _)| (index, members.iter().filter_map(move |member| Some(member.input(index)?.0))))
    }

    /// A bit for each input in which the members differ.
    pub fn varied_inputs(&self, members: &[&Call]) -> u128 {
        let varies = |(index, values): (usize, _)| any_differ(values).then_some(1 << (index % 128));
        self.columns(members).filter_map(varies).fold(0, |bits, bit| bits | bit)
    }

    /// A bit for each axis of each input along which the members would be padded.
    pub fn padded_axes(&self, members: &[&Call]) -> u128 {
        let inputs = self.inputs.iter().enumerate();
        let axes = inputs.flat_map(|(index, input)| input.padded.iter().map(move |&axis| (index, axis)));
        let is_ragged = |(index, axis): (usize, usize)| {
            let mut sizes = members.iter().filter_map(|member| member.input(index)?.1.get(axis));
            sizes.next().is_some_and(|first| sizes.any(|size| size != first))
        };
        axes.enumerate().filter(|(_, axis)| is_ragged(*axis)).fold(0, |bits, (place, _)| bits | 1 << (place % 128))
    }

    /// Whether calls of one kind are all the same request.
    pub fn are_copies(&self, members: &[&Call]) -> bool {
        self.padded_axes(members) == 0 && self.varied_inputs(members) == 0
    }

    /// Whether two members differ and neither is blank. Rows that are equal or zero can mix and not show it.
    pub fn is_telling(&self, members: &[&Call]) -> bool {
        self.columns(members).any(|(_, values)| any_differ(values.filter(|value| !is_blank(value))))
    }
}

fn is_blank(value: &Value) -> bool {
    value.tensor().is_ok_and(|tensor| match tensor.element {
        Element::String => value.string_bytes().is_ok_and(|bytes| bytes == 0),
        _ => tensor.bytes().iter().all(|&byte| byte == 0),
    })
}

fn any_differ<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    values.next().is_some_and(|first| values.any(|value| !same(first, value)))
}
