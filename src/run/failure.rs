//! Whose fault a failed run is. The engine has one code for nearly all.

use std::collections::HashMap;

use super::Call;
use crate::{Error, ErrorKind, capi::Status, engine::replay, value::Dim};

const ABOUT_AN_INPUT: [&str; 5] =
    [replay::REFUSAL, "Unexpected input data type", "input with name:", "Input with name:", "Missing Input:"];
const ABOUT_SIZES: [&str; 4] = ["roadcast", "must match", "ismatch", "ncompatible"];

impl Call {
    #[cold]
    pub(super) fn failure(&self, status: Status) -> Error {
        let says = |any_of: &[&str]| any_of.iter().any(|words| status.text.contains(words));
        match says(&ABOUT_SIZES).then(|| self.disagreement()).flatten() {
            Some(how) => Error::from_engine(ErrorKind::Input, status).about(how),
            None => Error::from_engine(if says(&ABOUT_AN_INPUT) { ErrorKind::Input } else { ErrorKind::Run }, status),
        }
    }

    /// Two inputs that differ along axes of one name, or in their rows. That is no error by itself: some models take it.
    fn disagreement(&self) -> Option<String> {
        let mut first_seen = HashMap::new();
        for (index, port) in self.signature().feeds().iter().enumerate() {
            let (Some((_, shape)), Some((_, Some(dims)))) = (self.input(index), port.value_type.leaf()) else {
                continue;
            };
            for (place, (dim, size)) in dims.iter().zip(shape).enumerate() {
                let axis = match dim.name() {
                    Some(name) => format!("along {name:?}"),
                    None if place == 0 && !matches!(dim, Dim::Fixed(_)) => "rows".into(),
                    None => continue,
                };
                let &mut (other, theirs) = first_seen.entry(axis.clone()).or_insert((&port.name, size));
                if theirs != size {
                    return Some(format!("input {:?} has {size} {axis}, but {other:?} has {theirs}", port.name));
                }
            }
        }
        None
    }
}
