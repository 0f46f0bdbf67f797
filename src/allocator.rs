//! Keeps glibc's heap close to what is in use.

use std::{thread, time::Duration};

use nix::{
    libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, c_long, malloc_trim, mallopt},
    sys::resource::{UsageWho, getrusage},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Trimming walks the whole heap, so it waits until about 8 MiB of new pages have been touched.
const FAULTS_A_TRIM: c_long = 2048;

/// By default glibc gives each thread a heap, and learns to keep freed blocks of megabytes there. Parquet pages that
/// pass through short-lived threads then add up to several times the memory that is ever in use at once.
pub fn tune() {
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
    // SAFETY: `mallopt` has no preconditions, and no other thread runs yet.
    unsafe {
        mallopt(M_ARENA_MAX, cores);
        mallopt(M_MMAP_THRESHOLD, 512 << 10);
    }
    thread::spawn(give_back_free_pages);
}

/// By itself glibc gives back only the top of a heap, so what a backfill has freed would add to every later peak.
fn give_back_free_pages() {
    let mut trimmed_at = 0;
    loop {
        thread::sleep(LOOK_EVERY);
        let faults = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.minor_page_faults());
        if faults - trimmed_at > FAULTS_A_TRIM {
            // SAFETY: `malloc_trim` has no preconditions.
            unsafe { malloc_trim(0) };
            trimmed_at = faults;
        }
    }
}
