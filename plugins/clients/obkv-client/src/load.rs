//! A direct load: its rows go straight into a table's files, all at once when it commits. Meanwhile the table is locked.
//!
//! The server would take a repeated insert twice, so none is ever repeated, and after a failure the load is good only for
//! dropping, which aborts it. Inserts go one at a time, since the last row to arrive with a key is the one that replaces.

use std::sync::Arc;
use std::time::Duration;

use tidewire_sdk::Error;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::failure::{Class, NO_TASK};
use crate::frame::{Call, Status};
use crate::wire::{Put, Reader};
use crate::{Failure, Link, Object, Version};

/// An insert waits while the server's queues are full.
const INSERT_TIMEOUT: Duration = Duration::from_secs(600);
const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);
const BEGIN_RETRIES: usize = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// In place of the owner, before there is one: an envelope with an IPv4 address and a port of zeros.
const NOBODY: &[u8] = &[4, 0, 0, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duplicates {
    Stop = 0,
    Replace = 1,
    Ignore = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// It rewrites the table.
    Full(Duplicates),
    /// It adds to the table.
    Incremental(Duplicates),
}

impl Method {
    pub fn duplicates(self) -> Duplicates {
        let (Self::Full(duplicates) | Self::Incremental(duplicates)) = self;
        duplicates
    }

    /// A server that gives no version is trusted to have it.
    pub fn ensure_in(self, version: Version) -> Result<(), Error> {
        let has_it = match self {
            Self::Full(_) => {
                version.is_from([4, 2, 4, 0], [4, 3, 0, 1]) || ([4, 2, 1, 7]..[4, 2, 2, 0]).contains(&version.0)
            }
            Self::Incremental(_) => version.0 >= [4, 3, 2, 0],
        };
        if has_it || version == Version::default() {
            return Ok(());
        }
        Err(Error::stop(
            format!("OceanBase {version} has no direct load by the method {}", self.spelled().0),
            "It takes 4.2.1.7, 4.2.4 or 4.3.0.1 for full, and 4.3.2 for the others. Or use the oceanbase sink",
        ))
    }

    /// As the server must be told it.
    pub fn spelled(self) -> (&'static str, Duplicates) {
        match self {
            Self::Full(duplicates) => ("full", duplicates),
            Self::Incremental(Duplicates::Replace) => ("inc_replace", Duplicates::Stop),
            Self::Incremental(duplicates) => ("inc", duplicates),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LoadRequest {
    pub method: Method,
    pub parallel: u64,
    pub max_error_rows: u64,
    /// Of the whole load.
    pub timeout: Duration,
    pub heartbeat_timeout: Duration,
    pub heartbeat_interval: Duration,
}

/// Rows for one insert.
#[derive(Default)]
pub struct Rows<'a> {
    pub count: usize,
    /// As made by [`Rows::begin`] and [`Rows::push`].
    pub bytes: &'a [u8],
}

impl Rows<'_> {
    /// Starts a row that is to have this many objects.
    #[inline]
    pub fn begin(objects: usize, out: &mut Vec<u8>) {
        // The server numbers them.
        out.v64(0);
        out.v64(objects as i64);
    }

    #[inline]
    pub fn push(object: Object<'_>, out: &mut Vec<u8>) {
        object.write(out);
    }
}

#[derive(Clone, Copy)]
enum Operation {
    Begin = 0,
    Commit = 1,
    Abort = 2,
    Status = 3,
    Insert = 4,
    Heartbeat = 5,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Starting,
    Running,
    Committing,
    Committed,
    Failed(i32),
}

/// What names a load to its server.
#[derive(Clone)]
struct Ticket {
    link: Arc<Link>,
    owner: Vec<u8>,
    ids: Vec<u8>,
}

pub struct Load {
    ticket: Ticket,
    heartbeats: JoinHandle<()>,
    deadline: Instant,
    /// Until the server is known to be done with it.
    needs_abort: bool,
}

impl Drop for Load {
    fn drop(&mut self) {
        self.heartbeats.abort();
        if let Some(runtime) = Handle::try_current().ok().filter(|_| self.needs_abort) {
            runtime.spawn(self.ticket.clone().abort());
        }
    }
}

impl Load {
    /// Returns once it has the table's lock, however long that takes. `columns` must be all, in the table's order, as an
    /// older server does not read the list.
    pub async fn begin(
        link: &Arc<Link>,
        table: &str,
        columns: &[&str],
        request: &LoadRequest,
    ) -> Result<Self, Failure> {
        request.method.ensure_in(link.version().await?)?;
        let (method, duplicates) = request.method.spelled();
        let mut argument = Vec::new();
        argument.string(table);
        argument.v64(request.parallel as i64);
        argument.v64(request.max_error_rows as i64);
        argument.push(duplicates as u8);
        argument.v64(request.timeout.as_micros() as i64);
        argument.v64(request.heartbeat_timeout.as_micros() as i64);
        // It does not force another load out, and does not wait for the lock.
        argument.extend_from_slice(&[false.into(), true.into()]);
        argument.string(method);
        argument.v64(columns.len() as i64);
        columns.iter().for_each(|name| argument.string(name));
        // All partitions.
        argument.v64(0);

        // A full load makes its table anew, which fails any that were waiting for the lock.
        for _ in 0..BEGIN_RETRIES {
            match Self::try_to_begin(link, &argument, request).await {
                Err(failure @ Failure::Refused { .. })
                    if !matches!(failure.class(), Class::Permanent | Class::InDoubt) =>
                {
                    tracing::debug!("beginning again: {failure:?}");
                    sleep(Duration::from_secs(1)).await;
                }
                outcome => return outcome,
            }
        }
        Self::try_to_begin(link, &argument, request).await
    }

    async fn try_to_begin(link: &Arc<Link>, argument: &[u8], request: &LoadRequest) -> Result<Self, Failure> {
        let blank = Ticket { link: link.clone(), owner: NOBODY.into(), ids: Vec::new() };
        let (owner, ids) = blank
            .call(Operation::Begin, &[argument], |owner, result| Some((owner.to_vec(), read_ids(result)?)))
            .await?;
        let ticket = Ticket { owner, ids, ..blank };
        let heartbeats = tokio::spawn(ticket.clone().keep_alive(request.heartbeat_interval));
        let mut load = Self { ticket, heartbeats, deadline: Instant::now() + request.timeout, needs_abort: true };
        while load.state().await? == State::Starting {
            sleep(POLL_INTERVAL).await;
        }
        Ok(load)
    }

    pub async fn insert(&mut self, rows: Rows<'_>) -> Result<(), Failure> {
        let (mut count, mut length) = (Vec::new(), Vec::new());
        count.v64(rows.count as i64);
        length.v64((count.len() + rows.bytes.len()) as i64);
        let inserted = self.ticket.call(Operation::Insert, &[&length, &count, rows.bytes, &[0]], |_, _| Some(())).await;
        if let Err(Failure::Refused { .. }) = inserted {
            // If the load had failed before, this says why.
            self.state().await?;
        }
        inserted
    }

    /// Only the server's word that it has committed counts, so that is asked for until it comes, across any outage.
    pub async fn commit(mut self) -> Result<(), Failure> {
        loop {
            match self.state().await {
                Ok(State::Committed) => {
                    self.needs_abort = false;
                    return Ok(());
                }
                Ok(State::Running) => match self.ticket.call(Operation::Commit, &[], |_, _| Some(())).await {
                    Err(failure) if failure.class() == Class::Permanent && self.state().await? == State::Running => {
                        return Err(failure);
                    }
                    _ => {}
                },
                Ok(_) => {}
                Err(failure)
                    if !self.needs_abort || failure.class() == Class::Permanent || Instant::now() > self.deadline =>
                {
                    return Err(failure);
                }
                Err(failure) => {
                    tracing::warn!("still asking whether a load has committed: {}", Error::from(failure));
                    sleep(Duration::from_secs(1)).await;
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns once the lock is free, or the server is out of reach.
    pub async fn abort(mut self) {
        self.ticket.clone().abort().await;
        self.needs_abort = false;
    }

    /// One that has failed is an error.
    async fn state(&mut self) -> Result<State, Failure> {
        let state = self.ticket.call(Operation::Status, &[], |_, result| read_state(result)).await;
        self.needs_abort &= !matches!(state, Ok(State::Failed(_)) | Err(Failure::Refused { code: NO_TASK, .. }));
        match state? {
            State::Failed(code) => {
                Failure::of(Status { code, message: &[] }, &self.ticket.link.address).map(|()| State::Failed(code))
            }
            state => Ok(state),
        }
    }
}

impl Ticket {
    /// `read` is given the owner and the result.
    async fn call<T>(
        &self,
        operation: Operation,
        argument: &[&[u8]],
        read: impl FnOnce(&[u8], Reader<'_>) -> Option<T>,
    ) -> Result<T, Failure> {
        let connection = self.link.connection().await?;
        let write = |out: &mut Vec<u8>| {
            out.envelope(2, |out| {
                out.envelope(1, |out| out.extend_from_slice(&self.owner));
                out.push(operation as u8);
                out.string(&connection.grant.credential);
                out.v64((self.ids.len() + argument.iter().map(|part| part.len()).sum::<usize>()) as i64);
                out.extend_from_slice(&self.ids);
                argument.iter().for_each(|part| out.extend_from_slice(part));
                out.push(0);
            });
        };
        let timeout = if matches!(operation, Operation::Insert) { INSERT_TIMEOUT } else { CONTROL_TIMEOUT };
        let read = |result: Reader<'_>| read_answer(result).and_then(|(owner, result)| read(owner, result));
        let outcome = connection.call(Call::DirectLoad, timeout, write, read).await;
        if outcome.as_ref().is_err_and(|failure| failure.class() == Class::LogInAgain) {
            self.link.log_out().await;
        }
        outcome.map(|(result, _)| result)
    }

    /// One that goes unanswered ends the connection, and so an insert that is stuck on it.
    async fn keep_alive(self, interval: Duration) {
        loop {
            sleep(interval).await;
            if let Err(failure) = self.call(Operation::Heartbeat, &[], |_, _| Some(())).await {
                tracing::debug!("a load's heartbeat failed: {failure:?}");
            }
        }
    }

    /// If the server cannot be told, it aborts by itself for want of heartbeats.
    async fn abort(self) {
        let deadline = Instant::now() + CONTROL_TIMEOUT;
        while Instant::now() < deadline {
            match self.call(Operation::Abort, &[], |_, _| Some(())).await {
                Err(failure) if failure.code() == Some(NO_TASK) || failure.class() == Class::Permanent => return,
                _ => sleep(Duration::from_millis(200)).await,
            }
        }
    }
}

/// The owner's address, and the result.
pub(crate) fn read_answer(mut answer: Reader<'_>) -> Option<(&[u8], Reader<'_>)> {
    let mut answer = answer.envelope()?;
    let (owner, _operation) = (answer.envelope()?, answer.u8()?);
    Some((owner.0, Reader(answer.string()?)))
}

/// The table's and the task's, as they are sent back.
pub(crate) fn read_ids(mut result: Reader<'_>) -> Option<Vec<u8>> {
    let mut ids = Vec::new();
    [result.v64()?, result.v64()?].into_iter().for_each(|id| ids.v64(id));
    Some(ids)
}

pub(crate) fn read_state(mut result: Reader<'_>) -> Option<State> {
    const CANCELLED: i32 = -4072;
    Some(match (result.u8()?, result.v32()?) {
        (3 | 4, 0) => State::Failed(CANCELLED),
        (3 | 4, code) => State::Failed(code),
        (0, _) => State::Running,
        (1, _) => State::Committing,
        (2, _) => State::Committed,
        (5 | 6, _) => State::Starting,
        _ => return None,
    })
}
