use std::{collections::BTreeMap, sync::Mutex};

use pyo3::{
    prelude::*,
    types::{IntoPyDict, PyDict, PyList, PyString},
};

use super::{
    arrays, engine,
    inputs::{Copying, Feeder},
    interpreter::enter,
    options::read,
    run::{Arguments, Awaitable, Limits, Targets},
    run_options::PyRunOptions,
    session::{PySession, copying},
};
use crate::{engine::Device, error::fail, process::lock, value::ValueType};

/// Inputs and outputs that stay bound from run to run, on the host or on devices.
#[pyclass(frozen, name = "IoBinding", module = "corten")]
pub struct PyBinding {
    session: Py<PySession>,
    inputs: Py<PyDict>,
    /// The bound outputs and their targets, as `run` takes them.
    names: Py<PyList>,
    out: Py<PyDict>,
    /// By their place in the signature, the outputs that are bound, each with the device to leave it on.
    places: Mutex<BTreeMap<usize, Option<&'static Device>>>,
}

impl PyBinding {
    pub fn new(session: &Bound<'_, PySession>) -> Self {
        let py = session.py();
        let (inputs, names, out) = (PyDict::new(py).unbind(), PyList::empty(py).unbind(), PyDict::new(py).unbind());
        Self { session: session.clone().unbind(), inputs, names, out, places: Mutex::default() }
    }

    fn bind(
        &self,
        py: Python<'_>,
        index: usize,
        target: Option<&Bound<'_, PyAny>>,
        device: Option<&'static Device>,
    ) -> PyResult<()> {
        let signature = self.session.get().core.signature();
        let (name, out) = (PyString::intern(py, &signature.outputs()[index].name), self.out.bind(py));
        if let Some(target) = target {
            Targets::check(signature, Some([(&name, target)].into_py_dict(py)?.as_any()), &mut Vec::new())?;
            out.set_item(&name, target)?;
        } else if out.contains(&name)? {
            out.del_item(&name)?;
        }
        let is_new = lock(&self.places).insert(index, device).is_none();
        if is_new { self.names.bind(py).append(name) } else { Ok(()) }
    }

    fn output_index(&self, name: &Bound<'_, PyAny>) -> PyResult<usize> {
        Ok(self.session.get().core.signature().output_index(&read::<String>("name", name)?)?)
    }

    #[inline]
    fn with_arguments<'py, T>(
        &self,
        py: Python<'py>,
        copying: Copying,
        run: impl FnOnce(Arguments<'_, 'py>) -> T,
    ) -> T {
        let (names, out, inputs) = (self.names.bind(py), self.out.bind(py), self.inputs.bind(py));
        if names.is_empty() {
            return run(Arguments::new(inputs, None, copying));
        }
        let places: Vec<_> =
            lock(&self.places).iter().filter_map(|(&index, device)| Some((index, (*device)?))).collect();
        let out = (!out.is_empty()).then_some(out.as_any());
        run(Arguments { out, places: &places, ..Arguments::new(inputs, Some(names), copying) })
    }
}

#[pymethods]
impl PyBinding {
    /// Bind anything that `Session.run` takes for an input. Each run reads it afresh; a `Tensor` stays on its device.
    fn bind_input(&self, name: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, session) = (name.py(), self.session.get());
        let (signature, keys) = (session.core.signature(), &session.plan.input_keys);
        let index = match keys.iter().take(8).position(|key| key.is(name)) {
            Some(index) => index,
            None => signature.input_index(&read::<String>("name", name)?)?,
        };
        let port = &signature.feeds()[index];
        let fits = match (arrays::as_plain(value), port.value_type.element()) {
            (Some(array), Some(element)) if element.is_plain() => {
                arrays::holds(array, element)?
                    && port.value_type.allows_shape(numpy::PyUntypedArrayMethods::shape(array))
            }
            _ => false,
        };
        if !fits {
            enter(py, || Feeder::new(Copying::IfNeeded).feed(&mut session.core.call()?, index, port, value))?;
        }
        self.inputs.bind(py).set_item(&keys[index], value)
    }

    /// Ask for an output. Each run fills `target`, an array or a `Tensor`, in place; without one it makes a new array.
    #[pyo3(signature = (name, target = None))]
    fn bind_output(&self, name: &Bound<'_, PyAny>, target: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        enter(name.py(), || self.bind(name.py(), self.output_index(name)?, target, None))
    }

    /// Ask for an output as a new `Tensor` on `device`, which is the session's allocator's by default.
    #[pyo3(signature = (name, device = None))]
    fn bind_output_to_device(&self, name: &Bound<'_, PyAny>, device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (py, core) = (name.py(), &self.session.get().core);
        enter(py, || {
            let index = self.output_index(name)?;
            let device =
                device.map_or(Ok(core.allocator()), |device| engine::device(py, &read::<String>("device", device)?))?;
            let port = &core.signature().outputs()[index];
            if device.is_some() && !matches!(port.value_type, ValueType::Tensor { element, .. } if element.is_plain()) {
                fail!(Input, "output {:?} is {}, which only the host can hold", port.name, port.value_type);
            }
            self.bind(py, index, None, device)
        })
    }

    fn clear_inputs(&self, py: Python<'_>) {
        self.inputs.bind(py).clear();
    }

    /// Forget the bound outputs. With none bound, a run gives them all, on the host.
    fn clear_outputs(&self, py: Python<'_>) -> PyResult<()> {
        lock(&self.places).clear();
        self.names.bind(py).del_slice(0, usize::MAX).map(|()| self.out.bind(py).clear())
    }

    /// Return once the devices are done with what is bound. Every run waits for them itself, before and after, so
    /// this only checks that the session is open.
    fn synchronize(&self) -> PyResult<()> {
        Ok(self.session.get().core.model().map(drop)?)
    }

    /// Run the model on what is bound, and return a dict of the bound outputs. Earlier results stay as they were.
    #[pyo3(signature = (*, options = None, timeout = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        options: Option<&Bound<'py, PyRunOptions>>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let limits = Limits::new(options, timeout)?;
        enter(py, || {
            self.with_arguments(py, Copying::IfNeeded, |arguments| {
                self.session.get().run_blocking(py, arguments, &limits)
            })
        })
    }

    /// Like `run`, as a coroutine. The inputs are copied at the call, unless `copy=False`.
    #[pyo3(signature = (*, options = None, timeout = None, copy = None))]
    fn run_async(
        &self,
        py: Python<'_>,
        options: Option<&Bound<'_, PyRunOptions>>,
        timeout: Option<f64>,
        copy: Option<bool>,
    ) -> PyResult<Awaitable> {
        let (limits, copying) = (Limits::new(options, timeout)?, copying(copy, Copying::Always));
        enter(py, || {
            self.with_arguments(py, copying, |arguments| PySession::awaitable(self.session.bind(py), arguments, limits))
        })
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let names = if self.names.bind(py).is_empty() { "all".into() } else { self.names.bind(py).to_string() };
        format!("<corten.IoBinding {} -> {names}>", self.inputs.bind(py).keys())
    }
}
