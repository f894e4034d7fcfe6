//! Simulates the parts of an OceanBase deployment that the testbed cannot install, as their source code describes them.
//!
//! A [`Relay`] is a MySQL-protocol proxy that simulates OceanBase's proxy and Binlog Service. It forwards SQL to a
//! database, and itself answers what the service would answer, from a log that it converts from MySQL's binlog. It
//! shares no code with the reader that it tests.
//!
//! For OceanBase's RPC, an [`RpcRelay`] is a server's or a proxy's port, and a [`Cluster`] has two such servers. A
//! [`RedoCluster`] serves the engine's redo log as several log streams on several servers.

mod binlog;
mod cluster;
mod rpc;
mod wire;

pub use crate::binlog::faults::Faults;
pub use crate::binlog::mirror::Mirror;
pub use crate::binlog::relay::Relay;
pub use crate::binlog::rows::{ENUM, YEAR};
pub use crate::cluster::control::{Disturbance, RedoCluster};
pub use crate::cluster::release::Release;
pub use crate::cluster::state::{ClusterPlan, TENANT_ID};
pub use crate::rpc::cluster::Cluster;
pub use crate::rpc::relay::{Request, RequestKind, RpcFault, RpcRelay};
