//! Following DDL in the history of OceanBase's catalogue, beside its binlog.
//!
//! The Binlog Service drops much everyday DDL, and prints the rest again with parts left out. So its text is ignored.
//! The catalogue has every DDL transaction with its commit version, and the binlog has every other transaction with its
//! commit time, in order. Before a transaction's rows are read, all DDL that committed before it is applied.
//!
//! DDL is applied only when the binlog has reached it. An earlier transaction may otherwise still be on its way, and
//! would be read with the wrong columns. So DDL that the service drops waits for the tenant's next logged transaction.
//!
//! | Commit time | In the database | In the binlog | The reader |
//! |---|---|---|---|
//! | 10 | INSERT | Rows at 10 | Reads them with the old columns, however late they come |
//! | 20 | ALTER | Nothing | Does nothing |
//! | 30 | INSERT | Rows at 30 | Applies the ALTER, and then reads them |
//!
//! Rows that commit in the same microsecond as DDL were written before it, because a statement takes longer than that
//! to begin and commit.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{TableName, sql};
use tidewire_sdk::Result;
use tokio::time::sleep_until;

use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::SchemaCheck;
use crate::log::history::catalog::{
    DdlTransaction, TableFilter, Visibility, headers, latest_schema_version, transactions_after,
};
use crate::log::history::{DdlCommit, SchemaChange, TablesAtVersion};
use crate::position::micros_of;
use crate::schema::TableRegistry;

/// The catalogue is asked for new DDL at most this often.
const FETCH_INTERVAL: Duration = Duration::from_millis(20);
/// The end of the notice about a snapshot that waits for DDL.
const WAITS_FOR_DDL: &str = "waits until the binlog has passed DDL on it. If the tenant is idle, change any row in it";
/// How often the tables whose snapshots wait for DDL are compared with the present.
const COMPARE_INTERVAL: Duration = Duration::from_secs(1);

pub struct DdlHistory {
    pub tables: TablesAtVersion,
    /// The schema version that `tables` are of.
    pub version: i64,
    /// When the DDL with that version committed.
    version_micros: i64,
    /// The DDL that has been fetched and is still to be applied, the oldest first.
    pending: VecDeque<DdlTransaction>,
    /// What the first of `pending` does to captured tables, once that has been looked up.
    examined: Option<SchemaChange>,
    /// All DDL that committed before this microsecond has been fetched.
    fetched_before: i64,
    fetched_at: Instant,
    compared_at: Instant,
}

impl DdlHistory {
    pub fn new(tables: TablesAtVersion, version: i64, version_micros: i64) -> Self {
        Self {
            tables,
            version,
            version_micros,
            pending: VecDeque::new(),
            examined: None,
            fetched_before: version_micros,
            fetched_at: Instant::now(),
            compared_at: Instant::now(),
        }
    }

    /// The commit times of the rows that the present definitions are known to be right for.
    pub fn valid_times(&self) -> RangeInclusive<i64> {
        self.version_micros..=self.next_micros().unwrap_or(self.fetched_before)
    }

    /// When the next DDL committed, if it has been fetched.
    pub fn next_micros(&self) -> Option<i64> {
        self.pending.front().map(|next| micros_of(next.scn))
    }

    /// Whether [`Self::fetch`] would begin at once.
    pub fn is_fetch_due(&self) -> bool {
        self.fetched_at.elapsed() >= FETCH_INTERVAL
    }

    /// Fetches the DDL that has committed so far. All DDL that was fetched earlier must have been applied.
    pub async fn fetch(&mut self, db: &mut Database) -> Result<()> {
        sleep_until((self.fetched_at + FETCH_INTERVAL).into()).await;
        self.fetched_at = Instant::now();
        // The time is read first, so that the query shows all DDL that had committed by then.
        let now = micros_of(db.current_scn().await?);
        self.pending = transactions_after(self.version, db).await?.into();
        self.fetched_before = now;
        Ok(())
    }

    /// Looks up the next DDL. Returns `None` if it concerns no captured table. `name` is how notices name it.
    pub async fn examine_next(&mut self, name: String, db: &mut Database) -> Result<Option<&SchemaChange>> {
        if self.examined.is_none()
            && let Some(next) = self.pending.front()
        {
            let commit = DdlCommit {
                versions: &next.versions,
                scn: next.scn,
                name,
            };
            self.examined = SchemaChange::read(commit, &self.tables, db).await?;
        }
        Ok(self.examined.as_ref())
    }

    /// Applies the DDL that was last examined. Returns each statement with each captured table that it concerns.
    pub async fn apply_next(
        &mut self,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Vec<(String, TableName)>, CaptureError> {
        let mut statements = Vec::new();
        if let Some(next) = self.pending.pop_front() {
            self.version_micros = micros_of(next.scn);
            self.version = next.versions.last().copied().unwrap_or(self.version);
            if let Some(change) = self.examined.take() {
                registry.forget_before(self.version_micros);
                statements = change.apply(&mut self.tables, registry, db).await?;
            }
        }
        Ok(statements)
    }

    /// Fails unless the history explains why a selected table that has rows in the log is not captured. The login may
    /// not read it, or it is a sink's own table, or it is still being created.
    pub async fn ensure_uncaptured(&self, name: &TableName, db: &mut Database) -> Result<(), CaptureError> {
        let query = format!(
            "SELECT DISTINCT table_id FROM oceanbase.__all_table_history WHERE table_name = {}",
            sql::string(&name.table)
        );
        let ids = db.catalogue().await?.rows(&query).await?.concat();
        let ids: Vec<_> = ids.iter().filter_map(|id| id.parse().ok()).collect();
        let found = headers(TableFilter::Ids(&ids), self.version, db).await?;
        if found
            .values()
            .any(|header| header.name == *name && self.tables.get(header.id).is_none())
        {
            return Ok(());
        }
        let cause = format!(
            "the log has rows of {name}, and the catalogue's history has no such table at that time (see \
             schema_history_expire_time)"
        );
        Err(CaptureError::Table(name.clone(), cause))
    }

    /// Lets a snapshot go on while the log is idle, if the DDL that it waits for has changed neither the table's columns
    /// nor its rows. The later steps of CREATE INDEX are such DDL. It is still applied at its own position.
    pub async fn release_snapshots(&mut self, registry: &mut TableRegistry, db: &mut Database) -> Result<()> {
        if self.compared_at.elapsed() < COMPARE_INTERVAL {
            return Ok(());
        }
        self.compared_at = Instant::now();
        let is_waiting = |name: &TableName| {
            let entry = registry.entries().get(name);
            entry.is_some_and(|entry| matches!(entry.progress.schema_check, SchemaCheck::WaitingForDdl { .. }))
        };
        let waiting = self.tables.versions().filter(|own| is_waiting(&own.table.name));
        let waiting: Vec<_> = waiting.cloned().collect();
        let mut notices = Vec::new();
        if !waiting.is_empty() {
            let latest = latest_schema_version(db).await?;
            for own in waiting {
                let name = &own.table.name;
                if let Some((header, present)) = self.tables.catalog.table(own.id, latest, db).await?
                    && header.visibility == Visibility::Visible
                    && (&present.table, &present.column_ids, &present.tablets)
                        == (&own.table, &own.column_ids, &own.tablets)
                    && let Some(entry) = registry.get_mut(name)
                {
                    entry.signature = Some(present.signature());
                    continue;
                }
                notices.push(format!("the snapshot of {name} {WAITS_FOR_DDL}"));
            }
        }
        registry
            .notices
            .retain(|old| !old.ends_with(WAITS_FOR_DDL) || notices.contains(old));
        notices.retain(|new| !registry.notices.contains(new));
        notices.into_iter().for_each(|new| registry.add_notice(new));
        Ok(())
    }
}
