use pyo3::prelude::*;

use super::{
    interpreter::{detach, enter},
    options::read,
    records, source,
};
use crate::model::Model;

/// The shapes that a method is given, by input name.
pub fn shapes(given: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<(String, Vec<usize>)>> {
    given.map_or(Ok(Vec::new()), |given| read("shapes", given))
}

/// Facts about a model, from its file alone.
#[pyclass(frozen, module = "corten")]
pub struct Inspection(Model);

/// Read a model's structure from a path, a URL, a buffer or a binary file. No engine starts, so it need not be able
/// to run.
#[pyfunction]
pub fn inspect(source: &Bound<'_, PyAny>) -> PyResult<Inspection> {
    enter(source.py(), || {
        let resolved = source::any(source)?;
        Ok(Inspection(detach(source.py(), || Model::open(resolved))?))
    })
}

#[pymethods]
impl Inspection {
    /// Count the model's nodes, operators and weights.
    fn model_info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        enter(py, || records::model_info(py, &self.0, None))
    }

    /// List the initializers and the `Constant` tensors, in subgraphs and functions too.
    fn weights<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        enter(py, || records::weights(py, &self.0))
    }

    /// Give the peak of live intermediate tensors, or `None` unless the file records all their shapes.
    #[pyo3(signature = (shapes = None))]
    fn estimated_memory_bytes(&self, py: Python<'_>, shapes: Option<&Bound<'_, PyAny>>) -> PyResult<Option<u128>> {
        enter(py, || self::shapes(shapes).and_then(|shapes| Ok(detach(py, || self.0.estimated_memory(&shapes))?)))
    }

    /// Give the graph in Graphviz's DOT language, with the shapes that the file records on its edges.
    fn export_dot(&self, py: Python<'_>) -> PyResult<String> {
        enter(py, || Ok(detach(py, || self.0.to_dot())?))
    }

    /// Count the subnormal weights that a session sets to zero. This reads the weights, and is `None` if it cannot.
    fn subnormal_count(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        enter(py, || Ok(detach(py, || self.0.subnormal_count())))
    }

    fn __repr__(&self) -> String {
        format!("<corten.Inspection of {}>", self.0.name())
    }
}
