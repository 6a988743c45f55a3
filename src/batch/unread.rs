//! Backpressure for a caller who submits far ahead of what it reads. An answer's size is not known before its run, so
//! the limit applies as each run starts: a request whose answer would not fit is set aside until the caller catches up.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Batcher, Request, backlog::Member};
use crate::{
    Call, Result,
    pool::Job,
    process::{self, PerProcess, lock},
    run::Control,
};

/// So many answers are made ahead whatever their size, or large ones would be made one at a time.
const FEWEST_AHEAD: usize = 4;

/// The answers that one caller has yet to read. It reads them in the order that it submitted them.
pub struct Unread {
    most_bytes: usize,
    ledger: PerProcess<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    /// The answers that are made, and an estimate for those that are being made.
    bytes: usize,
    /// The sizes of recent requests and of their answers, as fading sums.
    recent: (f64, f64),
    /// The number of seats, and that of the one that the caller reads next.
    seats: usize,
    next: usize,
}

/// One answer's place. Dropping it says that the answer has been read.
pub struct Seat {
    unread: Arc<Unread>,
    number: usize,
    bytes: AtomicUsize,
    generation: u32,
}

impl Ledger {
    fn estimate(&self, input_bytes: usize) -> Option<usize> {
        let (inputs, outputs) = self.recent;
        (inputs > 0.0).then(|| (input_bytes as f64 * outputs / inputs) as usize)
    }

    fn hold(&mut self, seat: &Seat, bytes: usize) {
        self.bytes = self.bytes + bytes - seat.bytes.swap(bytes, Relaxed);
    }

    fn is_due(&self, seat: &Seat) -> bool {
        seat.number < self.next + FEWEST_AHEAD
    }
}

impl Unread {
    pub fn new(most_bytes: usize) -> Arc<Self> {
        Arc::new(Self { most_bytes, ledger: PerProcess::new() })
    }

    /// Whether requests of `input_bytes` leave room for more, with their answers. `None` before the first answer.
    pub fn has_room(&self, input_bytes: usize) -> Option<bool> {
        let ledger = lock(self.ledger.get());
        Some(input_bytes.saturating_add(ledger.estimate(input_bytes)?.max(ledger.bytes)) < self.most_bytes)
    }
}

impl Seat {
    /// Takes room for the answer to `call`, if there is any, and says how much.
    pub(super) fn reserve(&self, call: &Call) -> Option<usize> {
        let (most_bytes, mut ledger) = (self.unread.most_bytes, lock(self.unread.ledger.get()));
        let estimate = ledger.estimate(call.input_bytes()).unwrap_or(0).min(most_bytes);
        let fits = ledger.is_due(self) || ledger.bytes + estimate <= most_bytes;
        ledger.hold(self, if fits { estimate } else { 0 });
        fits.then_some(estimate)
    }

    /// Replaces the estimate with the size of the answer.
    pub(super) fn fill(&self, call: &Call) {
        let (bytes, mut ledger) = (call.output_bytes(), lock(self.unread.ledger.get()));
        let (inputs, outputs) = ledger.recent;
        ledger.recent = (0.9 * inputs + call.input_bytes().max(1) as f64, 0.9 * outputs + bytes as f64);
        ledger.hold(self, bytes);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.generation == process::generation() {
            lock(self.unread.ledger.get()).hold(self, 0);
        }
    }
}

impl Batcher {
    /// As [`submit`](Self::submit), for an answer that may lie unread. Call [`await_seat`](Self::await_seat) for it.
    pub fn submit_ahead(
        &self,
        call: Call,
        request: Request,
        control: Control,
        unread: &Arc<Unread>,
        deliver: impl FnOnce(Result<Call>) + Send + 'static,
    ) -> Result<Arc<Seat>> {
        let (number, generation) = (lock(unread.ledger.get()).seats, process::generation());
        let seat = Arc::new(Seat { unread: unread.clone(), number, bytes: AtomicUsize::new(0), generation });
        let member = Member { seat: Some(seat.clone()), ..Member::new(Job::new(call, control, deliver), request) };
        self.shared.enqueue(member).map_err(|(_, error)| error)?;
        lock(unread.ledger.get()).seats += 1;
        Ok(seat)
    }

    /// Says that the caller is about to wait for this answer, and queues again the requests that there is now room for.
    pub fn await_seat(&self, Seat { unread, number, .. }: &Seat) -> Result<()> {
        // Under the Batcher's lock, so that a worker either sees the new number or has already set the request aside.
        let (mut state, mut ledger) = (self.shared.lock(), lock(unread.ledger.get()));
        ledger.next = *number;
        let has_room = ledger.bytes <= unread.most_bytes / 2;
        state.backlog.take_back(|seat| Arc::ptr_eq(&seat.unread, unread) && (has_room || ledger.is_due(seat)));
        drop(ledger);
        if state.workers == 0 && state.backlog.len() > 0 { self.shared.call_worker(&mut state) } else { Ok(()) }
    }
}
