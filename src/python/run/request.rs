//! From the arguments of `run` to a sealed call, and from the finished call to a dict.

use std::{
    sync::OnceLock,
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
    batch::Stream,
    engine::Device,
    error::fail,
    python::{
        errors::a_type,
        inputs::{self, Copying, Feeder},
        outputs::Prepared,
        records,
        run_options::PyRunOptions,
    },
    run::{Control, Reason},
    session::{Port, Signature},
};

pub struct Arguments<'a, 'py> {
    pub inputs: &'a Bound<'py, PyAny>,
    pub outputs: Option<&'a Bound<'py, PyAny>>,
    pub out: Option<&'a Bound<'py, PyAny>>,
    pub copying: Copying,
    /// The outputs to leave on a device, by their place in the signature.
    pub places: &'a [(usize, &'static Device)],
    pub stream: Option<&'a Stream>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    #[inline]
    pub fn new(inputs: &'a Bound<'py, PyAny>, outputs: Option<&'a Bound<'py, PyAny>>, copying: Copying) -> Self {
        Self { inputs, outputs, out: None, copying, places: &[], stream: None }
    }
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

    /// Tells a new call what it must know of the options.
    #[inline]
    pub fn apply(&self, call: &mut Call) {
        if self.options.as_ref().is_some_and(|options| !options.settings().adapters.is_empty()) {
            call.expect_adapters();
        }
    }

    /// Fails if the time was up before the run began.
    #[inline]
    pub fn check_time(&self) -> Result<()> {
        if self.timeout == Some(Duration::ZERO) { Err(Reason::Timeout.error()) } else { Ok(()) }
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
        self.check_time()?;
        match &self.options {
            Some(options) if options.affects_a_short_run() => call.run(Some(&self.control(None)?)),
            _ => call.run(None),
        }
    }
}

/// What stays the same about a session's runs.
pub struct Plan {
    pub input_keys: Vec<Py<PyString>>,
    outputs: Vec<Prepared>,
    /// The records of the inputs and of the outputs, once they have been asked for.
    records: [OnceLock<Vec<Py<PyAny>>>; 2],
}

/// The caller's memory that a call uses. It must outlive the engine's use of the call.
#[derive(Default)]
pub struct Loans {
    lent: Vec<Py<PyAny>>,
    pub targets: Targets,
    /// How many of the selected outputs the caller asked for, if a stream has added its own.
    shown: Option<usize>,
}

impl Loans {
    pub fn of(feeder: Feeder) -> Self {
        Self { lent: feeder.lent, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.lent.is_empty() && self.targets.is_empty()
    }
}

impl Plan {
    pub fn new(py: Python<'_>, signature: &Signature) -> PyResult<Self> {
        Ok(Self {
            input_keys: signature.feeds().iter().map(|port| PyString::intern(py, &port.name).unbind()).collect(),
            outputs: signature.outputs().iter().map(|port| Prepared::new(py, port)).collect::<PyResult<_>>()?,
            records: Default::default(),
        })
    }

    pub fn input_records<'py>(&self, py: Python<'py>, signature: &Signature) -> PyResult<Bound<'py, PyList>> {
        listed(py, &self.records[0], signature.inputs())
    }

    pub fn output_records<'py>(&self, py: Python<'py>, signature: &Signature) -> PyResult<Bound<'py, PyList>> {
        listed(py, &self.records[1], signature.outputs())
    }

    /// Checks the arguments, and feeds and seals `call`.
    #[inline]
    pub fn prepare(&self, call: &mut Call, signature: &Signature, arguments: Arguments) -> PyResult<Loans> {
        let mut feeder = Feeder::new(arguments.copying);
        let targets = Targets::check(signature, arguments.out, &mut feeder.written)?;
        let selection = arguments.outputs.map(|names| self.selection(signature, names)).transpose()?;
        selection.as_ref().map_or(Ok(()), |selection| call.select(selection))?;
        inputs::feed(call, signature, self, arguments.inputs, &mut feeder)?;
        match arguments.stream {
            Some(stream) => stream.complete(call, selection.as_deref())?,
            None => call.seal()?,
        }
        targets.bind(arguments.inputs.py(), call)?;
        for &(index, device) in arguments.places {
            call.selection()
                .iter()
                .position(|&selected| selected == index)
                .inspect(|&position| call.place_output(position, device));
        }
        Ok(Loans { lent: feeder.lent, targets, shown: selection.map(|selection| selection.len()) })
    }

    pub fn selection(&self, signature: &Signature, names: &Bound<'_, PyAny>) -> PyResult<SmallVec<usize, 8>> {
        let index = |name: &Bound<'_, PyAny>| -> PyResult<usize> {
            // A name written in the caller's source is the very string that we interned.
            match (self.outputs.iter().take(8).position(|output| output.key.is(name)), name.cast::<PyString>()) {
                (Some(index), _) => Ok(index),
                (None, Ok(name)) => Ok(signature.output_index(&name.to_string_lossy())?),
                (None, Err(_)) => fail!(Input, "output names must be str, got {}", a_type(name)),
            }
        };
        let (mut selection, mut seen) =
            (SmallVec::new(), SmallVec::<bool, 64>::from_iter(std::iter::repeat_n(false, self.outputs.len())));
        let mut add = |name: &Bound<'_, PyAny>| {
            index(name).map(|index| selection.extend((!std::mem::replace(&mut seen[index], true)).then_some(index)))
        };
        if let Ok(list) = names.cast::<PyList>() {
            list.iter().try_for_each(|name| add(&name))?;
        } else if names.is_instance_of::<PyString>() {
            add(names)?;
        } else if let (false, Ok(mut items)) = (names.is_instance_of::<PyDict>(), names.try_iter()) {
            items.try_for_each(|name| add(&name?).and_then(|()| names.py().check_signals()))?;
        } else {
            fail!(Input, "outputs must be a list of names, got {}; the order is run(inputs, outputs)", a_type(names));
        }
        Ok(selection)
    }

    /// Calls `visit` with the name and the value of each output of a call that has run.
    #[inline]
    pub fn each_output<'py>(
        &self,
        py: Python<'py>,
        call: &mut Call,
        signature: &Signature,
        loans: &Loans,
        mut visit: impl FnMut(&Py<PyString>, Bound<'py, PyAny>) -> PyResult<()>,
    ) -> PyResult<()> {
        for position in 0..loans.shown.unwrap_or(call.selection().len()) {
            let index = call.selection()[position];
            let (output, port) = (&self.outputs[index], &signature.outputs()[index]);
            visit(&output.key, loans.targets.deliver(py, index, port, || output.read(py, call, position, port))?)?;
        }
        Ok(())
    }
}

fn listed<'py>(py: Python<'py>, kept: &OnceLock<Vec<Py<PyAny>>>, ports: &[Port]) -> PyResult<Bound<'py, PyList>> {
    let made = if kept.get().is_none() { records::ports(py, ports)? } else { Vec::new() };
    PyList::new(py, kept.get_or_init(|| made.into_iter().map(Bound::unbind).collect()))
}
