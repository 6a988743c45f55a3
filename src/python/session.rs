use std::{path::PathBuf, sync::Arc};

use pyo3::{
    prelude::*,
    types::{PyDict, PyList, PyTuple, PyType},
};

use super::{
    binding::PyBinding,
    engine, imported,
    inputs::Copying,
    inspection,
    interpreter::{detach, enter},
    options::{dict, read, session_keywords, session_options},
    records,
    run::{Arguments, Awaitable, Limits, Loans, Plan, Via, run_blocking},
    run_options::PyRunOptions,
    source,
    tensor::PyAllocator,
};
use crate::{Call, Result, Session, Source, batch::Step, error::fail, model::Model, session::Port};

/// A loaded model. Share it among threads, pickle it, or inherit it through a fork.
///
/// `source` is a path, a URL, a buffer or a binary file. The options are those of `SessionBuilder`, without `with_`.
#[pyclass(frozen, weakref, name = "Session", module = "corten")]
pub struct PySession {
    pub core: Arc<Session>,
    pub plan: Plan,
    path: Option<PathBuf>,
}

impl PySession {
    pub fn load(
        py: Python<'_>,
        options: Option<&Bound<'_, PyDict>>,
        open: impl FnOnce() -> Result<Model> + Send,
    ) -> PyResult<Self> {
        let options = session_options(options)?;
        engine::prepare(py, &options.providers)?;
        engine::device(py, &options.allocator)?;
        let core = Arc::new(detach(py, || Session::of(open()?, options))?);
        Ok(Self { plan: Plan::new(py, core.signature())?, path: core.model()?.path().map(Into::into), core })
    }

    #[inline]
    pub fn prepare(&self, arguments: Arguments, limits: &Limits) -> PyResult<(Call, Loans)> {
        let mut call = self.core.call()?;
        limits.apply(&mut call);
        let loans = self.plan.prepare(&mut call, self.core.signature(), arguments)?;
        Ok((call, loans))
    }

    #[inline]
    pub fn run_blocking<'py>(
        &self,
        py: Python<'py>,
        arguments: Arguments,
        limits: &Limits,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (mut call, loans) = self.prepare(arguments, limits)?;
        let ran = run_blocking(py, &mut call, limits)?;
        self.finish(py, ran.map(|()| &mut call), &loans)
    }

    #[inline]
    pub fn awaitable(this: &Bound<'_, Self>, arguments: Arguments, limits: Limits) -> PyResult<Awaitable> {
        let (call, loans) = this.get().prepare(arguments, &limits)?;
        Ok(Awaitable::new(this.clone().unbind(), call, loans, limits, Via::Session))
    }

    #[inline]
    pub fn finish<'py>(&self, py: Python<'py>, ran: Result<&mut Call>, loans: &Loans) -> PyResult<Bound<'py, PyDict>> {
        let (signature, results) = (self.core.signature(), PyDict::new(py));
        let call = ran.map_err(|error| loans.targets.explain(signature, error))?;
        self.plan.each_output(py, call, signature, loans, |name, value| results.set_item(name, value))?;
        Ok(results)
    }

    /// The same for a call that was handed over, which may be a stream's.
    #[inline]
    pub fn finish_step<'py>(
        &self,
        py: Python<'py>,
        outcome: Result<Call>,
        loans: &Loans,
        turn: Option<Step>,
    ) -> PyResult<Bound<'py, PyDict>> {
        match outcome.and_then(|call| turn.map_or(Ok(()), |turn| turn.commit(&call)).map(|()| call)) {
            Ok(mut call) => self.finish(py, Ok(&mut call), loans),
            Err(error) => self.finish(py, Err(error), loans),
        }
    }
}

/// `copy` as numpy means it, with what `None` means for this kind of run.
#[inline]
pub fn copying(copy: Option<bool>, default: Copying) -> Copying {
    copy.map_or(default, |copy| if copy { Copying::Always } else { Copying::Never })
}

fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(|port| &*port.name).collect()
}

#[pymethods]
impl PySession {
    #[new]
    #[pyo3(signature = (source, **options))]
    fn new(source: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let py = source.py();
        enter(py, || {
            // Before a download, which a misspelled option would waste.
            session_options(options)?;
            let source = source::any(source)?;
            Self::load(py, options, || Model::open(source))
        })
    }

    /// Start a `SessionBuilder` with the default options.
    #[staticmethod]
    fn builder(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        enter(py, || imported!(py, "corten._builder", "SessionBuilder")?.call0())
    }

    #[staticmethod]
    fn _commit(resolved: &Bound<'_, PyAny>, directly: bool, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let source = source::resolved(resolved, directly)?;
        enter(resolved.py(), || Self::load(resolved.py(), options, || Model::open(source)))
    }

    /// Run the model, and return a dict of outputs by name.
    ///
    /// `inputs` is a mapping, a list or tuple with one array for each input, or one array. `outputs` names those
    /// wanted; all by default. `out` maps output names to arrays to fill in place. `timeout` is in seconds.
    /// `copy=False` borrows every input or raises, and `copy=True` copies them all.
    #[pyo3(signature = (inputs, outputs = None, *, options = None, out = None, timeout = None, copy = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        outputs: Option<&Bound<'py, PyAny>>,
        options: Option<&Bound<'py, PyRunOptions>>,
        out: Option<&Bound<'py, PyAny>>,
        timeout: Option<f64>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = inputs.py();
        let arguments = Arguments { out, ..Arguments::new(inputs, outputs, copying(copy, Copying::IfNeeded)) };
        enter(py, || self.run_blocking(py, arguments, &Limits::new(options, timeout)?))
    }

    /// Like `run`, as a coroutine that never stalls the event loop.
    ///
    /// The inputs are checked and copied at the call, unless `copy=False`. The run starts when it is first awaited,
    /// and cancelling the await stops it.
    #[pyo3(signature = (inputs, outputs = None, *, options = None, out = None, timeout = None, copy = None))]
    fn run_async<'py>(
        this: &Bound<'py, Self>,
        inputs: &Bound<'py, PyAny>,
        outputs: Option<&Bound<'py, PyAny>>,
        options: Option<&Bound<'py, PyRunOptions>>,
        out: Option<&Bound<'py, PyAny>>,
        timeout: Option<f64>,
        copy: Option<bool>,
    ) -> PyResult<Awaitable> {
        let arguments = Arguments { out, ..Arguments::new(inputs, outputs, copying(copy, Copying::Always)) };
        enter(this.py(), || Self::awaitable(this, arguments, Limits::new(options, timeout)?))
    }

    /// Start an `IoBinding`, with nothing bound.
    fn create_binding(this: &Bound<'_, Self>) -> PyResult<PyBinding> {
        Ok(this.get().core.model().map(|_| PyBinding::new(this))?)
    }

    /// Makes tensors on the device that the `allocator` option names.
    #[getter]
    fn allocator(&self) -> PyAllocator {
        PyAllocator(self.core.allocator())
    }

    /// Count the model's nodes, operators and weights.
    fn model_info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        enter(py, || records::model_info(py, &*self.core.model()?, Some(self.core.signature())))
    }

    /// List the initializers and the `Constant` tensors, in subgraphs and functions too.
    fn weights<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        enter(py, || records::weights(py, &*self.core.model()?))
    }

    /// Give the peak of live intermediate tensors for inputs of these shapes, or `None` if some sizes stay unknown.
    #[pyo3(signature = (shapes = None))]
    fn estimated_memory_bytes(&self, py: Python<'_>, shapes: Option<&Bound<'_, PyAny>>) -> PyResult<Option<u128>> {
        enter(py, || {
            inspection::shapes(shapes).and_then(|shapes| Ok(detach(py, || self.core.estimated_memory(&shapes))?))
        })
    }

    /// Give the graph in Graphviz's DOT language, with shapes on its edges and, if profiled, nodes coloured by time.
    #[pyo3(signature = (shapes = None))]
    fn export_dot(&self, py: Python<'_>, shapes: Option<&Bound<'_, PyAny>>) -> PyResult<String> {
        enter(py, || inspection::shapes(shapes).and_then(|shapes| Ok(detach(py, || self.core.to_dot(&shapes))?)))
    }

    /// List the latest 100,000 executions of nodes, or give `None` if profiling is off.
    fn profiling_results<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        enter(py, || self.core.profiler().map(|profiler| records::profiling_results(py, profiler)).transpose())
    }

    /// Total the time of all runs so far by node and by operator, or give `None` if profiling is off.
    fn profiling_summary<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        enter(py, || self.core.profiler().map(|profiler| records::profiling_summary(py, profiler)).transpose())
    }

    /// Stop profiling, and return the path of a trace that Perfetto opens.
    fn end_profiling<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Some(profiler) = self.core.profiler() else { fail!(Config, "profiling is off; load with profiling=True") };
        enter(py, || super::path(py, &detach(py, || profiler.end())?))
    }

    /// The inputs, in the model's order.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        enter(py, || self.plan.input_records(py, self.core.signature()))
    }

    /// The outputs, in the model's order.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        enter(py, || self.plan.output_records(py, self.core.signature()))
    }

    /// Weights that a run may replace, by naming them among its inputs.
    #[getter]
    fn overridable_initializers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        enter(py, || records::ports(py, self.core.signature().overridable_initializers()))
    }

    /// The names of `inputs`.
    #[getter]
    fn input_names(&self) -> Vec<&str> {
        names(self.core.signature().inputs())
    }

    /// The names of `outputs`.
    #[getter]
    fn output_names(&self) -> Vec<&str> {
        names(self.core.signature().outputs())
    }

    /// The providers in use, in order of preference.
    #[getter]
    fn providers(&self) -> &[String] {
        self.core.providers()
    }

    /// What the model says of itself.
    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let about = self.core.metadata();
        let custom = dict(py, &about.custom)?;
        let descriptions = (&about.description, &about.graph_description);
        let fields =
            (&about.name, descriptions.0, descriptions.1, &about.producer, &about.domain, about.version, custom);
        enter(py, || imported!(py, "corten._records", "Metadata")?.call1(fields))
    }

    /// Every option as a keyword of `Session`, with the defaults filled in. Changing the dict changes nothing.
    #[getter]
    fn config<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        enter(py, || session_keywords(py, &self.core.options_in_use()))
    }

    /// The absolute path of the model's file, or `None` for one loaded from memory.
    #[getter]
    fn model_path(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        enter(py, || self.path.as_ref().map(|path| Ok(super::path(py, path)?.unbind())).transpose())
    }

    /// Tell the providers to favour speed (`"default"`) or low power (`"efficient"`). The CPU provider ignores it.
    fn set_workload_type(&self, workload_type: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, workload) = (workload_type.py(), read("workload_type", workload_type)?);
        enter(py, || Ok(detach(py, || self.core.set_workload_type(workload))?))
    }

    /// Free the model. Runs that have started finish; waiting and later ones raise `Closed`. Outputs stay valid.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        enter(py, || {
            detach(py, || self.core.close());
            Ok(())
        })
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
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }

    fn __repr__(&self) -> String {
        let list = |ports: &[Port]| crate::words::quoted(names(ports));
        let path = self.path.as_ref().map(|path| format!(" {path:?}")).unwrap_or_default();
        let (signature, closed) = (self.core.signature(), if self.closed() { ", closed" } else { "" });
        format!("<corten.Session{path}: ({}) -> ({}){closed}>", list(signature.inputs()), list(signature.outputs()))
    }

    /// A pickle holds the model itself if that is in memory, and otherwise its path and a hash of its files.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let (py, core) = (this.py(), &this.get().core);
        enter(py, || {
            let model = core.model()?;
            let digest = detach(py, || model.digest())?;
            let content = detach(py, || model.bytes())?.map(|bytes| super::source::copied(py, &bytes)).transpose()?;
            let options = session_keywords(py, &core.options().for_a_copy())?;
            let state = (model.path().map(|path| path.as_os_str()), content, digest, options);
            Ok((this.get_type().getattr("_restore")?, state.into_pyobject(py)?))
        })
    }

    #[classmethod]
    fn _restore(
        class: &Bound<'_, PyType>,
        path: Option<PathBuf>,
        content: Option<&Bound<'_, PyAny>>,
        digest: u128,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let content = content.map(|content| source::resolved(content, false)).transpose()?;
        let open = || {
            Ok(Model::open(content.unwrap_or_else(|| Source::File(path.clone().unwrap_or_default())))?.read_from(path))
        };
        enter(class.py(), || {
            let session = Self::load(class.py(), Some(options), open)?;
            let model = session.core.model()?;
            if detach(class.py(), || model.digest())? != digest {
                fail!(Model, "{} has changed since the session was pickled", model.name());
            }
            Ok(session)
        })
    }
}
