//! `Batcher.map`: a window of requests in flight, deep enough for the scheduler to find like lengths in it.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use pyo3::{PyTraverseError, PyVisit, exceptions::PyException, prelude::*, types::PyIterator};

use super::PyBatcher;
use crate::{
    ErrorKind,
    batch::{Gathered, Seat, Unread},
    python::{
        inputs::Copying,
        interpreter::{detach, enter},
        run::{Arguments, Limits, Loans, Pending},
    },
};

const MOST_AHEAD: usize = 1024;
const FEWEST_AHEAD: usize = 4;
/// Counts the inputs in the window, and their outputs.
const MOST_BYTES: usize = 64 << 20;
/// Instant requests are read, run and yielded this many at a time, or as many as come in this long.
const MOST_GATHERED: usize = 64;
const LONGEST_GATHERING: Duration = Duration::from_millis(1);
/// A read that takes less than this delays no answer by much.
const QUICK_READ: Duration = Duration::from_micros(100);
/// Until one answer has shown how large they are.
const MOST_BEFORE_AN_ANSWER: usize = 8;

enum Item {
    Submitted(Pending, Arc<Seat>),
    Gathered(Gathered),
    Failed(PyErr),
}

#[pyclass(module = "corten")]
pub struct Answers {
    batcher: Py<PyBatcher>,
    outputs: Option<Py<PyAny>>,
    return_exceptions: bool,
    /// `None` once it has ended, with what it raised, which comes after the answers before it.
    requests: Option<Py<PyIterator>>,
    raised: Option<PyErr>,
    /// A request that was read and found the Batcher's queue full.
    held: Option<Py<PyAny>>,
    /// Each with the size of its inputs.
    window: VecDeque<(Item, usize)>,
    input_bytes: usize,
    unread: Arc<Unread>,
    /// How long the last read took, and when the caller was last given an answer from a worker.
    last_read: Duration,
    last_answer: Instant,
    answered: usize,
}

impl Answers {
    pub fn new(
        batcher: &Bound<'_, PyBatcher>,
        requests: &Bound<'_, PyAny>,
        outputs: Option<Py<PyAny>>,
        return_exceptions: bool,
    ) -> PyResult<Self> {
        if requests.cast::<pyo3::types::PyMapping>().is_ok() {
            crate::error::fail!(Input, "map takes an iterable of requests, got one mapping; use run for one request");
        }
        Ok(Self {
            batcher: batcher.clone().unbind(),
            outputs,
            return_exceptions,
            requests: Some(requests.try_iter()?.unbind()),
            raised: None,
            held: None,
            window: VecDeque::new(),
            input_bytes: 0,
            unread: Unread::new(MOST_BYTES),
            last_read: Duration::ZERO,
            last_answer: Instant::now(),
            answered: 0,
        })
    }

    fn has_room(&self) -> bool {
        let count = self.window.len();
        match self.window.back() {
            Some((Item::Gathered(_), _)) => count < MOST_GATHERED,
            _ => match self.unread.has_room(self.input_bytes) {
                Some(has_room) => count < if has_room { MOST_AHEAD } else { FEWEST_AHEAD },
                None => count < if self.input_bytes < MOST_BYTES { MOST_BEFORE_AN_ANSWER } else { FEWEST_AHEAD },
            },
        }
    }

    fn head_is_ready(&self) -> bool {
        match self.window.front() {
            Some((Item::Submitted(pending, _), _)) => pending.is_done(),
            Some((Item::Failed(_), _)) => true,
            Some((Item::Gathered(_), _)) | None => false,
        }
    }

    /// Reads and submits one request. Says whether there was one, and room for it.
    fn read_one(&mut self, py: Python<'_>) -> PyResult<bool> {
        let next = || self.requests.as_ref()?.bind(py).clone().next();
        let request = match self.held.take().map(|held| Ok(held.into_bound(py))).or_else(next) {
            Some(Ok(request)) => request,
            Some(Err(error)) if !error.is_instance_of::<PyException>(py) => return Err(error),
            ended => {
                (self.requests, self.raised) = (None, ended.and_then(Result::err).or(self.raised.take()));
                return Ok(false);
            }
        };
        match self.submit(&request) {
            Ok(Some((item, bytes))) => {
                self.input_bytes += bytes;
                self.window.push_back((item, bytes));
            }
            Ok(None) => self.held = Some(request.unbind()),
            Err(error) if error.is_instance_of::<PyException>(py) => self.window.push_back((Item::Failed(error), 0)),
            Err(error) => return Err(error),
        }
        Ok(self.held.is_none())
    }

    fn submit(&self, inputs: &Bound<'_, PyAny>) -> PyResult<Option<(Item, usize)>> {
        let (py, batcher, limits) = (inputs.py(), self.batcher.get(), Limits::default());
        let arguments = Arguments::new(inputs, self.outputs.as_ref().map(|outputs| outputs.bind(py)), Copying::Always);
        let (call, _) = batcher.session.get().prepare(arguments, &limits)?;
        let (request, bytes) = (batcher.core.describe(&call)?, call.input_bytes());
        let item = if batcher.core.is_instant(&call, &request) {
            batcher.core.gather(call, request).map(Item::Gathered)
        } else {
            let control = limits.control(None)?;
            let (pending, deliver) = Pending::new(&control);
            let seat = batcher.core.submit_ahead(call, request, control, &self.unread, deliver);
            seat.map(|seat| Item::Submitted(pending, seat))
        };
        match item {
            Err(error) if error.kind() == ErrorKind::Overloaded => Ok(None),
            item => Ok(Some((item?, bytes))),
        }
    }

    fn fill(&mut self, py: Python<'_>) -> PyResult<()> {
        if let Some((Item::Gathered(_), _)) = self.window.front() {
            return Ok(());
        }
        let start = Instant::now();
        // Answers that are ready must not drain the window, unless the source is slower than the caller: reading
        // ahead would then only make them late.
        let mut least: usize = if self.last_read <= QUICK_READ.max(start - self.last_answer) { 2 } else { 0 };
        let mut before = start;
        while self.has_room() && (least > 0 || !self.head_is_ready()) && self.read_one(py)? {
            let now = Instant::now();
            (self.last_read, before, least) = (now - before, now, least.saturating_sub(1));
            if matches!(self.window.front(), Some((Item::Gathered(_), _))) && now - start > LONGEST_GATHERING {
                break;
            }
        }
        while self.window.is_empty() && self.held.is_some() {
            detach(py, || thread::sleep(Duration::from_millis(1)));
            py.check_signals()?;
            self.read_one(py)?;
        }
        Ok(())
    }

    fn next<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.fill(py)?;
        let Some((item, bytes)) = self.window.pop_front() else { return self.raised.take().map_or(Ok(None), Err) };
        self.input_bytes -= bytes;
        let outcome = match item {
            Item::Submitted(mut pending, seat) => {
                self.batcher.get().core.await_seat(&seat)?;
                let outcome = pending.wait(py)?;
                self.last_answer = Instant::now();
                outcome.map_err(PyErr::from)
            }
            Item::Gathered(gathered) => gathered.finish().map_err(PyErr::from),
            Item::Failed(error) => Err(error),
        };
        let session = self.batcher.get().session.get();
        let answer = outcome.and_then(|mut call| session.finish(py, Ok(&mut call), &Loans::default()));
        self.answered += 1;
        if let Err(error) = &answer {
            error
                .value(py)
                .call_method1("add_note", (format!("in request {} of map, counting from 0", self.answered - 1),))?;
        }
        match answer {
            Err(error) if self.return_exceptions && !self.batcher.get().core.is_closed() => {
                Ok(Some(error.into_value(py).into_bound(py).into_any()))
            }
            answer => answer.map(|answer| Some(answer.into_any())),
        }
    }
}

#[pymethods]
impl Answers {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        enter(py, || self.next(py).inspect_err(|_| self.close()))
    }

    /// Stop, and withdraw the requests that were read ahead.
    fn close(&mut self) {
        (self.requests, self.raised, self.held, self.input_bytes) = (None, None, None, 0);
        self.window.clear();
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.requests)
    }

    fn __clear__(&mut self) {
        self.close();
    }
}
