//! Gets at the floats behind a model's labels, so that checks can compare those.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use super::{
    blocks::{Shape, Whole},
    compare::floats,
};
use crate::{
    Call, Options, Result, Session, Value,
    engine::{LogLevel, Provider},
    error::fail,
    model::{Editor, decisions::Decision},
    session::Place,
};

/// A second session of a larger model would cost too much memory.
const LARGEST_COPIED: usize = 128 << 20;
/// Exports mask with -1e4 or less.
const LEAST_MASK: f64 = 1e3;

pub struct Witness {
    /// The Batcher's own session if its outputs show all the floats, and otherwise one of a copy whose outputs do.
    session: Arc<Session>,
    is_own: bool,
    outputs: Vec<usize>,
    /// Each decision that chooses along some axes: the position of its floats in `outputs`, and those axes.
    choices: Vec<(usize, Vec<i64>)>,
}

impl Witness {
    pub fn new(own: &Arc<Session>, decisions: &[Decision]) -> Result<Self> {
        let is_tensor = |name: &&String| {
            let port = own.signature().output_index(name).map(|index| &own.signature().outputs()[index]);
            port.is_ok_and(|port| port.labels.is_some() || port.value_type.element().is_some())
        };
        let shown: Option<Vec<_>> = decisions.iter().map(|it| it.shown_by.as_ref().filter(is_tensor)).collect();
        let is_own = shown.is_some();
        let names = shown.unwrap_or_else(|| decisions.iter().map(|decision| &decision.floats).collect());
        let session = if is_own { own.clone() } else { Arc::new(exposing(own, &names)?) };
        let (mut outputs, mut choices, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
        for (decision, name) in decisions.iter().zip(names) {
            let index = session.signature().output_index(name)?;
            let position = *positions.entry(index).or_insert_with(|| {
                outputs.push(index);
                outputs.len() - 1
            });
            choices.extend(decision.along.clone().map(|axes| (position, axes)));
        }
        Ok(Self { session, is_own, outputs, choices })
    }

    /// A call for the floats, yet to be fed.
    pub fn call(&self) -> Result<Call> {
        let mut call = self.session.call()?;
        call.select(&self.outputs).map(|()| call)
    }

    /// Frees the copy, if there is one.
    pub fn close(&self) {
        if !self.is_own {
            self.session.close();
        }
    }

    /// Whether a request for these outputs is given all the floats anyway.
    pub fn is_among(&self, selection: &[usize]) -> bool {
        self.is_own && self.outputs.iter().all(|output| selection.contains(output))
    }

    /// The share of a request in the floats of a run of `total` rows, or why that cannot be checked. An inner value
    /// does not declare its axes, so they are told from its shape `alone`.
    pub fn share(
        &self,
        position: usize,
        merged: &Value,
        alone: &Value,
        rows: &Range<usize>,
        total: usize,
    ) -> Result<Result<Value, &'static str>> {
        let (whole, own) = (Whole::new(merged)?, alone.tensor()?);
        let Some((axis, first)) = locate(own.shape, whole.tensor.shape, rows, total) else {
            return Ok(Err("has no axis for the rows"));
        };
        let rank = own.shape.len() as i64;
        for (_, axes) in self.choices.iter().filter(|choice| choice.0 == position) {
            let is_chosen_along =
                |place: i64| axes.is_empty() || axes.contains(&place) || axes.contains(&(place - rank));
            let size = |place| if place != axis && is_chosen_along(place as i64) { whole.tensor } else { own };
            let candidates: Shape = (0..own.shape.len()).map(|place| size(place).shape[place]).collect();
            if *candidates != *own.shape && !adds_only_masks(alone, &whole.cut(axis, first, &candidates)?)? {
                return Ok(Err("is chosen from along a padded axis, where the padding is not masked"));
            }
        }
        whole.cut(axis, first, own.shape).map(Ok)
    }
}

/// A session that has these values as outputs too.
fn exposing(own: &Session, values: &[&String]) -> Result<Session> {
    let model = own.model()?;
    if model.size() > LARGEST_COPIED {
        fail!(Model, "{:?} is not an output, and the model is too large to load again with it as one", values[0]);
    } else if own.providers() != [Provider::cpu().name] {
        fail!(Model, "{:?} is not an output, and only on the CPU is a model loaded again with it as one", values[0]);
    }
    let (mut editor, mut added) = (Editor::new((*model).clone())?, HashSet::new());
    for name in values.iter().filter(|name| own.signature().output_index(name).is_err() && added.insert(**name)) {
        editor.add_output(name, None, None)?;
    }
    let options = Options {
        intra_threads: 1,
        parallel_execution: false,
        profiling: Place::Off,
        cache: Place::Off,
        log_level: Some(LogLevel::Error),
        ..own.options().for_a_copy()
    };
    Session::of(editor.finish()?, options)
}

/// The axis of the rows in a value of the shape `whole`, and where along it the block of the shape `own` starts.
fn locate(own: &[usize], whole: &[usize], rows: &Range<usize>, total: usize) -> Option<(usize, usize)> {
    let sizes = || own.iter().copied().zip(whole.iter().copied());
    if own.len() != whole.len() || sizes().any(|(own, whole)| own > whole) {
        return None;
    } else if own == whole {
        return Some((0, 0));
    } else if let Some(axis) = sizes().position(|sizes| sizes == (rows.len(), total)) {
        return Some((axis, rows.start));
    }
    // The rows may have been flattened with the axes after them.
    let is_flattened = own[1..] == whole[1..] && own[0] * total == whole[0] * rows.len();
    is_flattened.then(|| (0, whole[0] / total * rows.start))
}

/// Whether all that `padded` has beyond the elements of `own` is too far out to be chosen.
fn adds_only_masks(own: &Value, padded: &Value) -> Result<bool> {
    // Zero is a mask too for values that are clipped there, as by a Relu.
    let is_clipped = floats(own.tensor()?).and_then(|floats| floats.reduce(f64::min)) == Some(0.0);
    let is_unmasked = |value: &f64| value.abs() < LEAST_MASK && !(is_clipped && *value == 0.0);
    let unmasked = |tensor| floats(tensor).map_or(0, |floats| floats.filter(is_unmasked).count());
    let count = unmasked(own.tensor()?);
    Ok(count > 0 && count == unmasked(padded.tensor()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_are_found_wherever_they_are() {
        let second_of_four = |own: &[usize], whole: &[usize]| locate(own, whole, &(1..2), 4);
        assert_eq!(second_of_four(&[1, 5, 3], &[4, 9, 3]), Some((0, 1)));
        assert_eq!(second_of_four(&[5, 1, 3], &[20, 4, 3]), Some((1, 1)));
        assert_eq!(second_of_four(&[5, 3], &[20, 3]), Some((0, 5)));
        assert_eq!(second_of_four(&[5, 3], &[36, 3]), None);
    }
}
