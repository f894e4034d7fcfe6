//! The source's life: choose the tables, read them, then follow the log.
//!
//! **Converging replay.** The set P of completed transactions is noted before any row is read, and is committed
//! with or before the first row. A server adds a transaction to that set only once it is visible, so each chunk
//! shows everything in P, and perhaps more. When every chunk is out, the log is replayed from P. If a key changed
//! after P, its last message is its last change; if not, its row was the same whenever its chunk was read. So
//! the last message for each key is right, though a row can step back in time on the way there. That needs a
//! key: without one, a replayed insert cannot be told from a second row.

use std::sync::Arc;
use std::time::Instant;

use serde_json::json;
use tidewire_oceanbase_sql::{Session, Table, TableName};
use tidewire_sdk::{Batch, Config, Error, Finding, Polled, Result, Source, Stored, async_trait};

use crate::binlog::{self, Log, LogOffset};
use crate::captured::{Captured, Tables, ensure_no_hidden_changes};
use crate::options::{HOSTNAME, Options, SQL_MODE, TABLE_NAME};
use crate::snapshot::{KeyRange, Snapshot};
use crate::stored::{self, Memory};

pub struct Capture {
    options: Arc<Options>,
    phase: Phase,
    /// What opening settled. It goes out alone, before any change.
    settled: Option<Polled>,
}

enum Phase {
    Snapshot { snapshot: Snapshot, tables: Tables, then: Option<LogOffset> },
    Log(Box<Log>),
    Idle,
}

impl Capture {
    pub fn new(options: Options) -> Self {
        Self { options: Arc::new(options), phase: Phase::Idle, settled: None }
    }
}

#[async_trait]
impl Source for Capture {
    async fn open(&mut self, stored: Stored) -> Result<()> {
        let options = &self.options;
        let mut memory = Memory::read(stored)?;
        let mut session = options.connect().await?;
        let mut settled = Polled::default();

        // Rows that were read with no place in the log are no base for its changes.
        let baseless = options.reads_log && memory.offset.is_none();
        for (name, _) in memory.definitions.extract_if(.., |name, _| baseless || !options.selects(name)) {
            memory.unread.remove(&name);
            settled.state.extend(stored::forget(&name));
        }
        let added = select(options, &mut session, |name| memory.definitions.contains_key(name)).await?;
        if options.reads_log {
            match &memory.offset {
                Some(offset) => binlog::check_resumable(&mut session, offset).await?,
                None => {
                    let offset = binlog::current_offset(&mut session).await?;
                    ensure_unchanged(&mut session, &added).await?;
                    settled.offsets.push(stored::offset(&offset));
                    memory.offset = Some(offset);
                }
            }
        }
        if options.reads_log && options.takes_snapshot && !added.is_empty() {
            binlog::wait_for_prepared_transactions(&mut session).await?;
        }
        settled.state.extend(added.iter().map(stored::definition));

        let mut tables = Tables::new();
        let mut work = Vec::new();
        for table in memory.definitions.into_values().chain(added) {
            let ranges = match memory.unread.remove(&table.name) {
                Some(ranges) => ranges,
                None => {
                    let ranges = first_ranges(options, &mut session, &table).await?;
                    settled.state.push(stored::unread(&table.name, &ranges));
                    ranges
                }
            };
            let captured = Captured::new(table, session.flavor)?;
            tables.insert(captured.table.name.clone(), captured.clone());
            work.push((captured, ranges));
        }
        let then = memory.offset.filter(|_| options.reads_log);
        self.phase = Phase::Snapshot { snapshot: Snapshot::start(options, work), tables, then };
        self.settled = Some(settled);
        Ok(())
    }

    async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled> {
        if let Some(settled) = self.settled.take() {
            return Ok(settled);
        }
        match &mut self.phase {
            Phase::Snapshot { snapshot, .. } if !snapshot.is_complete() => snapshot.poll(out, until).await,
            Phase::Snapshot { tables, then, .. } => {
                self.phase = match then.take() {
                    Some(offset) => {
                        Phase::Log(Box::new(Log::open(&self.options, std::mem::take(tables), offset).await?))
                    }
                    None => Phase::Idle,
                };
                Ok(Polled::default())
            }
            Phase::Log(log) => log.poll(out, until).await,
            Phase::Idle => {
                let mut polled = Polled::default();
                (polled.finished, polled.progress) = (true, Some(json!({"phase": "finished"})));
                Ok(polled)
            }
        }
    }
}

/// The first thing that would stop a connector with this config. Whether it has a snapshot to take depends on what
/// it has stored, so a table with no key is left for `open` to refuse.
pub async fn check(config: &Config) -> Result<(), Finding> {
    let of_server = |error| Finding::new(HOSTNAME.name(), error);
    let of_tables = |error| Finding::new(TABLE_NAME.name(), error);
    let options = Options::read(config).map_err(of_server)?;
    let mut session = options.login.connect_to_check(SQL_MODE, HOSTNAME.name()).await?;
    if options.reads_log {
        binlog::current_offset(&mut session).await.map_err(of_server)?;
    }
    for table in select(&options, &mut session, |_| false).await.map_err(of_tables)? {
        Captured::new(table, session.flavor).map_err(of_tables)?;
    }
    Ok(())
}

/// The definitions of the selected tables that are not `known` already.
async fn select(options: &Options, session: &mut Session, known: impl Fn(&TableName) -> bool) -> Result<Vec<Table>> {
    let (selected, others): (Vec<_>, Vec<_>) =
        session.table_names().await?.into_iter().partition(|n| options.selects(n));
    if selected.is_empty() {
        let near = others.iter().filter(|name| options.databases.matches(&name.database));
        let examples: Vec<_> = near.chain(&others).take(1).map(|name| format!(", such as {name}")).collect();
        return Err(Error::stop(
            format!("no table matches database-name '{}' and table-name '{}'", options.databases, options.tables),
            format!(
                "Each is a regular expression for a whole name, in its letter case. This login sees {} tables{}",
                others.len(),
                examples.concat()
            ),
        ));
    }
    ensure_no_hidden_changes(options, session).await?;
    session.describe(&selected.into_iter().filter(|name| !known(name)).collect::<Vec<_>>()).await
}

/// Definitions that are the same before and after a place in the log was noted are those of that place.
async fn ensure_unchanged(session: &mut Session, tables: &[Table]) -> Result<()> {
    let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
    if session.describe(&names).await? != tables {
        return Err(Error::retry("a table was altered as capture began", "Nothing: it begins again"));
    }
    Ok(())
}

/// What there is to read of a table that has just been selected.
async fn first_ranges(options: &Options, session: &mut Session, table: &Table) -> Result<Vec<KeyRange>> {
    if !options.takes_snapshot {
        return Ok(Vec::new());
    }
    if !table.key.is_empty() {
        return Ok(vec![KeyRange::default()]);
    }
    if session.rows(&format!("SELECT 1 FROM {} LIMIT 1", table.name.quoted())).await?.is_empty() {
        return Ok(Vec::new());
    }
    Err(Error::stop(
        format!("{} has rows but no key, so its snapshot could repeat some", table.name),
        "Give it a primary key, leave it out of table-name, or set scan.startup.mode=latest-offset",
    ))
}
