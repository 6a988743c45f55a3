//! The engine's trace of one run, and corten's of many. Both are in the Chrome trace format, which Perfetto opens.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use serde::Deserialize;
use serde_json::json;

use super::{Execution, Node};

#[derive(Deserialize)]
struct Event {
    name: String,
    #[serde(default)]
    cat: String,
    /// In microseconds, as `dur` is.
    ts: u64,
    dur: u64,
    tid: u64,
    #[serde(default)]
    args: Arguments,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Arguments {
    op_name: String,
    provider: String,
    output_type_shape: Vec<HashMap<String, Vec<i64>>>,
}

/// One node's execution, as the engine tells it.
pub struct Timed {
    pub node: Node,
    pub output_shapes: Vec<Vec<i64>>,
    pub thread: u64,
    pub start: u64,
    /// With the time of the nodes within it, and without.
    pub whole: u64,
    pub own: u64,
}

/// The engine writes names with no escaping, so a quote or a backslash in one would spoil the JSON.
fn read_event(line: &str) -> Option<Event> {
    const NAME: &str = "\"name\" :\"";
    let (before, rest) = line.split_once(NAME)?;
    let (name, after) = rest.rsplit_once("\",\"args\" : {")?;
    let whole =
        |name: &str| format!("{before}{NAME}{name}\",\"args\" : {{{}", after.trim_end_matches([',', '\n', ']']));
    serde_json::from_str(&whole(name))
        .ok()
        .or_else(|| Some(Event { name: name.into(), ..serde_json::from_str(&whole("")).ok()? }))
}

/// The nodes of a run, in the order that they started.
pub fn read(text: &str) -> Vec<Timed> {
    const START: &str = "{\"cat\" : ";
    let events = text.split(&format!("\n{START}")).skip(1).collect::<Vec<_>>();
    let events = events.into_iter().filter_map(|event| read_event(&format!("{START}{event}")));
    let node = |event: Event| {
        let name = event.name.strip_suffix("_kernel_time").filter(|_| event.cat == "Node")?.into();
        let Arguments { op_name: op_type, provider, output_type_shape } = event.args;
        let output_shapes = output_type_shape.into_iter().flat_map(HashMap::into_values).collect();
        let (thread, start, whole) = (event.tid, event.ts, event.dur);
        Some(Timed {
            node: Node { name, op_type, provider, fused: Vec::new() },
            output_shapes,
            thread,
            start,
            whole,
            own: whole,
        })
    };
    // A node is written when it ends, so those within it are the latest of its thread that started after it did.
    let (mut nodes, mut outermost) = (Vec::<Timed>::new(), HashMap::<u64, Vec<usize>>::new());
    for mut timed in events.filter_map(node) {
        let stack = outermost.entry(timed.thread).or_default();
        let can_hold_nodes = matches!(
            &*timed.node.op_type,
            "If" | "Loop" | "Scan" | "SequenceMap" | "BeamSearch" | "GreedySearch" | "Sampling" | "WhisperBeamSearch"
        );
        while let Some(inner) = stack.pop_if(|inner| can_hold_nodes && nodes[*inner].start >= timed.start) {
            timed.own = timed.own.saturating_sub(nodes[inner].whole);
        }
        stack.push(nodes.len());
        nodes.push(timed);
    }
    nodes.sort_by_key(|timed| (timed.start, std::cmp::Reverse(timed.whole)));
    nodes
}

pub fn write<'a>(mut out: impl Write, executions: impl Iterator<Item = &'a Execution>) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, execution) in executions.enumerate() {
        let Execution { node, output_shapes, run, thread, start, span, .. } = execution;
        let args = json!({"op_name": node.op_type, "provider": node.provider, "fused": node.fused, "output_shapes": output_shapes, "run": run});
        let event = json!({
            "cat": "Node", "ph": "X", "name": node.name, "pid": std::process::id(), "tid": thread, "ts": start, "dur": span, "args": args,
        });
        write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"\n]\n")?;
    out.flush()
}
