//! Graph capture, such as CUDA graphs. A provider records its first run, and the engine then replays that whatever it
//! is given: on the same addresses, with the same shapes. So a run that differs from the first is refused.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::{Provider, provider::is_true};
use crate::{
    Value,
    capi::{Outcome, Status},
    process::lock,
};

/// Every refusal begins so.
pub const REFUSAL: &str = "graph capture is on";
/// How the providers' keys end, in lower case and without underscores.
const SWITCHES: [&str; 4] = ["enablecudagraph", "cudagraphenable", "enablehipgraph", "enablegraphcapture"];
/// The `gpu_graph_id` of a run that is neither recorded nor replayed.
const NO_GRAPH: i32 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capture {
    /// A graph for each `gpu_graph_id`.
    ById,
    /// TensorRT ignores the id.
    Single,
}

impl Capture {
    pub fn asked_of(providers: &[Provider], config_entries: &[(String, String)]) -> Option<Self> {
        let is_on = |(key, value): &(String, String)| {
            let key = key.replace('_', "").to_lowercase();
            SWITCHES.iter().any(|end| key.ends_with(end)) && is_true(value)
        };
        // TensorRT RTX keeps its graphs from the engine, and records them again when the tensors move.
        let mut able = providers.iter().filter(|it| !it.is_cpu() && it.name != "NvTensorRTRTXExecutionProvider");
        let provider = able.find(|provider| provider.options.iter().chain(config_entries).any(is_on))?;
        Some(if provider.is_tensorrt() { Self::Single } else { Self::ById })
    }
}

/// One input or output of a run.
pub struct End<'a> {
    pub name: &'a str,
    pub is_input: bool,
    /// `None` for an output that the engine is to make.
    pub value: Option<&'a Value>,
}

/// What a recording depends on.
enum Recorded {
    /// Held, so that no other tensor takes its address.
    Tensor(Arc<Value>),
    /// A copy of an input that is read on the CPU, which a replay skips.
    Numbers(Arc<Value>),
}

enum Graph {
    Recorded(Vec<(String, Recorded)>),
    /// The provider may have kept half of a recording.
    Failed,
}

pub struct Replays {
    capture: Capture,
    /// The number of the device that reads each input and writes each output, or `None` for the CPU.
    places: HashMap<String, Option<usize>>,
    graphs: Mutex<HashMap<i32, Graph>>,
}

fn refuse<T>(why: impl std::fmt::Display) -> Outcome<T> {
    Err(Status::new(format!("{REFUSAL}, {why}")))
}

/// An output whose tensor is also an input.
fn written_in_place<'a>(ends: &[End<'a>]) -> Option<&'a str> {
    let address = |end: &End| Some(end.value?.layout().ok()?.address).filter(|address| !address.is_null());
    let is_read = |written| ends.iter().any(|end| end.is_input && address(end) == Some(written));
    ends.iter().find(|end| !end.is_input && address(end).is_some_and(is_read)).map(|end| end.name)
}

impl Replays {
    pub fn new(capture: Capture, places: HashMap<String, Option<usize>>) -> Self {
        Self { capture, places, graphs: Mutex::default() }
    }

    /// Calls `run` if it will give the right values. `leaves_outputs` says that it makes one on a device.
    pub fn run(
        &self,
        id: i32,
        ends: &[End],
        leaves_outputs: bool,
        has_adapters: bool,
        run: impl FnOnce() -> Outcome<()>,
    ) -> Outcome<()> {
        let id = if self.capture == Capture::Single { 0 } else { id };
        if leaves_outputs {
            return refuse("and a replay could overwrite an output left on the device; bind a Tensor for it");
        } else if id == NO_GRAPH {
            return run();
        } else if has_adapters {
            return refuse("and a replay ignores LoRA adapters");
        } else if let Some(name) = written_in_place(ends) {
            return refuse(format_args!(
                "so {name:?} cannot overwrite an input: recording runs the model several times"
            ));
        }
        let mut graphs = lock(&self.graphs);
        let now = ends.iter().map(|end| Ok((end.name.into(), self.record(end)?))).collect::<Outcome<Vec<_>>>()?;
        match graphs.get(&id) {
            Some(Graph::Failed) => return refuse("and a run failed while it was recorded; load the session again"),
            Some(Graph::Recorded(first)) => self.compare(first, &now)?,
            None => drop(graphs.insert(id, Graph::Recorded(now))),
        }
        run().inspect_err(|_| drop(graphs.insert(id, Graph::Failed)))
    }

    fn record(&self, &End { name, is_input, value }: &End) -> Outcome<Recorded> {
        let place = self.places.get(name).copied();
        match (place, value) {
            (Some(None), Some(value)) if is_input => {
                value.copy_to(None).map(|copy| Recorded::Numbers(copy.into())).map_err(Status::new)
            }
            (Some(None), _) => refuse(format_args!("and a replay cannot give {name:?}, which is made on the CPU")),
            _ => {
                let is_there = |index| place.is_none_or(|place| place == Some(index));
                let there = value.filter(|value| value.device().is_some_and(|device| is_there(device.index)));
                match there.and_then(Value::original) {
                    Some(tensor) => Ok(Recorded::Tensor(tensor.clone())),
                    None => refuse(format_args!(
                        "so {name:?} must be a Tensor on the session's device, the same in every run; {}",
                        if is_input {
                            "pass one, with copy=False in run_async"
                        } else {
                            "bind one, or pass it in out="
                        }
                    )),
                }
            }
        }
    }

    fn compare(&self, first: &[(String, Recorded)], now: &[(String, Recorded)]) -> Outcome<()> {
        let find = |name: &String| first.iter().find(|(recorded, _)| recorded == name);
        let changed = now.iter().find(|(name, now)| find(name).is_none_or(|(_, first)| !first.is_same(now)));
        let how = match changed {
            Some((name, Recorded::Tensor(_))) => format!("{name:?} is another tensor (copy_from refills one)"),
            Some((name, Recorded::Numbers(_))) => format!("{name:?}, which no node on the device reads, has changed"),
            None if first.len() > now.len() => "it has fewer inputs or outputs".into(),
            None => return Ok(()),
        };
        let remedy = if self.capture == Capture::ById { "gpu_graph_id" } else { "session" };
        refuse(format_args!("and this run differs from the recorded one: {how}; give it a {remedy} of its own"))
    }
}

impl Recorded {
    fn is_same(&self, other: &Self) -> bool {
        let (Self::Tensor(a) | Self::Numbers(a), Self::Tensor(b) | Self::Numbers(b)) = (self, other);
        let (Ok(first), Ok(second)) = (a.layout(), b.layout()) else { return false };
        first.shape == second.shape
            && match (a.tensor(), b.tensor()) {
                (Ok(first), Ok(second)) => first.bytes() == second.bytes(),
                _ => first.address == second.address,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_providers_switch_is_known() -> crate::Result<()> {
        let pairs = |key: &str, value: &str| vec![(key.to_string(), value.to_string())];
        for (name, key, value, expected) in [
            ("cuda", "enable_cuda_graph", "True", Some(Capture::ById)),
            ("cuda", "enable_cuda_graph", "0", None),
            ("tensorrt", "trt_cuda_graph_enable", "1", Some(Capture::Single)),
            ("nvrtx", "enable_cuda_graph", "1", None),
        ] {
            assert_eq!(Capture::asked_of(&[Provider::new(name, pairs(key, value))?], &[]), expected);
        }
        let entries = pairs("ep.dml.enable_graph_capture", "1");
        assert_eq!(Capture::asked_of(&[Provider::new("directml", Vec::new())?], &entries), Some(Capture::ById));
        assert_eq!(Capture::asked_of(&[Provider::cpu()], &entries), None);
        Ok(())
    }
}
