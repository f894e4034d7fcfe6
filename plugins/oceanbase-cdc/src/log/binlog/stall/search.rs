//! Searching OceanBase for a commit that is later than the binlog's position.
//!
//! A row whose `ORA_ROWSCN` is later proves such a commit. So does a change in a table's number of rows, or DDL that has
//! replaced a tablet. But reading whole tables is costly, so the servers' counters of the rows that are written to each
//! tablet choose which tables to read. The counters alone prove nothing, because they also count rows that are rolled
//! back or not yet committed. They are believed only for a table that is too large to read.
//!
//! Without the counters, only each table's rows with the highest keys are read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{TableName, sql};
use tidewire_sdk::{Error, Result};

use crate::config::Options;
use crate::db::{Database, EXPIRED_OR_GONE, OCEANBASE_TIMED_OUT};
use crate::log::history::catalog::first_tablet_change;
use crate::position::{last_scn_of, micros_of};

/// How many of a table's rows with the highest keys are read first.
const NEWEST_ROWS: usize = 1000;
/// No query of a table may take longer than a second.
const TIME_LIMIT: &str = "/*+ QUERY_TIMEOUT(1000000) */";
/// A search turns to no further table after this time. The next search goes on from there.
const SEARCH_TIME: Duration = Duration::from_millis(100);

pub struct WatchedTable {
    pub name: TableName,
    pub key: Vec<String>,
    pub tablets: Vec<u64>,
}

/// The log's position, and the captured tables there.
pub struct Position {
    pub micros: i64,
    /// The schema version, if the catalogue's history is read. Only then do the tables have their tablets.
    pub schema_version: Option<i64>,
    pub tables: Vec<WatchedTable>,
}

/// The counters of written rows, by tablet.
struct Counters {
    rows: HashMap<u64, u64>,
    /// A time just before they were read.
    micros: i64,
    /// The log's position when they were read.
    position: i64,
}

/// A table that may have been written since the log's position.
struct WrittenTable {
    /// The table has no undelivered commit up to this time.
    since: i64,
    /// Its counters have grown while the log delivered nothing at all.
    is_unexplained: bool,
}

enum Finding {
    Commit {
        micros: i64,
    },
    NoCommit,
    /// The table could not be read in time, or not as of the earlier moment.
    Unknown,
}

pub struct Search {
    options: Arc<Options>,
    db: Option<Database>,
    counters: Option<Counters>,
    written: BTreeMap<TableName, WrittenTable>,
    /// The index of the table that was read last.
    last_table: usize,
}

impl Search {
    pub fn new(options: Arc<Options>) -> Self {
        Self {
            options,
            db: None,
            counters: None,
            written: BTreeMap::new(),
            last_table: 0,
        }
    }

    /// Returns the time of a commit after `position` if it finds one, and how long the search took. An error is ignored,
    /// because the binlog connection notices by itself when the server cannot be reached.
    pub async fn run(&mut self, position: &Position) -> (Option<i64>, Duration) {
        let mut began = Instant::now();
        let search = async {
            let mut db = match self.db.take() {
                Some(db) => db,
                None => Database::new(self.options.clone(), self.options.connect().await?).await?,
            };
            began = Instant::now();
            let found = self.search(position, &mut db).await?;
            self.db = Some(db);
            Ok::<_, Error>(found)
        };
        let found = search.await.unwrap_or_else(|error| {
            tracing::debug!("cannot search for commits that the binlog has not delivered: {error}");
            None
        });
        (found, began.elapsed())
    }

    async fn search(&mut self, position: &Position, db: &mut Database) -> Result<Option<i64>> {
        let mut has_counters = false;
        if let Some(version) = position.schema_version {
            let tablets: Vec<_> = position.tables.iter().flat_map(|own| &own.tablets).copied().collect();
            if let Some(scn) = first_tablet_change(&tablets, version, db).await? {
                return Ok(Some(micros_of(scn)));
            }
            has_counters = self.read_counters(position, db).await?;
        }
        if has_counters && self.written.is_empty() {
            return Ok(None);
        }
        // This is asked before the tables are read. With no open transaction, every counted row has had its outcome.
        let is_settled = has_counters && !has_open_transactions(db).await?;
        let began = Instant::now();
        for _ in 0..position.tables.len() {
            self.last_table = (self.last_table + 1) % position.tables.len();
            let table = &position.tables[self.last_table];
            if has_counters && !self.written.contains_key(&table.name) {
                continue;
            }
            if let Some(micros) = commit_among_newest_rows(table, position.micros, db).await? {
                return Ok(Some(micros));
            }
            if let Some(written) = self.written.get_mut(&table.name) {
                let since = written.since.max(position.micros);
                let now = micros_of(db.current_scn().await?) - 1;
                match commit_in_table(&table.name, since, now, db).await? {
                    Finding::Commit { micros } => return Ok(Some(micros)),
                    Finding::Unknown if written.is_unexplained && is_settled => {
                        self.written.remove(&table.name);
                        return Ok(Some(since + 1));
                    }
                    Finding::Unknown if written.is_unexplained => {}
                    Finding::NoCommit if !is_settled => written.since = now,
                    Finding::NoCommit | Finding::Unknown => _ = self.written.remove(&table.name),
                }
            }
            if began.elapsed() > SEARCH_TIME {
                break;
            }
        }
        Ok(None)
    }

    /// Notes the tables whose counters have changed, which at first are all. Returns false if there are no counters.
    async fn read_counters(&mut self, position: &Position, db: &mut Database) -> Result<bool> {
        let micros = micros_of(db.current_scn().await?) - 1;
        let query = "SELECT tablet_id, SUM(insert_row_count + update_row_count + delete_row_count) \
                     FROM oceanbase.__all_virtual_memstore_info GROUP BY tablet_id";
        let records = match db.catalogue().await?.records(query).await {
            Err(Error::Stop(_)) => return Ok(false),
            records => records?,
        };
        let parse = |[tablet, rows]: [String; 2]| Some((tablet.parse().ok()?, rows.parse().ok()?));
        let new = Counters {
            rows: records.into_iter().filter_map(parse).collect(),
            micros,
            position: position.micros,
        };
        let old = self.counters.as_ref();
        let mut written = BTreeMap::new();
        for table in &position.tables {
            let count = |counters: &Counters| table.tablets.iter().filter_map(|id| counters.rows.get(id)).sum::<u64>();
            let mut entry = self.written.remove(&table.name);
            if old.is_none_or(|old| count(old) != count(&new)) {
                entry.get_or_insert(WrittenTable {
                    since: old.map_or(0, |old| old.micros),
                    is_unexplained: false,
                });
            }
            if let Some(mut entry) = entry {
                entry.is_unexplained = old.is_some_and(|old| {
                    old.position == position.micros && (entry.is_unexplained || count(&new) > count(old))
                });
                written.insert(table.name.clone(), entry);
            }
        }
        self.written = written;
        self.counters = Some(new);
        Ok(true)
    }
}

async fn has_open_transactions(db: &mut Database) -> Result<bool> {
    let query = "SELECT 1 FROM oceanbase.GV$OB_TRANSACTION_PARTICIPANTS LIMIT 1";
    match db.catalogue().await?.rows(query).await {
        // If the login may not see them, there may be some.
        Err(Error::Stop(_)) => Ok(true),
        rows => Ok(!rows?.is_empty()),
    }
}

/// Returns the time of a commit after `since` among the table's rows with the highest keys.
async fn commit_among_newest_rows(table: &WatchedTable, since: i64, db: &mut Database) -> Result<Option<i64>> {
    let descending: Vec<_> = table
        .key
        .iter()
        .map(|name| format!("{} DESC", sql::name(name)))
        .collect();
    let order = if descending.is_empty() {
        String::new()
    } else {
        format!("ORDER BY {}", descending.join(", "))
    };
    let query = format!(
        "SELECT {TIME_LIMIT} MIN(scn) FROM (SELECT ORA_ROWSCN AS scn FROM {} {order} LIMIT {NEWEST_ROWS}) newest \
         WHERE scn > {}",
        table.name.quoted(),
        last_scn_of(since)
    );
    let scn = value(&query, db).await?.and_then(|scn| scn.parse().ok());
    Ok(scn.map(micros_of))
}

/// Reads the whole table for a commit after `since`. Deletes leave no row, so its rows are also counted then and `now`.
async fn commit_in_table(name: &TableName, since: i64, now: i64, db: &mut Database) -> Result<Finding> {
    let table = name.quoted();
    let [since_scn, now_scn] = [since, now].map(last_scn_of);
    let query = format!("SELECT {TIME_LIMIT} ORA_ROWSCN FROM {table} WHERE ORA_ROWSCN > {since_scn} LIMIT 1");
    let Some(scn) = value(&query, db).await? else {
        return Ok(Finding::Unknown);
    };
    if let Ok(scn) = scn.parse() {
        return Ok(Finding::Commit { micros: micros_of(scn) });
    }
    let count_at = |scn| format!("(SELECT COUNT(*) FROM {table} AS OF SNAPSHOT {scn})");
    let query = format!("SELECT {TIME_LIMIT} {} = {}", count_at(since_scn), count_at(now_scn));
    Ok(match value(&query, db).await?.as_deref() {
        Some("1") => Finding::NoCommit,
        Some(_) => Finding::Commit { micros: since + 1 },
        None => Finding::Unknown,
    })
}

/// Returns a query's only value, which is empty if it has no row. Returns `None` if the table cannot be read in time.
async fn value(query: &str, db: &mut Database) -> Result<Option<String>> {
    let refusals = [&EXPIRED_OR_GONE[..], &[OCEANBASE_TIMED_OUT]].concat();
    let rows = db.session().await?.rows_unless(&refusals, query).await?;
    Ok(rows.map(|rows| rows.concat().concat()))
}
