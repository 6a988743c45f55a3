//! A model as a Graphviz graph. Identifiers are our own numbers, so a model's names appear only as escaped labels.

use std::{collections::HashMap, fmt::Write};

use super::{
    Model,
    memory::Types,
    proto::{Graph, Name, text},
};
use crate::{Result, value::ValueType, words::printable};

/// Graphviz refuses very long strings.
const LONGEST_LABEL: usize = 120;

/// The lines of a label, as a quoted string that Graphviz shows letter for letter.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        let cut: String = printable(line).replace('\n', "\\n").chars().take(LONGEST_LABEL).collect();
        cut.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().filter(|line| !line.is_empty()).map(escape).collect::<Vec<_>>().join("\\n"))
}

/// What is known of a model besides its structure.
#[derive(Default)]
pub struct Annotations {
    pub types: Types,
    /// Seconds by node name.
    pub durations: HashMap<String, f64>,
}

struct Drawing<'a> {
    notes: &'a Annotations,
    slowest: f64,
    /// The box that gives each value.
    sources: HashMap<&'a Name, usize>,
    boxes: usize,
    text: String,
    edges: String,
}

impl<'a> Drawing<'a> {
    fn add_box(&mut self, lines: &[&str], style: &str) -> usize {
        self.boxes += 1;
        let _ = writeln!(self.text, "  n{} [label={}{style}];", self.boxes, label(lines));
        self.boxes
    }

    fn add_edge(&mut self, value: &Name, to: usize) {
        let Some(from) = self.sources.get(value) else { return };
        let known = self.notes.types.get(value).filter(|known| **known != ValueType::Unsupported);
        let shape = known.map(ToString::to_string).unwrap_or_default();
        let _ = writeln!(self.edges, "  n{from} -> n{to} [label={}];", label(&[&shape]));
    }

    /// Draws a graph, whose outputs lead to `owner` if it is a subgraph. Weights are left out.
    fn add_graph(&mut self, graph: &'a Graph, owner: Option<usize>) {
        const END: &str = ", shape=ellipse, fillcolor=lightblue";
        for input in graph.fed_inputs() {
            let id = self.add_box(&[&text(&input.name)], END);
            self.sources.insert(&input.name, id);
        }
        let mut drawn = Vec::new();
        for (index, node) in graph.nodes().enumerate().filter(|(_, node)| node.op_type != b"Constant") {
            let (op, name) = (text(&node.op_type), text(&node.name));
            // The engine calls a nameless node by its operator and its place.
            let seconds =
                self.notes.durations.get(&if name.is_empty() { format!("{op}_{index}") } else { name.clone() });
            let time = seconds.map(|seconds| format!("{:.3} ms", seconds * 1e3)).unwrap_or_default();
            let heat =
                seconds.map(|seconds| format!(", fillcolor=\"0.03 {:.2} 1\"", 0.05 + 0.75 * seconds / self.slowest));
            let id = self.add_box(&[&op, &name, &time], &heat.unwrap_or_default());
            self.sources.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name, id)));
            drawn.push((node, id));
        }
        for (node, id) in drawn {
            node.inputs.iter().for_each(|input| self.add_edge(input, id));
            for subgraph in node.subgraphs() {
                let (unique, title) = (self.text.len(), label(&[&text(&node.op_type)]));
                let _ = writeln!(self.text, "  subgraph cluster_{unique} {{ label={title};");
                self.add_graph(subgraph, Some(id));
                self.text.push_str("  }\n");
            }
        }
        for output in &graph.outputs {
            let id = owner.unwrap_or_else(|| self.add_box(&[&text(&output.name)], END));
            self.add_edge(&output.name, id);
        }
    }
}

impl Model {
    /// The graph in the DOT language, with the shapes that the file records.
    pub fn to_dot(&self) -> Result<String> {
        self.to_dot_with(&Annotations { types: self.recorded_types(), ..Annotations::default() })
    }

    pub(crate) fn to_dot_with(&self, notes: &Annotations) -> Result<String> {
        let slowest = notes.durations.values().copied().fold(f64::MIN_POSITIVE, f64::max);
        let mut drawing =
            Drawing { notes, slowest, sources: HashMap::new(), boxes: 0, text: String::new(), edges: String::new() };
        drawing.add_graph(self.graph("draw")?, None);
        let style = "  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=Helvetica, fontsize=10];\n  \
            edge [fontname=Helvetica, fontsize=8];";
        Ok(format!("digraph model {{\n{style}\n{}{}}}\n", drawing.text, drawing.edges))
    }
}
