/// The physical cores that this process may keep busy, given its affinity mask and its cgroup's quota.
pub fn allowed_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    physical_cores(allowed).unwrap_or(allowed)
}

/// Counts up to `limit` cores in the affinity mask. Two threads of one core share its arithmetic units.
#[cfg(target_os = "linux")]
fn physical_cores(limit: usize) -> Option<usize> {
    // SAFETY: all zeros is an empty set, and the call writes no more than the size that it is given.
    let mask = unsafe {
        let mut mask: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&mask), &mut mask) == 0).then_some(mask)?
    };
    let mut cores = std::collections::HashSet::new();
    // SAFETY: every index is within the set.
    for cpu in (0..libc::CPU_SETSIZE as usize).filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &mask) }) {
        cores.insert(std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()?);
        if cores.len() == limit {
            break;
        }
    }
    Some(cores.len())
}

#[cfg(not(target_os = "linux"))]
fn physical_cores(limit: usize) -> Option<usize> {
    Some(num_cpus::get_physical().min(limit))
}

/// All that the engine may choose its kernels, and so the layout of its weights, by.
#[cfg(target_arch = "x86_64")]
pub fn cpu_features() -> String {
    use std::arch::x86_64::__cpuid_count as ask;
    // The registers that name the very core are left out. Whether the system has turned the wide ones on is not.
    let (maker, basic, extended, newer) = (ask(0, 0), ask(1, 0), ask(7, 0), ask(7, 1));
    let enabled = (is_x86_feature_detected!("avx2"), is_x86_feature_detected!("avx512f"));
    format!("{:x?}", (maker, basic.eax, basic.ecx, basic.edx, extended, newer, enabled))
}

#[cfg(not(target_arch = "x86_64"))]
pub fn cpu_features() -> String {
    let about = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let lines = about.lines().filter(|line| line.starts_with("Features") || line.starts_with("CPU part"));
    lines.take(2).chain([std::env::consts::ARCH]).collect()
}

/// Calls `work`, compiled for wider registers where the CPU has them. It must be small enough to inline.
#[inline]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the CPU has the feature.
        return unsafe { wide(work) };
    }
    work()
}
