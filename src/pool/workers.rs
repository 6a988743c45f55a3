//! The worker threads. There are as many as there is work for, so one session never waits behind another's long run;
//! each session's queue limits its own share.

use std::{
    collections::VecDeque,
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    ErrorKind, Result,
    error::Blame,
    process::{PerProcess, lock},
};

/// How long a worker stays awake for the next task. Waking a sleeping one takes longer than many runs.
pub(super) const LINGER: Duration = Duration::from_micros(100);
const RETIRE_AFTER: Duration = Duration::from_secs(10);
/// What a main thread has, which is what the engine's recursion is tested on.
const STACK: usize = 8 << 20;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    any_task: AtomicBool,
    new_task: Condvar,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    /// Workers that will look for a task unasked, and those that must be woken.
    lingering: usize,
    sleeping: usize,
}

static POOL: PerProcess<Pool> = PerProcess::new();

/// A thread fit to run the engine on.
pub fn thread() -> thread::Builder {
    thread::Builder::new().name("corten-worker".into()).stack_size(STACK)
}

pub fn spawn(task: impl FnOnce() + Send + 'static) -> Result<()> {
    let pool = POOL.get();
    let mut state = lock(&pool.state);
    let wake = state.tasks.len() >= state.lingering;
    if state.tasks.len() >= state.lingering + state.sleeping {
        thread().spawn(|| pool.work()).blame(ErrorKind::Overloaded, "cannot start a worker thread")?;
    }
    state.tasks.push_back(Box::new(task));
    drop(state);
    pool.any_task.store(true, Relaxed);
    if wake {
        pool.new_task.notify_one();
    }
    Ok(())
}

impl Pool {
    fn work(&self) {
        while let Some(task) = self.next_task() {
            task();
        }
    }

    fn next_task(&self) -> Option<Task> {
        let mut state = lock(&self.state);
        if state.tasks.is_empty() {
            state.lingering += 1;
            self.any_task.store(false, Relaxed);
            drop(state);
            let start = Instant::now();
            while !self.any_task.load(Relaxed) && start.elapsed() < LINGER {
                thread::yield_now();
            }
            state = lock(&self.state);
            state.lingering -= 1;
        }
        state.sleeping += 1;
        let woken = self.new_task.wait_timeout_while(state, RETIRE_AFTER, |state| state.tasks.is_empty());
        state = woken.unwrap_or_else(PoisonError::into_inner).0;
        state.sleeping -= 1;
        state.tasks.pop_front()
    }
}
