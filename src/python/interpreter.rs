//! Living inside CPython: the GIL, the main thread, `logging`, and finalization.
//!
//! Once CPython finalizes, it kills any other thread that takes the GIL, and that aborts the process if our frames are
//! on its stack. So just before that, each such thread either leaves corten or is parked for good.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use pyo3::{marker::Ungil, prelude::*};

use super::imported;
use crate::{
    engine::log,
    process::{self, PerProcess, exit, memory},
};

/// Calls into corten that have not returned. Changed only with the GIL held.
static CALLS: PerProcess<AtomicUsize> = PerProcess::new();
static PARKED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: memory::WithReserve = memory::WithReserve::empty();

struct Inside(&'static AtomicUsize);

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        self.0.store(self.0.load(Relaxed) - 1, Relaxed);
    }
}

/// Wraps each entry point that may run Python code or give up the GIL. It also passes on the engine's log records.
#[inline]
pub fn enter<T>(py: Python<'_>, body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let inside = Inside(CALLS.get());
    inside.0.store(inside.0.load(Relaxed) + 1, Relaxed);
    if exit::must_yield() {
        py.detach(park);
    }
    ALLOCATOR.refill();
    let result = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|cause| Err(after_panic(cause)));
    if log::any_waiting() {
        emit_log(py)?;
    }
    result
}

/// PyO3 panics where Python has no memory for a new object.
#[cold]
fn after_panic(cause: Box<dyn std::any::Any + Send>) -> PyErr {
    match cause.downcast_ref::<&str>() {
        Some(&"PyObject pointer is null") => memory::shortage().into(),
        _ => panic::resume_unwind(cause),
    }
}

/// Runs `work` without the GIL. The caller is within [`enter`].
pub fn detach<T: Ungil + Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        let result = work();
        if exit::must_yield() {
            park();
        }
        result
    })
}

fn park() {
    PARKED.fetch_add(1, Relaxed);
    loop {
        std::thread::park();
    }
}

#[cold]
fn emit_log(py: Python<'_>) -> PyResult<()> {
    let emit = imported!(py, "corten._log", "emit")?;
    log::take().into_iter().try_for_each(|record| emit.call1((record.level.name(), record.message)).map(drop))
}

/// Whether this is the thread that runs signal handlers.
pub fn on_main_thread(py: Python<'_>) -> PyResult<bool> {
    thread_local!(static KNOWN: Cell<Option<(u32, bool)>> = const { Cell::new(None) });
    if let Some((_, is_main)) = KNOWN.get().filter(|known| known.0 == process::generation()) {
        return Ok(is_main);
    }
    let main = imported!(py, "threading", "main_thread")?.call0()?.getattr("ident")?;
    let is_main = main.eq(imported!(py, "threading", "get_ident")?.call0()?)?;
    KNOWN.set(Some((process::generation(), is_main)));
    Ok(is_main)
}

/// `atexit` calls this with the rest, and drops it after the last of them, which may still need other threads.
#[pyclass(frozen)]
struct ExitWatch {
    /// `multiprocessing` drops the handlers in a child without calling them.
    called: AtomicBool,
}

#[pymethods]
impl ExitWatch {
    fn __call__(&self) {
        self.called.store(true, Relaxed);
    }
}

impl Drop for ExitWatch {
    fn drop(&mut self) {
        if self.called.load(Relaxed) {
            exit::begin();
            exit::guard();
            Python::attach(|py| py.detach(|| exit::wait_until(|| CALLS.get().load(Relaxed) <= PARKED.load(Relaxed))));
        }
    }
}

pub fn watch_exit(py: Python<'_>) -> PyResult<()> {
    py.import("atexit")?.call_method1("register", (ExitWatch { called: AtomicBool::new(false) },)).map(drop)
}
