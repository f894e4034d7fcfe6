//! Telling a Binlog Service that has stalled from an idle database.
//!
//! The service sends the same heartbeats in both cases. So while the log is silent, the database is searched for a commit
//! to a captured table that is later than the log's position. That runs on a session and a task of its own, so that it
//! never delays a change. What it finds is used only for the lag.

mod search;

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tidewire_oceanbase_sql::{Flavor, Table};
use tidewire_sdk::Timestamp;
use tokio::task::JoinHandle;

use self::search::{Position, Search, WatchedTable};
use super::definitions::history::DdlHistory;
use crate::db::Database;
use crate::schema::TableRegistry;

/// The log must have been silent for this long before a search, and searches are at least this far apart.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a search is at most this long.
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// The pause after a search is this many times as long as the search took.
const PAUSE_FACTOR: u32 = 20;
const NOTICE: &str = "the database has commits that the binlog has not delivered. If the lag lasts, check the Binlog \
                      Service. After a direct load or dropped DDL, it ends with the tenant's next logged transaction";
/// The user is told once the lag is this long.
const NOTICE_AFTER_MICROS: i64 = 2_000_000;

pub struct StallCheck {
    /// What earlier searches have learned. It is `None` while one runs.
    search: Option<Search>,
    running: Option<JoinHandle<(Search, Option<i64>, Duration)>>,
    due: Instant,
    /// The commit time that the log had reached at the last call.
    reached: i64,
    undelivered: Option<i64>,
}

impl StallCheck {
    pub fn new() -> Self {
        Self {
            search: None,
            running: None,
            due: Instant::now(),
            reached: 0,
            undelivered: None,
        }
    }

    /// Returns the time of a commit that is known to be later than `reached`, which is the log's position. Call this
    /// whenever the log is silent. It does not wait, and starts a search if one is due.
    pub fn undelivered_since(
        &mut self,
        reached: i64,
        history: Option<&DdlHistory>,
        registry: &mut TableRegistry,
        db: &Database,
    ) -> Option<i64> {
        if db.flavor != Flavor::OceanBase || reached <= 0 {
            return None;
        }
        if std::mem::replace(&mut self.reached, reached) != reached {
            self.due = self.due.max(Instant::now() + MIN_INTERVAL);
        }
        if let Some(finished) = self.running.take_if(|task| task.is_finished())
            && let Some(Ok((search, found, time))) = finished.now_or_never()
        {
            self.search = Some(search);
            self.undelivered = found;
            self.due = Instant::now() + (PAUSE_FACTOR * time).clamp(MIN_INTERVAL, MAX_INTERVAL);
        }
        self.undelivered.take_if(|micros| *micros <= reached);
        if let Some(micros) = self.undelivered {
            if Timestamp::now().0 - micros >= NOTICE_AFTER_MICROS && !registry.notices.iter().any(|own| own == NOTICE) {
                registry.add_notice(NOTICE.to_owned());
            }
            return Some(micros);
        }
        registry.notices.retain(|own| own != NOTICE);
        if self.running.is_none() && Instant::now() >= self.due {
            let mut search = self.search.take().unwrap_or_else(|| Search::new(db.options.clone()));
            let position = position(reached, history, registry);
            self.running = Some(tokio::spawn(async move {
                let (found, time) = search.run(&position).await;
                (search, found, time)
            }));
        }
        None
    }
}

impl Drop for StallCheck {
    fn drop(&mut self) {
        if let Some(task) = &self.running {
            task.abort();
        }
    }
}

fn position(reached: i64, history: Option<&DdlHistory>, registry: &TableRegistry) -> Position {
    let watched = |table: &Table, tablets| WatchedTable {
        name: table.name.clone(),
        key: table.key_columns().map(|column| column.name.clone()).collect(),
        tablets,
    };
    let tables = match history {
        Some(history) => {
            let versions = history.tables.versions();
            versions
                .map(|own| watched(&own.table, own.tablets.keys().copied().collect()))
                .collect()
        }
        None => {
            let entries = registry.entries().values();
            entries
                .filter(|entry| entry.exists() && !entry.definition.is_uncaptured)
                .map(|entry| watched(&entry.definition.table, Vec::new()))
                .collect()
        }
    };
    // A log that has only whole seconds may have delivered any commit of its last second.
    let micros = if reached % 1_000_000 == 0 {
        reached + 999_999
    } else {
        reached
    };
    Position {
        micros,
        schema_version: history.map(|history| history.version),
        tables,
    }
}
