fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    tune_allocator();
    tidewire::main(tidewire::bundled())
}

/// glibc's allocator holds a third less memory here than mimalloc, for a few percent more CPU. Left to itself, it would hand
/// each batch's buffers back to the kernel, and yet keep what a worker that has fallen idle has freed.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn tune_allocator() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, malloc_trim, mallopt};

    // SAFETY: It takes no pointer, and no other thread runs yet.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 4 << 20);
        mallopt(M_TRIM_THRESHOLD, 8 << 20);
    }
    // Without it, all still works.
    let _ = std::thread::Builder::new().name("trim".into()).spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(3));
            // SAFETY: It takes no pointer, and any thread may call it.
            unsafe { malloc_trim(0) };
        }
    });
}
