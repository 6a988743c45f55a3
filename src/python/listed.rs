//! The hot calls of `corten.compat` and `corten.Runner`, which return lists. A Python frame around `Session.run`
//! would cost a tenth of a small run.

use std::sync::Mutex;

use pyo3::{
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};
use smallvec::SmallVec;

use super::{
    arrays,
    inputs::{self, Copying, Feeder},
    interpreter::enter,
    run::{Limits, Loans, run_blocking},
    run_options::PyRunOptions,
    session::PySession,
};
use crate::{Call, error::fail, process::lock, words::quoted};

#[inline]
fn run_to_list<'py>(
    py: Python<'py>,
    session: &PySession,
    mut call: Call,
    feeder: Feeder,
    limits: &Limits,
) -> PyResult<Bound<'py, PyList>> {
    call.seal()?;
    let loans = Loans::of(feeder);
    run_blocking(py, &mut call, limits)??;
    let mut outputs = SmallVec::<_, 4>::new();
    session.plan.each_output(py, &mut call, session.core.signature(), &loans, |_, output| {
        outputs.push(output);
        Ok(())
    })?;
    PyList::new(py, outputs)
}

fn not_loaded() -> PyErr {
    pyo3::exceptions::PyAttributeError::new_err("no model has been loaded")
}

/// The base of `compat.InferenceSession`.
#[pyclass(frozen, subclass, module = "corten._corten")]
#[derive(Default)]
pub struct CompatSession(Mutex<Option<Py<PySession>>>);

impl CompatSession {
    #[inline]
    fn try_run<'py>(
        &self,
        names: &Bound<'py, PyAny>,
        feed: &Bound<'py, PyAny>,
        options: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let session = self._session(py)?;
        let (session, signature) = (session.get(), session.get().core.signature());
        let options = options.map(|options| options.getattr(crate::python::interned!(py, "_native"))).transpose()?;
        let limits = Limits::new(options.as_ref().map(|options| options.cast::<PyRunOptions>()).transpose()?, None)?;
        let (mut call, mut feeder) = (session.core.call()?, Feeder::new(Copying::IfNeeded));
        feeder.as_given = true;
        call.leave_unchecked();
        limits.apply(&mut call);
        if names.is_truthy()? {
            let selection = session.plan.selection(signature, names)?;
            if selection.len() != names.len()? || names.is_instance_of::<pyo3::types::PyString>() {
                fail!(Input, "the outputs must be a list that names none twice");
            }
            call.select(&selection)?;
        }
        inputs::feed(&mut call, signature, &session.plan, feed.cast::<pyo3::types::PyMapping>()?, &mut feeder)?;
        run_to_list(py, session, call, feeder, &limits)
    }
}

#[pymethods]
impl CompatSession {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[getter]
    fn _session<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PySession>> {
        lock(&self.0).as_ref().map(|session| session.bind(py).clone()).ok_or_else(not_loaded)
    }

    fn _use(&self, session: Py<PySession>) {
        let _dropped_after_unlocking = lock(&self.0).replace(session);
    }

    /// Compute the outputs that are named, or with `None` all of them, and return them as a list.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        this: &Bound<'py, Self>,
        output_names: &Bound<'py, PyAny>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        enter(py, || match this.get().try_run(output_names, input_feed, run_options) {
            Ok(outputs) => Ok(outputs.into_any()),
            Err(error) => this.call_method1("_recover", (error.into_value(py), output_names, input_feed, run_options)),
        })
    }
}

/// The base of `Runner`.
#[pyclass(frozen, subclass, module = "corten._corten")]
#[derive(Default)]
pub struct SortedCaller {
    /// The session, and the places of its inputs in order of their names.
    loaded: std::sync::OnceLock<(Py<PySession>, Vec<usize>)>,
}

#[pymethods]
impl SortedCaller {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    /// The session that runs the model.
    #[getter]
    fn session<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PySession>> {
        self.loaded.get().map(|(session, _)| session.bind(py).clone()).ok_or_else(not_loaded)
    }

    fn _use(&self, session: Py<PySession>) -> PyResult<()> {
        let inputs = session.get().core.signature().inputs();
        let mut order: Vec<_> = (0..inputs.len()).collect();
        order.sort_by_key(|&index| &inputs[index].name);
        if self.loaded.set((session, order)).is_err() {
            fail!(Config, "a Runner loads one model");
        }
        Ok(())
    }

    fn __call__<'py>(&self, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let py = x.py();
        enter(py, || {
            let (session, order) =
                self.loaded.get().map(|(session, order)| (session.get(), order)).ok_or_else(not_loaded)?;
            let values: SmallVec<_, 4> = match x.cast::<PyList>() {
                Ok(list) => list.iter().collect(),
                Err(_) if arrays::as_plain(x).is_none() && x.cast::<pyo3::types::PySequence>().is_ok() => {
                    x.try_iter()?.collect::<PyResult<_>>()?
                }
                Err(_) => [x.clone()].into(),
            };
            let ports = session.core.signature().inputs();
            if values.len() != order.len() {
                let names = quoted(order.iter().map(|&index| &*ports[index].name));
                fail!(Input, "the model takes {} inputs, in the order {names}; got {}", order.len(), values.len());
            }
            let (mut call, mut feeder) = (session.core.call()?, Feeder::new(Copying::IfNeeded));
            order
                .iter()
                .zip(&values)
                .try_for_each(|(&index, value)| feeder.feed(&mut call, index, &ports[index], value))?;
            run_to_list(py, session, call, feeder, &Limits::default())
        })
    }
}
