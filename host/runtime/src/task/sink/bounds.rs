//! Where a load in bulk ends, as a topic does not.
//!
//! Each partition's end is its end offset once no snapshot is under way. A source of this cluster [says](Board) when that
//! is, whatever its format. Of any other, only the rows can: its snapshot is taken to be over once a topic's latest
//! snapshot row is old. Those rows may be in any topic, so all then go to one task. The ends are stored, so that a restart
//! keeps them, and stays finished.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_sdk::{Ending, Error, Flush, Json, Offsets, Op, Result, Timestamp};

use super::delivery::Delivery;
use super::load::Load;
use super::memory::{load_key, recall, remember};
use super::partitions::Partitions;
use crate::store::snapshot_notices::Board;
use crate::task::Task;

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Fixed,
    /// Another's snapshot may be under way, so the end can still move.
    Open,
    Done,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    end: i64,
    standing: Standing,
    /// When the ends were found.
    since: Timestamp,
}

#[derive(Clone, PartialEq)]
enum Phase {
    /// For a first message.
    Waiting,
    /// Of this source.
    InSnapshot(String),
    /// Up to the ends.
    Bounded,
    Ended,
}

pub struct Bounds<'a> {
    task: &'a Task,
    ending: Ending,
    phase: Phase,
    /// Until the load has ended.
    board: Option<Board<'a>>,
    next_look: Instant,
    ends: Offsets,
    /// The offsets that lay before them when they were found.
    total: i64,
    since: Timestamp,
    /// What this attempt stored last.
    stored: Option<Standing>,
    /// The topics that a source of this cluster was known to write, at the last look.
    known: BTreeSet<String>,
    /// When the latest snapshot row in any other was sent.
    latest_row: Option<Timestamp>,
    has_read: bool,
}

impl<'a> Bounds<'a> {
    /// Once the first partitions are taken on, and before any is read.
    pub fn new(
        task: &'a Task,
        ending: Ending,
        partitions: &mut Partitions<'_>,
        delivery: &mut Delivery<'_>,
    ) -> Result<Self> {
        let (board, ends, stored, known, latest_row, has_read) = Default::default();
        let (phase, next_look, since) = (Phase::Waiting, Instant::now(), Timestamp::now());
        let mut bounds =
            Self { task, ending, phase, board, next_look, ends, total: 0, since, stored, known, latest_row, has_read };
        let (state, mut standings) = (recall(task)?, Vec::new());
        for (partition, &position) in &partitions.position {
            let Some(entry) = state.get(&load_key(partition)) else { continue };
            let stored = Stored::deserialize(entry).ok().filter(|_| entry["version"] == 1);
            let Stored { end, standing, since } = stored.ok_or_else(|| {
                Error::stop(format!("the stored end {entry:.200} is not of version 1"), "Upgrade Tidewire")
            })?;
            // An operator who has moved the offsets back wants another load.
            standings.push((standing != Standing::Done || position >= end).then_some(standing));
            if standing == Standing::Fixed {
                bounds.ends.insert(partition.clone(), end);
                bounds.since = bounds.since.min(since);
            }
        }
        if !standings.is_empty() && standings.iter().all(|standing| *standing == Some(Standing::Done)) {
            bounds.ends.clone_from(&partitions.position);
            bounds.end(partitions, delivery)?;
        }
        bounds.latest_row = standings.contains(&Some(Standing::Open)).then(Timestamp::now);
        bounds.has_read = !standings.is_empty();
        Ok(bounds)
    }

    pub fn is_loading(&self) -> bool {
        self.phase != Phase::Ended
    }

    /// Before it is written.
    pub fn note(&mut self, load: &Load) -> Result<()> {
        self.has_read |= !load.messages.is_empty();
        if !self.is_loading() {
            return Ok(());
        }
        let is_anothers = |input: usize| !self.known.contains(load.messages.get(input).topic);
        let rows = load.batch.changes().filter(|change| change.op == Op::Read && is_anothers(change.input));
        let now = Timestamp::now();
        let latest =
            rows.map(|change| load.messages.get(change.input).timestamp.map_or(now, |sent| sent.min(now))).max();
        if latest.is_some_and(|latest| self.is_recent(latest)) {
            self.store(Standing::Open)?;
            self.latest_row = self.latest_row.max(latest);
        }
        Ok(())
    }

    fn is_recent(&self, row: Timestamp) -> bool {
        self.ending.quiet_ms > 0 && row.0.saturating_add(self.ending.quiet_ms as i64 * 1000) > self.since.0
    }

    /// Between batches. `is_written` says that the sink has been given all that was read.
    pub fn advance(
        &mut self,
        is_written: bool,
        partitions: &mut Partitions<'_>,
        delivery: &mut Delivery<'_>,
    ) -> Result<()> {
        let is_due = Instant::now() >= self.next_look;
        match self.phase {
            Phase::Waiting | Phase::InSnapshot(_) if is_due => self.find_ends(partitions, delivery),
            Phase::Bounded if is_written && is_due && partitions.messages_left() == 0 => {
                let before = self.known.clone();
                let is_settled = self.source_in_snapshot(partitions, true)?.is_none() && self.known == before;
                if is_settled && self.latest_row.is_none_or(|row| !self.is_recent(row)) {
                    self.end(partitions, delivery)?;
                    partitions.store_if_due(&delivery.durable, Duration::ZERO)?;
                    return self.store(Standing::Done);
                }
                self.forget_ends()?;
                self.find_ends(partitions, delivery)
            }
            _ => Ok(()),
        }
    }

    /// The first rows of a source may have been aborted, with its notice. So with `is_last_look`, if nothing has been read
    /// and no source is known, any one's snapshot counts.
    fn source_in_snapshot(&mut self, partitions: &Partitions<'_>, is_last_look: bool) -> Result<Option<String>> {
        let host = &self.task.host;
        let board = match &mut self.board {
            Some(board) => board,
            None => self.board.insert(Board::open(&host.cluster, &host.config.state.name)?),
        };
        board.refresh()?;
        let (topics, sources) = (partitions.topics(), &board.by_source);
        self.known = sources
            .values()
            .flat_map(|notices| &notices.topics)
            .filter(|topic| topics.contains_key(*topic))
            .cloned()
            .collect();
        if !topics.is_empty() && self.known.len() == topics.len() {
            self.latest_row = None;
        }
        let counts_any = is_last_look && !self.has_read && self.known.is_empty();
        let busy = sources.iter().filter(|(_, notices)| {
            notices.is_in_snapshot == Some(true) && (counts_any || !notices.topics.is_disjoint(&self.known))
        });
        Ok(busy.map(|(name, _)| name).find(|name| host.log.view().connectors.contains_key(*name)).cloned())
    }

    fn find_ends(&mut self, partitions: &mut Partitions<'_>, delivery: &mut Delivery<'_>) -> Result<()> {
        let cluster = &self.task.host.cluster;
        self.next_look = Instant::now() + LOOK_EVERY;
        if let Some(source) = self.source_in_snapshot(partitions, false)? {
            self.forget_ends()?;
            (self.phase, partitions.is_closed) = (Phase::InSnapshot(source), false);
            return partitions.limit_to(Offsets::new());
        }
        // The snapshot's last topics may be new.
        partitions.is_closed = false;
        partitions.hasten_search();
        partitions.search(delivery)?;
        if self.ends.is_empty() {
            self.since = Timestamp::now();
        }
        let mut all =
            partitions.topics().iter().flat_map(|(topic, &count)| (0..count as i32).map(move |number| (topic, number)));
        let has_message =
            all.find_map(|(topic, number)| cluster.end(topic, number).map(|end| (end > 0).then_some(())).transpose());
        if has_message.transpose()?.is_none() {
            return Ok(());
        }
        for partition in
            partitions.position.keys().filter(|partition| !self.ends.contains_key(*partition)).collect::<Vec<_>>()
        {
            self.ends.insert(partition.clone(), cluster.end(&partition.topic, partition.number)?);
        }
        if self.latest_row.is_none() {
            self.next_look = Instant::now();
        }
        self.store(if self.latest_row.is_none() { Standing::Fixed } else { Standing::Open })?;
        (self.phase, partitions.is_closed) = (Phase::Bounded, true);
        partitions.limit_to(self.ends.clone()).map(|()| self.total = partitions.messages_left())
    }

    fn end(&mut self, partitions: &mut Partitions<'_>, delivery: &mut Delivery<'_>) -> Result<()> {
        delivery.flush(Flush::End)?;
        tracing::info!("the load is complete");
        (self.phase, self.board, partitions.is_closed) = (Phase::Ended, None, !self.ending.goes_on);
        partitions.limit_to(if self.ending.goes_on { Offsets::new() } else { self.ends.clone() })
    }

    fn forget_ends(&mut self) -> Result<()> {
        self.store(Standing::Open).map(|()| self.ends.clear())
    }

    fn store(&mut self, standing: Standing) -> Result<()> {
        if self.ends.is_empty() || self.stored.replace(standing) == Some(Standing::Open) && standing == Standing::Open {
            return Ok(());
        }
        let entry = |(partition, &end)| (load_key(partition), json!(Stored { end, standing, since: self.since }));
        remember(self.task, self.ends.iter().map(entry))
    }

    pub fn add_progress(&self, partitions: &Partitions<'_>, progress: &mut Json) {
        progress["phase"] = json!(match &self.phase {
            Phase::Waiting => "waiting",
            Phase::InSnapshot(_) | Phase::Bounded => "loading",
            Phase::Ended if self.ending.goes_on => "streaming",
            Phase::Ended => "complete",
        });
        match &self.phase {
            Phase::InSnapshot(source) => progress["until"] = json!(format!("the snapshot of {source} ends")),
            Phase::Bounded if self.latest_row.is_some() => progress["until"] = json!("snapshot rows stop coming"),
            Phase::Bounded => {
                let left = partitions.messages_left();
                progress["offsets_left"] = json!(left);
                progress["done"] = json!(self.total - left);
                progress["total"] = json!(self.total);
            }
            Phase::Waiting | Phase::Ended => {}
        }
    }
}
