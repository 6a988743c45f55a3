use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, AtomicU8, Ordering::SeqCst, fence},
};

use slab::Slab;

use crate::{
    Error, ErrorKind, Result,
    process::{self, PerProcess, lock},
};

/// Why a run was stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Terminated = 1,
    Timeout,
    /// A signal's handler raised an error.
    Interrupted,
}

impl Reason {
    pub(crate) fn error(self) -> Error {
        match self {
            Self::Terminated => ErrorKind::Terminated.error("the run was terminated"),
            Self::Timeout => ErrorKind::Timeout.error("the run did not finish within its timeout"),
            Self::Interrupted => ErrorKind::Terminated.error("the run was interrupted by a signal"),
        }
    }
}

type Listener = Arc<dyn Fn(Reason) + Send + Sync>;

/// Stops one run, and no other: each has engine options of its own, since their terminate flag stays set.
pub struct Stop {
    /// Made when the run begins.
    engine_options: OnceLock<ort::session::RunOptions>,
    reason: AtomicU8,
    listener: Mutex<Option<Listener>>,
    generation: u32,
}

impl Stop {
    pub(super) fn new() -> Self {
        let (engine_options, listener) = (OnceLock::new(), Mutex::default());
        Self { engine_options, reason: AtomicU8::new(0), listener, generation: process::generation() }
    }

    /// Takes the options of the run that is about to start. Fails if it has been stopped already.
    pub(super) fn arm(&self, options: ort::session::RunOptions) -> Result<&ort::session::RunOptions> {
        let options = self.engine_options.get_or_init(|| options);
        // With the fence in `raise_flag`: either it finds the options, or this finds the reason.
        fence(SeqCst);
        self.reason().map_or(Ok(options), |reason| Err(reason.error()))
    }

    pub(super) fn is_armed(&self) -> bool {
        self.engine_options.get().is_some()
    }

    /// False in a forked child, where the run does not go on.
    pub(super) fn is_ours(&self) -> bool {
        self.generation == process::generation()
    }

    /// Stops the run at its next node. The first reason stands.
    pub fn trigger(&self, reason: Reason) {
        if self.raise_flag(reason) && self.is_ours() {
            let listener = lock(&self.listener).clone();
            listener.inspect(|listener| listener(reason));
        }
    }

    fn raise_flag(&self, reason: Reason) -> bool {
        let is_first = self.reason.compare_exchange(0, reason as u8, SeqCst, SeqCst).is_ok();
        fence(SeqCst);
        // The engine only sets a flag here, and cannot fail.
        is_first && self.engine_options.get().is_none_or(|options| options.terminate().is_ok())
    }

    pub fn reason(&self) -> Option<Reason> {
        let code = self.reason.load(SeqCst);
        [Reason::Terminated, Reason::Timeout, Reason::Interrupted].into_iter().find(|&reason| reason as u8 == code)
    }

    /// Has `listener` told of a stop, perhaps twice, even one that has already come. It replaces any other.
    pub(crate) fn listen(&self, listener: impl Fn(Reason) + Send + Sync + 'static) {
        let listener: Listener = Arc::new(listener);
        *lock(&self.listener) = Some(listener.clone());
        if let Some(reason) = self.reason() {
            listener(reason);
        }
    }
}

/// Runs that are terminated together.
#[derive(Default)]
pub(crate) struct StopGroup {
    terminated: AtomicBool,
    members: PerProcess<Mutex<Slab<Arc<Stop>>>>,
}

impl StopGroup {
    pub const fn new() -> Self {
        Self { terminated: AtomicBool::new(false), members: PerProcess::new() }
    }

    /// Gives the key to leave with.
    pub fn join(&self, stop: &Arc<Stop>) -> usize {
        let key = lock(self.members.get()).insert(stop.clone());
        if self.is_terminated() {
            stop.trigger(Reason::Terminated);
        }
        key
    }

    pub fn leave(&self, key: usize) {
        let _dropped_after_unlocking = lock(self.members.get()).try_remove(key);
    }

    /// Stops the members, and all that join until `unterminate`.
    pub fn terminate(&self) {
        self.terminated.store(true, SeqCst);
        // Unlocked first, since a stopped run may leave at once.
        let members: Vec<_> = lock(self.members.get()).iter().map(|(_, stop)| stop.clone()).collect();
        members.iter().for_each(|stop| stop.trigger(Reason::Terminated));
    }

    pub fn unterminate(&self) {
        self.terminated.store(false, SeqCst);
    }

    pub fn is_terminated(&self) -> bool {
        self.terminated.load(SeqCst)
    }
}
