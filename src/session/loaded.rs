use std::{
    mem::ManuallyDrop,
    ops::Deref,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use super::{
    Instance, Kernels, Options, Place, Signature,
    load::{Loader, Opened},
    router::{Router, Twin},
};
use crate::{
    Result,
    cache::Scratch,
    engine::{self, LogLevel, Turn, log},
    model::Model,
    pool::{self, Queue, Room},
    process::{self, exit, lock},
    profile::Profiler,
    run::Frames,
    system,
};

/// The engine's session in one process, with what its runs share. Each run holds it, so it outlasts `close`.
pub(crate) struct Loaded {
    /// Left undropped in a forked child, where releasing it would wait for threads that are gone.
    parts: ManuallyDrop<Parts>,
    pub signature: Arc<Signature>,
    pub profiler: Option<Arc<Profiler>>,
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

/// A twin of a larger model is too much work to spend on a trial.
const LARGEST_TRIED: usize = 32 << 20;
/// The twin of a larger model shares its weights.
const LARGEST_COPIED: usize = 1 << 20;

impl Loaded {
    pub fn new(model: Arc<Model>, given: &Options) -> Result<Self> {
        let (options, start) = (given.resolved(engine::started()?)?, Instant::now());
        let load = || Loader::with(&model, &options, Loader::load);
        // Later loads need the model, but not in memory.
        let (loaded, model) = match model.holds_idle_memory() {
            true => thread::scope(|scope| {
                let spiller = pool::thread().spawn_scoped(scope, || Arc::new(model.spilled()));
                (load(), spiller.ok().and_then(|spiller| spiller.join().ok()).unwrap_or_else(|| model.clone()))
            }),
            false => (load(), model.clone()),
        };
        let (Opened { instance, providers, fused }, signature) = loaded?;
        // The twin must do the same arithmetic. With a cache it gets that from the same entry, so the key must stay.
        let without_kernels = fused.is_empty() && options.cache == Place::Off;
        let options = Options { kernels: if without_kernels { Kernels::Engine } else { options.kernels }, ..options };
        let (cpu_only, profiler) = (options.is_cpu_only(), Profiler::new(&options.profiling, fused)?);
        let threads_are_ours = given.intra_threads == 0
            && options.intra_threads > 1
            && options.independent_thread_pool
            && !given.parallel_execution
            && !given.deterministic_compute;
        let twin = match model.size() {
            _ if !cpu_only || !threads_are_ours || profiler.is_some() || model.unrepeatable().is_some() => Twin::Never,
            ..=LARGEST_TRIED => Twin::IfUseful,
            _ => Twin::IfCrowded,
        };
        let workers = if cpu_only { process::allowed_cores().max(2) } else { 1 };
        let parts = Parts {
            frames: Frames::default(),
            router: Router::new(instance, options.intra_threads, twin, start.elapsed()),
            predictable: cpu_only && profiler.is_none() && model.is_predictable(),
            queue: Queue::new(workers, Room { most_jobs: options.max_queue, most_bytes: options.max_queue_bytes }),
            turn: (!cpu_only).then(Mutex::default),
            has_threads: !cpu_only
                || options.intra_threads > 1
                || options.parallel_execution
                || !options.independent_thread_pool,
            model,
            options,
            providers,
        };
        Ok(Self {
            parts: ManuallyDrop::new(parts),
            signature: Arc::new(signature),
            profiler: profiler.map(Arc::new),
            generation: AtomicU32::new(process::generation()),
            closed: AtomicBool::new(false),
        })
    }

    /// Loads the one-thread twin in the background. The session does without if that fails.
    pub fn load_twin(self: &Arc<Self>) {
        let this = self.clone();
        // The model's warnings have been logged once already.
        let options = Options { log_level: Some(LogLevel::Error), ..self.options.for_a_copy() };
        let must_share = self.model.size() > LARGEST_COPIED;
        let _ = pool::spawn(move || match Loader::with(&this.model, &options, |loader| loader.load_twin(must_share)) {
            Ok((narrow, wide)) => this.retire(this.router.add_twin(narrow, wide)),
            Err(error) => log::record(LogLevel::Verbose, format!("no one-thread twin: {error}")),
        });
    }

    /// Frees a session that has been replaced, and its copy of the weights, when its runs are over.
    fn retire(&self, replaced: Option<Arc<Instance>>) {
        let (Some(replaced), start) = (replaced, Instant::now()) else { return };
        while Arc::strong_count(&replaced) > 1 && start.elapsed() < Duration::from_secs(10) {
            self.frames.forget_shortcuts();
            thread::sleep(Duration::from_millis(5));
        }
        let _no_fork = process::hold_off_fork();
        match exit::enter_engine() {
            Ok(_inside) => drop(replaced),
            Err(_) => std::mem::forget(replaced),
        }
        system::release_free_heap();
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
    pub fn take_turn(&self) -> Option<(Option<Turn>, MutexGuard<'_, ()>)> {
        self.turn.as_ref().map(|turn| (self.options.device_turn(), lock(turn)))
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
        let _turn = self.options.device_turn();
        let _no_fork = process::hold_off_fork();
        if let (true, Ok(_inside)) = (self.is_ours(), exit::enter_engine()) {
            // SAFETY: `parts` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.parts) };
            Scratch::remove_leftovers();
        }
    }
}
