//! Simulates a cluster's redo log. It deals the real engine's redo records out to several log streams and servers, and
//! serves them by OceanBase's RPC and views.
//!
//! Rows and commit versions are the engine's own, so queries `AS OF SNAPSHOT` agree with the simulated log. All else is
//! written as OceanBase's source code describes it.

mod bytes;
pub mod control;
mod dealer;
mod engine_log;
mod records;
pub mod release;
mod rpc;
pub mod state;
mod stream;
mod views;
