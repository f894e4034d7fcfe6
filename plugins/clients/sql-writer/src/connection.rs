//! A connection that runs writes in a transaction, and finds the rows that the server refuses.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use mysql_async::Error as DriverError;
use tidewire_oceanbase_sql::{Dialect, Flavor, Session, is_missing, is_row_error, may_be_row_error, server_code};
use tidewire_sdk::{Error, Fault, Reject, Result, Type};

use crate::options::{SQL_MODE, WriteOptions};
use crate::statement::{OVERFLOW_GUARD, PREFERRED_STATEMENT_BYTES, StatementLimits, WriteStatement};
use crate::target::{KeyMatch, Target, TypeCheck};
use crate::write::{MAX_REUSED_BYTES, Write, WriteKind};

/// The server rolls back a transaction whose client has been silent for this long. That frees a frozen worker's locks.
pub const IDLE_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The room that a packet needs for its headers and its command byte, besides the statement.
const PACKET_OVERHEAD_BYTES: usize = 1024;
/// How often in a row an [unclear](Refusal::Unclear) error must come for one row alone, before that row is rejected.
const UNCLEAR_ERRORS_BEFORE_REJECT: usize = 3;
/// How many other rows are then tried, to see whether the error comes for every row.
const OTHER_ROWS_TRIED: usize = 20;

/// The server's error code for a number that is out of range.
const OVERFLOW_ERROR: u16 = 1690;
/// The server's error codes for a character that a column's charset lacks.
const CHARSET_ERRORS: [u16; 2] = [1300, 1366];
/// The server's error codes for an invalid geometry.
const GEOMETRY_ERRORS: [u16; 6] = [1416, 3037, 3548, 3616, 3617, 3643];

/// A [`Session`] that is set up for writing. Dropping it rolls back its open transaction.
pub struct WriterConnection {
    session: Session,
    max_statement_bytes: usize,
    rows_per_statement: usize,
    /// The memory of the last statement, which the next one reuses.
    statement_buffer: Vec<u8>,
    type_check: TypeCheck,
}

impl Deref for WriterConnection {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for WriterConnection {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}

/// Why the server, or a check before sending, refused a statement. A transient error is not a refusal.
enum Refusal {
    /// One of the statement's rows can never be written.
    BadRow(Fault),
    /// The cause is in the table or the login, such as a missing privilege, and not in a row.
    Fatal(Error),
    /// The cause may be in a row, or may pass. The server may also have rolled back the whole transaction.
    Unclear(Fault),
}

struct StatementOutcome {
    write_count: usize,
    refusal: Option<Refusal>,
}

impl WriterConnection {
    pub async fn open(options: &WriteOptions) -> Result<Self> {
        let mut session = options.login.connect(SQL_MODE).await?;
        session.detect_silence(&options.login);
        let max_packet_bytes = session
            .setting("max_allowed_packet")
            .await?
            .and_then(|bytes| bytes.parse().ok());
        if session.flavor == Flavor::OceanBase {
            // OceanBase documents 100 seconds as the least, so a server may refuse this and keep its own timeout. A
            // frozen worker's locks are then held for longer.
            let statement = format!("SET ob_trx_idle_timeout = {}", IDLE_TRANSACTION_TIMEOUT.as_micros());
            match session.run(&statement).await {
                Err(Error::Stop(_)) => {}
                outcome => outcome?,
            }
        } else if session.setting("binlog_format").await?.as_deref() != Some("STATEMENT") {
            // READ COMMITTED takes no gap locks, so connections that write different keys never wait for each other.
            session
                .run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
                .await?;
        }
        let max_packet_bytes: usize = max_packet_bytes.unwrap_or(PREFERRED_STATEMENT_BYTES);
        Ok(Self {
            session,
            max_statement_bytes: max_packet_bytes.saturating_sub(PACKET_OVERHEAD_BYTES),
            rows_per_statement: options.rows_per_statement,
            statement_buffer: Vec::new(),
            type_check: TypeCheck::default(),
        })
    }

    /// Spares a new connection the questions to the catalog that `other` has already asked.
    pub fn adopt_type_checks(&mut self, other: &Self) {
        if self.type_check.is_empty() {
            self.type_check = other.type_check.clone();
        }
    }

    pub async fn begin(&mut self) -> Result<()> {
        // MySQL has no timeout for idle transactions, so the timeout for idle connections is lowered while one is open.
        if self.flavor == Flavor::MySql {
            self.run(&format!("SET wait_timeout = {}", IDLE_TRANSACTION_TIMEOUT.as_secs()))
                .await?;
        }
        self.run("BEGIN").await
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.end_transaction("COMMIT").await
    }

    pub async fn rollback(&mut self) -> Result<()> {
        self.end_transaction("ROLLBACK").await
    }

    async fn end_transaction(&mut self, statement: &str) -> Result<()> {
        self.run(statement).await?;
        if self.flavor == Flavor::MySql {
            self.run("SET wait_timeout = DEFAULT").await?;
        }
        Ok(())
    }

    /// Runs the last `statements` of a transaction, and returns the number of rows that each matched. In the same round
    /// trip it makes sure that the tables of the transaction's `writes` still have the types for which those were
    /// rendered, and otherwise fails with a transient error. The caller may commit only after this has succeeded.
    pub async fn finish_writes(&mut self, writes: &[Write<'_>], statements: &[&str]) -> Result<Vec<u64>> {
        let mut targets: Vec<&Target> = Vec::new();
        for write in writes {
            if !targets.iter().rev().any(|&target| std::ptr::eq(target, write.target)) {
                targets.push(write.target);
            }
        }
        let probes: Vec<_> = targets.iter().map(|target| self.type_check.probe(target)).collect();
        let mut packet = statements.to_vec();
        packet.extend(probes.iter().flatten().map(|probe| &*probe.sql));
        let mut answers = match self.session.execute_each(&packet).await? {
            Ok(answers) => answers.into_iter(),
            Err(error) => {
                return Err(match self.classify(&error) {
                    Error::Stop(fault) if is_missing(&error) => Error::Retry(fault),
                    other => other,
                });
            }
        };
        let of_statements = answers.by_ref().take(statements.len());
        let matched_rows = of_statements.map(|answer| answer.matched_rows).collect();
        let mut unconfirmed = Vec::new();
        for (target, probe) in targets.into_iter().zip(probes) {
            let is_confirmed = probe.is_some_and(|probe| answers.next().is_some_and(|new| new.columns == probe.answer));
            if !is_confirmed {
                unconfirmed.push(target);
            }
        }
        for target in unconfirmed {
            self.type_check.compare_with_catalog(&mut self.session, target).await?;
        }
        Ok(matched_rows)
    }

    /// Runs the writes until the server refuses a statement, and returns whether it accepted all. If it did not, the
    /// caller must roll back.
    pub async fn try_write_all(&mut self, mut writes: &[Write<'_>]) -> Result<bool> {
        while !writes.is_empty() {
            let outcome = self.run_one_statement(writes, self.rows_per_statement).await?;
            if outcome.refusal.is_some() {
                return Ok(false);
            }
            writes = &writes[outcome.write_count..];
        }
        Ok(true)
    }

    /// Runs the writes in their order, and returns those that the server refuses.
    ///
    /// A refused statement has no effect, so it is tried again with half as many rows, until it has only the bad row.
    /// After each success the number of rows doubles again. `is_whole_record` says whether the write at an index is the
    /// only write of its Kafka record.
    ///
    /// An error that [may be a row's](may_be_row_error) is transient. On the `is_last_attempt` at a batch it is bisected
    /// too, and rejects a row for which it keeps coming.
    pub async fn write_bisecting(
        &mut self,
        writes: &[Write<'_>],
        is_whole_record: impl Fn(usize) -> bool,
        is_last_attempt: bool,
    ) -> Result<Vec<Reject>> {
        // A MERGE does not apply its rows in order, so in Oracle mode each statement has one row.
        let row_limit = if self.dialect == Dialect::Oracle {
            1
        } else {
            self.rows_per_statement
        };
        let mut max_rows = row_limit;
        let mut next = 0;
        let mut rejects = Vec::new();
        let mut unclear = None;
        let mut unclear_count = 0;
        while next < writes.len() {
            let StatementOutcome { write_count, refusal } = self.run_one_statement(&writes[next..], max_rows).await?;
            match refusal {
                None => {
                    next += write_count;
                    max_rows = row_limit.min(max_rows * 2);
                    unclear_count = 0;
                }
                Some(Refusal::Unclear(fault)) => {
                    unclear = Some(fault.clone());
                    if !is_last_attempt || !rejects.is_empty() {
                        break;
                    }
                    self.begin_again().await?;
                    max_rows = (write_count / 2).max(1);
                    unclear_count += usize::from(write_count == 1);
                    if unclear_count == UNCLEAR_ERRORS_BEFORE_REJECT {
                        if writes.len() > 1 && !self.takes_another_row(writes, next).await? {
                            break;
                        }
                        let remedy = "Correct the row, or the table. The server's log may say more";
                        return Ok(vec![Reject {
                            input: writes[next].input,
                            fault: Fault::new(fault.cause, remedy).at(&writes[next].target.table.name),
                        }]);
                    }
                }
                // After an unclear error the transaction may have lost earlier writes, which a refusal could be due to.
                Some(_) if unclear.is_some() => break,
                Some(_) if write_count > 1 => max_rows = write_count / 2,
                Some(Refusal::Fatal(error)) if rejects.is_empty() => return Err(error),
                // The earlier rejects are reported first. The error comes again when the rest of the batch is written.
                Some(Refusal::Fatal(_)) => break,
                Some(Refusal::BadRow(fault)) => {
                    rejects.push(Reject {
                        input: writes[next].input,
                        fault,
                    });
                    // Stop here if the rejected record has other writes. They will be undone, which could change
                    // whether later writes are refused.
                    if !is_whole_record(next) {
                        break;
                    }
                    next += 1;
                }
            }
        }
        match unclear {
            Some(fault) if rejects.is_empty() => Err(Error::Retry(fault)),
            _ => Ok(rejects),
        }
    }

    /// Replaces a transaction that the server may have ended. Later statements would otherwise commit by themselves.
    async fn begin_again(&mut self) -> Result<()> {
        self.rollback().await?;
        self.begin().await
    }

    /// Whether the server accepts some write other than the one at `refused`. If it accepts none, the cause is not a row.
    async fn takes_another_row(&mut self, writes: &[Write<'_>], refused: usize) -> Result<bool> {
        for other in (0..writes.len())
            .filter(|&index| index != refused)
            .take(OTHER_ROWS_TRIED)
        {
            let outcome = self.run_one_statement(&writes[other..], 1).await?;
            if !matches!(outcome.refusal, Some(Refusal::Unclear(_))) {
                return Ok(true);
            }
            self.begin_again().await?;
        }
        Ok(false)
    }

    /// Runs one statement with at most `max_rows` writes from the start of `writes`. Returns how many writes the
    /// statement held, and why it was refused if it was.
    async fn run_one_statement(&mut self, writes: &[Write<'_>], max_rows: usize) -> Result<StatementOutcome> {
        let first = &writes[0];
        let limits = StatementLimits {
            max_bytes: self.max_statement_bytes.min(PREFERRED_STATEMENT_BYTES),
            full_row_count: if self.flavor == Flavor::OceanBase {
                Some(self.rows_per_statement)
            } else {
                None
            },
        };
        let buffer = std::mem::take(&mut self.statement_buffer);
        let statement = WriteStatement::build(&writes[..max_rows.min(writes.len())], &limits, buffer);
        let refusal = if statement.sql.len() > self.max_statement_bytes {
            Some(Refusal::BadRow(row_too_large(first, statement.sql.len())))
        } else {
            match self.execute(&statement.sql).await? {
                Ok(0) if statement.must_match_a_row => Some(Refusal::BadRow(row_not_found(first))),
                Ok(_) => None,
                Err(error) => Some(self.classify_refusal(&error, first)?),
            }
        };
        if statement.sql.capacity() <= MAX_REUSED_BYTES {
            self.statement_buffer = statement.sql;
        }
        Ok(StatementOutcome {
            write_count: statement.write_count,
            refusal,
        })
    }

    /// Returns whether `error` refuses a row or is fatal, for a statement whose first write is `write`. A transient
    /// error is returned as `Err`.
    fn classify_refusal(&self, error: &DriverError, write: &Write<'_>) -> Result<Refusal> {
        let classified = self.classify(error);
        let (Error::Stop(fault) | Error::Retry(fault)) = &classified;
        if server_code(error) == Some(OVERFLOW_ERROR) && fault.cause.contains(&OVERFLOW_GUARD.to_string()) {
            return Ok(Refusal::BadRow(key_conflict(write)));
        }
        if is_row_error(error) {
            let table = &write.target.table.name;
            let columns = suspected_columns(write, error);
            let place = if columns.is_empty() {
                table.to_string()
            } else {
                format!("column {} of {table}", columns.join(" or "))
            };
            return Ok(Refusal::BadRow(
                Fault::new(&fault.cause, "Correct the row, or the table").at(place),
            ));
        }
        match classified {
            // The table or a column was dropped after the table was described. A retry describes it again.
            Error::Stop(fault) if is_missing(error) => Err(Error::Retry(fault)),
            Error::Stop(_) => Ok(Refusal::Fatal(classified)),
            Error::Retry(fault) if may_be_row_error(error) => Ok(Refusal::Unclear(fault)),
            Error::Retry(_) => Err(classified.at(format_args!("writing {}", write.target.table.name))),
        }
    }
}

/// Returns the names of the write's columns that could have caused an error about a charset or a geometry. OceanBase
/// does not name the column in these errors.
fn suspected_columns<'a>(write: &Write<'a>, error: &DriverError) -> Vec<&'a str> {
    let code = server_code(error).unwrap_or_default();
    let mut names = Vec::new();
    for cell in &*write.values {
        let column = &write.target.table.columns[cell.column];
        let is_suspected = if CHARSET_ERRORS.contains(&code) {
            !write.literal(cell).is_ascii() && column.charset.as_deref().is_some_and(|charset| charset != "utf8mb4")
        } else {
            GEOMETRY_ERRORS.contains(&code) && matches!(column.ty, Type::Geometry { .. })
        };
        if is_suspected {
            names.push(&*column.name);
        }
    }
    names
}

/// Returns the fault for an INSERT that met an existing row which it must not change: a different row with the same key
/// in insert mode, or otherwise a row that has another key at the source.
fn key_conflict(write: &Write<'_>) -> Fault {
    let table = &write.target.table.name;
    if write.kind == WriteKind::Insert {
        return Fault::new(
            format!("{table} has another row with its key"),
            "Remove that row, or set write.mode=upsert",
        );
    }
    if write.key_match != KeyMatch::Any {
        return Fault::new(
            format!(
                "the row clashes with another of {table}, whose collation takes their two keys for one, or which has the \
                 same value in another unique key"
            ),
            "Give the key's columns the source's collation or utf8mb4_0900_bin, or drop that unique key from the target",
        );
    }
    Fault::new(
        format!(
            "the row clashes with another of {table} on a unique key that is not the table's key, or on a key's prefix"
        ),
        "Remove the other row, drop that unique key from the target, or give the key its whole columns",
    )
}

fn row_too_large(write: &Write<'_>, statement_bytes: usize) -> Fault {
    let longest = write.values.iter().chain(write.key).max_by_key(|cell| cell.text.len());
    let name = longest.map_or("", |cell| &write.target.table.columns[cell.column].name);
    Fault::new(
        format!("column {name}: the row takes {statement_bytes} bytes in SQL, which is over the server's limit"),
        "Raise the server's max_allowed_packet",
    )
}

fn row_not_found(write: &Write<'_>) -> Fault {
    let table = &write.target.table;
    if write.kind == WriteKind::Update {
        return Fault::new(
            format!(
                "it changes the key of a row that {} lacks, and it has only some of that row's columns",
                table.name
            ),
            "Copy the row again, and move the offset past this record",
        );
    }
    if write.kind == WriteKind::Upsert
        && let Some(column) = write.missing_required_column()
    {
        let name = &table.columns[column].name;
        return Fault::new(
            format!(
                "column {name} of {}: it has no value, and a new row needs one",
                table.name
            ),
            "Give the column a default, or copy the row again",
        );
    }
    Fault::new(
        format!("{} has no key, and no row like the old one", table.name),
        "Copy the table again",
    )
}
