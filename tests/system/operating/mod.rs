//! What an operator uses: the console, metrics, logs, `tidewire check`, the examples and the tarball.

mod check;
mod console;
mod examples;
mod metrics;
mod tarball;

use std::path::{Path, PathBuf};

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
