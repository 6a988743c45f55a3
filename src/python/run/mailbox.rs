//! How finished runs reach an event loop. Workers never touch Python: they post to an inbox and write a byte to a
//! socket, and the loop then resolves all that are ready in one pass.

use std::{
    collections::HashMap,
    io::{Read, Write},
    mem,
    sync::{Arc, Mutex},
};

use pyo3::{PyTraverseError, PyVisit, prelude::*};

use super::request::Loans;
use crate::{
    Call, Result,
    process::{self, lock},
    python::{imported, interpreter::enter},
    run::{Reason, Stop},
    system,
};

/// One run in the background.
pub struct Ticket {
    pub stop: Arc<Stop>,
    pub outcome: Mutex<Option<Result<Call>>>,
    /// Here, so that they last until the engine lets go, whatever becomes of the awaiting task.
    pub loans: Loans,
}

pub struct Inbox {
    finished: Mutex<Vec<Arc<Ticket>>>,
    /// Both ends, so that a write never meets a closed socket.
    bell: system::Socket,
    ear: system::Socket,
}

impl Inbox {
    pub fn post(&self, ticket: Arc<Ticket>, outcome: Result<Call>) {
        *lock(&ticket.outcome) = Some(outcome);
        let mut finished = lock(&self.finished);
        finished.push(ticket);
        if finished.len() == 1 {
            drop(finished);
            // This cannot block for long: the loop reads the socket each time that it empties the list.
            let _ = (&self.bell).write_all(&[0]);
        }
    }
}

/// A future, and the stop of the run that it waits for.
type Waiter = (Py<PyAny>, Arc<Stop>);

/// An event loop's reader callback. The loop alone owns it, so closing the loop stops the runs that it waited for.
#[pyclass(frozen, weakref, module = "corten._corten")]
pub struct Mailbox {
    pub inbox: Arc<Inbox>,
    /// The future that each run wakes, by the address of its ticket.
    waiting: Mutex<HashMap<usize, Waiter>>,
    generation: u32,
}

impl Mailbox {
    /// The running loop's mailbox, and a new future of that loop.
    pub fn with_future(py: Python<'_>) -> PyResult<(Bound<'_, Self>, Bound<'_, PyAny>)> {
        imported!(py, "corten._loops", "mailbox_and_future")?.call0()?.extract()
    }

    pub fn wake_when_posted(&self, ticket: &Arc<Ticket>, future: &Bound<'_, PyAny>) {
        let waiter = (future.clone().unbind(), ticket.stop.clone());
        let _dropped_after_unlocking = lock(&self.waiting).insert(Arc::as_ptr(ticket).addr(), waiter);
    }
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> PyResult<Self> {
        let (bell, ear) = system::socket_pair()?;
        ear.set_nonblocking(true)?;
        let inbox = Arc::new(Inbox { finished: Mutex::default(), bell, ear });
        Ok(Self { inbox, waiting: Mutex::default(), generation: process::generation() })
    }

    fn fileno(&self) -> u64 {
        system::socket_number(&self.inbox.ear)
    }

    /// For a loop that says when the socket can be read.
    fn __call__(&self, py: Python<'_>) -> PyResult<()> {
        // A forked child shares the socket, and must leave its bytes to the parent.
        if self.generation != process::generation() {
            return Ok(());
        }
        let _ = (&self.inbox.ear).read(&mut [0; 64]);
        self.deliver(py)
    }

    /// For a loop that has read the socket itself.
    fn deliver(&self, py: Python<'_>) -> PyResult<()> {
        let finished = mem::take(&mut *lock(&self.inbox.finished));
        enter(py, || {
            let wake = |ticket: Arc<Ticket>| -> PyResult<()> {
                let waiter = lock(&self.waiting).remove(&Arc::as_ptr(&ticket).addr());
                match waiter.map(|(future, _)| future.into_bound(py)) {
                    Some(future) if !future.call_method0(crate::python::interned!(py, "done"))?.is_truthy()? => {
                        future.call_method1(crate::python::interned!(py, "set_result"), (py.None(),)).map(drop)
                    }
                    _ => Ok(()),
                }
            };
            // One failure must not leave the others asleep.
            finished.into_iter().map(wake).reduce(PyResult::and).unwrap_or(Ok(()))
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let waiting = self.waiting.try_lock();
        waiting.iter().flat_map(|waiting| waiting.values()).try_for_each(|(future, _)| visit.call(future))
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        let waiting = mem::take(&mut *lock(&self.waiting));
        waiting.values().for_each(|(_, stop)| stop.trigger(Reason::Terminated));
    }
}
