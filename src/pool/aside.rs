//! A run on a worker, for a thread that has other duties while it waits.

use std::{
    mem,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::{without_panic, workers::LINGER};
use crate::{
    Call, ErrorKind, Result,
    process::{self, lock},
    run::{Control, Reason},
};

enum Stage {
    Given(Call, Control),
    Taken,
    Done(Call, Result<()>),
}

struct Errand {
    stage: Mutex<Stage>,
    done: Condvar,
}

impl Errand {
    fn run(&self) {
        let Stage::Given(mut call, control) = mem::replace(&mut *lock(&self.stage), Stage::Taken) else { return };
        let outcome = without_panic(|| call.run(Some(&control)));
        drop(control);
        *lock(&self.stage) = Stage::Done(call, outcome);
        self.done.notify_one();
    }

    fn is_done(&self) -> bool {
        matches!(*lock(&self.stage), Stage::Done(..))
    }

    fn wait(&self, longest: Duration) {
        let is_busy = |stage: &mut Stage| !matches!(stage, Stage::Done(..));
        drop(self.done.wait_timeout_while(lock(&self.stage), longest, is_busy).unwrap_or_else(PoisonError::into_inner));
    }
}

/// Runs a sealed call on a worker, and calls `poll` on this thread at each `interval`. If that fails, the run is
/// stopped, and its error is given once the engine has let go.
pub fn run_aside<E>(
    call: &mut Call,
    control: Control,
    interval: Duration,
    mut poll: impl FnMut() -> Result<(), E>,
) -> Result<Result<()>, E> {
    let (stop, generation) = (control.stop().clone(), process::generation());
    let stand_in = Call::new(call.loaded().clone());
    let stage = Mutex::new(Stage::Given(mem::replace(call, stand_in), control));
    let errand = Arc::new(Errand { stage, done: Condvar::new() });
    let theirs = errand.clone();
    if super::spawn(move || theirs.run()).is_err() {
        // With no thread to be had, an answer is worth more than the polling.
        errand.run();
    }
    let start = Instant::now();
    while !errand.is_done() && start.elapsed() < LINGER {
        thread::yield_now();
    }
    let mut polled = Ok(());
    loop {
        errand.wait(interval);
        if errand.is_done() {
            break;
        } else if polled.is_ok() {
            polled = poll().inspect_err(|_| stop.trigger(Reason::Interrupted));
        }
        if generation != process::generation() {
            return polled.map(|()| Err(ErrorKind::Run.error("the run was begun before a fork")));
        }
    }
    let Stage::Done(ran, outcome) = mem::replace(&mut *lock(&errand.stage), Stage::Taken) else { unreachable!() };
    *call = ran;
    polled.map(|()| outcome)
}
