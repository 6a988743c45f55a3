use std::{
    mem::ManuallyDrop,
    ops::Deref,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

use super::{
    Options, Signature,
    load::load,
    router::{Router, Twin},
};
use crate::{
    Result,
    engine::{LogLevel, log},
    model::Model,
    pool::{self, Queue},
    process::{self, exit, lock},
    run::Frames,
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
    pub router: Router,
    /// After `router`, whose sessions may borrow its bytes.
    pub model: Arc<Model>,
    /// With the thread counts of this process.
    pub options: Options,
    pub providers: Vec<String>,
    pub queue: Queue,
    /// Whether the shapes of a run's inputs settle its cost, and the shapes of its outputs.
    pub predictable: bool,
    /// Providers other than the CPU have crashed when runs overlap.
    turn: Option<Mutex<()>>,
    has_threads: bool,
}

/// A twin of a larger model is too much memory to spend on a trial.
const LARGEST_TRIED: u64 = 32 << 20;

impl Loaded {
    pub fn new(model: Arc<Model>, given: &Options) -> Result<Self> {
        let (options, start) = (given.resolved(), Instant::now());
        let (instance, signature, providers) = load(&model, &options)?;
        let cpu_only = providers.len() == 1;
        let threads_are_ours = given.intra_threads == 0 && !given.parallel_execution && !given.deterministic_compute;
        let twin = match model.size() {
            _ if !cpu_only || !threads_are_ours || options.intra_threads == 1 || model.has_state => Twin::Never,
            ..=LARGEST_TRIED => Twin::IfUseful,
            _ => Twin::IfCrowded,
        };
        let workers = if cpu_only { process::allowed_cores().max(2) } else { 1 };
        let parts = Parts {
            frames: Frames::default(),
            router: Router::new(instance, options.intra_threads, twin, start.elapsed()),
            predictable: model.predictable && cpu_only,
            queue: Queue::new(workers, options.max_queue, options.max_queue_bytes),
            turn: (!cpu_only).then(Mutex::default),
            has_threads: !cpu_only || options.intra_threads > 1 || options.parallel_execution,
            model,
            options,
            providers,
        };
        Ok(Self {
            parts: ManuallyDrop::new(parts),
            signature: Arc::new(signature),
            generation: AtomicU32::new(process::generation()),
            closed: AtomicBool::new(false),
        })
    }

    /// Loads the one-thread twin in the background. The session does without if that fails.
    pub fn load_twin(self: &Arc<Self>) {
        let this = self.clone();
        // The model's warnings have been logged once already.
        let options = Options { intra_threads: 1, log_level: Some(LogLevel::Error), ..self.options.for_a_copy() };
        let _ = pool::spawn(move || match load(&this.model, &options) {
            Ok((instance, ..)) => this.router.add_twin(instance),
            Err(error) => log::record(LogLevel::Verbose, format!("no one-thread twin: {error}")),
        });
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
