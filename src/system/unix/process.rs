pub const CAN_FORK: bool = true;

/// Has every fork call these. The child's may do only what a signal handler may.
pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: functions live as long as the process.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Has `exit` ask `may_go_on` before it calls the handlers that it has so far.
#[cfg(target_env = "gnu")]
pub fn guard_exit(may_go_on: fn() -> bool) {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn leave(status: c_int, may_go_on: *mut c_void) {
        // SAFETY: the argument is the function given below, and a null stream means all streams.
        unsafe {
            if !std::mem::transmute::<*mut c_void, fn() -> bool>(may_go_on)() {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status);
            }
        }
    }
    // SAFETY: both functions live as long as the process.
    unsafe { on_exit(leave, may_go_on as *mut c_void) };
}

/// The same, but a handler here does not know the exit status, so it cannot skip the others and must wait.
#[cfg(not(target_env = "gnu"))]
pub fn guard_exit(may_go_on: fn() -> bool) {
    static MAY_GO_ON: std::sync::OnceLock<fn() -> bool> = std::sync::OnceLock::new();
    extern "C" fn leave() {
        while MAY_GO_ON.get().is_some_and(|may_go_on| !may_go_on()) {}
    }
    MAY_GO_ON.get_or_init(|| may_go_on);
    // SAFETY: the handler lives as long as the process.
    unsafe { libc::atexit(leave) };
}

/// Asks the C allocator to hand its free pages to the system.
pub fn release_free_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointer, and is thread-safe.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Takes the pages of a mapped file out of this process's memory, until they are next read.
pub fn release_pages(map: &memmap2::Mmap) {
    // SAFETY: the mapping is a read-only one of a file, so a reader finds the same bytes again.
    let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
}

/// Hands the whole pages in a stretch of memory to the system. The addresses stay valid.
///
/// # Safety
/// The memory is the caller's, and nothing reads it again before writing it.
pub unsafe fn discard_pages(start: *mut u8, len: usize) {
    // SAFETY: as the caller promised.
    unsafe {
        let (first, len) = crate::system::whole_pages(start, len, libc::sysconf(libc::_SC_PAGESIZE) as usize);
        libc::madvise(first.cast(), len, libc::MADV_DONTNEED);
    }
}

/// Makes this thread's record of C++ exceptions. Left to the first throw, which may be for a lack of memory, failing to
/// make it would end the process.
pub fn prepare_for_exceptions() {
    type Getter = unsafe extern "C" fn() -> *mut libc::c_void;
    static GETTER: std::sync::OnceLock<Option<Getter>> = std::sync::OnceLock::new();
    // SAFETY: this only finds a library that the engine has loaded, and the C++ ABI fixes the function's signature.
    unsafe {
        let getter = GETTER.get_or_init(|| {
            let library =
                libloading::os::unix::Library::open(Some("libstdc++.so.6"), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
                    .ok()?;
            library.get::<Getter>("__cxa_get_globals").ok().map(|symbol| *symbol)
        });
        getter.inspect(|get| _ = get());
    }
}
