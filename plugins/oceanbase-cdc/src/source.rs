//! The source: the snapshot and the log take turns, and what both have done is committed with each batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, Command, Error, Polled, Result, Source, Stored, TaskInfo, async_trait};
use tokio::time::sleep_until;

use crate::binlog::{Log, LogOffset, Pause};
use crate::halt::Halt;
use crate::markers::Markers;
use crate::options::Options;
use crate::roster::{Moved, Roster};
use crate::server::Server;
use crate::shape::Shaper;
use crate::snapshot::{Snapshot, hide};
use crate::stored::{self, Culprit, Memory};
use crate::{debezium, opening, status};

/// A busy log has as long between rounds as the last round took, or this.
const LEAST_TURN: Duration = Duration::from_millis(100);
/// The log counts as idle after this, when a round is due.
const GLANCE: Duration = Duration::from_millis(2);
const STATUS_PERIOD: Duration = Duration::from_millis(250);

pub struct Capture {
    task: TaskInfo,
    options: Arc<Options>,
    run: Result<Run>,
}

impl Capture {
    pub fn new(task: &TaskInfo, options: Options) -> Self {
        let run = Err(Error::stop("the source was polled before it was opened", "Report this"));
        Self { task: task.clone(), options: Arc::new(options), run }
    }
}

#[async_trait]
impl Source for Capture {
    async fn open(&mut self, stored: Stored) -> Result<()> {
        self.run = Ok(Run::open(&self.options, &self.task, stored)
            .await
            .map_err(|halt| halt.into_error(&self.task.connector))?);
        Ok(())
    }

    async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled> {
        let run = self.run.as_mut().map_err(|error| error.clone())?;
        let halt = match run.poll(out, until).await {
            Ok(polled) => return Ok(polled),
            Err(halt) => halt,
        };
        // A request for a snapshot must know what it is to mend, so that is committed before the task fails.
        let culprit = match &halt {
            Halt::Table(name, _) => Culprit::Table(name.clone()),
            Halt::Log(_) => Culprit::Log,
            Halt::Other(error) => return Err(error.clone()),
        };
        self.run = Err(halt.into_error(&self.task.connector));
        out.clear();
        let mut polled = Polled::default();
        polled.state.push(stored::culprit(Some(&culprit)));
        Ok(polled)
    }
}

struct Run {
    server: Server,
    roster: Roster,
    log: Option<Log>,
    snapshot: Snapshot,
    shaper: Shaper,
    markers: Markers,
    /// A round that is due waits until then for the log to be idle.
    logs_turn_ends: Instant,
    /// Why the log stopped, if it had a turn at the latest batch.
    pause: Option<Pause>,
    /// The latest batch was empty, so the host has committed all before it.
    is_settled: bool,
    /// It must have, before work goes on. A heartbeat can get into a batch that was meant to be empty.
    must_settle: bool,
    reported_offset: Option<LogOffset>,
    reported_status: Option<(Instant, &'static str)>,
    /// The fault that stopped an earlier run, until the log has moved on or a request has dealt with it.
    culprit: Option<Culprit>,
    is_culprit_mended: bool,
}

impl Run {
    async fn open(options: &Arc<Options>, task: &TaskInfo, mut stored: Stored) -> Result<Self, Halt> {
        let mut requested = Vec::new();
        for command in std::mem::take(&mut stored.commands) {
            if let Command::Snapshot { tables } = command {
                requested.extend(tables);
            }
        }
        let debeziums = debezium::partition(&task.topic_prefix);
        let inherited =
            stored.offsets.iter().find(|(partition, _)| *partition == debeziums).map(|(_, offset)| offset.clone());
        let mut memory = Memory::read(stored)?;
        let (culprit, reported_offset) = (memory.culprit.clone(), memory.offset.clone());
        let markers = Markers::new(memory.tally.clone());
        let mut server = Server::new(options.clone(), options.connect().await?).await?;
        memory.has_inherited_rows =
            !options.reads_log() && inherited.as_ref().is_some_and(|offset| !debezium::is_in_first_snapshot(offset));
        if let Some(inherited) = inherited.filter(|_| memory.offset.is_none() && options.reads_log()) {
            (memory.offset, memory.moved) = (debezium::locate(&inherited, &mut server).await?, Some(Moved::default()));
        }
        let (roster, offset) = opening::open(memory, &requested, &mut server).await?;
        let log = match offset {
            Some(offset) => Some(Log::open(offset, &mut server).await?),
            None => None,
        };
        Ok(Self {
            server,
            roster,
            log,
            snapshot: Snapshot::new(),
            shaper: Shaper::default(),
            markers,
            logs_turn_ends: Instant::now(),
            pause: None,
            // What opening has decided goes out alone, before any change.
            is_settled: false,
            must_settle: true,
            reported_offset,
            reported_status: None,
            culprit,
            is_culprit_mended: !requested.is_empty(),
        })
    }

    async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled, Halt> {
        if !std::mem::take(&mut self.must_settle) || self.is_settled {
            self.fill(out, until).await?;
            self.shaper.apply(&self.server.options, out);
            self.markers.apply(self.log.as_ref(), &self.server, out);
            self.server.close_if_idle();
        }
        let mut polled = self.report();
        (self.is_settled, polled.has_more) = (out.is_empty(), self.pause == Some(Pause::Busy));
        let is_throttled = self.snapshot.next_round_due > Instant::now() + LEAST_TURN;
        polled.is_held_up = out.is_empty() && self.roster.has_rows_to_read() && !is_throttled;
        Ok(polled)
    }

    async fn fill(&mut self, out: &mut Batch, until: Instant) -> Result<(), Halt> {
        let Self { server, roster, snapshot, log, .. } = self;
        let latest = until.max(Instant::now() + LEAST_TURN);
        if self.pause.take() == Some(Pause::Unsettled) {
            // Or a slow commit would use up the log's turn, each time.
            self.logs_turn_ends = Instant::now() + LEAST_TURN;
        }
        while out.is_empty() && Instant::now() < latest {
            if snapshot.is_in_round() {
                snapshot.poll(out, until, roster, server).await?;
                self.logs_turn_ends = Instant::now() + snapshot.round_time().max(LEAST_TURN);
                if snapshot.is_in_round() {
                    break;
                }
                continue;
            }
            let (now, due) = (Instant::now(), roster.has_rows_to_read().then_some(snapshot.next_round_due));
            if due.is_some_and(|due| due <= now) && (log.is_none() || self.logs_turn_ends <= now) {
                self.must_settle = snapshot.begin_round(log.as_ref(), roster, server).await?;
                if self.must_settle {
                    break;
                }
                self.logs_turn_ends = now + LEAST_TURN;
                continue;
            }
            let deadline = due.map_or(until, |due| due.min(until).max(now + GLANCE));
            match log {
                Some(log) => {
                    let pause = *self.pause.insert(log.poll(out, deadline, self.is_settled, roster, server).await?);
                    self.must_settle = pause == Pause::Unsettled;
                    if pause != Pause::Busy {
                        self.logs_turn_ends = now;
                    }
                    hide(out, roster, server).await?;
                    roster.forget_before(log.latest_micros());
                }
                None if due.is_some() => sleep_until(deadline.into()).await,
                None => {}
            }
            if due.is_none() {
                snapshot.close_readers();
            }
            if due.is_none_or(|due| due > until) || self.must_settle {
                break;
            }
        }
        Ok(())
    }

    fn report(&mut self) -> Polled {
        let mut polled = Polled::default();
        polled.state.extend(self.roster.take_unsaved());
        polled.state.extend(self.markers.take_unsaved().map(stored::tally));
        if let Some(offset) =
            self.log.as_ref().map(Log::offset).filter(|&now| self.reported_offset.as_ref() != Some(now))
        {
            self.is_culprit_mended |=
                self.culprit.is_some() && self.reported_offset.as_ref().is_none_or(|old| old.gtids != offset.gtids);
            polled.offsets.push(stored::offset(self.reported_offset.insert(offset.clone())));
        }
        if self.is_culprit_mended && self.culprit.take().is_some() {
            polled.state.push(stored::culprit(None));
        }

        let phase = status::phase(&self.roster, self.log.as_ref());
        if self.reported_status.is_none_or(|(at, old)| old != phase || at.elapsed() >= STATUS_PERIOD) {
            let has_flashback = self.server.hands_over_by_flashback();
            polled.progress = Some(status::status(
                &self.roster,
                self.log.as_ref(),
                has_flashback,
                &self.snapshot,
                &self.server.options,
            ));
            self.reported_status = Some((Instant::now(), phase));
        }
        polled.is_in_snapshot = Some(phase == "snapshot");
        polled.finished = self.log.is_none() && !self.roster.has_rows_to_read();
        polled
    }
}
