//! Marking where transactions begin and end among the changes that are sent, and heartbeats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tidewire_sdk::{Batch, Change, Event, Op, Origin, Position, Schema, Timestamp};

use crate::binlog::Log;
use crate::server::Server;

/// The changes sent so far of a transaction that has not ended. It is stored, so that a restart counts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    gtid: String,
    micros: i64,
    total: u64,
    /// By `database.table`.
    counts: BTreeMap<String, u64>,
}

pub struct Markers {
    open: Option<Tally>,
    saved: Option<Tally>,
    last_heartbeat: Option<Instant>,
    no_table: Arc<Schema>,
}

impl Markers {
    pub fn new(saved: Option<Tally>) -> Self {
        let no_table = Arc::new(Schema::new("", "", Vec::new(), Vec::new()));
        Self { open: saved.clone(), saved, last_heartbeat: None, no_table }
    }

    /// The tally, if it is no longer the one that is stored.
    pub fn take_unsaved(&mut self) -> Option<Option<&Tally>> {
        (self.saved != self.open).then(|| {
            self.saved.clone_from(&self.open);
            self.saved.as_ref()
        })
    }

    pub fn apply(&mut self, log: Option<&Log>, server: &Server, out: &mut Batch) {
        let options = &server.options;
        if let Some(log) = log {
            let open = log.offset().open_gtid.map(String::from).unwrap_or_default();
            mark_last_rows(&open, out);
            if options.sends_transactions {
                self.count(out);
            }
            if let Some(ended) = self.open.take_if(|tally| tally.gtid != open) {
                let end = self.end(ended, out);
                out.push(end);
            }
        }
        let is_due = |period| self.last_heartbeat.is_none_or(|last| last.elapsed() >= period);
        if options.heartbeat_messages.is_some_and(is_due) {
            self.last_heartbeat = Some(Instant::now());
            let time = Timestamp(Timestamp::now().0 - log.map_or(0, |log| log.lag().as_micros() as i64));
            let heartbeat =
                self.event(Event::Heartbeat, Origin { time, ..Server::origin(options, server.flavor) }, out);
            out.push(heartbeat);
        }
    }

    fn count(&mut self, out: &mut Batch) {
        let mut index = 0;
        while index < out.len() {
            let change = out.change(index);
            if let Some(origin) = change.origin.filter(|_| is_logged_row(change.op)).map(|origin| out.origin(origin)) {
                let table = change.schema.to_string();
                if self.open.as_ref().is_none_or(|tally| tally.gtid != origin.gtid) {
                    let tally = Tally {
                        gtid: origin.gtid.to_owned(),
                        micros: origin.time.0,
                        total: 0,
                        counts: BTreeMap::new(),
                    };
                    let begin = self.event(Event::Begin, tally.origin(), out);
                    let end = self.open.replace(tally).map(|ended| self.end(ended, out));
                    for marker in end.into_iter().chain([begin]) {
                        out.insert(index, marker);
                        index += 1;
                    }
                }
                if let Some(Tally { total, counts, .. }) = &mut self.open {
                    let (of_table, order) = (counts.entry(table).or_default(), out.order_mut(index));
                    (*total, *of_table) = (*total + 1, *of_table + 1);
                    (order.in_transaction, order.in_table) = (*total, *of_table);
                }
            }
            index += 1;
        }
    }

    fn end(&self, tally: Tally, out: &mut Batch) -> Change {
        self.event(Event::End(tally.counts.clone().into_iter().collect()), tally.origin(), out)
    }

    fn event(&self, event: Event, origin: Origin<'_>, out: &mut Batch) -> Change {
        out.add_event(&self.no_table, event).at(out.add_origin(origin), Position::default())
    }
}

impl Tally {
    fn origin(&self) -> Origin<'_> {
        Origin { gtid: &self.gtid, time: Timestamp(self.micros), ..Origin::default() }
    }
}

fn is_logged_row(op: Op) -> bool {
    !matches!(op, Op::Read | Op::Event)
}

/// A transaction's rows in one batch share their origin. Only the one that is `open` can have more.
fn mark_last_rows(open: &str, out: &mut Batch) {
    let mut next = None;
    for index in (0..out.len()).rev() {
        let change = out.change(index);
        if is_logged_row(change.op) && std::mem::replace(&mut next, change.origin) != change.origin {
            out.order_mut(index).is_last = change.origin.is_some_and(|origin| out.origin(origin).gtid != open);
        }
    }
}
