//! The way to one server. It connects and logs in whenever it has no connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::connection::Connection;
use crate::{Account, Failure, Version};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub struct Link {
    pub address: Address,
    account: Account,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Link {
    pub fn new(address: Address, account: Account) -> Arc<Self> {
        Arc::new(Self { address, account, connection: Mutex::default() })
    }

    /// It logs in if need be.
    pub async fn version(&self) -> Result<Version, Failure> {
        Ok(self.connection().await?.grant.version)
    }

    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let mut held = self.connection.lock().await;
        match &*held {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(held.insert(Connection::open(&self.address, &self.account, LOGIN_TIMEOUT).await?.into()).clone()),
        }
    }

    /// Requests in flight keep the old connection until they are answered.
    pub(crate) async fn log_out(&self) {
        *self.connection.lock().await = None;
    }
}
