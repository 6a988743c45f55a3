//! Adds nodes before a model's inputs or after its outputs. The result is a model like any other, so it can be
//! pickled, cached and loaded again after a fork, which a session from the engine's own editor could not.

use std::collections::{HashMap, HashSet};

use super::{
    Model, fresh,
    fresh::AttributeValue,
    proto::{Graph, Name, Opset, text},
};
use crate::{
    Element, Result,
    error::fail,
    value::{Constant, Dim},
    words::suggestion,
};

/// A node to add.
#[derive(Debug, Clone, Default)]
pub struct NewNode {
    pub op_type: String,
    pub domain: String,
    pub name: String,
    /// An empty name leaves out an optional one.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, AttributeValue)>,
}

/// A model, and the changes to make to it.
pub struct Editor {
    model: Model,
    /// The values that something gives, and the model's inputs, which nothing gives yet.
    given: HashSet<Name>,
    open: HashSet<Name>,
    /// Names, each with its encoded description.
    inputs: Vec<(Name, Vec<u8>)>,
    outputs: Vec<(Name, Vec<u8>)>,
    removed_outputs: HashSet<Name>,
    /// The model's own that are left, and the new ones.
    output_names: HashSet<Name>,
    nodes: Vec<fresh::Node>,
    initializers: Vec<fresh::Tensor>,
}

fn checked(name: &str) -> Result<Name> {
    if name.is_empty() || name.contains('\0') {
        fail!(Config, "a value's name must not be empty or hold a NUL, got {name:?}");
    }
    Ok(name.into())
}

fn hint<'a>(name: &[u8], known: impl Iterator<Item = &'a Name>) -> String {
    let mut known: Vec<_> = known.filter_map(|name| str::from_utf8(name).ok()).collect();
    known.sort_unstable();
    suggestion(&text(name), known)
}

impl Editor {
    pub fn new(model: Model) -> Result<Self> {
        let graph = model.graph("edit")?;
        let made = graph.nodes().flat_map(|node| &node.outputs);
        Ok(Self {
            given: made.chain(graph.initializers.iter().map(|tensor| &tensor.name)).cloned().collect(),
            open: graph.fed_inputs().into_iter().map(|input| input.name.clone()).collect(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            removed_outputs: HashSet::new(),
            output_names: graph.outputs.iter().map(|output| output.name.clone()).collect(),
            nodes: Vec::new(),
            initializers: Vec::new(),
            model,
        })
    }

    /// Notes that something new gives these values. One that was an input of the model no longer is.
    fn give(&mut self, names: &[&str]) -> Result<()> {
        let mut fresh = HashSet::new();
        for &name in names {
            if self.given.contains(name.as_bytes()) || !fresh.insert(checked(name)?) {
                fail!(Config, "the graph already has a value {name:?}");
            }
        }
        self.given.extend(fresh);
        Ok(())
    }

    pub fn add_input(&mut self, name: &str, element: Element, shape: Option<&[Dim]>) -> Result<()> {
        if self.open.contains(name.as_bytes()) {
            fail!(Config, "the model already has an input {name:?}");
        }
        self.give(&[name])?;
        self.inputs.push((name.into(), fresh::end(name.as_bytes(), Some(element), shape)));
        Ok(())
    }

    pub fn add_initializer(&mut self, name: &str, value: &Constant) -> Result<()> {
        self.give(&[name])?;
        self.initializers.push(fresh::Tensor::new(name, value));
        Ok(())
    }

    pub fn add_node(&mut self, node: NewNode) -> Result<()> {
        let outputs: Vec<_> = node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
        if outputs.is_empty() {
            fail!(Config, "the {:?} node needs an output", node.op_type);
        }
        self.give(&outputs)?;
        self.nodes.push(fresh::Node {
            inputs: node.inputs.into_iter().map(Into::into).collect(),
            outputs: node.outputs.into_iter().map(Into::into).collect(),
            attributes: node.attributes.into_iter().map(|(name, value)| fresh::Attribute::new(&name, value)).collect(),
            name: node.name.into(),
            op_type: node.op_type.into(),
            domain: node.domain.into(),
        });
        Ok(())
    }

    /// Makes a value an output, after the others. Without an `element`, the engine infers its type.
    pub fn add_output(&mut self, name: &str, element: Option<Element>, shape: Option<&[Dim]>) -> Result<()> {
        let name = checked(name)?;
        if element.is_none() && shape.is_some() {
            fail!(Config, "output {:?} has a shape, so it needs a dtype too", text(&name));
        } else if !self.output_names.insert(name.clone()) {
            fail!(Config, "the model already has an output {:?}", text(&name));
        }
        self.outputs.push((name.clone(), fresh::end(&name, element, shape)));
        Ok(())
    }

    pub fn remove_output(&mut self, name: &str) -> Result<()> {
        if !self.output_names.remove(name.as_bytes()) {
            fail!(Config, "the model has no output {name:?}; {}", hint(name.as_bytes(), self.output_names.iter()));
        }
        self.outputs.retain(|(output, _)| output != name.as_bytes());
        self.removed_outputs.insert(name.into());
        Ok(())
    }

    /// The model with the changes so far.
    pub fn finish(&self) -> Result<Model> {
        let read = self.nodes.iter().flat_map(|node| &node.inputs).chain(self.outputs.iter().map(|(name, _)| name));
        let is_known = |name: &Name| name.is_empty() || self.given.contains(name) || self.open.contains(name);
        if let Some(name) = read.into_iter().find(|name| !is_known(name)) {
            fail!(
                Config,
                "the graph has no value {:?}; {}",
                text(name),
                hint(name, self.given.iter().chain(&self.open))
            );
        } else if self.output_names.is_empty() {
            fail!(Config, "the model has no output left");
        }
        let mut patch = self.model.patch("edit")?;
        let graph = patch.graph;

        // Each new input takes the place of one that it replaces, so that positional inputs keep their order.
        let mut new_inputs = self.inputs.iter().map(|(_, encoded)| encoded.clone());
        let is_stored = |name: &Name| self.initializers.iter().any(|tensor| tensor.name == *name);
        for (input, span) in graph.inputs.iter().zip(patch.spans(Graph::INPUTS)) {
            patch.retire(Graph::INPUTS, &span);
            if !self.open.contains(&input.name) || !self.given.contains(&input.name) {
                patch.added.inputs.push(patch.encoded(&span)?);
            } else if !is_stored(&input.name) {
                patch.added.inputs.extend(new_inputs.next());
            }
        }
        patch.added.inputs.extend(new_inputs);
        let old_outputs = graph.outputs.iter().map(|output| &output.name);
        patch.retire_named(Graph::OUTPUTS, old_outputs, |name| self.removed_outputs.contains(name));
        patch.added.outputs = self.outputs.iter().map(|(_, encoded)| encoded.clone()).collect();
        (patch.added.nodes, patch.added.initializers) = (self.nodes.clone(), self.initializers.clone());

        let imported = self.model.structure().into_iter().flat_map(|structure| &structure.opsets);
        let mut domains: HashSet<&[u8]> = imported.map(|opset| &*opset.domain).collect();
        for node in self.nodes.iter().filter(|node| domains.insert(&node.domain)) {
            let version = if node.domain.is_empty() { 21 } else { 1 };
            patch.added_opsets.push(Opset { domain: node.domain.clone(), version });
        }
        self.model.with_bytes(patch.apply()?.into())
    }
}

impl Model {
    /// This model with fixed input shapes and every value as an output, whose shapes the engine then reports.
    pub(crate) fn exposed(&self, shapes: &[(String, Vec<usize>)]) -> Result<Model> {
        let mut patch = self.patch("find the shapes of")?;
        let graph = patch.graph;
        let shapes: HashMap<_, _> = shapes.iter().map(|(name, shape)| (name.as_bytes(), shape)).collect();
        for (input, span) in graph.inputs.iter().zip(patch.spans(Graph::INPUTS)) {
            if let Some(shape) = shapes.get(&*input.name) {
                let dims: Vec<_> = shape.iter().copied().map(Dim::Fixed).collect();
                patch.retire(Graph::INPUTS, &span);
                patch.added.inputs.push(fresh::end(&input.name, input.value_type().element(), Some(&dims)));
            }
        }
        // What the file records may hold names and sizes that the new shapes contradict.
        for (field, described) in [(Graph::OUTPUTS, &graph.outputs), (Graph::VALUE_INFOS, &graph.value_infos)] {
            patch.retire_named(field, described.iter().map(|info| &info.name), |_| true);
        }
        let made = graph.nodes().filter(|node| node.op_type != b"Constant").flat_map(|node| &node.outputs);
        patch.added.outputs = made.filter(|name| !name.is_empty()).map(|name| fresh::end(name, None, None)).collect();
        self.with_bytes(patch.apply()?.into())
    }
}
