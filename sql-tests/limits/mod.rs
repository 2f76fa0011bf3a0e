//! The limits that the manual states, and statements that would take the server down if they could.

mod connections;
mod queries;
mod sessions;
mod views;

use std::path::Path;

use crate::harness::{Server, capped, eventually};

const MEMORY_LIMIT_BYTES: usize = 512 << 20;

fn small_server(data: &Path, workers: usize) -> Server {
    capped(data, MEMORY_LIMIT_BYTES, workers)
}

#[track_caller]
fn assert_within_the_limit(server: &Server, what: &str) {
    // The code of a test build is large.
    let peak_bytes = server.memory_bytes("VmHWM") - server.memory_bytes("RssFile");
    assert!(peak_bytes < MEMORY_LIMIT_BYTES, "{what} took {} MiB", peak_bytes >> 20);
}

/// A thread that still computes is never seen asleep.
fn wait_until_at_rest(server: &Server) {
    let is_running = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("status")).is_ok_and(|status| status.contains("State:\tR"))
    };
    let threads = || std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    eventually("no thread is running", || (0..20).all(|_| !threads().any(is_running)));
}
