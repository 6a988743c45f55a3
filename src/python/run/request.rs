//! From the arguments of `run` to a sealed call, and from the finished call to a dict.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use pyo3::{
    prelude::*,
    types::{PyDict, PyList, PyString},
};
use smallvec::SmallVec;

use super::targets::Targets;
use crate::{
    Call, Result, RunOptions,
    error::fail,
    python::{
        errors::a_type,
        inputs::{self, Copying, Feeder},
        outputs::Prepared,
        run_options::PyRunOptions,
    },
    run::{Control, Reason},
    session::Signature,
};

pub struct Arguments<'a, 'py> {
    pub inputs: &'a Bound<'py, PyAny>,
    pub outputs: Option<&'a Bound<'py, PyAny>>,
    pub out: Option<&'a Bound<'py, PyAny>>,
    pub copying: Copying,
}

/// What may stop a run.
#[derive(Default)]
pub struct Limits {
    options: Option<RunOptions>,
    timeout: Option<Duration>,
}

impl Limits {
    #[inline]
    pub fn new(options: Option<&Bound<'_, PyRunOptions>>, timeout: Option<f64>) -> Result<Self> {
        if timeout.is_some_and(f64::is_nan) {
            fail!(Config, "timeout must be a number of seconds, got nan");
        }
        // A budget that is already spent is a timeout, and an endless one is none.
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        Ok(Self { options: options.map(|options| options.get().0.clone()), timeout })
    }

    /// When a run that starts now must end.
    pub fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.timeout?)
    }

    pub fn control(&self, deadline: Option<Instant>) -> Result<Control> {
        Control::new(self.options.as_ref(), deadline)
    }

    /// Runs an instant call, which is over before a timer could fire.
    #[inline]
    pub fn run_now(&self, call: &mut Call) -> Result<()> {
        match &self.options {
            _ if self.timeout == Some(Duration::ZERO) => Err(Reason::Timeout.error()),
            Some(_) => call.run(Some(&self.control(None)?)),
            None => call.run(None),
        }
    }
}

/// What stays the same about a session's runs.
pub struct Plan {
    input_keys: Vec<Py<PyString>>,
    outputs: Vec<Prepared>,
}

/// The caller's memory that a call uses. It must outlive the engine's use of the call.
pub struct Loans {
    lent: Vec<Py<PyAny>>,
    pub targets: Targets,
}

impl Loans {
    pub fn is_empty(&self) -> bool {
        self.lent.is_empty() && self.targets.is_empty()
    }
}

impl Plan {
    pub fn new(py: Python<'_>, signature: &Signature) -> PyResult<Self> {
        Ok(Self {
            input_keys: signature.feeds().iter().map(|port| PyString::intern(py, &port.name).unbind()).collect(),
            outputs: signature.outputs().iter().map(|port| Prepared::new(py, port)).collect::<PyResult<_>>()?,
        })
    }

    /// Checks the arguments, and feeds and seals `call`.
    #[inline]
    pub fn prepare(&self, call: &mut Call, signature: &Signature, arguments: Arguments) -> PyResult<Loans> {
        let mut feeder = Feeder::new(arguments.copying);
        let targets = Targets::check(signature, arguments.out, &mut feeder.written)?;
        inputs::feed(call, signature, &self.input_keys, arguments.inputs, &mut feeder)?;
        if let Some(names) = arguments.outputs {
            call.select(&self.selection(signature, names)?)?;
        }
        call.seal()?;
        targets.bind(arguments.inputs.py(), call)?;
        Ok(Loans { lent: feeder.lent, targets })
    }

    fn selection(&self, signature: &Signature, names: &Bound<'_, PyAny>) -> PyResult<SmallVec<[usize; 8]>> {
        let index = |name: &Bound<'_, PyAny>| -> PyResult<usize> {
            // A name written in the caller's source is the very string that we interned.
            match (self.outputs.iter().take(8).position(|output| output.key.is(name)), name.cast::<PyString>()) {
                (Some(index), _) => Ok(index),
                (None, Ok(name)) => Ok(signature.output_index(&name.to_string_lossy())?),
                (None, Err(_)) => fail!(Input, "output names must be str, got {}", a_type(name)),
            }
        };
        let mut selection: SmallVec<[usize; 8]> = if let Ok(list) = names.cast::<PyList>() {
            list.iter().map(|name| index(&name)).collect::<PyResult<_>>()?
        } else if names.is_instance_of::<PyString>() {
            smallvec::smallvec![index(names)?]
        } else if let (false, Ok(items)) = (names.is_instance_of::<PyDict>(), names.try_iter()) {
            items.map(|name| index(&name?)).collect::<PyResult<_>>()?
        } else {
            fail!(Input, "outputs must be a list of names, got {}; the order is run(inputs, outputs)", a_type(names));
        };
        if !selection.is_sorted_by(|a, b| a < b) {
            let mut seen = HashSet::new();
            selection.retain(|index| seen.insert(*index));
        }
        Ok(selection)
    }

    /// The outputs of a call that has run.
    #[inline]
    pub fn finish<'py>(
        &self,
        py: Python<'py>,
        call: &mut Call,
        signature: &Signature,
        targets: &Targets,
    ) -> PyResult<Bound<'py, PyDict>> {
        let results = PyDict::new(py);
        for position in 0..call.selection().len() {
            let index = call.selection()[position];
            let (output, port) = (&self.outputs[index], &signature.outputs()[index]);
            let value = targets.deliver(py, index, port, || output.read(py, call, position, port))?;
            results.set_item(&output.key, value)?;
        }
        Ok(results)
    }
}
