//! What a reader must be told about the tenant whose log it reads.

use std::fmt;
use std::time::Duration;

/// A time in the database, in nanoseconds since 1970.
pub type Scn = u64;

/// A byte position in one log stream.
pub(crate) type Lsn = u64;

/// An observer's host and RPC port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_ipv6 = self.host.contains(':');
        if is_ipv6 {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub id: i64,
    /// The observers that have this log stream, in the order in which they are tried.
    pub replicas: Vec<Address>,
}

/// Which numbering of column types the server uses. seekdb and full OceanBase give different numbers to the types above
/// 35.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeNumbers {
    Seekdb,
    Full,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub tenant_id: u64,
    /// The log streams that exist at the start. Later ones may be among them, and are otherwise found in the log.
    pub streams: Vec<Stream>,
    pub type_numbers: TypeNumbers,
    /// The time allowed for one call to one replica, including the time to connect.
    pub timeout: Duration,
    /// The bytes of rows that are held in memory. Half is for open transactions, and a quarter for those that wait for
    /// another log stream. Further rows of both go to temporary files. A quarter is for transactions that the caller has
    /// not taken. The replies that are being read are not counted.
    pub memory_limit: usize,
}
