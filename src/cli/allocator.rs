//! Tuning glibc's allocator. By default it gives each thread an arena whose free memory no other can use.
//! Sharing arenas slows queries by about a tenth, so only the commands that need it do so.

#![allow(unsafe_code)]

/// Batches are made on some threads and freed on others, which nearly doubles the peak of a long append, or of
/// working out all runs.
/// Call it before any thread starts.
pub(super) fn reuse_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        let arenas = runlog_core::task::threads().div_ceil(2) as i32;
        for (option, value) in [(M_ARENA_MAX, arenas), (M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 64 << 20)] {
            // SAFETY: it only sets a number in the allocator, and no other thread has started.
            unsafe { mallopt(option, value) };
        }
    }
}

/// A query frees and takes buffers at every batch. Giving each back to the system costs a page fault for each 4 KiB.
/// Call it before any thread starts.
pub(super) fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{M_MMAP_THRESHOLD, M_TOP_PAD, M_TRIM_THRESHOLD, mallopt};
        for (option, value) in [(M_TOP_PAD, 4 << 20), (M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 256 << 20)] {
            // SAFETY: it only sets a number in the allocator, and no other thread has started.
            unsafe { mallopt(option, value) };
        }
    }
}

/// A server has many threads, and each arena would keep the most that any pass or query had ever needed of it.
/// Call it before any thread starts.
#[cfg(feature = "serve")]
pub(super) fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{M_ARENA_MAX, malloc_trim, mallopt};
        // SAFETY: it only sets a number in the allocator, and no other thread has started.
        unsafe { mallopt(M_ARENA_MAX, runlog_core::task::threads() as i32) };
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(std::time::Duration::from_secs(2));
                // SAFETY: it takes each arena's lock, and gives back only pages that are free.
                unsafe { malloc_trim(0) };
            }
        });
    }
}
