//! The task that reads all log streams. Several calls are under way at once, and their replies are read one at a time.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::output::EventSender;
use super::replicas::ReplicaList;
use super::stream::{Answer, Position, Reply, StreamState};
use crate::error::Error;
use crate::rpc::{Buffer, Fetcher};
use crate::settings::{Scn, Settings};
use crate::transaction::CommitOrder;
use crate::wire::Input;

/// The most calls that are under way at once. Each has a buffer for its reply.
pub const MAX_CALLS: usize = 4;
/// The least and the most bytes that one stream is meant to fetch at a time.
const MIN_SHARE_BYTES: usize = 16 << 10;
const MAX_SHARE_BYTES: usize = 4 << 20;
/// How long a failing call is tried again, if a new reader would do no better. It would have to fetch the rows of open
/// transactions again, which the server may have recycled.
const RETRY_PERIOD: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A quiet stream is asked at least this often while transactions wait for its time.
const WAITING_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A stream counts as being at its end for this long after it has said so.
const AT_END_PERIOD: Duration = Duration::from_secs(1);
/// The buffers are made small again once no reply has reached this size for `LARGE_REPLY_PERIOD`.
const LARGE_REPLY_BYTES: usize = 256 << 10;
const LARGE_REPLY_PERIOD: Duration = Duration::from_secs(2);

pub struct ReadingTask {
    settings: Settings,
    after: Scn,
    replicas: ReplicaList,
    streams: BTreeMap<i64, StreamState>,
    order: CommitOrder,
    output: EventSender,
    calls: JoinSet<Answer>,
    spare_buffers: Vec<Buffer>,
    last_large_reply: Instant,
    /// When a reply last took more than a quarter of the memory. Only one call is then made at a time, for a while.
    last_huge_reply: Option<Instant>,
}

impl ReadingTask {
    pub fn new(settings: Settings, after: Scn, replicas: ReplicaList, output: EventSender) -> Self {
        let ids = || settings.streams.iter().map(|stream| stream.id);
        Self {
            streams: ids()
                .map(|id| (id, StreamState::new(id, &settings, &replicas)))
                .collect(),
            order: CommitOrder::new(ids(), after, settings.memory_limit / 4),
            settings,
            after,
            replicas,
            output,
            calls: JoinSet::new(),
            spare_buffers: Vec::new(),
            last_large_reply: Instant::now(),
            last_huge_reply: None,
        }
    }

    /// Reads until there is an error. Then it sends the transactions that were whole before it, and the error.
    pub async fn run(mut self) {
        let Err(error) = self.read().await;
        self.calls.abort_all();
        // After a failure of a temporary file, some transactions may be missing from those that wait.
        if !matches!(error, Error::Spill(_)) {
            let _ = self.output.send(&mut self.order, false).await;
        }
        self.output.fail(error);
    }

    async fn read(&mut self) -> Result<Infallible, Error> {
        loop {
            let next_due = self.begin_calls();
            tokio::select! {
                Some(ended) = self.calls.join_next() => {
                    self.take_answer(ended.map_err(|error| Error::Unreachable(error.to_string()))?).await?;
                }
                () = sleep_until(next_due.into()) => {}
            }
            self.order.ensure_no_stall()?;
            let is_at_end = !self.order.is_waiting()
                && self
                    .streams
                    .values()
                    .all(|stream| stream.at_end_at.is_some_and(|at| at.elapsed() < AT_END_PERIOD));
            self.output.send(&mut self.order, is_at_end).await?;
        }
    }

    /// The bytes that each stream is meant to fetch at a time. It can be up to twice that ahead of the slowest stream.
    fn share(&self) -> usize {
        let of_each = self.settings.memory_limit / 4 / (2 * self.streams.len()).max(1);
        of_each.clamp(MIN_SHARE_BYTES, MAX_SHARE_BYTES)
    }

    /// Begins the calls that are due, the slowest stream's first. Gives the time at which the next one will be due.
    fn begin_calls(&mut self) -> Instant {
        let now = Instant::now();
        let lowest_time = self.order.lowest_time();
        let share = self.share();
        let has_huge_replies = self.last_huge_reply.is_some_and(|at| now - at < LARGE_REPLY_PERIOD);
        let max_calls = if has_huge_replies { 1 } else { MAX_CALLS };
        self.spare_buffers.truncate(max_calls.saturating_sub(self.calls.len()));
        let mut idle = Vec::from_iter(self.streams.values_mut().filter(|stream| !stream.is_in_call()));
        idle.sort_by_key(|stream| self.order.time_of(stream.id));
        let mut next_due = now + AT_END_PERIOD;
        for stream in idle {
            if self.calls.len() >= max_calls || stream.level.must_rest(lowest_time, share) {
                continue;
            }
            if stream.due > now {
                next_due = next_due.min(stream.due);
                continue;
            }
            let buffer = self.spare_buffers.pop().unwrap_or_default();
            let time = self.order.time_of(stream.id);
            self.calls.spawn(stream.begin_call(time, &self.replicas, buffer));
        }
        next_due
    }

    async fn take_answer(&mut self, answer: Answer) -> Result<(), Error> {
        let Answer {
            stream: id,
            mut fetcher,
            mut buffer,
            outcome,
            at,
        } = answer;
        let share = self.share();
        let mut stream = self.streams.remove(&id).expect("a stream ends only by its own reply");
        let mut has_more = false;
        let mut is_at_end = false;
        let has_failed = outcome.is_err();
        for address in fetcher.take_silent_servers() {
            self.replicas.note_silent(address);
        }
        match outcome {
            Err(error) => self.note_failure(&mut stream, error)?,
            Ok(Reply::Located(Some(lsn))) => {
                stream.start_at(lsn, &self.settings, self.after);
                has_more = true;
            }
            Ok(Reply::Located(None)) => {
                stream.note_silence(&mut fetcher, self.after, at)?;
                is_at_end = true;
            }
            Ok(Reply::Fetched(fetched)) => {
                let groups = &buffer.body()[fetched.groups];
                is_at_end = fetched.is_at_end;
                has_more = !groups.is_empty() && !is_at_end;
                if groups.is_empty() {
                    stream.note_silence(&mut fetcher, self.order.time_of(id), at)?;
                } else {
                    self.note_reply_size(groups.len());
                    stream.pace.saw_log();
                    let position = stream.position.as_mut().expect("only a located stream is fetched");
                    match self.read_groups(id, position, &mut fetcher, Input(groups)).await? {
                        Found::Nothing => {}
                        Found::Rows => stream.pace.saw_transaction(at),
                        Found::EndOfStream => return Ok(()),
                    }
                }
                stream
                    .level
                    .note_reply(self.order.time_of(id), groups.len(), is_at_end, share);
            }
        }

        let now = Instant::now();
        stream.at_end_at = if is_at_end { Some(at) } else { None };
        if has_failed {
            stream.due = now + RETRY_INTERVAL;
        } else {
            stream.first_failure = None;
            stream.due = now;
            if !has_more {
                let longest = if self.order.is_waiting() {
                    WAITING_POLL_INTERVAL
                } else {
                    Duration::MAX
                };
                stream.due += stream.pace.interval(now).min(longest);
            }
        }
        if now - self.last_large_reply > LARGE_REPLY_PERIOD {
            buffer.shrink();
            self.spare_buffers.iter_mut().for_each(Buffer::shrink);
        }
        self.spare_buffers.push(buffer);
        stream.end_call(fetcher);
        self.streams.insert(id, stream);
        Ok(())
    }

    fn note_reply_size(&mut self, bytes: usize) {
        if bytes >= LARGE_REPLY_BYTES {
            self.last_large_reply = Instant::now();
            if bytes > self.settings.memory_limit / 4 {
                self.last_huge_reply = Some(Instant::now());
            }
        }
    }

    /// Fails unless the call is worth trying again.
    fn note_failure(&self, stream: &mut StreamState, error: Error) -> Result<(), Error> {
        self.replicas.mark_in_doubt();
        let (since, list_version) = *stream
            .first_failure
            .get_or_insert((Instant::now(), self.replicas.version()));
        // In a cluster, a stream can have moved to other servers. Its old ones then answer as they do for recycled log.
        let may_have_moved = self.order.stream_count() > 1;
        // A server that is down is in no list, so the stream may have been asked for only where it never was.
        let is_list_in_doubt = stream.list_version <= list_version || !self.replicas.has(stream.id);
        let has_open_rows = stream
            .position
            .as_ref()
            .is_some_and(|own| own.assembler.has_open_rows());
        let is_in_time = since.elapsed() < RETRY_PERIOD;
        match error {
            Error::Recycled(cause) if may_have_moved && is_list_in_doubt => {
                if is_in_time {
                    Ok(())
                } else {
                    Err(Error::Unreachable(cause))
                }
            }
            Error::Unreachable(_) if (may_have_moved || has_open_rows) && is_in_time => Ok(()),
            error => Err(error),
        }
    }

    /// Reads a reply's groups. `self.streams` has all streams but this one.
    async fn read_groups(
        &mut self,
        id: i64,
        position: &mut Position,
        fetcher: &mut Fetcher,
        mut input: Input<'_>,
    ) -> Result<Found, Error> {
        let others = self.streams.values().flat_map(|other| &other.position);
        let open_in_others: usize = others.map(|other| other.assembler.bytes_in_memory).sum();
        position.assembler.memory_limit = (self.settings.memory_limit / 2).saturating_sub(open_in_others);
        let mut found = Found::Nothing;
        let mut entries = Vec::new();
        let mut last_sent_at = position.groups.lsn;
        while !input.is_empty() {
            let groups = &mut position.groups;
            groups
                .read(&mut input, &mut entries)
                .map_err(|error| error.at(id, groups.lsn))?;
            for entry in &entries {
                let here = |error: Error| error.at(id, entry.lsn);
                if entry.ends_stream() {
                    self.order.end_stream(id);
                    return Ok(Found::EndOfStream);
                }
                let step = position.assembler.read(entry).map_err(here)?;
                if let Some(mut committing) = self.order.follow(id, entry.scn, step).map_err(here)? {
                    let mut buffer = Buffer::default();
                    while committing.missing().len() > 0 {
                        position.read_missing(id, &mut committing, fetcher, &mut buffer).await?;
                        self.output.send(&mut self.order, false).await?;
                    }
                    let part = position.assembler.finish(committing).map_err(here)?;
                    if part.has_rows() {
                        found = Found::Rows;
                    }
                    part.new_streams.iter().for_each(|&new| self.add_stream(new));
                    self.order.commit(id, part).map_err(here)?;
                }
                self.order.advance(id, entry.scn);
            }
            if position.groups.lsn - last_sent_at >= self.output.batch_bytes() as u64 {
                last_sent_at = position.groups.lsn;
                self.output.send(&mut self.order, false).await?;
                // This yields because a large reply takes tens of milliseconds to read, and other tasks may share this
                // thread.
                tokio::task::yield_now().await;
            }
        }
        Ok(found)
    }

    fn add_stream(&mut self, id: i64) {
        if self.order.add_stream(id) {
            let mut stream = StreamState::new(id, &self.settings, &self.replicas);
            stream.start_at(0, &self.settings, self.after);
            self.streams.insert(id, stream);
            self.replicas.mark_in_doubt();
        }
    }
}

/// What a reply's groups had.
enum Found {
    Nothing,
    Rows,
    EndOfStream,
}
