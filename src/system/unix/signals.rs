use std::{
    ffi::{c_int, c_void},
    mem, ptr,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

/// The signals whose handlers are commonly meant to end the work in hand.
const WATCHED: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGALRM];

static THEIR_HANDLERS: [AtomicUsize; WATCHED.len()] = [const { AtomicUsize::new(0) }; WATCHED.len()];

/// Stands in front of the process's own handlers, and puts them back on drop. Nothing else may change them meanwhile.
pub struct Relay([Option<libc::sigaction>; WATCHED.len()]);

impl Relay {
    pub fn start() -> Self {
        Self(std::array::from_fn(stand_in_front))
    }
}

extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = WATCHED.iter().position(|&watched| watched == signal) else { return };
    // SAFETY: the address is a handler's, stored before `relay` was installed. It is called as the kernel calls it:
    // one that takes only the signal ignores the other registers.
    unsafe {
        let theirs: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
            mem::transmute(THEIR_HANDLERS[index].load(SeqCst));
        theirs(signal, info, context);
    }
    crate::process::signals::arrived();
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

impl Drop for Relay {
    fn drop(&mut self) {
        for (signal, theirs) in WATCHED.into_iter().zip(&self.0) {
            if let Some(theirs) = theirs {
                // SAFETY: this is the action that the process had.
                unsafe { libc::sigaction(signal, theirs, ptr::null_mut()) };
            }
        }
    }
}
