//! What the reader keeps about one log stream, and the call that it makes for it next.

use std::time::{Duration, Instant, SystemTime};

use super::level::Level;
use super::locate::locate;
use super::pace::{MAX_SILENCE, PollPacer, Silence};
use super::replicas::ReplicaList;
use crate::error::Error;
use crate::log::entry::{Entry, GroupReader};
use crate::rpc::{Buffer, Fetched, Fetcher};
use crate::settings::{Lsn, Scn, Settings, Stream};
use crate::transaction::{Assembler, Committing};
use crate::wire::Input;

/// The most entries that one call asks for.
const MISSING_ENTRIES_PER_CALL: usize = 1000;

pub struct StreamState {
    pub id: i64,
    /// The stream's fetcher, or `None` while a call to the server is using it.
    fetcher: Option<Fetcher>,
    /// The version of the [`ReplicaList`] that the fetcher has.
    pub list_version: u64,
    /// It is `None` until the start has been located.
    pub position: Option<Position>,
    pub level: Level,
    pub pace: PollPacer,
    /// The next call is not made before this time.
    pub due: Instant,
    /// When the latest reply came, if it reached the end of the log.
    pub at_end_at: Option<Instant>,
    /// When the first of the calls that have failed in a row did so, and the version of the [`ReplicaList`] then.
    pub first_failure: Option<(Instant, u64)>,
}

pub struct Position {
    pub groups: GroupReader,
    pub assembler: Assembler,
}

/// A call that has ended, with what it had borrowed.
pub struct Answer {
    pub stream: i64,
    pub fetcher: Fetcher,
    pub buffer: Buffer,
    pub outcome: Result<Reply, Error>,
    pub at: Instant,
}

pub enum Reply {
    Located(Option<Lsn>),
    Fetched(Fetched),
}

impl StreamState {
    pub fn new(id: i64, settings: &Settings, replicas: &ReplicaList) -> Self {
        let list_version = replicas.version();
        let stream = Stream {
            id,
            replicas: replicas.of(id),
        };
        Self {
            id,
            fetcher: Some(Fetcher::new(settings, &stream)),
            list_version,
            position: None,
            level: Level::new(),
            pace: PollPacer::new(Instant::now()),
            due: Instant::now(),
            at_end_at: None,
            first_failure: None,
        }
    }

    pub fn start_at(&mut self, lsn: Lsn, settings: &Settings, after: Scn) {
        self.position = Some(Position {
            groups: GroupReader::new(lsn),
            assembler: Assembler::new(self.id, settings.type_numbers, after, lsn, 0),
        });
    }

    pub fn is_in_call(&self) -> bool {
        self.fetcher.is_none()
    }

    pub fn end_call(&mut self, fetcher: Fetcher) {
        self.fetcher = Some(fetcher);
    }

    /// Gives the next call, for a stream that has been read up to `time`.
    pub fn begin_call(
        &mut self,
        time: Scn,
        replicas: &ReplicaList,
        mut buffer: Buffer,
    ) -> impl Future<Output = Answer> + use<> {
        let mut fetcher = self.fetcher.take().expect("a stream has one call at a time");
        let list_version = replicas.version();
        if std::mem::replace(&mut self.list_version, list_version) != list_version {
            fetcher.set_replicas(&replicas.of(self.id));
        }
        fetcher.avoid(|server| replicas.is_silent(server));
        let stream = self.id;
        let lsn = self.position.as_ref().map(|position| position.groups.lsn);
        let limit = self.level.limit(time);
        async move {
            let outcome = match lsn {
                Some(lsn) => fetcher
                    .fetch(lsn, time.max(1), limit, &mut buffer)
                    .await
                    .map(Reply::Fetched),
                None => locate(&mut fetcher, time).await.map(Reply::Located),
            };
            Answer {
                stream,
                fetcher,
                buffer,
                outcome,
                at: Instant::now(),
            }
        }
    }

    /// Notes a reply with no log. Fails if the stream has had none for too long.
    pub fn note_silence(&mut self, fetcher: &mut Fetcher, time: Scn, at: Instant) -> Result<(), Error> {
        // Silence does not count while the start is in the future, because the log cannot have reached that time yet.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if self.position.is_none() && now < Duration::from_nanos(time) {
            self.pace.saw_log();
        }
        match self.pace.saw_nothing(at) {
            Silence::Normal => {}
            Silence::TryNextReplica => fetcher.prefer_next_replica(),
            Silence::TooLong => {
                return Err(Error::Unreachable(format!(
                    "log stream {} has had no entry after SCN {time} for {MAX_SILENCE:?}, not even a keep-alive. It may \
                     have no leader, or its log may end before that position",
                    self.id
                )));
            }
        }
        Ok(())
    }
}

impl Position {
    /// Fetches some of the entries that a transaction wrote before the reader's start. It must lack at least one.
    pub async fn read_missing(
        &mut self,
        stream: i64,
        committing: &mut Committing,
        fetcher: &mut Fetcher,
        buffer: &mut Buffer,
    ) -> Result<(), Error> {
        // A reply does not say which entries it has left out as recycled. So the oldest is asked for alone: if the server
        // has that one, it has the others.
        let mut lsns: Vec<Lsn> = committing.missing().take(MISSING_ENTRIES_PER_CALL).collect();
        let later = lsns.split_off(1);
        for lsns in [lsns, later].iter().filter(|lsns| !lsns.is_empty()) {
            let mut input = Input(fetcher.fetch_missing(lsns, self.groups.scn, buffer).await?);
            for &lsn in lsns {
                if input.is_empty() {
                    break;
                }
                Entry::read(&mut input, lsn)
                    .and_then(|entry| self.assembler.read_missing(committing, &entry))
                    .map_err(|error| error.at(stream, lsn))?;
            }
        }
        Ok(())
    }
}
