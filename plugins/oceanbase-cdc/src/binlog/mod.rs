//! Following the binlog, by GTID. Every event is either understood or stops the task.

mod cursor;
mod doubts;
mod dump;
mod events;
pub mod fuzz;
mod gtid;
mod interpreter;
mod json;
mod json_diff;
mod mark;
mod offset;
mod packed;
mod preconditions;
mod row;
mod start;
mod survey;
mod table_map;
mod transaction;

use std::time::{Duration, Instant};

use mysql_async::binlog::events::Event as Raw;
use tidewire_oceanbase_sql::statement::Statement;
use tidewire_sdk::{Batch, Timestamp};
use tokio::time::sleep_until;

use self::dump::Dump;
pub use self::events::Query;
pub use self::gtid::{Gtid, GtidSet};
use self::interpreter::{Interpreter, Step};
pub use self::mark::{Mark, Stamp};
pub use self::offset::LogOffset;
pub use self::preconditions::{check_resumable, ensure_readable, executed, faults, wait_for_prepared_transactions};
pub use self::start::{Skip, Start, pass_unwanted};
pub use self::survey::survey;
use crate::halt::Halt;
use crate::roster::{Logged, Roster};
use crate::server::Server;

/// How long a batch waits to fill once it has a change.
const LINGER: Duration = Duration::from_millis(5);
/// With fewer changes than this by then, it would not fill anyway, and waiting longer only delays them.
const TRICKLE_LINGER: Duration = Duration::from_millis(2);
const TRICKLE_CHANGES: usize = 32;
/// Events between looks at the clock, for a log that is busy with other tables.
const EVENTS_PER_LOOK: usize = 4096;

pub struct Log {
    dump: Dump,
    interpreter: Interpreter,
    /// An event that could not be dealt with yet.
    held: Option<Raw>,
    /// Held back for one poll, so that the changes before it are delivered.
    failure: Option<Halt>,
    /// How long after its commit the latest transaction was read.
    delay: Duration,
    /// When there was last more to read than heartbeats.
    last_active: Instant,
    last_idle: Instant,
}

/// Why a poll ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    /// More is at hand.
    Busy,
    Idle,
    /// The next event waits for the snapshot.
    Waiting,
    /// The next event may need a look far ahead in the log, which could outlast a Kafka transaction. So the changes
    /// before it must be committed first.
    Unsettled,
}

impl Log {
    pub async fn open(offset: LogOffset, server: &mut Server) -> Result<Self, Halt> {
        let mut after = offset.gtids.clone();
        if let Some(last) = offset.last_gtid.or(after.latest())
            && !preconditions::purged(server.session().await?).await?.contains(last)
        {
            after = after.without(&last.into());
        }
        Ok(Self {
            dump: Dump::main(&server.options, &after).await?,
            interpreter: Interpreter::new(server, offset),
            held: None,
            failure: None,
            delay: Duration::ZERO,
            last_active: Instant::now(),
            last_idle: Instant::now(),
        })
    }

    pub fn offset(&self) -> &LogOffset {
        &self.interpreter.offset
    }

    pub fn frontier(&self) -> Mark {
        self.interpreter.frontier()
    }

    pub fn latest_micros(&self) -> i64 {
        self.interpreter.latest_micros
    }

    /// How long it has been seen to have nothing new.
    pub fn idle_for(&self) -> Duration {
        self.last_idle.saturating_duration_since(self.last_active)
    }

    pub fn lag(&self) -> Duration {
        if self.idle_for() > Duration::from_secs(1) { Duration::ZERO } else { self.delay }
    }

    /// `is_settled` says that earlier batches are committed. After an error, nothing in `out` may be used.
    pub async fn poll(
        &mut self,
        out: &mut Batch,
        until: Instant,
        is_settled: bool,
        roster: &mut Roster,
        server: &mut Server,
    ) -> Result<Pause, Halt> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let progress = |offset: &LogOffset| (offset.last_gtid, offset.open_gtid, offset.open_bytes);
        let before = progress(self.offset());
        let pause = self.fill(out, until, is_settled, roster, server).await?;
        self.interpreter.doubts.settle(out, server).await?;
        if progress(self.offset()) != before && self.latest_micros() > 0 || pause == Pause::Waiting {
            self.last_active = Instant::now();
            self.delay = Duration::from_micros((Timestamp::now().0 - self.latest_micros()).try_into().unwrap_or(0));
        } else if pause == Pause::Idle {
            self.last_idle = Instant::now();
        }
        if pause == Pause::Waiting && out.is_empty() {
            sleep_until(until.into()).await;
        }
        Ok(pause)
    }

    async fn fill(
        &mut self,
        out: &mut Batch,
        until: Instant,
        is_settled: bool,
        roster: &mut Roster,
        server: &mut Server,
    ) -> Result<Pause, Halt> {
        self.interpreter.begin_batch();
        let mut first_change_at = None;
        for count in 1.. {
            if first_change_at.is_none() && !out.is_empty() {
                first_change_at = Some(Instant::now());
            }
            let linger = if out.len() < TRICKLE_CHANGES { TRICKLE_LINGER } else { LINGER };
            let deadline = first_change_at.map_or(until, |first| first + linger);
            let is_over = out.is_full() || count % EVENTS_PER_LOOK == 0 && Instant::now() >= deadline;
            let raw = match self.held.take() {
                Some(raw) => raw,
                None => match self.dump.next(if is_over { Instant::now() } else { deadline }).await? {
                    Some(raw) => raw,
                    None if is_over => break,
                    None => return Ok(Pause::Idle),
                },
            };
            // A commit that is at hand still joins the batch, so that its last row is known to be the last.
            if is_over && !matches!(events::read(&raw), Ok(events::Event::Commit)) {
                self.held = Some(raw);
                break;
            }
            match self.interpreter.read(&raw, roster, out) {
                Ok(Step::Done) if self.interpreter.doubts.are_many() => {
                    self.interpreter.doubts.settle(out, server).await?
                }
                Ok(Step::Done) => {}
                Ok(step) => {
                    let (is_repeated, place) = (matches!(step, Step::Prepare(_)), self.interpreter.place(&raw));
                    let pause =
                        self.take(step, &raw, out, is_settled, roster, server).await.map_err(|halt| halt.at(place))?;
                    self.held = (is_repeated || pause.is_some()).then_some(raw);
                    if let Some(pause) = pause {
                        return Ok(pause);
                    }
                }
                Err(halt) => {
                    self.failure = Some(halt.at(self.interpreter.place(&raw)));
                    break;
                }
            }
        }
        Ok(Pause::Busy)
    }

    /// Returns a pause if the step cannot be taken yet. The roster changes only while the batch is empty, so a batch
    /// is filtered as it was read, and no change is lost with a step that fails.
    async fn take(
        &mut self,
        step: Step<'_>,
        raw: &Raw,
        out: &mut Batch,
        is_settled: bool,
        roster: &mut Roster,
        server: &mut Server,
    ) -> Result<Option<Pause>, Halt> {
        let (stamp, is_batch_empty) = (self.interpreter.stamp()?, out.is_empty());
        match step {
            Step::Done => {}
            Step::Wait => return Ok(Some(Pause::Waiting)),
            Step::Prepare(_) if !is_batch_empty => return Ok(Some(Pause::Busy)),
            Step::Prepare(name) if !is_settled && !roster.knows(&name) => {
                return Ok(Some(Pause::Unsettled));
            }
            Step::Prepare(name) => roster.prepare_for_rows(&name, &self.offset().gtids, stamp, server).await?,
            Step::Statement(query) => {
                let statement = server.understand(&query).await?;
                let is_wanted = stamp.latest() >= self.offset().skip.not_before;
                match &statement {
                    Statement::Ddl { steps, .. } if roster.is_concerned(steps) => {
                        if !is_batch_empty || !is_settled {
                            return Ok(Some(Pause::Unsettled));
                        } else if roster.holds_back(steps, stamp) {
                            return Ok(Some(Pause::Waiting));
                        }
                        let logged = Logged { stamp, read: self.frontier().gtids, collation: query.server_collation };
                        roster.forget_before(stamp.micros);
                        let tables = roster.follow(steps, &logged, server).await?;
                        if server.options.sends_ddl && is_wanted && !tables.is_empty() {
                            self.interpreter.announce(&server.text_of(&query).await?, &tables, raw, out)?;
                        }
                    }
                    Statement::Dml(_) | Statement::Rollback { .. } if !is_batch_empty => return Ok(Some(Pause::Busy)),
                    Statement::Dml(names) if is_wanted => roster.ensure_untouched(names, stamp)?,
                    _ => {}
                }
                self.interpreter.end_statement(&statement)?;
            }
        }
        Ok(None)
    }
}
