//! The most memory that a graph's intermediate tensors take at one time, if its nodes run in the file's order.

use std::collections::{HashMap, HashSet};

use super::{
    Model,
    proto::{Graph, Name, text},
};
use crate::{
    Result,
    error::fail,
    value::{Dim, ValueType},
    words::{bracketed, suggestion},
};

/// The types of a graph's values, by name.
pub type Types = HashMap<Name, ValueType>;

/// Sizes by input name.
pub type Shapes = [(String, Vec<usize>)];

impl Model {
    /// The types that the file records.
    pub(crate) fn recorded_types(&self) -> Types {
        let graphs = self.structure().into_iter().flat_map(|structure| structure.all_graphs());
        let described = graphs.flat_map(|graph| graph.value_infos.iter().chain(&graph.inputs).chain(&graph.outputs));
        described.map(|info| (info.name.clone(), info.value_type())).collect()
    }

    /// The size of each named axis, given the shapes of some inputs, which must suit the model.
    pub(crate) fn axis_sizes(&self, shapes: &Shapes) -> Result<HashMap<String, usize>> {
        let (inputs, mut sizes) = (self.graph("find the shapes of")?.fed_inputs(), HashMap::new());
        let by_name: HashMap<_, _> = inputs.iter().map(|input| (&*input.name, input)).collect();
        for (name, shape) in shapes {
            let Some(input) = by_name.get(name.as_bytes()) else {
                let known: Vec<_> = inputs.iter().map(|input| text(&input.name)).collect();
                fail!(Input, "the model has no input {name:?}; {}", suggestion(name, known.iter().map(String::as_str)));
            };
            let declared = input.value_type();
            if !declared.allows_shape(shape) {
                fail!(Input, "input {name:?} must be {declared}, got the shape {}", bracketed(shape));
            }
            for (dim, &size) in declared.leaf().and_then(|(_, dims)| dims).unwrap_or_default().iter().zip(shape) {
                sizes.extend(dim.name().map(|axis| (axis.into(), size)));
            }
        }
        Ok(sizes)
    }

    /// The peak from the shapes that the file records, or `None` if some stay unknown.
    pub fn estimated_memory(&self, shapes: &Shapes) -> Result<Option<u128>> {
        if self.is_ort_format() {
            return Ok(None);
        }
        self.peak_memory(&self.recorded_types(), shapes)
    }

    pub(crate) fn peak_memory(&self, types: &Types, shapes: &Shapes) -> Result<Option<u128>> {
        let axes = self.axis_sizes(shapes)?;
        let size = |name: &Name| {
            let ValueType::Tensor { element, shape: Some(dims) } = types.get(name)? else { return None };
            let bits = dims.iter().try_fold(element.bits() as u128, |bits, dim| match dim {
                Dim::Fixed(size) => bits.checked_mul(*size as u128),
                Dim::Named(axis) => bits.checked_mul(*axes.get(axis)? as u128),
                Dim::Unknown => None,
            });
            bits.filter(|_| element.bits() > 0).map(|bits| bits.div_ceil(8))
        };
        Ok(peak(self.graph("find the shapes of")?, size))
    }
}

/// Outputs stay live to the end. What follows from the weights alone is folded into them at the load, and is left out.
fn peak(graph: &Graph, size: impl Fn(&Name) -> Option<u128>) -> Option<u128> {
    let mut last_use: HashMap<&Name, usize> = HashMap::new();
    for (step, node) in graph.nodes().enumerate() {
        last_use.extend(node.all_inputs().into_iter().map(|name| (name, step)));
    }
    last_use.extend(graph.outputs.iter().map(|output| (&output.name, usize::MAX)));

    let mut folded: HashSet<&Name> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    let (mut freed_at, mut live, mut peak) = (HashMap::<usize, u128>::new(), 0u128, 0);
    for (step, node) in graph.nodes().enumerate() {
        let outputs = node.outputs.iter().filter(|name| !name.is_empty());
        if !node.op_type.starts_with(b"Random")
            && node.all_inputs().iter().all(|name| name.is_empty() || folded.contains(name))
        {
            folded.extend(outputs);
            continue;
        }
        for name in outputs {
            let bytes = size(name)?;
            live = live.checked_add(bytes)?;
            *freed_at.entry(last_use.get(name).map_or(step, |&last| last.max(step))).or_default() += bytes;
        }
        peak = peak.max(live);
        live -= freed_at.remove(&step).unwrap_or(0);
    }
    Some(peak)
}
