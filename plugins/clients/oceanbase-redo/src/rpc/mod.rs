//! The three RPC calls that read a log stream: locate, fetch and fetch missing. They need no login.

mod connection;
mod fetcher;
pub mod frame;
pub mod messages;

pub use fetcher::{Fetched, Fetcher};
pub use frame::Buffer;
