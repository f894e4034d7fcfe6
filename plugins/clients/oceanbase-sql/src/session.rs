//! A connection whose settings make values mean the same on every server, and whose calls cannot hang.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder, Row, Value};
use tidewire_sdk::{Error, Fault, Finding, Opt, Result, Secret};
use tokio::time::timeout;

use crate::errors::oracle_mode;
use crate::{Tls, TlsMode, classify};

pub const USERNAME: Opt<String> =
    Opt::new("username", "The login: `user`, `user@tenant` or `user@tenant#cluster`.").required();
pub const PASSWORD: Opt<Secret> = Opt::new("password", "The login's password.");

/// One statement's limit. A connection that is silent for longer is taken for dead.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    MySql,
    OceanBase,
}

#[derive(Clone, Debug)]
pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Secret,
    pub timeout: Duration,
    pub tls: Tls,
}

impl Login {
    /// Logs in for a user who is waiting on the answer. A refusal is laid to the password, and silence to
    /// `address_key`.
    pub async fn connect_to_check(&self, sql_mode: &'static str, address_key: &str) -> Result<Session, Finding> {
        let impatient = Self { timeout: self.timeout.min(Duration::from_secs(10)), ..self.clone() };
        impatient.connect(sql_mode).await.map_err(|error| match error {
            Error::Stop(fault) => Finding::new(PASSWORD.name(), fault),
            Error::Retry(fault) => Finding::new(address_key, fault),
        })
    }

    /// Opens a session in UTC and utf8mb4. `sql_mode` replaces the server's, so backslashes always escape.
    pub async fn connect(&self, sql_mode: &'static str) -> Result<Session> {
        let address = format!("{}:{}", self.host, self.port);
        let connect = async {
            let connection = match Conn::new(self.options().ssl_opts(self.tls.options())).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.tls.mode == TlsMode::Preferred =>
                {
                    Conn::new(self.options()).await
                }
                outcome => outcome,
            };
            let connection = connection.map_err(|error| classify(&address, &error))?;
            let mut session = Session { connection, address: address.clone(), flavor: Flavor::MySql, again: None };
            session.prepare(sql_mode).await.map(|()| session)
        };
        timeout(self.timeout, connect).await.unwrap_or_else(|_| {
            Err(Error::retry(
                format!("the database at {address} did not answer within {:?}", self.timeout),
                "Check the host and port, and any firewall between",
            ))
        })
    }

    /// Opens a session that only reads and keeps nothing between statements. So if its connection is cut, as
    /// OceanBase's proxy does now and then, it logs in again and repeats the statement once.
    pub async fn connect_to_read(&self, sql_mode: &'static str) -> Result<Session> {
        Ok(Session { again: Some((self.clone(), sql_mode)), ..self.connect(sql_mode).await? })
    }

    fn options(&self) -> OptsBuilder {
        OptsBuilder::default()
            .ip_or_hostname(&self.host)
            .tcp_port(self.port)
            .user(Some(&self.user))
            .pass(Some(self.password.expose()))
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .stmt_cache_size(0)
            // The driver holds incoming packets to this too, and one log event can carry two outsize rows.
            .max_allowed_packet(Some(1 << 30))
    }
}

pub struct Session {
    pub connection: Conn,
    pub address: String,
    pub flavor: Flavor,
    again: Option<(Login, &'static str)>,
}

impl Session {
    async fn prepare(&mut self, sql_mode: &str) -> Result<()> {
        self.run("SET NAMES utf8mb4").await?;
        self.run(&format!(
            "SET time_zone = '+00:00', sql_mode = '{sql_mode}', autocommit = 1, net_write_timeout = 3600"
        ))
        .await?;
        // A proxy chooses the version in its handshake, so that proves nothing.
        if self.variable("version_comment").await?.to_lowercase().contains("oceanbase") {
            self.flavor = Flavor::OceanBase;
            let mode = self.rows("SHOW VARIABLES LIKE 'ob_compatibility_mode'").await?;
            if mode.iter().flatten().any(|value| value.eq_ignore_ascii_case("oracle")) {
                return Err(oracle_mode(&self.address));
            }
            let limit = STATEMENT_TIMEOUT.as_micros();
            self.run(&format!("SET ob_query_timeout = {limit}, ob_read_consistency = 'STRONG'")).await?;
        }
        Ok(())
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
