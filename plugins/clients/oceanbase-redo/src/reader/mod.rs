//! The reader that callers use, and the task that works ahead of it.

mod committed_log;
mod level;
mod locate;
mod output;
mod pace;
mod replicas;
mod stream;
mod task;
#[cfg(test)]
mod tests;

pub use self::committed_log::{RedoReader, ensure_has_entry, probe};
pub use self::output::Event;
