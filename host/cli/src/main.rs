use std::thread::{Builder, sleep};
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Without it, all still works.
    let _ = Builder::new().name("purge".into()).spawn(purge);
    tidewire::main(tidewire::bundled())
}

/// mimalloc gives freed memory back only in the course of other work, so a worker that falls idle would keep it.
fn purge() {
    // mimalloc ignores a thread that has never allocated.
    drop(std::hint::black_box(Box::new(0)));
    loop {
        sleep(Duration::from_secs(1));
        // SAFETY: It takes no pointer, and any thread may call it.
        #[allow(unsafe_code)]
        unsafe {
            libmimalloc_sys::mi_collect(false);
        }
    }
}
