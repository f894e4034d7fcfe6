//! Where in the log a new connector begins. Whatever the user gives becomes a set of GTIDs.

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::Flavor;
use tidewire_sdk::{Error, Result, Timestamp};

use super::dump::Dump;
use super::events::{self, Event};
use super::gtid::GtidSet;
use super::offset::LogOffset;
use super::preconditions::{executed, purged};
use crate::server::Server;

/// How far the worker's clock may be behind the user's.
const CLOCK_SLACK_MICROS: i64 = 60_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    Latest,
    Earliest,
    Time { micros: i64 },
    After { gtids: GtidSet, skip: Skip },
    Position { file: String, position: u64, skip: Skip },
}

/// Rows just after a start that are not wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Skip {
    /// Of the first transaction, after its GTID event.
    pub skip_events: u64,
    /// Of the rows event after those.
    pub skip_rows: u64,
    /// Those of all transactions until one commits at this microsecond or later.
    pub not_before: i64,
}

impl Start {
    /// `None` for the present.
    pub async fn locate(&self, server: &mut Server) -> Result<Option<LogOffset>> {
        if *self == Self::Latest { Ok(None) } else { self.place(server).await.map(Some) }
    }

    pub async fn place(&self, server: &mut Server) -> Result<LogOffset> {
        let (gtids, skip) = match self {
            Self::Latest => (executed(server.session().await?).await?, Skip::default()),
            Self::Earliest => (purged(server.session().await?).await?, Skip::default()),
            Self::After { gtids, skip } => (gtids.clone(), *skip),
            &Self::Time { micros } => (before(micros, server).await?, Skip { not_before: micros, ..Skip::default() }),
            Self::Position { file, position, skip } => {
                let (gtids, events) = up_to(file, *position, server).await?;
                (gtids, Skip { skip_events: skip.skip_events + events, ..*skip })
            }
        };
        Ok(LogOffset { gtids, skip, ..LogOffset::default() })
    }
}

/// Moves it over the transactions that it would skip for their time, so that no definition is needed for them.
pub async fn pass_unwanted(offset: &mut LogOffset, server: &mut Server) -> Result<()> {
    let end = executed(server.session().await?).await?;
    let mut dump = Dump::side(&server.options, &offset.gtids).await?;
    while !offset.gtids.includes(&end) {
        match events::read(&dump.wait().await?)? {
            Event::Gtid(stamp) if offset.gtids.contains(stamp.gtid) => {}
            Event::Gtid(stamp) if stamp.latest() >= offset.skip.not_before => break,
            Event::Gtid(stamp) => offset.gtids.insert(stamp.gtid),
            _ => {}
        }
    }
    Ok(())
}

/// With their sizes, the oldest first.
async fn files(server: &mut Server) -> Result<Vec<(String, u64)>> {
    let rows = server.session().await?.rows("SHOW BINARY LOGS").await?;
    let files = rows.iter().map(|row| Some((row.first()?.clone(), row.get(1)?.parse().ok()?)));
    let files = files.collect::<Option<Vec<_>>>().filter(|files| !files.is_empty());
    files.ok_or_else(|| Error::stop("SHOW BINARY LOGS lists no file", "Start from a set of GTIDs instead"))
}

/// The transactions before the newest file that began before this time.
async fn before(micros: i64, server: &mut Server) -> Result<GtidSet> {
    let refusal =
        |cause| Error::stop(cause, "Correct scan.startup.timestamp-millis, or choose another scan.startup.mode");
    if micros > Timestamp::now().0 + CLOCK_SLACK_MICROS {
        return Err(refusal("the time to start from is in the future".to_owned()));
    }
    let mut earlier = GtidSet::default();
    for (file, size) in files(server).await?.iter().rev() {
        let mut dump = Dump::of_file(&server.options, file).await?;
        let mut began = None;
        loop {
            let raw = dump.wait().await?;
            match events::read(&raw)? {
                Event::Earlier(body) => {
                    earlier = previous_gtids(body)?;
                    // MySQL stamps this event as it opens the file.
                    began =
                        (server.flavor == Flavor::MySql).then(|| (i64::from(raw.header().timestamp()) + 1) * 1_000_000);
                }
                Event::Gtid(stamp) => {
                    began = Some(began.map_or(stamp.micros, |opened| opened.min(stamp.micros)));
                    break;
                }
                _ => {}
            }
            if u64::from(raw.header().log_pos()) >= *size {
                break;
            }
        }
        if began.is_some_and(|began| began < micros) || earlier.is_empty() {
            return Ok(earlier);
        }
    }
    Err(refusal(format!("the log begins after the time to start from, and {earlier} has been purged")))
}

/// The transactions that end by this position, and how many events of the next one precede it.
async fn up_to(file: &str, position: u64, server: &mut Server) -> Result<(GtidSet, u64)> {
    let refusal = |cause| Error::stop(cause, "Correct scan.startup.specific-offset.file and .pos");
    let size = files(server).await?.into_iter().find(|(name, _)| name == file).map(|(_, size)| size);
    let size = size.ok_or_else(|| refusal(format!("the server has no binlog file {file}, or has purged it")))?;
    let no_event = || refusal(format!("no event begins at {position} in {file}, which has {size} bytes"));
    if position > size {
        return Err(no_event());
    }
    let mut dump = Dump::of_file(&server.options, file).await?;
    let (mut gtids, mut open, mut events) = (GtidSet::default(), None, 0);
    loop {
        let raw = dump.wait().await?;
        let (event, end) = (events::read(&raw)?, u64::from(raw.header().log_pos()));
        let start = end.saturating_sub(raw.header().event_size().into());
        if end == 0 || matches!(event, Event::Heartbeat) {
            continue;
        }
        if start < position && position < end {
            return Err(no_event());
        }
        match event {
            Event::Earlier(body) => gtids = previous_gtids(body)?,
            Event::Gtid(_) | Event::Rotate { .. } if start >= position => break,
            Event::Gtid(stamp) => {
                open.replace(stamp.gtid).into_iter().for_each(|ended| gtids.insert(ended));
                events = 0;
            }
            _ if start >= position && open.is_some() => return Ok((gtids, events)),
            _ => events += 1,
        }
        if end >= size {
            break;
        }
    }
    open.into_iter().for_each(|ended| gtids.insert(ended));
    Ok((gtids, 0))
}

fn previous_gtids(body: &[u8]) -> Result<GtidSet> {
    GtidSet::decode(body)
        .ok_or_else(|| Error::stop("a binlog file's earlier GTIDs cannot be read", "Use a server with no tagged GTIDs"))
}
