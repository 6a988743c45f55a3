use std::path::PathBuf;

use bytes::Bytes;
use pyo3::{
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyBytes, PyDict, PyTuple, PyType},
};

use super::{
    arrays, engine, imported,
    inputs::Copying,
    interpreter::{detach, enter},
    options::{read, session_keywords, session_options},
    run::{Arguments, Awaitable, Limits, Loans, Plan, run_blocking},
    run_options::PyRunOptions,
};
use crate::{Call, Result, Session, Source, error::fail, model::Model, session::Port, value::Dim};

/// A loaded model. Share it among threads, pickle it, or inherit it through a fork.
///
/// `source` is a path, a buffer or a binary file. The options are those of `SessionBuilder`, without `with_`.
#[pyclass(frozen, weakref, name = "Session", module = "corten")]
pub struct PySession {
    core: Session,
    plan: Plan,
    path: Option<PathBuf>,
}

impl PySession {
    fn load(
        py: Python<'_>,
        options: Option<&Bound<'_, PyDict>>,
        open: impl FnOnce() -> Result<Model> + Send,
    ) -> PyResult<Self> {
        let options = session_options(options)?;
        engine::started(py)?;
        let core = detach(py, || Session::of(open()?, options))?;
        Ok(Self { plan: Plan::new(py, core.signature())?, path: core.model()?.path().map(Into::into), core })
    }

    #[inline]
    fn prepare(&self, py: Python<'_>, arguments: Arguments) -> PyResult<(Call, Loans)> {
        let mut call = match self.core.call_if_ready()? {
            Some(call) => call,
            None => detach(py, || self.core.call())?,
        };
        let loans = self.plan.prepare(&mut call, self.core.signature(), arguments)?;
        Ok((call, loans))
    }

    #[inline]
    pub(super) fn finish<'py>(
        &self,
        py: Python<'py>,
        ran: Result<&mut Call>,
        loans: &Loans,
    ) -> PyResult<Bound<'py, PyDict>> {
        let signature = self.core.signature();
        let call = ran.map_err(|error| loans.targets.explain(signature, error))?;
        self.plan.finish(py, call, signature, &loans.targets)
    }
}

/// `copy` as numpy means it, with what `None` means for this kind of run.
#[inline]
fn copying(copy: Option<bool>, default: Copying) -> Copying {
    copy.map_or(default, |copy| if copy { Copying::Always } else { Copying::Never })
}

/// A path or `bytes`, as `corten._source` gives them.
fn source(resolved: &Bound<'_, PyAny>, directly: bool) -> PyResult<Source> {
    let Ok(bytes) = resolved.cast::<PyBytes>() else { return resolved.extract().map(Source::File) };
    let bytes = Bytes::from_owner(PyBackedBytes::from(bytes.clone()));
    Ok(if directly { Source::MemoryDirectly(bytes) } else { Source::Memory(bytes) })
}

fn records<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    use pyo3::IntoPyObjectExt;
    let axis = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        Dim::Unknown => Ok(py.None()),
    };
    let record = |port: &Port| {
        let (element, dims) = port.value_type.leaf().unzip();
        let dtype = element.map(|element| arrays::dtype(py, element)).transpose()?;
        let axes = dims.flatten().map(|dims| dims.iter().map(axis).collect::<PyResult<Vec<_>>>()).transpose()?;
        let shape = axes.map(|axes| PyTuple::new(py, axes)).transpose()?;
        let fields = (&port.name, port.value_type.kind(), dtype, shape, port.value_type.to_string());
        imported!(py, "corten._records", "ValueInfo")?.call1(fields)
    };
    enter(py, || ports.iter().map(record).collect())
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
        enter(py, || Self::_commit(&imported!(py, "corten._source", "resolve")?.call1((source,))?, false, options))
    }

    /// Start a `SessionBuilder` with the default options.
    #[staticmethod]
    fn builder(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        enter(py, || imported!(py, "corten._builder", "SessionBuilder")?.call0())
    }

    #[staticmethod]
    fn _commit(resolved: &Bound<'_, PyAny>, directly: bool, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let source = source(resolved, directly)?;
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
        enter(py, || {
            let (limits, copying) = (Limits::new(options, timeout)?, copying(copy, Copying::IfNeeded));
            let (mut call, loans) = self.prepare(py, Arguments { inputs, outputs, out, copying })?;
            let ran = run_blocking(py, &mut call, &limits)?;
            self.finish(py, ran.map(|()| &mut call), &loans)
        })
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
        let py = this.py();
        enter(py, || {
            let (limits, copying) = (Limits::new(options, timeout)?, copying(copy, Copying::Always));
            let (call, loans) = this.get().prepare(py, Arguments { inputs, outputs, out, copying })?;
            Ok(Awaitable::new(this.clone().unbind(), call, loans, limits))
        })
    }

    /// The inputs, in the model's order.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        records(py, self.core.signature().inputs())
    }

    /// The outputs, in the model's order.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        records(py, self.core.signature().outputs())
    }

    /// Weights that a run may replace, by naming them among its inputs.
    #[getter]
    fn overridable_initializers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        records(py, self.core.signature().overridable_initializers())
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
        let custom = PyDict::from_sequence(&about.custom.as_slice().into_pyobject(py)?)?;
        let descriptions = (&about.description, &about.graph_description);
        let fields =
            (&about.name, descriptions.0, descriptions.1, &about.producer, &about.domain, about.version, custom);
        enter(py, || imported!(py, "corten._records", "Metadata")?.call1(fields))
    }

    /// Every option as a keyword of `Session`, with the defaults filled in. Changing the dict changes nothing.
    #[getter]
    fn config<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        session_keywords(py, &self.core.options_in_use())
    }

    /// The absolute path of the model's file, or `None` for one loaded from memory.
    #[getter]
    fn model_path(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        enter(py, || self.path.as_ref().map(|path| Ok(path.into_pyobject(py)?.unbind())).transpose())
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
            let content = model.bytes().map(|bytes| PyBytes::new(py, bytes));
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
        let content = content.map(|content| source(content, false)).transpose()?;
        let open = || {
            let model =
                Model::open(content.unwrap_or_else(|| Source::File(path.clone().unwrap_or_default())))?.read_from(path);
            if model.digest()? != digest {
                fail!(Model, "{} has changed since the session was pickled", model.name());
            }
            Ok(model)
        };
        enter(class.py(), || Self::load(class.py(), Some(options), open))
    }
}
