//! Loading a topic in stretches. A stretch's offsets are durable once its loads have committed, and then its held changes.
//!
//! After any fault the open loads are aborted and the stretch is read again. Loading a keyed row again replaces or keeps it,
//! and the changes that follow are written again too, so the table converges.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tidewire_obkv_client::Duplicates;
use tidewire_oceanbase_sink::{OceanBaseSink, SQL_MODE};
use tidewire_oceanbase_sql::Session;
use tidewire_sdk::{
    Batch, Ending, Error, Flush, Intake, Offsets, Op, Plugin, Reject, Result, Sink, TaskInfo, async_trait,
};

use crate::held::Held;
use crate::loads::{Loads, MOST_OPEN};
use crate::options::Options;
use crate::sorting::{Sorted, Sorter};

const BATCH_MESSAGES: u64 = 4096;
/// A table is not kept locked for longer with no rows to load.
const IDLE: Duration = Duration::from_secs(10);
const LOCK_TIMEOUT: &str = "(error 1205)";

pub struct Loader {
    options: Options,
    task: TaskInfo,
    sorter: Sorter,
    session: Option<Session>,
    loads: Loads,
    /// With `after-load=stream`.
    sql: Option<Box<dyn Sink>>,
    held: Held,
    most_held_bytes: usize,
    has_ended: bool,
    loaded_at: Instant,
    changes_by_sql: u64,
    taken: Offsets,
    durable: Offsets,
}

#[async_trait]
impl Sink for Loader {
    async fn open(&mut self) -> Result<()> {
        self.session = Some(self.options.sql.login.connect_to_read(SQL_MODE).await?);
        match &mut self.sql {
            Some(sql) => sql.open().await,
            None => Ok(()),
        }
    }

    fn intake(&self) -> Intake {
        let (mut intake, mut ending) = (Intake::default(), Ending::default());
        (ending.goes_on, ending.quiet_ms) = (self.options.streams, self.options.quiet.as_millis() as u64);
        (intake.ending, intake.most_messages) = (Some(ending), Some(self.batch_messages() as usize));
        intake
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let rejects = if batch.is_empty() { Vec::new() } else { self.take(batch).await? };
        if rejects.is_empty() {
            self.taken.clone_from(upto);
        }
        Ok(rejects)
    }

    async fn flush(&mut self, why: Flush) -> Result<Offsets> {
        let is_due = match why {
            Flush::Tick => {
                self.loads.is_empty()
                    || self.loads.rows_pending + self.held.len() as u64 + self.batch_messages()
                        > self.options.commit_rows
                    || self.held.byte_len() > self.most_held_bytes
                    || self.loaded_at.elapsed() > IDLE
            }
            // A task that is stopping may not see a commit's end, and would then load its rows again.
            Flush::Stop if !self.loads.is_empty() => {
                self.loads.are_all_keyed() && self.options.request.method.duplicates() != Duplicates::Stop
            }
            _ => true,
        };
        if is_due {
            self.commit().await?;
        } else if why == Flush::Stop {
            self.loads.abort().await;
        }
        if why == Flush::End {
            (self.has_ended, self.session) = (true, None);
        }
        Ok(self.durable.clone())
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        let counters = [
            ("rows_loaded", self.loads.rows_committed),
            ("rows_pending", self.loads.rows_pending),
            ("changes_by_sql", self.changes_by_sql),
        ];
        counters
            .into_iter()
            .take(if self.options.streams { 3 } else { 2 })
            .map(|(name, count)| (name.into(), count))
            .collect()
    }
}

impl Loader {
    pub fn new(options: Options, task: &TaskInfo) -> Result<Self> {
        let (session, loads, held, has_ended, changes_by_sql, taken, durable) = Default::default();
        let sql = options.streams.then(|| OceanBaseSink.build(&options.of_sql_sink, task)).transpose()?;
        let (sorter, most_held_bytes, loaded_at) =
            (Sorter::new(&options), task.memory_budget as usize / 2, Instant::now());
        Ok(Self {
            options,
            task: task.clone(),
            sorter,
            session,
            loads,
            sql,
            held,
            most_held_bytes,
            has_ended,
            loaded_at,
            changes_by_sql,
            taken,
            durable,
        })
    }

    /// Small beside `commit.rows`, so that a load is nearly that long.
    fn batch_messages(&self) -> u64 {
        self.options.commit_rows.div_ceil(8).min(BATCH_MESSAGES)
    }

    async fn take(&mut self, batch: &Batch) -> Result<Vec<Reject>> {
        // Some formats call a snapshot's rows inserts. A few among other changes are not worth a table's lock.
        let count = |op| batch.changes().filter(|change| change.op == op).count();
        let is_of_snapshot = || count(Op::Read) > 0 || count(Op::Insert) * 2 > batch.len();
        let is_for_sql = self.options.streams && (self.has_ended || self.loads.is_empty() && !is_of_snapshot());
        let mut sorted = if is_for_sql { Sorted::default() } else { self.sort(batch).await? };
        if !sorted.rejects.is_empty() {
            return Ok(sorted.rejects);
        }
        if let Some(sql) = self.sql.as_mut().filter(|_| self.loads.is_empty() && sorted.loaded.is_empty()) {
            let rejects = sql.write(batch, &Offsets::new()).await?;
            self.changes_by_sql += if rejects.is_empty() { batch.len() as u64 } else { 0 };
            return Ok(rejects);
        }
        // A message can have many rows.
        if self.loads.rows_pending + sorted.rows() > self.options.commit_rows {
            self.commit().await?;
        }
        let mut tables = Vec::from_iter(std::mem::take(&mut sorted.loaded));
        while !tables.is_empty() {
            let some: Vec<_> = tables.drain(..tables.len().min(MOST_OPEN)).collect();
            let targets: Vec<_> = some.iter().map(|(_, (target, _))| target).collect();
            if !self.loads.try_open(&targets, &self.options).await? {
                self.commit().await?;
                self.loads.try_open(&targets, &self.options).await?;
            }
            for (name, (_, pieces)) in some {
                for piece in pieces {
                    self.loads.send(&name, piece).await?;
                }
            }
            self.loaded_at = Instant::now();
        }
        self.held.add(batch, &sorted.held, sorted.keys);
        Ok(Vec::new())
    }

    async fn sort(&mut self, batch: &Batch) -> Result<Sorted> {
        let session = match &mut self.session {
            Some(session) => session,
            None => self.session.insert(self.options.sql.login.connect_to_read(SQL_MODE).await?),
        };
        let began = Instant::now();
        let sorted = self.sorter.sort(session, batch, &self.held.keys, None).await?;
        if sorted.rejects.is_empty() {
            return Ok(sorted);
        }
        // A target may have been altered since it was described.
        self.sorter.sort(session, batch, &self.held.keys, Some(began)).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.loads.commit().await?;
        if let Some(sql) = &mut self.sql {
            let count = self.held.len() as u64;
            while let Err(error) = self.held.write_to(&mut **sql).await {
                // Another task's load has the table by now. If both started over for that, neither might ever finish.
                if !matches!(&error, Error::Retry(fault) if fault.cause.contains(LOCK_TIMEOUT)) {
                    return Err(error);
                }
                tracing::warn!("still waiting to write the changes among a load's rows: {error}");
                *sql = OceanBaseSink.build(&self.options.of_sql_sink, &self.task)?;
                sql.open().await?;
            }
            self.changes_by_sql += count;
        }
        self.durable.clone_from(&self.taken);
        Ok(())
    }
}
