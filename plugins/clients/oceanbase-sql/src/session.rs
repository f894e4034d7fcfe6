//! A connection whose calls cannot hang.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Row, Statement, Value};
use tidewire_sdk::{Error, Fault, Result};
use tokio::time::timeout;

use crate::{Dialect, Login, classify};

/// One statement's limit. A connection that is silent for longer is taken for dead.
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    MySql,
    OceanBase,
}

pub struct Session {
    pub connection: Conn,
    pub address: String,
    pub flavor: Flavor,
    pub dialect: Dialect,
    /// Names that users give stand for their upper case.
    pub raises_names: bool,
    pub(crate) again: Option<(Login, &'static str)>,
    /// That of the last cursor, which is yet to be closed.
    pub(crate) prepared: Option<Statement>,
}

impl Session {
    pub(crate) fn new(connection: Conn, address: String) -> Self {
        let (flavor, dialect) = (Flavor::MySql, Dialect::MySql);
        Self { connection, address, flavor, dialect, raises_names: false, again: None, prepared: None }
    }

    /// The name that one in a config or a message stands for.
    pub fn spelled(&self, name: &str) -> String {
        if self.raises_names { name.to_uppercase() } else { name.to_owned() }
    }

    /// Runs statements once, and counts the rows that the last one found.
    pub async fn execute(&mut self, sql: &[u8]) -> Result<mysql_async::Result<u64>> {
        let answer = timeout(STATEMENT_TIMEOUT, self.connection.query_drop(sql)).await;
        Ok(answer.map_err(|_| self.silence(STATEMENT_TIMEOUT))?.map(|()| self.connection.affected_rows()))
    }

    /// Runs a statement, and leaves the server's refusal, if any, for the caller to sort.
    pub async fn attempt(&mut self, sql: &[u8]) -> Result<mysql_async::Result<Vec<Row>>> {
        let answer = self.attempt_once(sql).await?;
        match (&answer, &self.again) {
            (
                Err(mysql_async::Error::Io(_) | mysql_async::Error::Driver(DriverError::ConnectionClosed)),
                Some((login, sql_mode)),
            ) => {
                self.connection = Box::pin(login.connect(sql_mode)).await?.connection;
                self.attempt_once(sql).await
            }
            _ => Ok(answer),
        }
    }

    async fn attempt_once(&mut self, sql: &[u8]) -> Result<mysql_async::Result<Vec<Row>>> {
        timeout(STATEMENT_TIMEOUT, self.connection.query(sql)).await.map_err(|_| self.silence(STATEMENT_TIMEOUT))
    }

    /// The same by the binary protocol, in which values have their types and a FLOAT keeps all its digits.
    pub async fn attempt_typed(&mut self, sql: &str) -> Result<mysql_async::Result<Vec<Row>>> {
        let exchange = async {
            // The driver keeps none, and closes none. OceanBase allows a session 50.
            let statement = self.connection.prep(sql).await?;
            let rows = self.connection.exec(&statement, ()).await;
            self.connection.close(statement).await.and(rows)
        };
        timeout(STATEMENT_TIMEOUT, exchange).await.map_err(|_| self.silence(STATEMENT_TIMEOUT))
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    /// The rows of a query as text. NULL is empty.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        Ok(self.rows_unless(&[], sql).await?.unwrap_or_default())
    }

    /// `None` if the server answers with one of the error `codes`.
    pub async fn rows_unless(&mut self, codes: &[u16], sql: &str) -> Result<Option<Vec<Vec<String>>>> {
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        match self.attempt(sql.as_bytes()).await? {
            Ok(rows) => Ok(Some(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())),
            Err(error) if crate::server_code(&error).is_some_and(|code| codes.contains(&code)) => Ok(None),
            Err(error) => Err(self.classify(&error)),
        }
    }

    pub async fn records<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let rows = self.rows(sql).await?.into_iter().map(<[String; N]>::try_from).collect::<Result<_, _>>();
        rows.map_err(|_| Error::stop("the database answered in an unknown shape", "Use OceanBase 4 or MySQL 8"))
    }

    /// A variable that the server may not have.
    pub async fn setting(&mut self, name: &'static str) -> Result<Option<String>> {
        Ok(self.rows(&format!("SHOW VARIABLES LIKE '{name}'")).await?.into_iter().flatten().nth(1))
    }

    /// One variable a query, read by position: OceanBase's Binlog Service answers no more, and ignores aliases.
    pub async fn variable(&mut self, name: &'static str) -> Result<String> {
        self.rows(&format!("SELECT @@{name}")).await?.into_iter().flatten().next().ok_or_else(|| {
            Error::stop(
                format!("the database at {} gave no value for @@{name}", self.address),
                "Check that it is OceanBase 4 in MySQL mode, or MySQL 8",
            )
        })
    }

    pub fn classify(&self, error: &mysql_async::Error) -> Error {
        classify(&self.address, error)
    }

    pub fn silence(&self, waited: Duration) -> Error {
        Error::retry(
            format!("the database at {} has sent nothing for {waited:?}", self.address),
            "Look at the server's load, and at the network between",
        )
    }
}

/// Counts a failure that may pass, and waits a little longer than the last time.
pub async fn back_off(failures: &mut u64, fault: &Fault) {
    tracing::debug!("trying again: {fault}");
    *failures += 1;
    tokio::time::sleep(Duration::from_millis(200 * (*failures).min(10))).await;
}
