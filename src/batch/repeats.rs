//! A batch that is one request many times over, before merging is trusted. A warm-up or a load test sends those.
//!
//! Equal rows can mix and not show it, so such a batch earns no trust, and each member gets the solo answer. It is
//! still run merged, so that batch sizes are learned and the speed is the one that varied requests will see.

use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::{Shared, execute::Part, scheduler::Lane};
use crate::{Call, Element, Result, Value};

/// The solo answer to the latest repeated request, which spares each of its batches a run.
pub struct Repeated {
    fingerprint: u128,
    outputs: Vec<Value>,
}

impl Shared {
    /// Gives each of `parts` the answer that the first gets alone. Says whether it got one.
    pub(super) fn serve_copies(&self, parts: &mut [Part], lane: Lane) -> Result<bool> {
        let fingerprint = fingerprint(&parts[0])?;
        let known = self.lock().repeated.clone().filter(|known| known.fingerprint == fingerprint);
        let known = if let Some(known) = known {
            known
        } else {
            self.run_alone(&mut parts[0], lane, None);
            let Some(Ok(())) = parts[0].outcome else { return Ok(false) };
            let call = &*parts[0].call;
            let outputs = (0..call.selection().len()).map(|position| call.output(position)?.copy_to(None));
            let new = Arc::new(Repeated { fingerprint, outputs: outputs.collect::<Result<_>>()? });
            let _dropped_after_unlocking = self.lock().repeated.replace(new.clone());
            new
        };
        for part in parts.iter_mut().filter(|part| part.outcome.is_none()) {
            part.outcome = Some(Ok(give(part.call, &known.outputs)?));
        }
        Ok(true)
    }
}

fn give(call: &mut Call, outputs: &[Value]) -> Result<()> {
    outputs.iter().enumerate().try_for_each(|(position, value)| match value.tensor()? {
        tensor if tensor.element == Element::String => value.copy_to(None).map(|copy| call.set_output(position, copy)),
        tensor => call.set_output_bytes(position, tensor.element, tensor.shape, tensor.bytes()),
    })
}

fn fingerprint(Part { call, request, .. }: &Part) -> Result<u128> {
    let mut hasher = Xxh3::new();
    hasher.update(&request.kind.unwrap_or_default().to_le_bytes());
    for (value, shape) in (0..call.signature().feeds().len()).filter_map(|index| call.input(index)) {
        shape.iter().for_each(|size| hasher.update(&size.to_le_bytes()));
        match value.tensor()? {
            tensor if tensor.element != Element::String => hasher.update(tensor.bytes()),
            _ => {
                let texts = value.joined()?;
                texts.bounds.iter().for_each(|bound| hasher.update(&bound.to_le_bytes()));
                hasher.update(&texts.bytes);
            }
        }
    }
    Ok(hasher.digest128())
}
