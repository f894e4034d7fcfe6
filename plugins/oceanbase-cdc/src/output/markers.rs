//! Adding transaction markers (BEGIN and END) and heartbeats to the changes that are sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidewire_sdk::{Batch, Change, Event, Op, Origin, Position, Result, Schema, Stored, Timestamp};

use crate::config::Options;
use crate::db::Database;
use crate::state::{self, StateChange};

/// The key of the [`TransactionCounts`] in the connector's state.
pub const TRANSACTION_COUNTS: &str = "transaction";

/// How many changes have been sent of a transaction that has not ended. It is stored, so that counting goes on after a
/// restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct TransactionCounts {
    gtid: String,
    micros: i64,
    total: u64,
    /// The number of changes to each `database.table`.
    counts: BTreeMap<String, u64>,
}

pub struct TransactionMarkers {
    open: Option<TransactionCounts>,
    /// The counts that the host has stored.
    saved: Option<TransactionCounts>,
    last_heartbeat: Option<Instant>,
    /// The empty schema that markers and heartbeats have, as they belong to no table.
    no_table: Arc<Schema>,
}

impl TransactionMarkers {
    pub fn new(stored: &Stored) -> Result<Self> {
        let saved: Option<TransactionCounts> = state::read(stored, TRANSACTION_COUNTS)?;
        let no_table = Arc::new(Schema::new("", "", Vec::new(), Vec::new()));
        Ok(Self {
            open: saved.clone(),
            saved,
            last_heartbeat: None,
            no_table,
        })
    }

    /// The change of state that stores the counts, if they have changed.
    pub fn take_unsaved(&mut self) -> Option<StateChange> {
        if self.saved == self.open {
            return None;
        }
        self.saved.clone_from(&self.open);
        Some(state::change(TRANSACTION_COUNTS, self.saved.as_ref()))
    }

    /// Flags the last row of each transaction, and adds BEGIN and END markers if the user has asked for them. `open` is
    /// the id of the transaction that the log has read only in part, or empty.
    pub fn mark_transactions(&mut self, open: &str, options: &Options, out: &mut Batch) {
        mark_last_rows(open, out);
        if options.sends_transactions {
            self.count(out);
        }
        if let Some(ended) = self.open.take_if(|counts| counts.gtid != open) {
            let end = self.end(ended, out);
            out.push(end);
        }
    }

    /// Adds a heartbeat, if one is due. `lag` is how far the log's reader is behind the present.
    pub fn add_heartbeat(&mut self, lag: Duration, db: &Database, out: &mut Batch) {
        let is_due = |period| self.last_heartbeat.is_none_or(|last| last.elapsed() >= period);
        if db.options.heartbeat_message_interval.is_some_and(is_due) {
            self.last_heartbeat = Some(Instant::now());
            let time = Timestamp(Timestamp::now().0 - lag.as_micros() as i64);
            let origin = Origin {
                time,
                ..Database::origin(&db.options, db.flavor)
            };
            let heartbeat = self.event(Event::Heartbeat, origin, out);
            out.push(heartbeat);
        }
    }

    /// Numbers the logged rows within their transactions, and inserts a marker wherever a transaction begins or ends.
    fn count(&mut self, out: &mut Batch) {
        let mut index = 0;
        while index < out.len() {
            let change = out.change(index);
            // A delete that a snapshot sends for a requested key is in no transaction.
            if is_logged_row(change.op)
                && let Some(origin) = change.origin
                && !out.origin(origin).gtid.is_empty()
            {
                let origin = out.origin(origin);
                let table = change.schema.to_string();
                if self.open.as_ref().is_none_or(|counts| counts.gtid != origin.gtid) {
                    let counts = TransactionCounts {
                        gtid: origin.gtid.to_owned(),
                        micros: origin.time.0,
                        total: 0,
                        counts: BTreeMap::new(),
                    };
                    let begin = self.event(Event::Begin, counts.origin(), out);
                    if let Some(ended) = self.open.replace(counts) {
                        let end = self.end(ended, out);
                        out.insert(index, end);
                        index += 1;
                    }
                    out.insert(index, begin);
                    index += 1;
                }
                if let Some(open) = &mut self.open {
                    let of_table = open.counts.entry(table).or_default();
                    *of_table += 1;
                    open.total += 1;
                    let order = out.order_mut(index);
                    order.in_transaction = open.total;
                    order.in_table = *of_table;
                }
            }
            index += 1;
        }
    }

    fn end(&self, counts: TransactionCounts, out: &mut Batch) -> Change {
        self.event(
            Event::End(counts.counts.clone().into_iter().collect()),
            counts.origin(),
            out,
        )
    }

    fn event(&self, event: Event, origin: Origin<'_>, out: &mut Batch) -> Change {
        out.add_event(&self.no_table, event)
            .at(out.add_origin(origin), Position::default())
    }
}

impl TransactionCounts {
    fn origin(&self) -> Origin<'_> {
        Origin {
            gtid: &self.gtid,
            time: Timestamp(self.micros),
            ..Origin::default()
        }
    }
}

fn is_logged_row(op: Op) -> bool {
    !matches!(op, Op::Read | Op::Event)
}

/// Flags the last row of each transaction in the batch, except of the `open` one, which has more rows to come. The rows
/// of one transaction in a batch share their origin.
fn mark_last_rows(open: &str, out: &mut Batch) {
    let mut next = None;
    for index in (0..out.len()).rev() {
        let change = out.change(index);
        if is_logged_row(change.op) && std::mem::replace(&mut next, change.origin) != change.origin {
            out.order_mut(index).is_last = change.origin.is_some_and(|origin| out.origin(origin).gtid != open);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Never edit this value: it is what users have in their topics.
    #[test]
    fn the_released_form_of_the_counts_is_written_back_unchanged() {
        let counts = json!({"version": 2, "gtid": "a:6", "micros": 17, "total": 3, "counts": {"shop.orders": 3}});
        let mut stored = Stored::default();
        stored.state.insert("transaction".into(), counts.clone());
        assert_eq!(state::versioned(TransactionMarkers::new(&stored).unwrap().open), counts);
    }
}
