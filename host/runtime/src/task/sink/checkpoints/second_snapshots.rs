//! Finds the snapshots after which a target may have stray rows, for sinks that cannot search for those. Nothing here
//! does I/O.
//!
//! A snapshot sends no deletes. So a target keeps a row that was deleted unnoticed after the table's earlier rows were
//! sent. That cannot happen before a table's first snapshot, or if the source reads the table again by itself, because it
//! has then followed its log without a gap.

use std::collections::BTreeMap;

use tidewire_sdk::TableEventKind;

use crate::store::checkpoints::records::{Definition, StoredEvent};

#[derive(Default)]
pub struct SecondSnapshots {
    /// For each topic, the tables that have had a snapshot, or are about to.
    topics: BTreeMap<String, BTreeMap<TableName, Standing>>,
}

type TableName = (String, String);

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// DDL has announced a snapshot, which has not begun.
    Announced,
    /// A snapshot has begun, so some or all of the table's rows have been sent.
    Sent,
}

impl SecondSnapshots {
    /// Takes a history's next event, and returns whether it begins a snapshot that may leave stray rows.
    pub fn observe(&mut self, event: &StoredEvent) -> bool {
        let mut is_second = false;
        let mut standing = Standing::Sent;
        let mut tables = Vec::from_iter(&event.tables);
        match &event.kind {
            Some(TableEventKind::SnapshotBegin(details)) => {
                let has_records = |topic| {
                    event
                        .cuts
                        .get(topic)
                        .is_some_and(|cut| cut.ends.iter().any(|&end| end > 0))
                };
                is_second = details.is_complete
                    && !details.is_resumed
                    && event
                        .tables
                        .iter()
                        .any(|table| has_records(&table.topic) && self.may_have_been_sent(table));
            }
            Some(TableEventKind::SnapshotEnd(_)) => {}
            Some(TableEventKind::Ddl(details)) => {
                standing = Standing::Announced;
                tables.retain(|table| {
                    let mut changes = details.changes.iter();
                    changes.any(|own| own.is_read_again && own.database == table.database && own.table == table.table)
                });
            }
            _ => tables.clear(),
        }
        for table in tables {
            let of_topic = self.topics.entry(table.topic.clone()).or_default();
            of_topic.insert(name_of(table), standing);
        }
        is_second
    }

    /// Whether the earlier records of the table's topic may be this table's, from before the present snapshot.
    fn may_have_been_sent(&self, table: &Definition) -> bool {
        match self.topics.get(&table.topic) {
            Some(tables) => tables.get(&name_of(table)) == Some(&Standing::Sent),
            // The records are from the log alone, or from before the source wrote checkpoints.
            None => true,
        }
    }
}

fn name_of(table: &Definition) -> TableName {
    (table.database.clone(), table.table.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns which of the events count. Each is given as its kind, its table, and the number of records before it.
    fn second_ones(events: &[(&Value, &str, i64)]) -> Vec<usize> {
        let mut snapshots = SecondSnapshots::default();
        let mut found = Vec::new();
        for (index, (kind, table, end)) in events.iter().enumerate() {
            let table = json!({"topic": "all", "database": "d", "table": table, "columns": [], "key": []});
            let event = json!({"kind": kind, "tables": [table], "cuts": {"all": {"id": "x", "ends": [0, end]}}});
            if snapshots.observe(&serde_json::from_value(event).unwrap()) {
                found.push(index);
            }
        }
        found
    }

    #[test]
    fn only_a_snapshot_that_may_follow_a_gap_in_the_log_counts() {
        let begin = &json!({"snapshot_begin": {"is_complete": true}});
        let filtered = &json!({"snapshot_begin": {}});
        let end = &json!({"snapshot_end": {"is_complete": true}});
        let ddl = &json!({"ddl": {"changes": [{"database": "d", "table": "t", "is_read_again": true}]}});
        let after_first =
            |later: &[(&Value, &str, i64)]| second_ones(&[&[(begin, "t", 0), (end, "t", 5)], later].concat());

        assert_eq!(after_first(&[(begin, "t", 9)]), [2]);
        assert_eq!(second_ones(&[(begin, "t", 9)]), [0], "rows from before checkpoints");
        assert_eq!(
            after_first(&[(ddl, "t", 5), (begin, "t", 5), (end, "t", 9), (begin, "t", 9)]),
            [5]
        );
        assert!(after_first(&[(filtered, "t", 9)]).is_empty());
        assert!(after_first(&[(begin, "added", 9)]).is_empty());
        assert_eq!(second_ones(&[(begin, "t", 0), (begin, "t", 3)]), [1], "started again");
        assert!(second_ones(&[(begin, "t", 0), (ddl, "t", 3), (begin, "t", 3)]).is_empty());
    }
}
