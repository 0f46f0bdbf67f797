//! Keeps glibc's heap close to what is in use.

/// By default glibc gives each thread a heap, and learns to keep freed blocks of megabytes there. Parquet pages that
/// pass through short-lived threads then add up to several times the memory that is ever in use at once.
pub fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` has no preconditions, and no other thread runs yet.
    unsafe {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, mallopt};
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
        mallopt(M_ARENA_MAX, cores);
        mallopt(M_MMAP_THRESHOLD, 512 << 10);
    }
}
