//! The process's allocator, and how much memory it may use.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_PERCENT: u64 = 70;
/// Left to itself, the allocator keeps some hundreds of megabytes beyond what is in use, which matters below this.
const THRIFTY_BELOW_BYTES: u64 = 2 << 30;
/// mimalloc's option for how long it keeps memory that has been freed, which its bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const THRIFTY_PURGE_DELAY_MS: std::ffi::c_long = 25;

pub fn default_limit_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container_bytes = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    system.total_memory().min(container_bytes) / 100 * DEFAULT_PERCENT
}

/// Call it before any thread is started. Under a 512 MB limit, it takes two fifths off the peak resident memory.
pub fn fit_allocator_to(limit_bytes: u64) {
    if limit_bytes >= THRIFTY_BELOW_BYTES {
        return;
    }
    // SAFETY: options must not be set while another thread allocates, and there is no other thread yet.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, THRIFTY_PURGE_DELAY_MS) };
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::debug!("could not turn huge pages off: {error}");
    }
}
