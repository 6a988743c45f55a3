//! A forked child has one thread, and every lock that another thread held stays locked. So shared state is made anew
//! in each process, and a fork waits for work that holds the engine's process-wide locks.

use std::{
    cell::Cell,
    marker::PhantomData,
    ptr,
    sync::{
        Once,
        atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::*},
    },
    thread::sleep,
    time::{Duration, Instant},
};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static HOLDS: Cell<usize> = const { Cell::new(0) });

const POLL: Duration = Duration::from_micros(200);
/// A provider may fork from a thread of its own during a load, and would wait for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How many forks lie between this process and the one that loaded corten.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

fn watch_forks() {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        let (own, start) = (usize::from(HOLDS.get() > 0), Instant::now());
        while HOLDERS.load(SeqCst) > own && start.elapsed() < LONGEST_WAIT {
            sleep(POLL);
        }
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        HOLDERS.store(usize::from(HOLDS.get() > 0), SeqCst);
        FORKING.store(0, SeqCst);
    }
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| crate::system::on_fork(before, in_parent, in_child));
}

/// Forks wait while this lives, so its holder must never wait for the GIL.
pub(crate) struct ForkHold(PhantomData<*const ()>);

pub(crate) fn hold_off_fork() -> ForkHold {
    watch_forks();
    if HOLDS.replace(HOLDS.get() + 1) == 0 {
        HOLDERS.fetch_add(1, SeqCst);
        while FORKING.load(SeqCst) > 0 {
            HOLDERS.fetch_sub(1, SeqCst);
            sleep(POLL);
            HOLDERS.fetch_add(1, SeqCst);
        }
    }
    ForkHold(PhantomData)
}

impl Drop for ForkHold {
    fn drop(&mut self) {
        if HOLDS.replace(HOLDS.get() - 1) == 1 {
            HOLDERS.fetch_sub(1, SeqCst);
        }
    }
}

/// A value that each process makes for itself on first use. An inherited one is leaked, untouched.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
    owns: PhantomData<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Default + Send> PerProcess<T> {
    #[inline]
    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Acquire);
            // SAFETY: a published box is freed only when `self` is dropped.
            match unsafe { seen.as_ref() } {
                Some((made_in, value)) if *made_in == generation() => return value,
                _ => self.replace(seen),
            }
        }
    }

    #[cold]
    fn replace(&self, stale: *mut (u32, T)) {
        let fresh = Box::into_raw(Box::new((generation(), T::default())));
        if self.current.compare_exchange(stale, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: another thread won, so ours was never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or came from `Box::into_raw`, and `&mut self` rules out other users.
        unsafe {
            if current.as_ref().is_some_and(|(made_in, _)| *made_in == generation()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
