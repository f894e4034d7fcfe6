//! The events of one source that concern a sink, and which records they hold back. Nothing here does I/O.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use tidewire_sdk::{BatchPolicy, DdlKind, RowsChange, TableEvent, TableEventKind, Timestamp};

use crate::store::checkpoints::records::Cut;

/// An event, without its parts about topics that the sink does not read.
pub struct SinkEvent {
    /// The event's offset in the history.
    pub offset: i64,
    pub written_at: Timestamp,
    pub read_at: Instant,
    /// What the sink's plugin is told. It is `None` if only the partitions of keys have changed.
    pub table_event: Option<TableEvent>,
    pub cuts: BTreeMap<String, Cut>,
}

impl SinkEvent {
    /// Returns a few words about the event for an error message. They leave out a statement's text.
    pub fn describe(&self) -> String {
        let Some(event) = &self.table_event else {
            return "a change of the topic's partitions".into();
        };
        let tables = Vec::from_iter(event.tables.iter().map(|table| table.label())).join(", ");
        match event.kind {
            TableEventKind::SnapshotBegin(_) => format!("the beginning of a snapshot of {tables:.500}"),
            TableEventKind::SnapshotEnd(_) => format!("the end of a snapshot of {tables:.500}"),
            _ => format!("DDL on {tables:.500}"),
        }
    }

    /// Whether the topic's records from before the event must not be written after it.
    fn forbids_replay(&self, topic: &str) -> bool {
        match self.table_event.as_ref().map(|event| &event.kind) {
            // An earlier record could bring back a row that the snapshot lacks, and that no later record deletes.
            Some(TableEventKind::SnapshotBegin(details)) => {
                details.is_complete && !details.is_resumed && self.cuts[topic].ends.iter().any(|&end| end > 0)
            }
            Some(kind) => kind.forbids_replay(),
            None => true,
        }
    }
}

/// Decides which events a sink has a use for. It does not wait at the others.
#[derive(Clone, Copy)]
pub struct EventPolicy {
    pub batch_policy: BatchPolicy,
    /// The config has `skipped.operations=t`.
    pub skips_truncates: bool,
}

impl EventPolicy {
    pub fn stops_at_second_snapshot(&self) -> bool {
        self.batch_policy.stops_at_second_snapshot && !self.skips_truncates
    }

    pub fn needs(&self, kind: &TableEventKind) -> bool {
        let BatchPolicy {
            applies_table_events,
            accepts_ddl,
            bounded_input,
            ..
        } = self.batch_policy;
        let changes_columns = match kind {
            TableEventKind::Ddl(details) => details.changes.iter().any(|change| {
                change.rows == RowsChange::Unlogged && !change.columns.is_empty() && !change.replaces_table
            }),
            _ => false,
        };
        match kind.ddl() {
            // An ALTER that also removes rows is not skipped, because the other rows would miss their new columns.
            Some(_) if kind.removes_rows() => !self.skips_truncates || (changes_columns && applies_table_events),
            Some(ddl) => applies_table_events || (accepts_ddl && ddl.kind != DdlKind::Other),
            // A bulk load would have to commit at the end of each table's snapshot, in the middle of the other tables.
            None => applies_table_events && bounded_input.is_none(),
        }
    }
}

#[derive(Default)]
struct TopicEvents {
    pending: VecDeque<Rc<SinkEvent>>,
    /// The latest applied event that earlier rows must not follow.
    latest_final: Option<Rc<SinkEvent>>,
}

/// Where a record lies among the events of its topic.
pub enum Placement<'e> {
    /// All events before the record have been applied, and none that forbids it.
    Free,
    AfterPending,
    BeforeApplied(&'e SinkEvent),
}

#[derive(Default)]
pub struct EventQueue {
    /// The events before this offset of the history have been applied or skipped.
    next_offset: i64,
    pending: VecDeque<Rc<SinkEvent>>,
    by_topic: HashMap<String, TopicEvents>,
}

impl EventQueue {
    /// Adds an event, which must come after all that have been added.
    pub fn add(&mut self, event: SinkEvent) {
        let event = Rc::new(event);
        for topic in event.cuts.keys() {
            let events = self.by_topic.entry(topic.clone()).or_default();
            events.pending.push_back(event.clone());
        }
        self.pending.push_back(event);
        self.pass(self.next_offset);
    }

    /// The events that have not been applied or skipped, the oldest first.
    pub fn pending(&self) -> &VecDeque<Rc<SinkEvent>> {
        &self.pending
    }

    pub fn first_pending(&self) -> Option<Rc<SinkEvent>> {
        self.pending.front().cloned()
    }

    /// Notes that the events before `offset` have been applied or skipped, and returns whether any of them was pending.
    pub fn pass(&mut self, offset: i64) -> bool {
        self.next_offset = self.next_offset.max(offset);
        let count = self.pending.len();
        while let Some(event) = self.pending.pop_front_if(|event| event.offset < offset) {
            for topic in event.cuts.keys() {
                let events = self.by_topic.entry(topic.clone()).or_default();
                events.pending.pop_front();
                if event.forbids_replay(topic) {
                    events.latest_final = Some(event.clone());
                } else if events.pending.is_empty() && events.latest_final.is_none() {
                    self.by_topic.remove(topic);
                }
            }
        }
        self.pending.len() < count
    }

    #[inline]
    pub fn place(&self, topic: &str, topic_id: &str, partition: i32, offset: i64) -> Placement<'_> {
        let Some(events) = self.by_topic.get(topic) else {
            return Placement::Free;
        };
        let end_of = |event: &SinkEvent| {
            let cut = &event.cuts[topic];
            cut.is_in(topic_id).then(|| cut.end_of(partition))
        };
        if let Some(event) = &events.latest_final
            && end_of(event).is_some_and(|end| offset < end)
        {
            return Placement::BeforeApplied(event);
        }
        // A cut with no id can follow one with an id, if the topic was deleted in between. So all cuts are not in order,
        // and a record waits for the pending events of an earlier topic too.
        match events.pending.front().map(|event| end_of(event)) {
            Some(Some(end)) if offset < end => Placement::Free,
            Some(_) => Placement::AfterPending,
            None => Placement::Free,
        }
    }
}

#[cfg(test)]
mod tests {
    use tidewire_sdk::{DdlDetails, SnapshotDetails};

    use super::*;

    fn ddl(offset: i64, statement: &str, ends: &[i64]) -> SinkEvent {
        let mut details = DdlDetails::default();
        details.statement = statement.into();
        let cut = Cut {
            id: Some("id".into()),
            ends: ends.to_vec(),
        };
        SinkEvent {
            offset,
            written_at: Timestamp(0),
            read_at: Instant::now(),
            table_event: Some(TableEvent::new(TableEventKind::Ddl(details), Vec::new())),
            cuts: [("t".to_owned(), cut)].into(),
        }
    }

    #[test]
    fn a_record_may_not_come_after_a_later_snapshot() {
        let mut details = SnapshotDetails::default();
        details.is_complete = true;
        let mut queue = EventQueue::default();
        queue.add(SinkEvent {
            table_event: Some(TableEvent::new(TableEventKind::SnapshotBegin(details), Vec::new())),
            ..ddl(4, "", &[5])
        });
        assert!(queue.pass(5));
        assert!(matches!(queue.place("t", "id", 0, 4), Placement::BeforeApplied(_)));
        assert!(matches!(queue.place("t", "id", 0, 5), Placement::Free));
    }

    #[test]
    fn a_record_waits_at_a_cut_and_may_not_come_after_a_later_truncate() {
        let mut queue = EventQueue::default();
        queue.add(ddl(4, "CREATE INDEX i ON t (c)", &[5, 9]));
        queue.add(ddl(6, "TRUNCATE t", &[8, 9]));
        let place = |queue: &EventQueue, partition, offset| match queue.place("t", "id", partition, offset) {
            Placement::Free => "free",
            Placement::AfterPending => "waits",
            Placement::BeforeApplied(_) => "refused",
        };
        assert_eq!([place(&queue, 0, 4), place(&queue, 0, 5)], ["free", "waits"]);
        assert_eq!(place(&queue, 2, 0), "waits", "a partition that was added later");
        assert!(queue.pass(5) && !queue.pass(6));
        assert_eq!(
            [place(&queue, 0, 4), place(&queue, 0, 7), place(&queue, 1, 9)],
            ["free", "free", "waits"]
        );
        assert!(queue.pass(7));
        assert_eq!([place(&queue, 0, 7), place(&queue, 0, 8)], ["refused", "free"]);
        assert!(matches!(queue.place("t", "created again", 0, 0), Placement::Free));
    }
}
