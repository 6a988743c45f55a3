//! `run_async`: a coroutine object that runs an instant call on the spot, and hands any other to the pool.

use std::{
    mem,
    sync::{Arc, Mutex},
    time::Instant,
};

use pyo3::{
    exceptions::{PyRuntimeError, PyStopIteration},
    prelude::*,
    types::{PyDict, PyType},
};

use super::{Limits, Mailbox, mailbox::Ticket, request::Loans};
use crate::{
    Batcher, Call,
    batch::{Gathered, Request, Step, Stream},
    pool::{self, Memory},
    process::lock,
    python::{interpreter::enter, session::PySession},
    run::{Pace, Reason},
};

/// What schedules a run.
pub enum Via {
    Session,
    Batcher(Batcher, Request),
    Stream(Stream),
}

enum State {
    Ready(Call, Loans, Limits, Via),
    Gathered(Gathered, Loans),
    /// Over at the first step, which still yields so that other tasks get their turn.
    Over(PyResult<Py<PyDict>>),
    Running(Arc<Ticket>),
    /// Cancelled, with this exception, while the engine still has the caller's memory.
    Leaving(Arc<Ticket>, PyErr),
    Spent,
}

#[pyclass(module = "corten", name = "Run")]
pub struct Awaitable {
    session: Py<PySession>,
    state: State,
    /// A stream's turn. Its state moves on only as the caller is given the answer, so a cancelled step leaves it.
    turn: Option<Step>,
    /// A Batcher's request also waits for the loop to come back to it, and that counts towards its timeout.
    deadline: Option<Instant>,
}

impl Awaitable {
    pub fn new(session: Py<PySession>, call: Call, loans: Loans, limits: Limits, via: Via) -> Self {
        Self { session, state: State::Ready(call, loans, limits, via), turn: None, deadline: None }
    }

    /// Gives what to yield, or raises the outcome.
    fn step<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let outcome = match mem::replace(&mut self.state, State::Spent) {
            State::Ready(call, loans, limits, via) => {
                return self.start(py, call, loans, &limits, via).or_else(|error| Ok(self.yield_once(py, Err(error))));
            }
            State::Gathered(..) if self.is_late() => Err(Reason::Timeout.error().into()),
            State::Gathered(gathered, loans) => self.finish(py, gathered.finish(), &loans),
            State::Running(ticket) => {
                let outcome = lock(&ticket.outcome).take();
                match outcome {
                    Some(Ok(_)) if self.is_late() => self.finish(py, Err(Reason::Timeout.error()), &ticket.loans),
                    Some(outcome) => self.finish(py, outcome, &ticket.loans),
                    None => return self.wait(py, &ticket.clone(), State::Running(ticket)),
                }
            }
            State::Leaving(ticket, error) => return self.leave(py, ticket, error),
            State::Over(outcome) => outcome,
            State::Spent => Err(PyRuntimeError::new_err("cannot reuse already awaited coroutine")),
        };
        Err(PyStopIteration::new_err((outcome?,)))
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    fn finish(&mut self, py: Python<'_>, outcome: crate::Result<Call>, loans: &Loans) -> PyResult<Py<PyDict>> {
        self.session.get().finish_step(py, outcome, loans, self.turn.take()).map(Bound::unbind)
    }

    fn start<'py>(
        &mut self,
        py: Python<'py>,
        mut call: Call,
        loans: Loans,
        limits: &Limits,
        via: Via,
    ) -> PyResult<Bound<'py, PyAny>> {
        if call.pace() != Pace::Instant {
            call.refresh_pace();
        }
        if !matches!(via, Via::Session) {
            self.deadline = limits.deadline();
        }
        match &via {
            Via::Session if call.pace() == Pace::Instant => {
                let ran = limits.run_now(&mut call).map(|()| &mut call);
                let outcome = self.session.get().finish(py, ran, &loans).map(Bound::unbind);
                return Ok(self.yield_once(py, outcome));
            }
            Via::Batcher(batcher, request) if batcher.is_instant(&call, request) => {
                limits.check_time()?;
                self.state = State::Gathered(batcher.gather(call, *request)?, loans);
                return Ok(py.None().into_bound(py));
            }
            _ => {}
        }
        let (mailbox, future) = Mailbox::with_future(py)?;
        let control = limits.control(limits.deadline())?;
        let memory = if loans.is_empty() { Memory::Own } else { Memory::Callers };
        let ticket = Arc::new(Ticket { stop: control.stop().clone(), outcome: Mutex::default(), loans });
        let (inbox, posted) = (mailbox.get().inbox.clone(), ticket.clone());
        let deliver = move |outcome| inbox.post(posted, outcome);
        match via {
            Via::Session => pool::submit(call, control, memory, deliver)?,
            Via::Batcher(batcher, request) => batcher.submit(call, request, control, deliver)?,
            Via::Stream(stream) => self.turn = Some(stream.submit(call, control, deliver)?),
        }
        self.state = State::Running(ticket.clone());
        block_on(mailbox.get(), &ticket, future)
    }

    fn yield_once<'py>(&mut self, py: Python<'py>, outcome: PyResult<Py<PyDict>>) -> Bound<'py, PyAny> {
        self.state = State::Over(outcome);
        py.None().into_bound(py)
    }

    fn wait<'py>(&mut self, py: Python<'py>, ticket: &Arc<Ticket>, state: State) -> PyResult<Bound<'py, PyAny>> {
        self.state = state;
        let (mailbox, future) = Mailbox::with_future(py)?;
        block_on(mailbox.get(), ticket, future)
    }

    /// Stops the run, and raises `error` once the caller's memory is free.
    fn leave<'py>(&mut self, py: Python<'py>, ticket: Arc<Ticket>, error: PyErr) -> PyResult<Bound<'py, PyAny>> {
        ticket.stop.trigger(Reason::Terminated);
        self.turn = None;
        if ticket.loans.is_empty() || lock(&ticket.outcome).is_some() {
            return Err(error);
        }
        self.wait(py, &ticket.clone(), State::Leaving(ticket, error))
    }
}

/// Yields `future` to the task as `await future` would.
fn block_on<'py>(mailbox: &Mailbox, ticket: &Arc<Ticket>, future: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    mailbox.wake_when_posted(ticket, &future);
    future.setattr(crate::python::interned!(future.py(), "_asyncio_future_blocking"), true)?;
    Ok(future)
}

#[pymethods]
impl Awaitable {
    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        enter(py, || self.step(py))
    }

    fn send<'py>(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.__next__(value.py())
    }

    #[pyo3(signature = (thrown, value = None, _traceback = None, /))]
    fn throw<'py>(
        &mut self,
        thrown: Bound<'py, PyAny>,
        value: Option<Bound<'py, PyAny>>,
        _traceback: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = thrown.py();
        let error = match (thrown.cast::<PyType>(), value) {
            (Ok(class), Some(value)) => PyErr::from_type(class.clone(), value.unbind()),
            _ => PyErr::from_value(thrown),
        };
        enter(py, || match mem::replace(&mut self.state, State::Spent) {
            State::Running(ticket) | State::Leaving(ticket, _) => self.leave(py, ticket, error),
            _ => Err(error),
        })
    }

    fn close(&mut self) {
        if let State::Running(ticket) = mem::replace(&mut self.state, State::Spent) {
            ticket.stop.trigger(Reason::Terminated);
        }
        self.turn = None;
    }

    /// What asyncio calls the coroutine in a task's repr.
    #[getter(__name__)]
    fn name(&self) -> &'static str {
        "run_async"
    }
}

impl Drop for Awaitable {
    fn drop(&mut self) {
        self.close();
    }
}
