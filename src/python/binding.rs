use std::sync::{Arc, Mutex};

use pyo3::{
    prelude::*,
    types::{PyDict, PyList},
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

/// The bound outputs. A run takes them as they are, so binding again makes new ones.
#[derive(Default)]
struct Outputs {
    /// Places in the signature, in the order of binding, each with its target.
    bound: Vec<(usize, Option<Arc<Py<PyAny>>>)>,
    /// The same, as `run` takes them.
    names: Option<Py<PyAny>>,
    out: Option<Py<PyAny>>,
    places: Vec<(usize, &'static Device)>,
}

/// Inputs and outputs that stay bound from run to run, on the host or on devices.
#[pyclass(frozen, name = "IoBinding", module = "corten")]
pub struct PyBinding {
    session: Py<PySession>,
    inputs: Py<PyDict>,
    outputs: Mutex<Arc<Outputs>>,
}

impl PyBinding {
    pub fn new(session: &Bound<'_, PySession>) -> Self {
        Self {
            session: session.clone().unbind(),
            inputs: PyDict::new(session.py()).unbind(),
            outputs: Mutex::default(),
        }
    }

    fn bind(
        &self,
        py: Python<'_>,
        index: usize,
        target: Option<&Bound<'_, PyAny>>,
        device: Option<&'static Device>,
    ) -> PyResult<()> {
        let (old, ports) = (lock(&self.outputs).clone(), self.session.get().core.signature().outputs());
        let (mut bound, mut places) = (old.bound.clone(), old.places.clone());
        let entry = (index, target.map(|target| Arc::new(target.clone().unbind())));
        match bound.iter_mut().find(|(bound, _)| *bound == index) {
            Some(earlier) => *earlier = entry,
            None => bound.push(entry),
        }
        places.retain(|(placed, _)| *placed != index);
        places.extend(device.map(|device| (index, device)));

        let (names, out) = (PyList::empty(py), PyDict::new(py));
        for (index, target) in &bound {
            let name = pyo3::types::PyString::intern(py, &ports[*index].name);
            target.iter().try_for_each(|target| out.set_item(&name, &**target))?;
            names.append(name)?;
        }
        Targets::check(self.session.get().core.signature(), Some(&out), &mut Vec::new())?;
        let out = (!out.is_empty()).then(|| out.into_any().unbind());
        *lock(&self.outputs) = Arc::new(Outputs { bound, names: Some(names.into_any().unbind()), out, places });
        Ok(())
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
        let outputs = lock(&self.outputs).clone();
        let (names, out) =
            (outputs.names.as_ref().map(|names| names.bind(py)), outputs.out.as_ref().map(|out| out.bind(py)));
        run(Arguments { out, places: &outputs.places, ..Arguments::new(self.inputs.bind(py), names, copying) })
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
            enter(py, || Feeder::new(Copying::IfNeeded).feed(&mut session.call(py)?, index, port, value))?;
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
    fn clear_outputs(&self) {
        let _dropped_after_unlocking = std::mem::take(&mut *lock(&self.outputs));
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
        let outputs = lock(&self.outputs).clone();
        let names = outputs.names.as_ref().map_or_else(|| "all".into(), |names| names.bind(py).to_string());
        format!("<corten.IoBinding {} -> {names}>", self.inputs.bind(py).keys())
    }
}
