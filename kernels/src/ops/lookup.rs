//! A product with one-hot rows, which only picks rows of the weights.

use super::{
    Context, Data, Program, Slot,
    layout::widen,
    map,
    tensor::{Shape, count},
};
use crate::{Result, error::fail};

#[derive(Debug)]
pub struct Lookup {
    /// A row is 1 where its id equals the key, and there is a key for each row of the weights.
    pub ids: Slot,
    pub keys: Slot,
    pub weights: Slot,
    pub tail: Program,
}

impl Lookup {
    pub fn run(&self, context: &Context) -> Result<()> {
        match (context.inputs[self.ids].data, context.inputs[self.keys].data) {
            (Data::Integers(ids), Data::Integers(keys)) => self.pick(context, ids, keys),
            (Data::Int32s(ids), Data::Int32s(keys)) => self.pick(context, ids, keys),
            _ => fail!("an input does not have the type that the model declares"),
        }
    }

    fn pick<T: Copy + Sync + Into<i64>>(&self, context: &Context, ids: &[T], keys: &[T]) -> Result<()> {
        let [given, listed, table] = [self.ids, self.keys, self.weights].map(|slot| &context.inputs[slot]);
        let (weights, [depth, width]) = (table.floats()?, [table.shape[0], table.shape[1]]);
        let mut shape = Shape::from(given.shape);
        widen(&mut shape, listed.shape)?;
        shape.pop();
        let (rows, keys, ids_in_row) = (count(&shape), &keys[..depth], given.shape.last().copied().unwrap_or(1));
        let is_index = ids_in_row == 1 && keys.iter().zip(0..).all(|(&key, place)| key.into() == place);
        shape.push(width);
        map::with_tail(context, &shape, width, &self.tail, |tail, out| {
            map::by_strips(context, tail, [rows, width], width, out, |strip, values| {
                values.fill(0.0);
                for (row, values) in strip.rows.clone().zip(values.chunks_exact_mut(strip.pitch)) {
                    let id = |place: usize| ids[row * ids_in_row + place.min(ids_in_row - 1)].into();
                    let first = id(0).clamp(0, depth as i64 - 1) as usize;
                    let places = if is_index { first..first + 1 } else { 0..depth };
                    for place in places.filter(|&place| id(place) == keys[place].into()) {
                        values
                            .iter_mut()
                            .zip(&weights[place * width..][..width])
                            .for_each(|(sum, weight)| *sum += weight);
                    }
                }
            })
        })
    }
}
