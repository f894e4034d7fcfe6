//! What an operator uses: the console, metrics, logs, `tidewire check`, the examples and the tarball.

mod check;
mod console;
mod examples;
mod lag;
mod metrics;
mod tarball;
mod trial;
