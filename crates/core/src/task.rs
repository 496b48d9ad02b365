//! Running work on other threads and tasks.

use std::sync::{LazyLock, Mutex, MutexGuard};

/// How many threads parse, encode or scan at once.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(16));
    *THREADS
}

/// Locks a mutex. Code that holds the guard must not panic, because a poisoned mutex panics here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic happens under this lock")
}

/// Starts CPU-heavy or blocking work off the async threads. A panic in it resumes in the caller.
pub fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
    joined(tokio::task::spawn_blocking(work))
}

/// Waits for a task. A panic in it resumes in the caller.
pub async fn joined<T>(task: impl Future<Output = Result<T, tokio::task::JoinError>>) -> T {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Only a runtime that is shutting down cancels our tasks, and it drops the caller next.
        Err(_) => std::future::pending().await,
    }
}
