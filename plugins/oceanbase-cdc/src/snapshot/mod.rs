//! Reading tables in chunks, on several connections, with no lock.
//!
//! Work goes in rounds, and the log is read between them. What is left of a table is a list of key ranges. A range
//! shrinks only as its batch is handed to the host, which commits both together, so a restart reads exactly the
//! keys that were not committed. [`progress`] argues how the rows line up with the log.

mod estimate;
mod hide;
mod key_range;
mod plan;
mod progress;
mod reader;
mod signature;
mod values;
mod verify;

use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, Error};
use tokio::time::timeout_at;

use self::estimate::Estimates;
pub use self::estimate::estimate_rows;
pub use self::hide::hide;
pub use self::key_range::{Key, KeyPart, as_of};
use self::plan::{Share, plan};
pub use self::progress::{Basis, Gate, Progress, Standing};
use self::reader::{Failure, Job, Readers, Report};
use self::signature::signatures;
pub use self::values::{push_row, selection};
use self::verify::release;
use crate::binlog::Log;
use crate::halt::Halt;
use crate::roster::Roster;
use crate::server::Server;

/// The time is before the table's last rebuilding, or before its undo.
const EXPIRED: [u16; 3] = [1412, 4138, 4344];
/// Those, and a column, table or partition that is gone.
pub const UNREADABLE_THEN: [u16; 6] = [1412, 4138, 4344, 1054, 1146, 1735];
const MOST_DISCARDS_IN_A_ROW: u32 = 20;
/// An empty batch makes the host commit, which a short lull is not worth.
const LEAST_WAIT: Duration = Duration::from_millis(50);
/// When every table that is left is parked.
const REST: Duration = Duration::from_millis(100);

pub struct Snapshot {
    readers: Option<Readers>,
    shares: Vec<Share>,
    jobs_left: usize,
    round_began: Instant,
    /// Before this, the throttle allows no round.
    pub next_round_due: Instant,
    discards_in_a_row: u32,
    pub rows_read: u64,
    pub estimates: Estimates,
}

impl Snapshot {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            readers: None,
            shares: Vec::new(),
            jobs_left: 0,
            round_began: now,
            next_round_due: now,
            discards_in_a_row: 0,
            rows_read: 0,
            estimates: Estimates::default(),
        }
    }

    /// The log must not be read meanwhile.
    pub fn is_in_round(&self) -> bool {
        self.jobs_left > 0
    }

    pub fn round_time(&self) -> Duration {
        self.round_began.elapsed()
    }

    pub fn close_readers(&mut self) {
        self.readers = None;
        self.estimates.clear();
    }

    /// Returns whether the roster must be committed before the next poll.
    pub async fn begin_round(
        &mut self,
        log: Option<&Log>,
        roster: &mut Roster,
        server: &mut Server,
    ) -> Result<bool, Halt> {
        self.estimates.update(roster, server).await;
        let plan = plan(log, roster, server).await?;
        (self.shares, self.jobs_left, self.round_began) = (plan.shares, plan.jobs.len(), Instant::now());
        self.next_round_due = self.round_began + if plan.jobs.is_empty() { REST } else { Duration::ZERO };
        let readers = self.readers.get_or_insert_with(|| Readers::start(&server.options));
        plan.jobs.into_iter().for_each(|job| readers.give(job));
        Ok(plan.has_new_claims)
    }

    /// Ends with rows, with the round, or with time.
    pub async fn poll(
        &mut self,
        out: &mut Batch,
        until: Instant,
        roster: &mut Roster,
        server: &mut Server,
    ) -> Result<(), Halt> {
        let until = until.max(Instant::now() + LEAST_WAIT);
        while out.is_empty()
            && self.is_in_round()
            && let Some(readers) = &mut self.readers
        {
            let Ok(next) = timeout_at(until.into(), readers.next()).await else { break };
            let (job, report) = next?;
            self.jobs_left -= usize::from(report.ends_job());
            if !self.shares[job.share].is_discarded {
                self.take(&job, report, out, roster, server).await?;
            }
        }
        self.rows_read += out.len() as u64;
        if let Some(rate) = server.options.max_rows_per_second {
            self.next_round_due += Duration::from_secs_f64(out.len() as f64 / rate as f64);
        }
        Ok(())
    }

    async fn take(
        &mut self,
        job: &Job,
        report: Report,
        out: &mut Batch,
        roster: &mut Roster,
        server: &mut Server,
    ) -> Result<(), Halt> {
        let share = &mut self.shares[job.share];
        // A query keeps the definition that it began with. A flashback read can also lose a partition on its way.
        let needs_check = match &report {
            Report::Rows { is_first, resume_after, .. } => *is_first || job.at.is_some() && resume_after.is_none(),
            Report::Cut { keys, .. } => !keys.is_empty(),
            Report::Failed(_) => true,
        };
        let name = &share.name;
        let is_altered =
            needs_check && signatures(std::slice::from_ref(name), server).await?.remove(name) != share.signature;
        let why = match report {
            Report::Failed(Failure { code: Some(code), error }) if EXPIRED.contains(&code) && job.at.is_some() => {
                release(name, "that moment expired (see undo_retention) or the table was rebuilt", roster)?;
                error
            }
            _ if is_altered => Error::retry("it keeps being altered", "Nothing: the snapshot goes on once that ends"),
            Report::Failed(Failure { code: Some(code), error }) if UNREADABLE_THEN.contains(&code) => error,
            Report::Failed(Failure { error, .. }) => return Err(error.at(format!("reading {name}")).into()),
            Report::Cut { keys, is_short } => {
                roster.advance(name, |progress| progress.cut(&job.range, keys, is_short));
                return Ok(());
            }
            Report::Rows { batch, resume_after, .. } => {
                roster.advance(name, |progress| progress.read(&job.range, batch.len(), resume_after));
                self.discards_in_a_row = 0;
                self.readers.as_mut().expect("a reader made the report").hand_over(batch, out).await;
                return Ok(());
            }
        };
        roster.set_standing(name, Standing::Unchecked);
        share.is_discarded = true;
        self.discards_in_a_row += 1;
        if self.discards_in_a_row > MOST_DISCARDS_IN_A_ROW {
            return Err(why.at(format!("reading {name}")).into());
        }
        Ok(())
    }
}
