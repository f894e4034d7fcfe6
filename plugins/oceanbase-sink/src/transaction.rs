//! One connection, and the writes of one transaction on it.

use std::ops::{Deref, DerefMut};

use mysql_async::Error as Driver;
use tidewire_oceanbase_sql::{Dialect, Flavor, Session, is_bad_row, is_missing, server_code};
use tidewire_sdk::{Error, Fault, Reject, Result, Type};

use crate::options::{Options, SQL_MODE};
use crate::statement::{GUARD, Statement, USUAL_BYTES};
use crate::writes::{KEPT_BYTES, Verb, Write};

/// After which the server ends a transaction that is waiting for its client. A frozen worker's locks go then.
pub const IDLE_SECONDS: u64 = 10;
/// A packet has a command's byte and its headers too.
const PACKET_MARGIN: usize = 1024;

pub struct Connection {
    session: Session,
    packet_bytes: usize,
    rows_per_statement: usize,
    /// The last statement's buffer.
    spare: Vec<u8>,
}

impl Deref for Connection {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}

/// Why a statement had no effect.
enum Refusal {
    /// Some row of it can never be written.
    Row(Fault),
    /// Of the table or the login, whatever the rows.
    Other(Error),
}

impl Connection {
    pub async fn open(options: &Options) -> Result<Self> {
        let mut session = options.login.connect(SQL_MODE).await?;
        let packet_bytes = session.setting("max_allowed_packet").await?.and_then(|bytes| bytes.parse().ok());
        if session.flavor == Flavor::OceanBase {
            session.run(&format!("SET ob_trx_idle_timeout = {}", IDLE_SECONDS * 1_000_000)).await?;
        } else if session.setting("binlog_format").await?.as_deref() != Some("STATEMENT") {
            // With no locks on gaps, connections that write different keys never wait for each other.
            session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        }
        let packet_bytes = packet_bytes.unwrap_or(USUAL_BYTES).saturating_sub(PACKET_MARGIN);
        Ok(Self { session, packet_bytes, rows_per_statement: options.rows_per_statement, spare: Vec::new() })
    }

    pub async fn begin(&mut self) -> Result<()> {
        if self.flavor == Flavor::MySql {
            self.run(&format!("SET wait_timeout = {IDLE_SECONDS}")).await?;
        }
        self.run("BEGIN").await
    }

    /// With `COMMIT` or `ROLLBACK`.
    pub async fn end(&mut self, how: &str) -> Result<()> {
        self.run(how).await?;
        if self.flavor == Flavor::MySql {
            self.run("SET wait_timeout = DEFAULT").await?;
        }
        Ok(())
    }

    /// Returns whether all were taken. If not, the transaction is to be rolled back.
    pub async fn try_all(&mut self, mut writes: &[Write<'_>]) -> Result<bool> {
        while !writes.is_empty() {
            match self.run_first(writes, self.rows_per_statement).await? {
                (count, None) => writes = &writes[count..],
                (_, Some(_)) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Writes them in their order, and returns those that are refused. A statement that fails has no effect, so it is
    /// halved until the row is found. `is_alone` says whether a write is all that its message has.
    pub async fn sift(&mut self, writes: &[Write<'_>], is_alone: impl Fn(usize) -> bool) -> Result<Vec<Reject>> {
        // A MERGE does not take its rows in order.
        let limit = if self.dialect == Dialect::Oracle { 1 } else { self.rows_per_statement };
        let (mut next, mut most, mut rejects) = (0, limit, Vec::new());
        while next < writes.len() {
            match self.run_first(&writes[next..], most).await? {
                (count, None) => (next, most) = (next + count, limit.min(most * 2)),
                (count @ 2.., Some(_)) => most = count / 2,
                (_, Some(Refusal::Other(error))) if rejects.is_empty() => return Err(error),
                (_, Some(Refusal::Other(_))) => break,
                (_, Some(Refusal::Row(fault))) => {
                    rejects.push(Reject { input: writes[next].input, fault });
                    // The rest of its message will not stay, so what follows cannot be judged yet.
                    if !is_alone(next) {
                        break;
                    }
                    next += 1;
                }
            }
        }
        Ok(rejects)
    }

    /// Runs one statement, and returns how many writes that had.
    async fn run_first(&mut self, writes: &[Write<'_>], most: usize) -> Result<(usize, Option<Refusal>)> {
        let usual_count = (self.flavor == Flavor::OceanBase).then_some(self.rows_per_statement);
        let (first, sql) = (&writes[0], std::mem::take(&mut self.spare));
        let mut statement = Statement { sql, usual_count, ..Statement::default() };
        statement.build(&writes[..most.min(writes.len())], self.packet_bytes.min(USUAL_BYTES));
        let refusal = if statement.sql.len() > self.packet_bytes {
            let longest = first.values.iter().chain(first.key).max_by_key(|cell| cell.text.len());
            let name = longest.map_or("", |cell| &first.target.table.columns[cell.column].name);
            Some(Refusal::Row(Fault::new(
                format!(
                    "column {name}: the row takes {} bytes in SQL, which is over the server's limit",
                    statement.sql.len()
                ),
                "Raise its max_allowed_packet",
            )))
        } else {
            match self.execute(&statement.sql).await? {
                Ok(0) if statement.must_find => Some(Refusal::Row(not_found(first))),
                Ok(_) => None,
                Err(error) => Some(self.sort(&error, first)?),
            }
        };
        if statement.sql.capacity() <= KEPT_BYTES {
            self.spare = statement.sql;
        }
        Ok((statement.count, refusal))
    }

    fn sort(&self, error: &Driver, write: &Write<'_>) -> Result<Refusal> {
        const OVERFLOW: u16 = 1690;
        let (table, classified) = (&write.target.table, self.classify(error));
        let (Error::Stop(fault) | Error::Retry(fault)) = &classified;
        if server_code(error) == Some(OVERFLOW) && fault.cause.contains(&GUARD.to_string()) {
            return Ok(Refusal::Row(if write.verb == Verb::Add {
                Fault::new(
                    format!("{} has another row with its key", table.name),
                    "Remove that row, or set write.mode=upsert",
                )
            } else {
                Fault::new(
                    format!(
                        "the row clashes with another of {} on a unique key that is not the table's key",
                        table.name
                    ),
                    "Remove the other row, or drop that unique key from the target",
                )
            }));
        }
        if is_bad_row(error) {
            let place = suspects(write, error).map(|names| format!("column {names} of ")).unwrap_or_default();
            return Ok(Refusal::Row(
                Fault::new(&fault.cause, "Correct the row, or the table").at(format_args!("{place}{}", table.name)),
            ));
        }
        match classified {
            // It was described before it changed.
            Error::Stop(fault) if is_missing(error) => Err(Error::Retry(fault)),
            Error::Stop(_) => Ok(Refusal::Other(classified)),
            Error::Retry(_) => Err(classified),
        }
    }
}

/// OceanBase names no column for a character that a charset lacks, or for a bad geometry.
fn suspects(write: &Write<'_>, error: &Driver) -> Option<String> {
    let columns = write.values.iter().map(|cell| (&write.target.table.columns[cell.column], write.literal(cell)));
    let suspects = columns.filter(|(column, literal)| match server_code(error) {
        Some(1300 | 1366) => {
            !literal.is_ascii() && column.charset.as_deref().is_some_and(|charset| charset != "utf8mb4")
        }
        Some(1416 | 3037 | 3548 | 3616 | 3617 | 3643) => matches!(column.ty, Type::Geometry { .. }),
        _ => false,
    });
    Some(suspects.map(|(column, _)| &*column.name).collect::<Vec<_>>().join(" or ")).filter(|names| !names.is_empty())
}

fn not_found(write: &Write<'_>) -> Fault {
    let table = &write.target.table;
    match write.lacking().filter(|_| write.verb == Verb::Put) {
        Some(column) => Fault::new(
            format!(
                "column {} of {}: it has no value, and a new row needs one",
                table.columns[column].name, table.name
            ),
            "Give the column a default, or copy the row again",
        ),
        None => Fault::new(format!("{} has no key, and no row like the old one", table.name), "Copy the table again"),
    }
}
