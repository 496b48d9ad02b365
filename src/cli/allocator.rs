//! Tuning the system's allocator.

/// Batches are made on some threads and freed on others. By default glibc gives each thread an arena whose
/// free memory no other can use, which nearly doubles a long append's peak, and maps each large buffer afresh.
/// Sharing arenas slows queries by about a tenth, so only `append` does it. Call it before any thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(super) fn reuse_freed_memory() {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
    let arenas = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)) as i32;
    for (option, value) in [(M_ARENA_MAX, arenas), (M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: it only sets a number in the allocator, and no other thread has started.
        unsafe { mallopt(option, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn reuse_freed_memory() {}
