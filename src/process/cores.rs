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
fn physical_cores(_limit: usize) -> Option<usize> {
    None
}
