use std::{
    mem::ManuallyDrop,
    ops::Deref,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use super::{Options, Signature, trim::Trimmer};
use crate::{
    capi::session::EngineSession,
    model::Model,
    pool::Queue,
    process::{self, exit, lock},
    run::{Frames, Paces},
};

/// The engine's session in one process, with what its runs share. Each run holds it, so it outlasts `close`.
pub(crate) struct Loaded {
    /// Left undropped in a forked child, where releasing it would wait for threads that are gone.
    parts: ManuallyDrop<Parts>,
    pub signature: Arc<Signature>,
    generation: AtomicU32,
    closed: AtomicBool,
}

pub(crate) struct Parts {
    pub frames: Frames,
    pub trimmer: Option<Trimmer>,
    pub engine: EngineSession,
    /// After `engine`, which may borrow its bytes.
    pub model: Arc<Model>,
    pub providers: Vec<String>,
    pub paces: Paces,
    pub queue: Queue,
    /// Providers other than the CPU have crashed when runs overlap.
    turn: Option<Mutex<()>>,
    has_threads: bool,
}

impl Loaded {
    pub fn new(
        engine: EngineSession,
        model: Arc<Model>,
        signature: Signature,
        providers: Vec<String>,
        options: &Options,
    ) -> Self {
        let cpu_only = providers.len() == 1;
        let predictable = model.predictable && cpu_only;
        let workers = if cpu_only { process::allowed_cores().max(2) } else { 1 };
        let parts = Parts {
            frames: Frames::default(),
            trimmer: options.memory_pool.then(|| Trimmer::new(&engine, predictable)).flatten(),
            paces: Paces::new(predictable),
            queue: Queue::new(workers, options.max_queue, options.max_queue_bytes),
            turn: (!cpu_only).then(Mutex::default),
            has_threads: !cpu_only || options.intra_threads > 1 || options.parallel_execution,
            engine,
            model,
            providers,
        };
        Self {
            parts: ManuallyDrop::new(parts),
            signature: Arc::new(signature),
            generation: AtomicU32::new(process::generation()),
            closed: AtomicBool::new(false),
        }
    }

    /// False in a forked child, until it has adopted this session.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.generation.load(Relaxed) == process::generation()
    }

    /// Takes over an inherited session, with its weights still shared, if it has no threads to miss and no run can
    /// have held its locks at the fork.
    pub fn adopt(self: &Arc<Self>) -> bool {
        const THE_SESSION_AND_THE_CALLER: usize = 2;
        let safe = !self.has_threads && Arc::strong_count(self) == THE_SESSION_AND_THE_CALLER;
        if safe {
            self.generation.store(process::generation(), Relaxed);
        }
        safe
    }

    #[inline]
    pub fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.turn.as_ref().map(lock)
    }

    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        self.queue.refuse_waiting();
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}

impl Deref for Loaded {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _no_fork = process::hold_off_fork();
        if let (true, Ok(_inside)) = (self.is_ours(), exit::enter_engine()) {
            // SAFETY: `parts` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.parts) };
        }
    }
}
