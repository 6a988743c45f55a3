//! `Batcher`, with its streams and its `map`.

mod map;
mod stream;

use std::sync::Arc;

use pyo3::{
    prelude::*,
    types::{IntoPyDict, PyDict, PyTuple},
};
pub use stream::PyStream;

use super::{
    imported,
    inputs::{self, Copying},
    interpreter::{detach, enter},
    options::{batch_options, entries},
    run::{Arguments, Awaitable, Limits, Pending, Via, run_blocking},
    session::PySession,
};
use crate::{Batcher, Value, error::fail, session::Signature};

/// Merges the requests of many callers into few runs. Each answer is what `Session.run` would give for it alone.
///
/// `pad` gives a fill value by input, so that requests of different lengths can merge. `axes` gives the batch axis by
/// input or output, where it is not 0. `state` maps outputs to the inputs that they feed in a stream.
#[pyclass(frozen, weakref, name = "Batcher", module = "corten")]
pub struct PyBatcher {
    core: Batcher,
    session: Py<PySession>,
    options: Py<PyDict>,
}

/// A mapping from input names, with each value as a tensor of that input's element.
fn tensors(option: &str, mapping: &Bound<'_, PyAny>, signature: &Signature) -> PyResult<Vec<(String, Value)>> {
    let Some(given) = entries(option, mapping, |_, value| Ok(value.clone().unbind()))? else {
        fail!(Config, "{option} must map input names to values");
    };
    let convert = |(name, value): (String, Py<PyAny>)| {
        let index =
            signature.input_index(&name).map_err(|error| crate::ErrorKind::Config.error(error.about(option)))?;
        Ok((name, inputs::convert(value.bind(mapping.py()), &signature.feeds()[index])?))
    };
    given.into_iter().map(convert).collect()
}

#[pymethods]
impl PyBatcher {
    #[new]
    #[pyo3(
        signature = (session, **options),
        text_signature = "(session, *, max_batch_size=None, max_delay=0.0, max_queue=100000, max_queue_bytes=1073741824, pad=None, trim=None, axes=None, state=None, verify=True)"
    )]
    fn new(session: &Bound<'_, PySession>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let (py, core) = (session.py(), &session.get().core);
        enter(py, || {
            let given = options.map_or_else(|| Ok(PyDict::new(py)), |options| options.copy())?;
            let mut options = batch_options(Some(&given))?;
            if let Some(pad) = given.get_item("pad")?.filter(|pad| !pad.is_none()) {
                options.pad = tensors("pad", &pad, core.signature())?
                    .into_iter()
                    .map(|(name, fill)| (name, Arc::new(fill)))
                    .collect();
            }
            Ok(Self {
                core: detach(py, || Batcher::new(core.clone(), options))?,
                session: session.clone().unbind(),
                options: given.unbind(),
            })
        })
    }

    /// Run one request, from any thread, and return its outputs by name. `timeout` includes time in the queue.
    #[pyo3(signature = (inputs, outputs = None, *, timeout = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        outputs: Option<&Bound<'py, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, session, limits) = (inputs.py(), self.session.get(), Limits::new(None, timeout)?);
        enter(py, || {
            let prepare = |copying| session.prepare(Arguments::new(inputs, outputs, copying), &limits);
            let (mut call, mut loans) = prepare(Copying::IfNeeded)?;
            let request = self.core.describe(&call)?;
            let ran = if self.core.is_instant(&call, &request) {
                self.core.count_direct(&request);
                limits.run_now(&mut call)
            } else if let Some(_direct) = self.core.claim_direct(&request) {
                run_blocking(py, &mut call, &limits)?
            } else {
                // A queued request may be left behind by its caller, so it must own its inputs.
                if !loans.is_empty() {
                    (call, loans) = prepare(Copying::Always)?;
                }
                let (request, control) = (self.core.describe(&call)?, limits.control(limits.deadline())?);
                let (outcome, ()) = Pending::wait_for(py, control, |control, deliver| {
                    self.core.submit(call, request, control, deliver)
                })?;
                return session.finish_step(py, outcome, &loans, None);
            };
            session.finish(py, ran.map(|()| &mut call), &loans)
        })
    }

    /// Like `run`, as a coroutine. The inputs are checked and copied at the call.
    #[pyo3(signature = (inputs, outputs = None, *, timeout = None))]
    fn run_async(
        &self,
        inputs: &Bound<'_, PyAny>,
        outputs: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Awaitable> {
        let (py, limits) = (inputs.py(), Limits::new(None, timeout)?);
        enter(py, || {
            let (call, loans) =
                self.session.get().prepare(Arguments::new(inputs, outputs, Copying::Always), &limits)?;
            let via = Via::Batcher(self.core.clone(), self.core.describe(&call)?);
            Ok(Awaitable::new(self.session.clone_ref(py), call, loans, limits, via))
        })
    }

    /// Run each request of an iterable, and yield the answers in order. It reads ahead by at most 1,024.
    ///
    /// With `return_exceptions`, a request that fails yields its error. `progress` shows a bar.
    #[pyo3(signature = (requests, outputs = None, *, return_exceptions = false, progress = false))]
    fn map<'py>(
        this: &Bound<'py, Self>,
        requests: &Bound<'py, PyAny>,
        outputs: Option<Py<PyAny>>,
        return_exceptions: bool,
        progress: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        enter(py, || {
            this.get().core.check_open()?;
            let answers = Bound::new(py, map::Answers::new(this, requests, outputs, return_exceptions)?)?.into_any();
            if progress {
                imported!(py, "corten._progress", "counted")?.call1((answers, requests))
            } else {
                Ok(answers)
            }
        })
    }

    /// Start a stream, which carries `state` from step to step. `initial` gives first values by input, for zeros.
    #[pyo3(signature = (initial = None))]
    fn stream(&self, py: Python<'_>, initial: Option<&Bound<'_, PyAny>>) -> PyResult<PyStream> {
        enter(py, || {
            let signature = self.core.session().signature();
            let (names, values): (Vec<_>, Vec<_>) =
                initial.map(|given| tensors("initial", given, signature)).transpose()?.into_iter().flatten().unzip();
            Ok(PyStream {
                core: self.core.stream(names.iter().map(String::as_str).zip(values))?,
                session: self.session.clone_ref(py),
            })
        })
    }

    /// Count what has been run, and say why requests were not merged.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let stats = self.core.stats();
        let waste = stats.padding as f64 / stats.elements.max(1) as f64;
        let (waited, ran) = (stats.queue_time.as_secs_f64(), stats.run_time.as_secs_f64());
        let fields = (
            stats.requests,
            stats.batches,
            stats.rows,
            stats.checks,
            waste,
            waited,
            ran,
            stats.merging_off,
            stats.padding_off,
            stats.alone.into_py_dict(py)?,
        );
        enter(py, || imported!(py, "corten._records", "BatcherStats")?.call1(fields))
    }

    /// The session that runs the model.
    #[getter]
    fn session(&self, py: Python<'_>) -> Py<PySession> {
        self.session.clone_ref(py)
    }

    /// Refuse waiting and later requests with `Closed`. Runs that have started finish, and the session stays open.
    fn close(&self) {
        self.core.close();
    }

    /// Whether `close` has been called.
    #[getter]
    fn closed(&self) -> bool {
        self.core.is_closed()
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    /// A copy has the same options, and learns afresh.
    fn __getnewargs_ex__(&self, py: Python<'_>) -> PyResult<((Py<PySession>,), Py<PyDict>)> {
        self.core.check_open()?;
        Ok(((self.session(py),), self.options.bind(py).copy()?.unbind()))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!(
            "<corten.Batcher of {}{}>",
            self.session.bind(py).repr()?,
            if self.closed() { ", closed" } else { "" }
        ))
    }
}
