fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    tune_allocator();
    tidewire::main(tidewire::bundled())
}

/// glibc's allocator holds a third less memory here than mimalloc, for a few percent more CPU.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn tune_allocator() {
    use std::thread::{Builder, available_parallelism, sleep};
    use std::time::Duration;

    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, malloc_trim, mallopt};

    // SAFETY: It takes no pointer, and no other thread runs yet.
    unsafe {
        // Or each batch's buffers would go back to the kernel, and come from it again.
        mallopt(M_MMAP_THRESHOLD, 4 << 20);
        mallopt(M_TRIM_THRESHOLD, 8 << 20);
        // Each arena may keep that much unused, and each new task would take others.
        mallopt(M_ARENA_MAX, available_parallelism().map_or(1, |cores| cores.get().min(8)) as i32);
    }
    // Free memory between live blocks goes back only when asked for. Without the thread, all still works.
    let _ = Builder::new().name("trim".into()).spawn(|| {
        loop {
            sleep(Duration::from_secs(3));
            // SAFETY: It takes no pointer, and any thread may call it.
            unsafe { malloc_trim(0) };
        }
    });
}
