//! A client for OceanBase's table RPC, in version 4: [writing](Client) to tables of the HBase model, and [direct load](Load).

mod cells;
mod client;
mod connection;
mod failure;
mod frame;
#[doc(hidden)]
pub mod fuzz;
mod link;
mod load;
mod login;
mod object;
mod routing;
mod wire;

pub use cells::Cell;
pub use client::{Client, Policy};
pub use failure::Failure;
pub use link::{Address, Link};
pub use load::{Duplicates, Load, LoadRequest, Method, Rows};
pub use login::{Account, Version};
pub use object::Object;
pub use routing::{Cluster, ConfigUrl};

#[cfg(test)]
mod tests;
