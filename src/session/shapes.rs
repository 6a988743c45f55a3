//! The shapes inside a graph, which the engine works out and a file seldom records.

use super::{OptimizationLevel, Options, Place, Session};
use crate::{
    Result,
    engine::{LogLevel, Provider},
    model::{Shapes, dot::Annotations, memory::Types},
    value::Dim,
};

impl Session {
    /// The type of each value of the main graph, from a second session that has them all as outputs.
    fn inner_types(&self, shapes: &Shapes) -> Result<Types> {
        let model = self.model()?;
        model.axis_sizes(shapes)?;
        // Basic optimization folds the arithmetic on shapes, and leaves every node that gives an output.
        let options = Options {
            optimization_level: OptimizationLevel::Basic,
            intra_threads: 1,
            providers: vec![Provider::cpu()],
            profiling: Place::Off,
            cache: Place::Off,
            prepacked_weights: None,
            log_level: Some(LogLevel::Fatal),
            config_entries: vec![("session.disable_prepacking".into(), "1".into())],
            ..self.options.for_a_copy()
        };
        let exposed = Session::of(model.exposed(shapes)?, options)?;
        let ports = exposed.signature().inputs().iter().chain(exposed.signature().outputs());
        let mut types = model.recorded_types();
        types.extend(ports.map(|port| (port.engine_name.as_bytes().into(), port.value_type.clone())));
        Ok(types)
    }

    /// The peak of live intermediate tensors for inputs of these shapes, or `None` if some sizes stay unknown.
    pub fn estimated_memory(&self, shapes: &Shapes) -> Result<Option<u128>> {
        let model = self.model()?;
        let is_fixed = |dims: &[Dim]| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
        let given: std::collections::HashSet<_> = shapes.iter().map(|(name, _)| name).collect();
        let is_settled = |port: &super::Port| {
            given.contains(&port.name) || port.value_type.leaf().and_then(|leaf| leaf.1).is_some_and(is_fixed)
        };
        if model.is_ort_format() || !self.signature().inputs().iter().all(is_settled) {
            return model.estimated_memory(shapes);
        }
        model.peak_memory(&self.inner_types(shapes)?, shapes)
    }

    /// The graph in the DOT language, with shapes on its edges and, if it is profiled, nodes coloured by time.
    pub fn to_dot(&self, shapes: &Shapes) -> Result<String> {
        let model = self.model()?;
        model.axis_sizes(shapes)?;
        let types = self.inner_types(shapes).unwrap_or_else(|_| model.recorded_types());
        let totals = self.profiler().map(|profiler| profiler.totals().1).unwrap_or_default();
        let durations = totals.into_iter().map(|total| (total.node.name.clone(), total.duration)).collect();
        model.to_dot_with(&Annotations { types, durations })
    }
}
