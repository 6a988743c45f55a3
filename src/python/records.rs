//! The records that describe a model and a profile, which `corten/_records.py` and `corten/_profile.py` define.

use pyo3::{
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};

use super::{arrays, imported, interpreter::detach, options::Setting};
use crate::{
    model::{Facts, Model},
    profile::{Node, Profiler},
    session::{Port, Signature},
    value::ValueType,
};

type Record<'py> = PyResult<Bound<'py, PyAny>>;

fn value_infos<'py, 'a>(
    py: Python<'py>,
    ends: impl Iterator<Item = (&'a String, &'a ValueType)>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let record = |(name, value_type): (&String, &ValueType)| {
        let (element, dims) = value_type.leaf().unzip();
        let shape = dims.flatten().map(|dims| dims.to_vec().to_python(py)).transpose()?;
        let fields = (name, value_type.kind(), element.map(|element| element.name()), shape, value_type.to_string());
        imported!(py, "corten._records", "ValueInfo")?.call1(fields)
    };
    ends.map(record).collect()
}

pub fn ports<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    value_infos(py, ports.iter().map(|port| (&port.name, &port.value_type)))
}

/// `signature` gives the ends of a model whose graph only the engine can read.
pub fn model_info<'py>(py: Python<'py>, model: &Model, signature: Option<&Signature>) -> Record<'py> {
    let fields = PyDict::new(py);
    fields.set_item("file_bytes", model.content.len())?;
    fields.set_item("format", if model.is_ort_format() { "ort" } else { "onnx" })?;
    if let Some(Facts {
        ir_version,
        producer,
        opsets,
        node_count,
        op_histogram,
        parameter_count,
        weight_bytes,
        inputs,
        outputs,
    }) = detach(py, || model.facts())?
    {
        fields.set_item("ir_version", ir_version)?;
        fields.set_item("producer", producer)?;
        fields.set_item("opsets", opsets)?;
        fields.set_item("node_count", node_count)?;
        fields.set_item("op_histogram", PyDict::from_sequence(&op_histogram.into_pyobject(py)?)?)?;
        fields.set_item("parameter_count", parameter_count)?;
        fields.set_item("weight_bytes", weight_bytes)?;
        for (side, ends) in [("inputs", inputs), ("outputs", outputs)] {
            fields.set_item(side, value_infos(py, ends.iter().map(|(name, value_type)| (name, value_type)))?)?;
        }
    }
    for (side, ports) in signature.iter().flat_map(|it| [("inputs", it.inputs()), ("outputs", it.outputs())]) {
        fields.set_item(side, self::ports(py, ports)?)?;
    }
    imported!(py, "corten._records", "ModelInfo")?.call((), Some(&fields))
}

pub fn weights<'py>(py: Python<'py>, model: &Model) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let record = |weight: crate::model::Weight| {
        let dtype = weight.element.map(|element| arrays::dtype(py, element)).transpose()?;
        let fields = (
            weight.name,
            PyTuple::new(py, weight.shape)?,
            dtype,
            weight.count,
            weight.bytes,
            weight.external,
            weight.sparse,
        );
        imported!(py, "corten._records", "Weight")?.call1(fields)
    };
    detach(py, || model.weights())?.into_iter().map(record).collect()
}

fn timing<'py>(
    py: Python<'py>,
    node: &Node,
    duration: f64,
    shapes: &[Vec<i64>],
    run: Option<usize>,
    calls: usize,
) -> Record<'py> {
    let shapes = PyList::new(py, shapes.iter().map(|shape| PyTuple::new(py, shape)).collect::<PyResult<Vec<_>>>()?)?;
    imported!(py, "corten._profile", "NodeTiming")?.call1((
        &node.name,
        &node.op_type,
        duration,
        shapes,
        &node.provider,
        run,
        calls,
        PyTuple::new(py, &node.fused)?,
    ))
}

pub fn profiling_results<'py>(py: Python<'py>, profiler: &Profiler) -> PyResult<Vec<Bound<'py, PyAny>>> {
    profiler
        .executions()?
        .iter()
        .map(|it| timing(py, &it.node, it.duration, &it.output_shapes, Some(it.run), 1))
        .collect()
}

pub fn profiling_summary<'py>(py: Python<'py>, profiler: &Profiler) -> Record<'py> {
    let (runs, totals) = profiler.totals();
    let nodes = totals.iter().map(|it| timing(py, &it.node, it.duration, &it.output_shapes, None, it.count));
    imported!(py, "corten._profile", "ProfileSummary")?.call1((runs, nodes.collect::<PyResult<Vec<_>>>()?))
}
