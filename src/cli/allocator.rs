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

/// Has the calling thread's arena grow in huge pages, where the system allows them. Page faults are two fifths of a short
/// query. Call it as a thread starts, after [`keep_freed_memory`]. Only a runtime's workers, which start first, get them.
pub(super) fn use_huge_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

        use nix::libc::{MADV_HUGEPAGE, madvise};
        const HUGE_PAGE: usize = 2 << 20;
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        if THREADS.fetch_add(1, Relaxed) >= runlog_core::task::threads() {
            return;
        }
        let mut reserved = Vec::<u8>::with_capacity(15 * HUGE_PAGE);
        let before_first = reserved.as_ptr().align_offset(HUGE_PAGE);
        // SAFETY: the range is within the vector, and the advice changes none of its bytes.
        unsafe { madvise(reserved.as_mut_ptr().add(before_first).cast(), 14 * HUGE_PAGE, MADV_HUGEPAGE) };
        // The rest goes back to the arena. This part is never touched, so that what is allocated next is in a huge page.
        reserved.shrink_to(before_first);
        std::mem::forget(reserved);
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
