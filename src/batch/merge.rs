//! From several calls to one, and from its outputs back to each.

use std::ops::Range;

use super::{
    blocks::{self, Shape, Whole},
    layout::Layout,
};
use crate::{Call, Result, Value, error::fail, words::bracketed};

/// A finished call that holds the rows of several.
pub struct Merged<'a> {
    layout: &'a Layout,
    call: &'a Call,
    outputs: Vec<Whole<'a>>,
}

fn shape_of(call: &Call, input: usize) -> &[usize] {
    call.input(input).map_or(&[], |(_, shape)| shape)
}

impl Layout {
    /// Feeds an empty call the rows of `members`, which are of one kind. It is padded at least as far as `like` is.
    pub fn merge(&self, mut merged: Call, members: &[&Call], like: Option<&Call>) -> Result<Call> {
        for (index, input) in self.inputs.iter().enumerate() {
            let parts: Vec<_> = members.iter().filter_map(|member| Some(member.input(index)?.0)).collect();
            let at_least = like.map_or(&[][..], |like| shape_of(like, index));
            match (input.axis, parts.first()) {
                (_, None) => {}
                (Some(axis), _) => merged.feed(index, blocks::join(&parts, axis, input.fill.as_deref(), at_least)?)?,
                (None, Some(shared)) => merged.feed(index, shared.copy_to(None)?)?,
            }
        }
        merged.seal().map(|()| merged)
    }

    /// Gives the way to make a sealed call with some of the rows of `call`.
    pub fn slicer<'a>(&'a self, call: &'a Call) -> Result<impl Fn(Range<usize>) -> Result<Call> + 'a> {
        let fed = (0..self.inputs.len()).filter_map(|index| Some((index, call.input(index)?.0)));
        let wholes = fed.map(|(index, value)| Ok((index, Whole::new(value)?))).collect::<Result<Vec<_>>>()?;
        Ok(move |rows: Range<usize>| {
            let mut piece = call.sibling()?;
            for (index, whole) in &wholes {
                let (axis, mut shape) = (self.inputs[*index].axis, Shape::from(whole.tensor.shape));
                axis.inspect(|&axis| shape[axis] = rows.len());
                piece.feed(*index, whole.cut(axis.unwrap_or(0), axis.map_or(0, |_| rows.start), &shape)?)?;
            }
            piece.seal().map(|()| piece)
        })
    }

    /// Gives `call` the outputs of its finished `pieces`, which have these numbers of rows.
    pub fn assemble(&self, call: &mut Call, pieces: &[(Call, usize)]) -> Result<()> {
        pieces.iter().try_for_each(|(piece, rows)| self.check_outputs(piece, *rows).map(drop))?;
        for position in 0..call.selection().len() {
            let parts = pieces.iter().map(|(piece, _)| piece.output(position)).collect::<Result<Vec<_>>>()?;
            let whole = match self.outputs[call.selection()[position]].axis {
                Some(axis) => blocks::join(&parts, axis, None, &[])?,
                None => parts[0].copy_to(None)?,
            };
            call.set_output(position, whole);
        }
        Ok(())
    }

    /// Checks that each output of a finished call has its `rows`, and its padded lengths, where they should be.
    pub fn check_outputs<'a>(&'a self, call: &'a Call, rows: usize) -> Result<Merged<'a>> {
        let check = |(position, &index): (usize, &usize)| {
            let (whole, output) = (Whole::new(call.output(position)?)?, &self.outputs[index]);
            let (name, shape) = (&call.signature().outputs()[index].name, whole.tensor.shape);
            if let Some(axis) = output.axis.filter(|&axis| shape.get(axis) != Some(&rows)) {
                let shape = bracketed(shape);
                let why =
                    format!("output {name:?} came as {shape} for {rows} rows, which are not along its axis {axis}");
                if output.is_doubted {
                    output.obstacle.get_or_init(|| why.clone());
                }
                fail!(Run, "{why}");
            }
            Ok(whole)
        };
        Ok(Merged {
            layout: self,
            call,
            outputs: call.selection().iter().enumerate().map(check).collect::<Result<_>>()?,
        })
    }
}

impl Merged<'_> {
    /// The batch axis, the first row and the shape of the share that `member` has in an output.
    fn block(&self, position: usize, member: &Call, rows: &Range<usize>) -> Result<(usize, usize, Shape)> {
        let index = self.call.selection()[position];
        let (output, mut shape) = (&self.layout.outputs[index], Shape::from(self.outputs[position].tensor.shape));
        output.axis.inspect(|&axis| shape[axis] = rows.len());
        for &(axis, (input, source)) in &output.trims {
            let (own, padded) = (shape_of(member, input).get(source), shape_of(self.call, input).get(source));
            match (shape.get_mut(axis), own) {
                _ if own == padded => {}
                (Some(size), Some(&own)) if Some(&*size) == padded => *size = own,
                _ => {
                    let (signature, padded) = (self.call.signature(), padded.unwrap_or(&0));
                    let (name, source) = (&signature.outputs()[index].name, &signature.feeds()[input].name);
                    fail!(
                        Run,
                        "the axis {axis} of output {name:?} does not have the length of {source:?}, which was {padded}"
                    );
                }
            }
        }
        Ok((output.axis.unwrap_or(0), output.axis.map_or(0, |_| rows.start), shape))
    }

    /// What `member`, which has these `rows`, would be given.
    pub fn share(&self, member: &Call, rows: Range<usize>) -> Result<Vec<Value>> {
        let cut = |(position, whole): (usize, &Whole)| {
            self.block(position, member, &rows).and_then(|(axis, first_row, shape)| whole.cut(axis, first_row, &shape))
        };
        self.outputs.iter().enumerate().map(cut).collect()
    }

    /// Gives `member` its share.
    pub fn give(&self, member: &mut Call, rows: Range<usize>) -> Result<()> {
        for (position, whole) in self.outputs.iter().enumerate() {
            let (axis, first_row, shape) = self.block(position, member, &rows)?;
            match whole.run_of(axis, first_row, &shape) {
                Some(bytes) => member.set_output_bytes(position, whole.tensor.element, &shape, bytes)?,
                None => member.set_output(position, whole.cut(axis, first_row, &shape)?),
            }
        }
        Ok(())
    }
}
