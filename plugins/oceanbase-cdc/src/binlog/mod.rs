//! Following the binlog, by GTID. Every event is either understood or stops the task.

mod cursor;
mod events;
mod gtid;
mod interpreter;
mod json;
mod offset;
mod packed;
mod row;
mod statement;
mod table_map;
mod transaction;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use mysql_async::{BinlogStream, BinlogStreamRequest};
use serde_json::json;
use tidewire_oceanbase_sql::{TableName, classify};
use tidewire_sdk::{Batch, Error, Polled, Result};
use tokio::time::{timeout, timeout_at};

use self::interpreter::Interpreter;
pub use self::offset::{LogOffset, check_resumable, current_offset, wait_for_prepared_transactions};
pub use self::row::Charset;
use crate::captured::{Captured, Tables, ensure_no_hidden_changes};
use crate::options::Options;
use crate::stored;

/// How long a batch waits to fill once it has a change.
const LINGER: Duration = Duration::from_millis(5);
/// Events between looks at the clock, for a log that is busy with other tables.
const EVENTS_PER_LOOK: usize = 4096;
/// The catalogue has whole seconds, and a CREATE is logged only as it commits.
const CREATION_SLACK_MICROS: i64 = 5_000_000;

pub struct Log {
    options: Arc<Options>,
    address: String,
    stream: BinlogStream,
    interpreter: Interpreter,
    reported: Option<LogOffset>,
    /// Spent waiting since the last event. Time in which nobody was listening does not count.
    silence: Duration,
    /// Held back for one poll, so that the changes before it are delivered.
    failure: Option<Error>,
}

impl Log {
    pub async fn open(options: &Arc<Options>, tables: Tables, offset: LogOffset) -> Result<Self> {
        let mut session = options.connect().await?;
        check_resumable(&mut session, &offset).await?;
        let period = options.heartbeat.as_nanos();
        session.run(&format!("SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}")).await?;

        let (address, flavor, silence) =
            (session.address.clone(), session.flavor, session.silence(options.login.timeout));
        let request = BinlogStreamRequest::new(options.server_id).with_gtid().with_gtid_set(offset.gtids.to_request());
        let stream = timeout(options.login.timeout, session.connection.get_binlog_stream(request)).await;
        let stream =
            stream.map_err(|_| silence)?.map_err(|error| classify(&address, &error).at("asking for the binlog"))?;
        let interpreter = Interpreter::new(options.clone(), flavor, tables, offset);
        Ok(Self {
            options: options.clone(),
            address,
            stream,
            interpreter,
            reported: None,
            silence: Duration::ZERO,
            failure: None,
        })
    }

    pub async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let mut polled = Polled::default();
        self.failure = self.fill(out, until, &mut polled).await.err();
        let offset = self.interpreter.offset();
        if self.reported.as_ref() != Some(offset) {
            polled.offsets.push(stored::offset(offset));
            let handover = self.options.takes_snapshot.then_some("converging replay");
            polled.progress = Some(json!({"phase": "streaming", "handover": handover, "gtids": offset.gtids}));
            self.reported = Some(offset.clone());
        }
        Ok(polled)
    }

    async fn fill(&mut self, out: &mut Batch, until: Instant, polled: &mut Polled) -> Result<()> {
        self.interpreter.begin_batch();
        let mut lingering_until = None;
        for count in 1.. {
            if lingering_until.is_none() && !out.is_empty() {
                lingering_until = Some(Instant::now() + LINGER);
            }
            let deadline = lingering_until.unwrap_or(until);
            if out.is_full() || count % EVENTS_PER_LOOK == 0 && Instant::now() >= deadline {
                break;
            }
            // No timer is set while events are at hand.
            let next = match self.stream.next().now_or_never() {
                Some(next) => next,
                None => match self.wait(deadline).await? {
                    Some(next) => next,
                    None => break,
                },
            };
            self.silence = Duration::ZERO;
            let ended = || Error::retry(format!("the server at {} ended the binlog stream", self.address), "Nothing");
            let event =
                next.ok_or_else(ended)?.map_err(|error| classify(&self.address, &error).at("reading the binlog"))?;
            while let Some(new_table) = self.interpreter.read(&event, out)? {
                self.adopt(&new_table, polled).await?;
            }
        }
        Ok(())
    }

    async fn wait(
        &mut self,
        deadline: Instant,
    ) -> Result<Option<Option<<BinlogStream as futures_util::Stream>::Item>>> {
        let started = Instant::now();
        let next = timeout_at(deadline.into(), self.stream.next()).await.ok();
        self.silence += started.elapsed();
        if next.is_none() && self.silence > 3 * self.options.heartbeat {
            return Err(Error::retry(
                format!("the binlog from {} has missed three heartbeats", self.address),
                "Look at the server, and at the network between",
            ));
        }
        Ok(next)
    }

    /// A selected table whose creation was in the log has all its rows there. Any other needs a snapshot.
    async fn adopt(&mut self, name: &TableName, polled: &mut Polled) -> Result<()> {
        let mut session = self.options.connect().await?;
        // CREATE TABLE IF NOT EXISTS is logged even for a table that has long had rows.
        let is_new = match (self.interpreter.creation_of(name), session.creation_time(name).await?) {
            (Some(logged), Some(actual)) => actual.0 > logged.0 - CREATION_SLACK_MICROS,
            (logged, _) => logged.is_some(),
        };
        if !is_new {
            return Err(Error::retry(
                format!("the log has rows of {name}, which this login could not see when capture began"),
                "The next start takes its snapshot. If this repeats, grant SELECT on it, or leave it out of table-name",
            ));
        }
        ensure_no_hidden_changes(&self.options, &mut session).await?;
        let found = session.describe(std::slice::from_ref(name)).await?.into_iter().find(|table| table.name == *name);
        let table = found.ok_or_else(|| {
            Error::stop(
                format!(
                    "the log has rows of {name}, which is gone or hidden from this login, so its columns are unknown"
                ),
                "Grant SELECT on it, or leave it out of table-name",
            )
        })?;
        let captured = Captured::new(table, session.flavor)?;
        polled.state.extend([stored::definition(&captured.table), stored::unread(name, &[])]);
        self.interpreter.add_table(captured);
        Ok(())
    }
}
