//! The table events that say where each table's snapshot begins and ends.
//!
//! The promise is that every row which a table has at the end is in a record between the two. A sink relies on it to
//! remove the other rows from its target.
//!
//! | Case | Why the promise holds |
//! |---|---|
//! | An exact handover | Each key's row is sent, unless it does not exist at the key's read time. A row that is inserted later comes as a change. So the end can follow the last row at once |
//! | Converging replay | A chunk is read later than the log's position, so it lacks a row whose delete is still to come. So the end waits until the log has passed the last read |
//! | A snapshot that is started again | It has a new beginning, which replaces the earlier one |
//! | A table that is dropped, renamed or no longer selected, an offset that is moved, or a snapshot that is cancelled | The end says that the snapshot is not complete |
//! | A snapshot that is filtered, or that had sent rows before the task had checkpoints | Both events say that it is not complete |
//!
//! Each event is sent once, because it is committed with the [`Announcement`] that it adds to the table's state, or
//! removes from it. An event lies before the rows of its batch. So beginnings are added once the batch has been filled,
//! and ends before that. A snapshot is only ever started while the batch is empty.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Batch, Result, Schema, SnapshotDetails, TableEvent, TableEventKind};

use super::schema_check::LogProgress;
use crate::db::Database;
use crate::handover::{Announcement, SnapshotProgress};
use crate::position::Watermark;
use crate::schema::TableRegistry;

/// The most tables in one event. It is limited because an event is one Kafka record.
const TABLES_PER_EVENT: usize = 500;
/// While other tables are being read, a table's end waits this long to share an event with theirs.
const END_LINGER: Duration = Duration::from_secs(5);
/// A log that has had nothing for this long counts as having passed the last read. An idle Binlog Service gives no other
/// sign of that.
const IDLE_LOG_WAIT: Duration = Duration::from_secs(3);

/// Tables whose rows have all been sent.
struct ReadTables {
    names: BTreeSet<TableName>,
    since: Instant,
    /// The point that the log must pass before the tables' end. Once it is set, no table joins them.
    watermark: Option<Watermark>,
}

/// What the tables of one event have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Properties {
    is_complete: bool,
    may_repeat: bool,
    is_resumed: bool,
}

impl Properties {
    fn details(self) -> SnapshotDetails {
        let mut details = SnapshotDetails::default();
        details.is_complete = self.is_complete;
        details.may_repeat = self.may_repeat;
        details.is_resumed = self.is_resumed;
        details
    }
}

pub struct SnapshotEvents {
    /// The tables for which a beginning has been sent, and no end.
    open: BTreeSet<TableName>,
    /// The open tables that have no rows left to read, in groups that will share an end. The oldest group is first.
    read: Vec<ReadTables>,
}

impl SnapshotEvents {
    /// Call this with the registry as it was stored, so that a snapshot which this run cancels is noticed.
    pub fn new(registry: &TableRegistry) -> Self {
        let entries = registry.entries().iter();
        let open = entries.filter(|(_, entry)| entry.progress.announcement.is_some());
        Self {
            open: open.map(|(name, _)| name.clone()).collect(),
            read: Vec::new(),
        }
    }

    /// Whether the end of some snapshot has yet to be sent.
    pub fn has_open_snapshots(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether [`Self::before_batch`] may have an end to send.
    pub fn has_read_tables(&self) -> bool {
        !self.read.is_empty()
    }

    /// Adds the ends that are due. Call this before a batch is filled.
    pub async fn before_batch(
        &mut self,
        log: Option<&LogProgress>,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<()> {
        for mut group in std::mem::take(&mut self.read) {
            if group.is_due(log, registry, db).await? {
                self.end(group.names, registry, db).await;
            } else {
                self.read.push(group);
            }
        }
        Ok(())
    }

    /// Adds the beginnings of the snapshots that have been started, and the ends of those that have been cancelled.
    /// Then counts the rows in `out`. Call this once the batch has been filled.
    pub async fn after_batch(&mut self, out: &Batch, registry: &mut TableRegistry, db: &mut Database) {
        let mut beginnings: BTreeMap<Properties, Vec<TableName>> = BTreeMap::new();
        let mut cancelled = Vec::new();
        for name in registry.take_changed_snapshots() {
            if !db.has_checkpoints {
                if self.open.remove(&name) {
                    registry.update_progress(&name, |progress| progress.announcement = None);
                }
                continue;
            }
            let progress = registry.entries().get(&name).map(|entry| &entry.progress);
            let is_announced = announcement(&name, registry).is_some();
            let has_rows_to_read = progress.is_some_and(SnapshotProgress::has_rows_to_read);
            let beginning = progress.and_then(|progress| beginning_of(&name, progress, db.options.reads_log()));
            if let Some(mut properties) = beginning {
                // An append-only stream is a history, whose targets keep deleted rows and repeats on purpose.
                if db.options.is_append_only {
                    properties.is_complete = false;
                }
                self.begin(&name, properties, registry);
                properties.may_repeat &= !db.options.is_append_only;
                beginnings.entry(properties).or_default().push(name.clone());
            } else if !is_announced && self.open.remove(&name) {
                cancelled.push(name.clone());
            }
            self.set_read(&name, self.open.contains(&name) && !has_rows_to_read);
        }

        for names in cancelled.chunks(TABLES_PER_EVENT) {
            let tables = names.iter().map(|name| registry.ddl_schema(name, &db.options));
            let kind = TableEventKind::SnapshotEnd(SnapshotDetails::default());
            registry.add_event(TableEvent::new(kind, tables.collect()));
        }
        for (properties, names) in beginnings {
            for names in names.chunks(TABLES_PER_EVENT) {
                let tables = schemas_of(names, registry, db).await;
                registry.add_event(TableEvent::new(
                    TableEventKind::SnapshotBegin(properties.details()),
                    tables,
                ));
            }
        }
        if self.has_open_snapshots() {
            self.count_rows(out, registry);
        }
    }

    fn begin(&mut self, name: &TableName, properties: Properties, registry: &mut TableRegistry) {
        let earlier = announcement(name, registry).filter(|_| properties.is_resumed);
        let announcement = Announcement {
            table: name.clone(),
            is_complete: properties.is_complete,
            may_repeat: properties.may_repeat,
            row_count: earlier.map_or(0, |earlier| earlier.row_count),
        };
        registry.update_progress(name, |progress| {
            progress.is_new = false;
            progress.announcement = Some(announcement);
        });
        self.open.insert(name.clone());
        self.set_read(name, false);
    }

    /// Adds the table to those that wait for their end, or removes it from them.
    fn set_read(&mut self, name: &TableName, is_read: bool) {
        if !is_read {
            for group in &mut self.read {
                group.names.remove(name);
            }
            self.read.retain(|group| !group.names.is_empty());
            return;
        }
        if self.read.iter().any(|group| group.names.contains(name)) {
            return;
        }
        match self.read.last_mut() {
            Some(group) if group.watermark.is_none() => {
                group.names.insert(name.clone());
            }
            _ => self.read.push(ReadTables {
                names: BTreeSet::from([name.clone()]),
                since: Instant::now(),
                watermark: None,
            }),
        }
    }

    async fn end(&mut self, names: BTreeSet<TableName>, registry: &mut TableRegistry, db: &mut Database) {
        let mut ends: BTreeMap<Properties, Vec<(TableName, u64)>> = BTreeMap::new();
        for name in names {
            self.open.remove(&name);
            let Some(Some(announcement)) = registry.update_progress(&name, |progress| progress.announcement.take())
            else {
                continue;
            };
            let properties = Properties {
                is_complete: announcement.is_complete,
                ..Properties::default()
            };
            ends.entry(properties).or_default().push((name, announcement.row_count));
        }
        for (properties, tables) in ends {
            for tables in tables.chunks(TABLES_PER_EVENT) {
                let mut details = properties.details();
                let mut names = Vec::new();
                for (name, row_count) in tables {
                    details.row_counts.insert(name.to_string(), *row_count);
                    names.push(name.clone());
                }
                let tables = schemas_of(&names, registry, db).await;
                registry.add_event(TableEvent::new(TableEventKind::SnapshotEnd(details), tables));
            }
        }
    }

    fn count_rows(&self, out: &Batch, registry: &mut TableRegistry) {
        let mut counts: HashMap<u64, (&Schema, u64)> = HashMap::new();
        for change in out.changes().filter(|change| change.after.is_some()) {
            counts.entry(change.schema.id()).or_insert((change.schema, 0)).1 += 1;
        }
        for (schema, count) in counts.into_values() {
            let name = TableName::new(schema.database(), schema.table());
            if self.open.contains(&name) {
                registry.update_progress(&name, |progress| {
                    if let Some(announcement) = &mut progress.announcement {
                        announcement.row_count += count;
                    }
                });
            }
        }
    }
}

impl ReadTables {
    /// Whether the tables' end is to be sent now.
    async fn is_due(&mut self, log: Option<&LogProgress>, registry: &TableRegistry, db: &mut Database) -> Result<bool> {
        if self.watermark.is_none() && self.since.elapsed() < END_LINGER && registry.has_rows_to_read() {
            return Ok(false);
        }
        let may_repeat = |name| announcement(name, registry).is_some_and(|announcement| announcement.may_repeat);
        let Some(log) = log.filter(|_| self.names.iter().any(may_repeat)) else {
            return Ok(true);
        };
        let watermark = match &self.watermark {
            Some(watermark) => watermark,
            None => {
                self.since = Instant::now();
                self.watermark.insert(db.watermark(&Watermark::default()).await?)
            }
        };
        let has_passed = log.completed.includes(&watermark.gtids)
            && (watermark.micros == 0 || log.frontier.micros > watermark.micros);
        let is_idle = self.since.elapsed() > IDLE_LOG_WAIT && log.idle_for > IDLE_LOG_WAIT;
        Ok(has_passed || is_idle)
    }
}

/// The announcement of the table's snapshot, unless it was made under a name that the table has since lost.
fn announcement<'a>(name: &TableName, registry: &'a TableRegistry) -> Option<&'a Announcement> {
    let announcement = registry.entries().get(name)?.progress.announcement.as_ref()?;
    if announcement.table == *name {
        Some(announcement)
    } else {
        None
    }
}

/// Returns the beginning that must be sent for a snapshot, or `None` if sinks already know all about it.
fn beginning_of(name: &TableName, progress: &SnapshotProgress, reads_log: bool) -> Option<Properties> {
    let is_filtered = progress.filter.is_some();
    // No sink empties its target for a filtered snapshot, so that can repeat rows even if no log is read.
    let may_repeat = (reads_log || is_filtered) && progress.uses_converging_replay();
    let (is_complete, is_resumed) = match &progress.announcement {
        Some(announcement) if announcement.table == *name => {
            if announcement.may_repeat || !may_repeat {
                return None;
            }
            (announcement.is_complete, true)
        }
        _ if progress.is_new || progress.is_unread() => (!is_filtered, false),
        None if !progress.has_rows_to_read() => return None,
        _ => (false, true),
    };
    Some(Properties {
        is_complete,
        may_repeat,
        is_resumed,
    })
}

/// The schemas that the tables' rows have.
async fn schemas_of(names: &[TableName], registry: &mut TableRegistry, db: &mut Database) -> Vec<Arc<Schema>> {
    let mut schemas = Vec::new();
    for name in names {
        schemas.push(match registry.captured(name, db).await {
            Ok(captured) => captured.schema.clone(),
            // The snapshot reports this error when it comes to the table.
            Err(_) => registry.ddl_schema(name, &db.options),
        });
    }
    schemas
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn name() -> TableName {
        TableName::new("shop", "orders")
    }

    /// The progress as a later run reads it from the connector's state.
    fn stored(is_exact: bool, rows: u64, announced_as: Option<&str>) -> SnapshotProgress {
        let after = if rows > 0 {
            json!([{"number": "7"}])
        } else {
            json!(null)
        };
        let mut progress = json!({
            "ranges": [{"after": after, "upto": null, "hides": is_exact, "at": null}],
            "hidden": [], "partitions_begun": 0, "rows": rows});
        if let Some(table) = announced_as {
            progress["announced"] = json!({
                "table": {"database": "shop", "table": table},
                "is_complete": true, "may_repeat": false, "row_count": rows});
        }
        serde_json::from_value(progress).unwrap()
    }

    /// Whether the beginning is complete, may repeat rows, and is resumed.
    fn beginning(progress: &SnapshotProgress) -> Option<[bool; 3]> {
        let properties = beginning_of(&name(), progress, true)?;
        Some([properties.is_complete, properties.may_repeat, properties.is_resumed])
    }

    #[test]
    fn a_new_or_restarted_snapshot_begins_even_if_its_table_is_empty() {
        assert_eq!(beginning(&SnapshotProgress::default()), None);
        assert_eq!(beginning(&SnapshotProgress::whole(true)), Some([true, false, false]));
        assert_eq!(
            beginning(&SnapshotProgress::of_empty_table()),
            Some([true, false, false])
        );
        let restarted = stored(true, 7, Some("orders")).restarted();
        assert_eq!(beginning(&restarted), Some([true, true, false]));
    }

    #[test]
    fn a_stored_snapshot_begins_again_only_to_say_that_rows_may_now_repeat() {
        assert_eq!(beginning(&stored(true, 7, Some("orders"))), None);
        assert_eq!(beginning(&stored(false, 7, Some("orders"))), Some([true, true, true]));
    }

    #[test]
    fn a_snapshot_whose_first_rows_were_not_announced_is_not_complete() {
        assert_eq!(beginning(&stored(true, 0, None)), Some([true, false, false]));
        assert_eq!(beginning(&stored(true, 7, None)), Some([false, false, true]));
        assert_eq!(beginning(&stored(true, 7, Some("former"))), Some([false, false, true]));
    }
}
