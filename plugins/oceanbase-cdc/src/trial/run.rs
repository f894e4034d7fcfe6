//! The order of a trial: choosing the database and the logs, running the steps, and dropping the table.

use std::sync::Arc;
use std::time::Instant;

use tidewire_oceanbase_sql::{Flavor, Session, TRIAL_TABLE_PREFIX, TableName, is_access_denied, sql};
use tidewire_sdk::{Config, Error, Result};

use super::capture::Capture;
use super::columns::{COMMON, OPTIONAL, is_uncapturable, name_of};
use super::entry::{accept_unavailable, difference};
use super::report::TrialReport;
use super::scratch::ScratchTable;
use super::steps::{STEPS, Work};
use super::time_limit::limited;
use crate::config::{LogKind, Options, SQL_MODE};
use crate::db::Database;
use crate::log::{binlog, choose_log, redo};

const SYSTEM_DATABASES: &[&str] = &["information_schema", "mysql", "oceanbase", "performance_schema", "sys"];
const FIRST_MARKER: u32 = 1000;
const GRANT: &str = "GRANT CREATE, ALTER, DROP, SELECT, INSERT, UPDATE, DELETE";

/// Whether the source can read a log.
enum LogAccess {
    Readable {
        can_read_past_rows: bool,
    },
    /// `is_chosen` says that a new connector with this config would read that log.
    Unreadable {
        reason: String,
        is_chosen: bool,
    },
}

struct LogReader {
    log: LogKind,
    capture: Capture,
    left_out: Vec<String>,
    /// Large values in before images may be unavailable, as they are from a Binlog Service if the login cannot query
    /// `AS OF SNAPSHOT`.
    may_lack_large_values: bool,
}

struct Trial<'a> {
    config: &'a Config,
    report: TrialReport,
    /// The statement that grants what a trial needs, once the database is known.
    grant: Option<String>,
}

/// Runs a trial with the login of an `oceanbase-cdc` config, in `database` or else in one that the config selects.
///
/// `tell` is given each line that the user must see at once, and that has names which the report must not have.
/// `interrupt` waits until the user asks to stop. Do not drop the future, because the table would then stay.
pub async fn run_trial(
    config: &Config,
    database: Option<&str>,
    tell: impl Fn(&str),
    interrupt: impl AsyncFnMut(),
) -> TrialReport {
    let mut trial = Trial {
        config,
        report: TrialReport::new(),
        grant: None,
    };
    if let Err(error) = trial.run(database, &tell, interrupt).await {
        trial.report.add_failure("the trial stopped", &error);
        if is_access_denied(&error) {
            trial
                .report
                .add(format!("A trial needs: {GRANT} ON <database>.* TO <user>"));
            trial
                .grant
                .iter()
                .for_each(|grant| tell(&format!("A trial needs: {grant}")));
        }
    }
    trial.report
}

async fn unless_interrupted<T>(
    interrupt: impl Future<Output = ()>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = interrupt => Err(Error::stop("it was interrupted", "Run it again")),
        outcome = Box::pin(work) => outcome,
    }
}

impl Trial<'_> {
    async fn run(
        &mut self,
        database: Option<&str>,
        tell: &impl Fn(&str),
        mut interrupt: impl AsyncFnMut(),
    ) -> Result<()> {
        let login = Options::read(self.config)?.login;
        let preparing = limited("the server's answer", self.prepare(database));
        let mut table = unless_interrupted(interrupt(), preparing).await?;
        let name = table.name.quoted();
        tell(&format!("The trial creates the table {name}, and drops it at the end."));
        // This is not interrupted, because the server could then create the table after it had run the DROP.
        let created = table.create().await;
        let is_creation_in_doubt = matches!(created, Err(Error::Retry(_)));
        let outcome = match created {
            Ok(()) => unless_interrupted(interrupt(), self.run_steps(&mut table)).await,
            Err(refusal @ Error::Stop(_)) => return Err(refusal),
            Err(transient) => Err(transient),
        };
        // The session is closed first, because its open transaction would block the DROP.
        let database = sql::name(&table.name.database);
        drop(table);
        let statement = format!("DROP TABLE IF EXISTS {name}");
        let dropping = limited("the answer to DROP TABLE", async {
            let mut session = login.connect(SQL_MODE).await?;
            session.run(&format!("USE {database}")).await?;
            session.run(&statement).await
        });
        let dropped = unless_interrupted(interrupt(), dropping).await;
        if dropped.is_ok() && !is_creation_in_doubt {
            tell("The table has been dropped.");
        } else {
            tell(&format!("The table may still exist. Run: {statement}"));
        }
        if let Err(error) = dropped {
            self.report.add_failure("dropping the table", error);
        }
        outcome
    }

    /// Logs in, learns which names the report must not have, and chooses the table's name.
    async fn prepare(&mut self, database: Option<&str>) -> Result<ScratchTable> {
        let options = Options::read(self.config)?;
        let scrubber = &mut self.report.scrubber;
        for login in [&options.login].into_iter().chain(&options.sys_login) {
            scrubber.add(login.password.expose(), "<password>");
            scrubber.add(&login.host, "<host>");
            login
                .user
                .split(['@', '#', ':'])
                .for_each(|part| scrubber.add(part, "<user>"));
        }
        scrubber.add(&options.tenant, "<tenant>");
        scrubber.add(database.unwrap_or_default(), "<database>");
        let mut session = options.login.connect(SQL_MODE).await?;
        let mut databases = session.rows("SHOW DATABASES").await?.concat();
        databases.retain(|name| !SYSTEM_DATABASES.contains(&&*name.to_lowercase()));
        databases.sort();
        databases.iter().for_each(|name| scrubber.add(name, "<database>"));
        let tables = session.table_names().await?;
        tables
            .iter()
            .for_each(|name| scrubber.add(&name.to_string(), "<table>"));
        let version = session.variable("version").await?;
        let comment = session.variable("version_comment").await?;
        self.report.add(format!("Server: {version}, {comment}"));

        let of_first_table = tables
            .iter()
            .find(|name| options.selects(name))
            .map(|name| &name.database);
        let selected = of_first_table.or(databases.iter().find(|name| options.selects_database(name)));
        let Some(database) = database.or(selected.map(String::as_str)) else {
            let cause = "the config selects no database that the login can see";
            return Err(Error::stop(cause, "Name one with --trial-database"));
        };
        self.grant = Some(format!(
            "{GRANT} ON {}.* TO {}",
            sql::name(database),
            account(&mut session).await?
        ));
        let name = TableName::new(database, format!("{TRIAL_TABLE_PREFIX}{:016x}", fastrand::u64(..)));
        ScratchTable::prepare(session, name).await
    }

    async fn access(&self, log: LogKind, table: &TableName) -> Result<LogAccess> {
        let options = Arc::new(Options::read(self.config)?);
        let mut db = Database::new(options.clone(), options.connect().await?).await?;
        let is_chosen = choose_log(None, &mut db).await? == Some(log);
        let unreadable = |reason: String| Ok(LogAccess::Unreadable { reason, is_chosen });
        db.options = Arc::new(Options::read(self.config)?.for_trial(table, Some(log), &[]));
        db.log = Some(log);
        let errors = match log {
            LogKind::Redo if db.flavor != Flavor::OceanBase => return unreadable("only OceanBase has one".into()),
            LogKind::Binlog if binlog::has_binlog(db.session().await?).await? == Some(false) => {
                return unreadable("this port serves none".into());
            }
            LogKind::Redo => redo::precondition_errors(&mut db).await,
            LogKind::Binlog => binlog::precondition_errors(&mut db).await,
        };
        if let Some(error) = errors.unwrap_or_else(|error| vec![error]).first() {
            return unreadable(error.to_string());
        }
        let can_read_past_rows = db.can_query_as_of();
        Ok(LogAccess::Readable { can_read_past_rows })
    }

    /// Opens the source on `log`, or for a snapshot. Also returns the columns that it is told to leave out.
    async fn open(&self, table: &ScratchTable, log: Option<LogKind>) -> Result<(Capture, Vec<String>)> {
        let left_out: Vec<_> = uncapturable_types(table, log).map(name_of).collect();
        let options = Options::read(self.config)?.for_trial(&table.name, log, &left_out);
        Ok((Capture::open(options).await?, left_out))
    }

    /// Opens the source on `log`, or reports why it cannot be read. `lacking` has the types that the server lacks.
    async fn open_log(&mut self, log: LogKind, table: &ScratchTable, lacking: &[&str]) -> Result<Option<LogReader>> {
        let title = format!("Log {}", log.name());
        match limited("the log's status", self.access(log, &table.name)).await? {
            LogAccess::Unreadable { reason, is_chosen } if is_chosen => self.report.add_failure(&title, reason),
            LogAccess::Unreadable { reason, .. } => {
                let reason = self.report.scrubber.scrub(&reason);
                self.report.add(format!("{title}: not available: {reason}"));
            }
            LogAccess::Readable { can_read_past_rows } => {
                let (capture, left_out) = self.open(table, Some(log)).await?;
                let types = uncapturable_types(table, Some(log)).filter(|ty| !lacking.contains(ty));
                let types = list(&Vec::from_iter(types));
                self.report
                    .add(format!("{title}: read. Types that are not captured: {types}"));
                let may_lack_large_values = !can_read_past_rows;
                return Ok(Some(LogReader {
                    log,
                    capture,
                    left_out,
                    may_lack_large_values,
                }));
            }
        }
        Ok(None)
    }

    async fn run_steps(&mut self, table: &mut ScratchTable) -> Result<()> {
        let lacking = table.add_optional_columns().await?;
        let count = COMMON.len() + OPTIONAL.len() - lacking.len();
        self.report
            .add(format!("Types: {count}. The server lacks: {}", list(&lacking)));
        self.report
            .add(format!("Partitions: {}", table.describe_partitions().await?));
        let mut readers = Vec::new();
        for log in [LogKind::Redo, LogKind::Binlog] {
            match self.open_log(log, table, &lacking).await {
                Ok(reader) => readers.extend(reader),
                Err(error) => self.report.add_failure(&format!("Log {}", log.name()), error),
            }
        }
        if readers.is_empty() {
            self.report.add_failure("Logs", "none can be read");
        }

        let mut unavailable = 0;
        for (marker, (step, work)) in (FIRST_MARKER..).zip(STEPS) {
            let started = Instant::now();
            let expected = match work {
                Work::Transactions(transactions) => table.run_transactions(transactions).await,
                Work::Ddl(kind, statement) => table.run_ddl(*kind, statement).await,
                Work::Snapshot => table.all_rows().await,
            };
            let expected = expected.map_err(|error| error.at(step))?;
            if let Work::Snapshot = work {
                let compared = limited("the snapshot's end", async {
                    let (capture, left_out) = self.open(table, None).await?;
                    Ok(difference(&expected, &capture.read_snapshot().await?, &left_out))
                });
                let problem = compared.await.unwrap_or_else(|error| Some(error.to_string()));
                self.report.add_step("snapshot", step, started, problem);
                continue;
            }
            table.insert_marker(marker).await?;
            for mut reader in std::mem::take(&mut readers) {
                let log = reader.log.name();
                let reading = reader.capture.read_until(marker, matches!(work, Work::Ddl(..)));
                match limited("the step's last change", reading).await {
                    Ok(mut captured) => {
                        if reader.may_lack_large_values {
                            unavailable += accept_unavailable(&expected, &mut captured);
                        }
                        let problem = difference(&expected, &captured, &reader.left_out);
                        self.report.add_step(log, step, started, problem);
                        readers.push(reader);
                    }
                    // The remedy is left out, because it is about restarting a connector.
                    Err(Error::Stop(fault) | Error::Retry(fault)) => {
                        let problem = format!("{}. This log's later steps are skipped", fault.cause);
                        self.report.add_step(log, step, started, Some(problem));
                    }
                }
            }
        }
        if unavailable > 0 {
            self.report.add(format!(
                "Not compared: {unavailable} LOB values in before images, which the source marked as unavailable \
                 because the login cannot query AS OF SNAPSHOT"
            ));
        }
        Ok(())
    }
}

fn uncapturable_types(table: &ScratchTable, log: Option<LogKind>) -> impl Iterator<Item = &'static str> + use<> {
    let in_oceanbase_binlog = table.is_on_oceanbase() && log == Some(LogKind::Binlog);
    let types = OPTIONAL.iter().map(|(ty, _)| *ty);
    types.filter(move |ty| is_uncapturable(ty, in_oceanbase_binlog))
}

fn list(types: &[&str]) -> String {
    if types.is_empty() {
        "none".into()
    } else {
        types.join(", ")
    }
}

/// The session's account, quoted as a GRANT needs it.
async fn account(session: &mut Session) -> Result<String> {
    let account = session.rows("SELECT CURRENT_USER()").await?.concat().concat();
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(format!("{}@{}", sql::string(user), sql::string(host)))
}
