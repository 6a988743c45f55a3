//! Stops a run when a signal arrives. An interpreter runs its handlers only between its own instructions, so for
//! the length of a run we stand in front of them.

use std::{
    ffi::{c_int, c_void},
    mem, ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst},
};

use super::PerProcess;
use crate::run::Stop;

/// The signals whose handlers are commonly meant to end the work in hand.
const WATCHED: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGALRM];

static THEIR_HANDLERS: [AtomicUsize; WATCHED.len()] = [const { AtomicUsize::new(0) }; WATCHED.len()];
static TARGET: AtomicPtr<Stop> = AtomicPtr::new(ptr::null_mut());
static USING_TARGET: AtomicUsize = AtomicUsize::new(0);
/// Lets one thread watch at a time.
static WATCHER: PerProcess<std::sync::Mutex<()>> = PerProcess::new();

extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = WATCHED.iter().position(|&watched| watched == signal) else { return };
    // SAFETY: the address is a handler's, stored before `relay` was installed. It is called as the kernel calls it:
    // one that takes only the signal ignores the other registers.
    unsafe {
        let theirs: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
            mem::transmute(THEIR_HANDLERS[index].load(SeqCst));
        theirs(signal, info, context);
    }
    USING_TARGET.fetch_add(1, SeqCst);
    // SAFETY: the watch clears `TARGET` and waits for `USING_TARGET` before its borrow of the stop ends.
    if let Some(stop) = unsafe { TARGET.load(SeqCst).as_ref() } {
        stop.interrupt();
    }
    USING_TARGET.fetch_sub(1, SeqCst);
}

/// Puts the process's own handlers back on drop.
struct Watch([Option<libc::sigaction>; WATCHED.len()]);

/// Calls `run`, and interrupts `stop` if a signal that has a handler arrives meanwhile. No other thread may be
/// changing those handlers.
pub fn interrupting<T>(stop: &Stop, run: impl FnOnce() -> T) -> T {
    let Ok(_only_watcher) = WATCHER.get().try_lock() else { return run() };
    TARGET.store(ptr::from_ref(stop).cast_mut(), SeqCst);
    let _watch = Watch(std::array::from_fn(stand_in_front));
    run()
}

fn stand_in_front(index: usize) -> Option<libc::sigaction> {
    let ours = relay as *const () as usize;
    // SAFETY: all zeros is a valid `sigaction`, and `relay` does only what a handler may.
    unsafe {
        let mut theirs: libc::sigaction = mem::zeroed();
        libc::sigaction(WATCHED[index], ptr::null(), &mut theirs);
        // `relay` is already there in a child that was forked during a run.
        if [libc::SIG_DFL, libc::SIG_IGN, ours].contains(&theirs.sa_sigaction) {
            return None;
        }
        THEIR_HANDLERS[index].store(theirs.sa_sigaction, SeqCst);
        let action = libc::sigaction { sa_sigaction: ours, sa_flags: theirs.sa_flags | libc::SA_SIGINFO, ..theirs };
        libc::sigaction(WATCHED[index], &action, ptr::null_mut());
        Some(theirs)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for (signal, theirs) in WATCHED.into_iter().zip(&self.0) {
            if let Some(theirs) = theirs {
                // SAFETY: this is the action that the process had.
                unsafe { libc::sigaction(signal, theirs, ptr::null_mut()) };
            }
        }
        TARGET.store(ptr::null_mut(), SeqCst);
        while USING_TARGET.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
    }
}
