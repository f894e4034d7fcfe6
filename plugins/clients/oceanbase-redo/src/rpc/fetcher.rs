//! Calls for one log stream, which go to each of its replicas in turn until one answers.
//!
//! An LSN means the same on every replica, so a change of replica needs no other step. Log counts as recycled only if
//! every listed replica reports that, because one that does not answer may still have it.

use std::ops::Range;
use std::time::Duration;

use super::connection::Connection;
use super::frame::Buffer;
use super::messages::{self, CallFailure, LogReply, NO_FEEDBACK, Request, Sender};
use crate::error::Error;
use crate::settings::{Address, Lsn, Scn, Settings, Stream};

const NOT_INITIALIZED: i32 = -4006;
const AFTER_LAST_ENTRY: i32 = -4018;
const RECYCLED: i32 = -4233;
const NO_SUCH_STREAM: i32 = -4719;
const FEEDBACK_FOLLOWER_IS_BEHIND: i32 = 0;

pub struct Fetcher {
    sender: Sender,
    timeout: Duration,
    replicas: Vec<Address>,
    /// The index of the replica that is asked first.
    current: usize,
    connection: Option<Connection>,
    /// The LSN of the latest fetch of groups.
    last_fetched: Lsn,
    /// The replicas that have let a call time out.
    silent_servers: Vec<Address>,
}

/// Whole groups from one fetch.
pub struct Fetched {
    /// The groups are this range of the reply's body.
    pub groups: Range<usize>,
    pub is_at_end: bool,
}

impl Fetcher {
    pub fn new(settings: &Settings, stream: &Stream) -> Self {
        Self {
            sender: Sender {
                tenant_id: settings.tenant_id,
                stream: stream.id,
                client_id: new_client_id(),
            },
            timeout: settings.timeout,
            replicas: stream.replicas.clone(),
            current: 0,
            connection: None,
            last_fetched: 0,
            silent_servers: Vec::new(),
        }
    }

    /// Takes a new list of replicas. Calls go to its first one if that has changed, or if the present one has gone.
    pub fn set_replicas(&mut self, replicas: &[Address]) {
        let present = self.replicas.get(self.current);
        let kept = replicas.iter().position(|replica| Some(replica) == present);
        self.current = kept.filter(|_| replicas.first() == self.replicas.first()).unwrap_or(0);
        if Some(self.current) != kept {
            self.connection = None;
        }
        replicas.clone_into(&mut self.replicas);
    }

    /// Gives the LSN of a group that is no later than the first entry at or after `scn`, or `None` if the log has no
    /// such entry yet.
    pub async fn locate(&mut self, scn: Scn) -> Result<Option<Lsn>, Error> {
        let read = |body: &[u8]| match messages::read_located(body) {
            Err(CallFailure::Code(AFTER_LAST_ENTRY)) => Ok(None),
            other => other.map(Some),
        };
        self.call(&Request::Locate(scn), &mut Buffer::default(), read).await
    }

    /// Gives the groups from `lsn` on, up to about the SCN `limit`. There are none if the replica has no more log.
    pub async fn fetch(&mut self, lsn: Lsn, progress: Scn, limit: Scn, buffer: &mut Buffer) -> Result<Fetched, Error> {
        self.last_fetched = lsn;
        let stream = self.sender.stream;
        let read = |body: &[u8]| {
            let reply = read_log_of(stream, body)?;
            if !reply.data.is_empty() && lsn.checked_add(reply.data.len() as u64) != Some(reply.next_lsn) {
                return Err(CallFailure::Other(format!(
                    "it sent log that ends at LSN {}",
                    reply.next_lsn
                )));
            }
            Ok(reply)
        };
        let reply = self
            .call(&Request::Fetch { lsn, progress, limit }, buffer, read)
            .await?;
        let is_at_end = reply.feedback == NO_FEEDBACK && reply.is_at_end;
        if reply.feedback != NO_FEEDBACK {
            self.prefer_next_replica();
        }
        Ok(Fetched {
            groups: reply.data,
            is_at_end,
        })
    }

    /// Gives the bytes of the entries at `lsns`, one after another. The server may send only the first few, but there
    /// is at least one. Release 4.2.1 leaves recycled entries out, with no error.
    pub async fn fetch_missing<'a>(
        &mut self,
        lsns: &[Lsn],
        progress: Scn,
        buffer: &'a mut Buffer,
    ) -> Result<&'a [u8], Error> {
        let stream = self.sender.stream;
        let read = |body: &[u8]| {
            let reply = read_log_of(stream, body)?;
            if reply.data.is_empty() {
                return Err(CallFailure::Code(RECYCLED));
            }
            Ok(reply)
        };
        let reply = self
            .call(&Request::FetchMissing { lsns, progress }, buffer, read)
            .await?;
        Ok(&buffer.body()[reply.data])
    }

    /// Makes the next call go to another replica, if there is one.
    pub fn prefer_next_replica(&mut self) {
        if self.replicas.len() > 1 {
            self.current = (self.current + 1) % self.replicas.len();
            self.connection = None;
        }
    }

    /// Makes the next call go first to a replica that is not `unwanted`, if there is one.
    pub fn avoid(&mut self, unwanted: impl Fn(&Address) -> bool) {
        if self.replicas.get(self.current).is_some_and(&unwanted)
            && let Some(other) = self.replicas.iter().position(|replica| !unwanted(replica))
        {
            self.current = other;
            self.connection = None;
        }
    }

    pub fn take_silent_servers(&mut self) -> Vec<Address> {
        std::mem::take(&mut self.silent_servers)
    }

    async fn call<T>(
        &mut self,
        request: &Request<'_>,
        buffer: &mut Buffer,
        read: impl Fn(&[u8]) -> Result<T, CallFailure>,
    ) -> Result<T, Error> {
        let mut failures = Vec::new();
        for _ in 0..self.replicas.len() {
            let failure = match tokio::time::timeout(self.timeout, self.call_current(request, buffer)).await {
                Ok(Ok(())) => match read(buffer.body()) {
                    Ok(result) => return Ok(result),
                    Err(failure) => failure,
                },
                Ok(Err(error)) => CallFailure::Other(error.to_string()),
                Err(_) => {
                    self.silent_servers.push(self.replicas[self.current].clone());
                    CallFailure::Other(format!("it did not answer within {:?}", self.timeout))
                }
            };
            if failure == CallFailure::Code(RECYCLED) {
                // The server now looks for this client's log in the archive, even for log that it still has.
                self.sender.client_id = new_client_id();
                self.connection = None;
            }
            failures.push((self.replicas[self.current].clone(), failure));
            self.prefer_next_replica();
        }
        Err(self.describe(request, &failures))
    }

    async fn call_current(&mut self, request: &Request<'_>, buffer: &mut Buffer) -> std::io::Result<()> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = Connection::open(&self.replicas[self.current]).await?;
                // A server gives missing entries only to a client that has fetched groups from it.
                if let Request::FetchMissing { progress, .. } = *request {
                    let fetch = Request::Fetch {
                        lsn: self.last_fetched,
                        progress,
                        limit: 1,
                    };
                    connection.call(self.sender, &fetch, self.timeout, buffer).await?;
                }
                connection
            }
        };
        connection.call(self.sender, request, self.timeout, buffer).await?;
        self.connection = Some(connection);
        Ok(())
    }

    fn describe(&self, request: &Request, failures: &[(Address, CallFailure)]) -> Error {
        let stream = self.sender.stream;
        let wanted = match request {
            Request::Locate(scn) => format!("SCN {scn}"),
            Request::Fetch { lsn, .. } => format!("LSN {lsn}"),
            Request::FetchMissing { lsns, .. } => {
                format!(
                    "LSN {}, which is part of a transaction that began earlier",
                    lsns.first().unwrap_or(&0)
                )
            }
        };
        if failures.is_empty() {
            return Error::Unreachable(format!("no replica of log stream {stream} is known"));
        }
        if failures
            .iter()
            .all(|(_, failure)| *failure == CallFailure::Code(RECYCLED))
        {
            return Error::Recycled(format!("no replica has log stream {stream} at {wanted}"));
        }
        let mut text = format!("log stream {stream} at {wanted}");
        for (address, failure) in failures {
            let reason = match failure {
                CallFailure::Code(NOT_INITIALIZED) => {
                    format!(
                        "error {NOT_INITIALIZED}, it is not serving the log of tenant {}",
                        self.sender.tenant_id
                    )
                }
                CallFailure::Code(RECYCLED) => {
                    format!("error {RECYCLED}, it has recycled that log, or lacks the stream")
                }
                CallFailure::Code(NO_SUCH_STREAM) => {
                    format!("error {NO_SUCH_STREAM}, it does not have that log stream")
                }
                CallFailure::Code(code) => format!("error {code}"),
                CallFailure::Other(reason) => reason.clone(),
            };
            text += &format!("; {address}: {reason}");
        }
        Error::Unreachable(text)
    }
}

fn new_client_id() -> u64 {
    fastrand::u64(1..1 << 62)
}

fn read_log_of(stream: i64, body: &[u8]) -> Result<LogReply, CallFailure> {
    let reply = messages::read_log(body)?;
    if reply.stream != stream {
        return Err(CallFailure::Other(format!(
            "it answered for log stream {}",
            reply.stream
        )));
    }
    let can_serve = matches!(reply.feedback, NO_FEEDBACK | FEEDBACK_FOLLOWER_IS_BEHIND);
    if reply.data.is_empty() && !can_serve {
        return Err(CallFailure::Other(format!(
            "it cannot serve that log (feedback {})",
            reply.feedback
        )));
    }
    Ok(reply)
}
