use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::{
    batch::Stream,
    python::{
        inputs::Copying,
        interpreter::enter,
        outputs,
        run::{Arguments, Awaitable, Limits, Pending, Via},
        session::PySession,
    },
};

/// One caller's recurrent state. Its steps run in order, and a failed or cancelled one leaves the state as it was.
#[pyclass(frozen, name = "Stream", module = "corten")]
pub struct PyStream {
    pub core: Stream,
    pub session: Py<PySession>,
}

impl PyStream {
    fn arguments<'a, 'py>(
        &'a self,
        inputs: &'a Bound<'py, PyAny>,
        outputs: Option<&'a Bound<'py, PyAny>>,
    ) -> Arguments<'a, 'py> {
        Arguments { stream: Some(&self.core), ..Arguments::new(inputs, outputs, Copying::Always) }
    }
}

#[pymethods]
impl PyStream {
    /// Run the next step on a mapping of all the inputs but the state, and return its outputs by name.
    #[pyo3(signature = (inputs, outputs = None, *, timeout = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        outputs: Option<&Bound<'py, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, session, limits) = (inputs.py(), self.session.get(), Limits::new(None, timeout)?);
        enter(py, || {
            let (call, loans) = session.prepare(self.arguments(inputs, outputs), &limits)?;
            let control = limits.control(limits.deadline())?;
            let (outcome, turn) =
                Pending::wait_for(py, control, |control, deliver| self.core.submit(call, control, deliver))?;
            session.finish_step(py, outcome, &loans, Some(turn))
        })
    }

    /// Like `run`, as a coroutine. Steps take their turns in the order that they are first awaited.
    #[pyo3(signature = (inputs, outputs = None, *, timeout = None))]
    fn run_async(
        &self,
        inputs: &Bound<'_, PyAny>,
        outputs: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Awaitable> {
        let (py, limits) = (inputs.py(), Limits::new(None, timeout)?);
        enter(py, || {
            let (call, loans) = self.session.get().prepare(self.arguments(inputs, outputs), &limits)?;
            Ok(Awaitable::new(self.session.clone_ref(py), call, loans, limits, Via::Stream(self.core.clone())))
        })
    }

    /// A copy of the state by input name, as `Batcher.stream` takes it. What is still zeros is left out.
    #[getter]
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (state, ports) = (PyDict::new(py), self.session.get().core.signature().feeds());
        for (index, value) in self.core.values() {
            state.set_item(&ports[index].name, outputs::to_array(py, value.copy_to(None)?, &ports[index].name)?)?;
        }
        Ok(state)
    }

    /// Refuse waiting and later steps with `Closed`.
    fn close(&self) {
        self.core.close();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }
}
