//! Joining tensors along an axis, and cutting them apart. Every result is a copy, so none can reveal another's rows.

use smallvec::SmallVec;

use crate::{
    Element, Result, Value,
    error::fail,
    value::{Joined, TensorView},
};

pub type Shape = SmallVec<usize, 4>;

/// One side of a copy: a tensor's shape, and the row where the block starts.
#[derive(Clone, Copy)]
struct Side<'a> {
    shape: &'a [usize],
    first_row: usize,
}

/// Calls `copy` with a source offset, a target offset and a count for each run of elements in a block.
fn each_run(block: &[usize], axis: usize, from: Side, to: Side, copy: &mut impl FnMut(usize, usize, usize)) {
    fn walk(block: &[usize], shapes: [&[usize]; 2], starts: [usize; 2], copy: &mut impl FnMut(usize, usize, usize)) {
        let Some((&count, inner)) =
            block.split_first().filter(|(_, inner)| shapes.iter().any(|shape| shape[1..] != **inner))
        else {
            return copy(starts[0], starts[1], block.iter().product());
        };
        let shapes = shapes.map(|shape| &shape[1..]);
        let strides = shapes.map(|shape| shape.iter().product::<usize>());
        (0..count)
            .for_each(|step| walk(inner, shapes, [starts[0] + step * strides[0], starts[1] + step * strides[1]], copy));
    }
    let start = |side: Side| side.first_row * side.shape.iter().skip(axis + 1).product::<usize>();
    walk(block, [from.shape, to.shape], [start(from), start(to)], copy);
}

/// A tensor that is ready to be cut.
pub struct Whole<'a> {
    pub tensor: TensorView<'a>,
    strings: Option<Joined>,
}

impl<'a> Whole<'a> {
    pub fn new(value: &'a Value) -> Result<Self> {
        let tensor = value.tensor()?;
        Ok(Self { tensor, strings: (tensor.element == Element::String).then(|| value.joined()).transpose()? })
    }

    /// The bytes of the block of `shape` that starts at `first_row`, if they are numbers that lie together.
    pub fn run_of(&self, axis: usize, first_row: usize, shape: &[usize]) -> Option<&'a [u8]> {
        let lies_together = axis == 0 && self.strings.is_none() && shape.get(1..) == self.tensor.shape.get(1..);
        let row = self.tensor.element.byte_len(shape.iter().skip(1).product());
        self.tensor
            .bytes()
            .get(first_row * row..(first_row + shape.first().unwrap_or(&1)) * row)
            .filter(|_| lies_together)
    }

    /// The block of `shape` that starts at `first_row`, which must lie within the tensor.
    pub fn cut(&self, axis: usize, first_row: usize, shape: &[usize]) -> Result<Value> {
        let mut part = Value::allocate(self.tensor.element, shape)?;
        self.copy_into(&mut part, shape, axis, first_row, Side { shape, first_row: 0 }).map(|()| part)
    }

    fn copy_into(&self, target: &mut Value, block: &[usize], axis: usize, first_row: usize, to: Side) -> Result<()> {
        let from = Side { shape: self.tensor.shape, first_row };
        let Some(strings) = &self.strings else {
            let (size, source, target) = (self.tensor.element.byte_len(1), self.tensor.bytes(), target.bytes_mut()?);
            each_run(block, axis, from, to, &mut |from, to, count| {
                target[to * size..][..count * size].copy_from_slice(&source[from * size..][..count * size]);
            });
            return Ok(());
        };
        let mut places = Vec::new();
        each_run(block, axis, from, to, &mut |from, to, count| places.extend((from..from + count).zip(to..)));
        places.into_iter().try_for_each(|(from, to)| {
            target.set_string(to, &strings.bytes[strings.bounds[from]..strings.bounds[from + 1]])
        })
    }
}

/// The `parts` one after another along `axis`. With a `fill`, each is padded to the largest, and to `at_least`.
pub fn join(parts: &[&Value], axis: usize, fill: Option<&Value>, at_least: &[usize]) -> Result<Value> {
    let parts = parts.iter().map(|part| Whole::new(part)).collect::<Result<Vec<_>>>()?;
    let Some(first) = parts.first().map(|part| part.tensor).filter(|first| axis < first.shape.len()) else {
        fail!(Run, "there is no axis {axis} to join along");
    };
    let mut shape = Shape::from(first.shape);
    for sizes in parts.iter().map(|part| part.tensor.shape).chain([at_least]) {
        shape.iter_mut().zip(sizes).for_each(|(most, &size)| *most = size.max(*most));
    }
    let fits = |sizes: &[usize]| {
        sizes.iter().zip(&shape).enumerate().all(|(place, (size, most))| place == axis || size == most)
    };
    let is_ragged = !parts.iter().all(|part| fits(part.tensor.shape));
    if parts.iter().any(|part| part.tensor.shape.len() != shape.len() || part.tensor.element != first.element)
        || is_ragged && fill.is_none()
    {
        fail!(Run, "the parts differ in shape");
    }
    shape[axis] = parts.iter().map(|part| part.tensor.shape[axis]).sum();

    let mut joined = Value::allocate(first.element, &shape)?;
    match fill.filter(|_| is_ragged) {
        Some(fill) if first.element == Element::String => {
            let text = fill.joined()?.bytes;
            (0..shape.iter().product()).try_for_each(|index| joined.set_string(index, &text))?;
        }
        Some(fill) => match fill.tensor()?.bytes() {
            [byte, rest @ ..] if rest.iter().all(|other| other == byte) => joined.bytes_mut()?.fill(*byte),
            fill => joined.bytes_mut()?.chunks_exact_mut(fill.len()).for_each(|element| element.copy_from_slice(fill)),
        },
        None if axis == 0 && first.element != Element::String => {
            let mut rest = joined.bytes_mut()?;
            for bytes in parts.iter().map(|part| part.tensor.bytes()) {
                rest.split_off_mut(..bytes.len()).into_iter().for_each(|target| target.copy_from_slice(bytes));
            }
            return Ok(joined);
        }
        None => {}
    }
    let mut first_row = 0;
    for part in &parts {
        part.copy_into(&mut joined, part.tensor.shape, axis, 0, Side { shape: &shape, first_row })?;
        first_row += part.tensor.shape[axis];
    }
    Ok(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_copied_in_the_fewest_runs() {
        let runs = |block: &[usize], axis, shape: &[usize], first_row| {
            let mut runs = Vec::new();
            each_run(block, axis, Side { shape: block, first_row: 0 }, Side { shape, first_row }, &mut |a, b, n| {
                runs.push((a, b, n))
            });
            runs
        };
        assert_eq!(runs(&[2, 3], 0, &[5, 3], 1), [(0, 3, 6)]);
        assert_eq!(runs(&[2, 2], 0, &[5, 3], 1), [(0, 3, 2), (2, 6, 2)]);
        assert_eq!(runs(&[2, 1, 4], 1, &[2, 3, 4], 2), [(0, 8, 4), (4, 20, 4)]);
    }
}
