use std::{
    mem::ManuallyDrop,
    ops::Deref,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use super::{
    Instance, Options, Signature,
    crowd::Crowd,
    instance::Awaited,
    pace::{Pace, Paces},
    prepared::Prepared,
    trim::Trimmer,
};
use crate::{
    Result,
    cache::Scratch,
    engine::{self, Turn},
    model::Model,
    pool::{self, Queue, Room},
    process::{self, exit, lock},
    profile::Profiler,
    run::{Control, Frames},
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
    instance: Awaited,
    /// After `instance`, which may borrow the model's bytes.
    pub prepared: Arc<Prepared>,
    /// With the thread counts of this process.
    pub options: Options,
    pub providers: Vec<String>,
    pub queue: Queue,
    pub paces: Paces,
    /// Whether the shapes of a run's inputs settle its cost, and the shapes of its outputs.
    pub predictable: bool,
    /// Whether runs side by side get a core each, with no competition from the session's own threads.
    pub shares_cores: bool,
    /// Providers other than the CPU have crashed when runs overlap.
    turn: Option<Mutex<()>>,
    has_threads: bool,
}

impl Loaded {
    pub fn new(model: Model, given: &Options) -> Result<Self> {
        let options = given.resolved(engine::started()?)?;
        let (prepared, opened, signature) = Prepared::load(model, &options)?;
        let profiler = Profiler::new(&options.profiling, opened.fused)?.map(Arc::new);
        let parts = Parts::new(Arc::new(prepared), given, options, opened.providers);
        parts.install(Ok(opened.instance));
        Ok(Self::of(parts, Arc::new(signature), profiler))
    }

    /// The same model for a forked child. Its first run makes the engine's session.
    pub fn for_a_child(&self, given: &Options) -> Result<Self> {
        let options = given.for_a_copy().resolved(engine::started()?)?;
        let parts = Parts::new(self.prepared.clone(), given, options, self.providers.clone());
        Ok(Self::of(parts, self.signature.clone(), self.profiler.clone()))
    }

    fn of(mut parts: Parts, signature: Arc<Signature>, profiler: Option<Arc<Profiler>>) -> Self {
        parts.predictable &= profiler.is_none();
        let (generation, closed) = (AtomicU32::new(process::generation()), AtomicBool::new(false));
        Self { parts: ManuallyDrop::new(parts), signature, profiler, generation, closed }
    }

    /// The engine's session. In a forked child this may wait for its load, which goes on if `control` stops the wait.
    pub fn instance(self: &Arc<Self>, control: Option<&Control>) -> Result<&Instance> {
        let start = || {
            let this = self.clone();
            pool::spawn(move || {
                let loaded = pool::without_panic(|| this.prepared.load_again(&this.options));
                this.install(loaded.map_err(|error| error.about("cannot load the session again after a fork")));
            })
        };
        self.instance.get().map_or_else(|| self.instance.wait(start, || control.map_or(Ok(()), Control::check)), Ok)
    }

    /// The engine's session, if an instant run may go straight in. A swollen memory pool must see every run.
    #[inline]
    pub fn unwatched_instance(&self) -> Option<&Instance> {
        self.instance.get().filter(|instance| !instance.trimmer.as_ref().is_some_and(Trimmer::is_swollen))
    }

    #[inline]
    pub fn pace(&self, key: u64, input_bytes: usize) -> Pace {
        let will_shrink = || self.instance.get().and_then(|it| it.trimmer.as_ref()).is_some_and(Trimmer::is_due);
        match self.paces.of(key, input_bytes) {
            Pace::Instant if will_shrink() => Pace::Brief,
            pace => pace,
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

impl Parts {
    /// `options` is `given` with its threads resolved.
    fn new(prepared: Arc<Prepared>, given: &Options, options: Options, providers: Vec<String>) -> Self {
        let cpu_only = options.is_cpu_only();
        let workers = if cpu_only { process::allowed_cores().max(2) } else { 1 };
        Self {
            frames: Frames::default(),
            instance: Awaited::default(),
            paces: Paces::new(prepared.gait),
            predictable: cpu_only && prepared.is_predictable,
            shares_cores: cpu_only
                && given.intra_threads == 0
                && options.intra_threads > 1
                && options.independent_thread_pool
                && !options.parallel_execution,
            queue: Queue::new(workers, Room { most_jobs: options.max_queue, most_bytes: options.max_queue_bytes }),
            turn: (!cpu_only).then(Mutex::default),
            has_threads: !cpu_only
                || options.intra_threads > 1
                || options.parallel_execution
                || !options.independent_thread_pool,
            prepared,
            options,
            providers,
        }
    }

    fn install(&self, outcome: Result<Instance>) {
        let crowd = self.shares_cores.then(|| Crowd::new(self.options.intra_threads));
        self.instance.finish(outcome.map(|mut instance| {
            instance.crowd = crowd.filter(|_| instance.engine.overlaps_runs());
            instance
        }));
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
