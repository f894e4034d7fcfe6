//! Moving a stopped source to another place in the log. The next run finds the definitions of that place.

use tidewire_sdk::{Error, Json, Move, Polled, Result, Stored, Timestamp};

use crate::binlog::{self, GtidSet, LogOffset, Skip, Start};
use crate::debezium;
use crate::halt::Halt;
use crate::roster::Moved;
use crate::server::Server;
use crate::stored::{self, Memory};

const SHAPES: &str = r#"Give the partition {"log": "binlog"} an offset that GET returned, {"gtids": ...} for the transactions to leave out, or {"file": ..., "pos": ...}"#;

/// The partitions of a request, sorted out.
pub struct Request {
    /// Where to go, if anywhere.
    pub goal: Option<Goal>,
    pub erased: Polled,
}

pub enum Goal {
    Time(Timestamp),
    Own(Json),
    Debeziums(Json),
}

impl Request {
    /// Debezium's offset counts only where there is none of ours. So it goes with ours, and ours does not go with it.
    pub fn read(request: Move, topic_prefix: &str) -> Result<Self> {
        let (mut erased, partitions) = (Polled::default(), [stored::partition(), debezium::partition(topic_prefix)]);
        let offsets = match request {
            Move::Time(time) => return Ok(Self { goal: Some(Goal::Time(time)), erased }),
            Move::Offsets(offsets) => offsets,
            _ => return Err(Error::stop("this source takes no such request", SHAPES)),
        };
        if let Some((other, _)) = offsets.iter().find(|(partition, _)| !partitions.contains(partition)) {
            return Err(Error::stop(
                format!("this source has no partition {:.200}", other.to_string()),
                format!("{SHAPES}. Debezium's is {}", partitions[1]),
            ));
        }
        let [own, debeziums] = partitions
            .each_ref()
            .map(|wanted| offsets.iter().rfind(|(partition, _)| partition == wanted).map(|(_, offset)| offset.clone()));
        let goal = own.clone().filter(|own| !own.is_null()).map(Goal::Own);
        let goal = goal.or(debeziums.filter(|offset| !offset.is_null()).map(Goal::Debeziums));
        if goal.is_none() {
            erased.offsets.extend(
                partitions.into_iter().skip(usize::from(own.is_none())).map(|partition| (partition, Json::Null)),
            );
        }
        Ok(Self { goal, erased })
    }
}

pub async fn edits(stored: &Stored, goal: Goal, server: &mut Server) -> Result<Polled> {
    let memory = Memory::read(stored.clone())?;
    if !server.options.reads_log() {
        return Err(Error::stop("this connector reads no log", "To have it read the rows again, DELETE its offsets"));
    }
    if let Some(name) = memory.entries.iter().find(|(_, entry)| !entry.progress.ranges.is_empty()).map(|(name, _)| name)
    {
        return Err(Error::stop(
            format!("the snapshot of {name} is not finished"),
            "Let it finish, or DELETE the offsets to start over",
        ));
    }
    let mut offset = locate(goal, server).await.map_err(|error| match error {
        Error::Stop(fault) if fault.remedy.contains("scan.startup") => Error::stop(fault.cause, "Choose another place"),
        other => other,
    })?;
    binlog::check_resumable(server.session().await?, &offset).await.map_err(|halt| match halt {
        Halt::Log(cause) | Halt::Table(_, cause) => Error::stop(cause, "Choose a place that its log has"),
        Halt::Other(error) => error,
    })?;
    if offset.skip.not_before > 0 && offset.open_gtid.is_none() {
        binlog::pass_unwanted(&mut offset, server).await?;
    }
    let old = memory.offset.unwrap_or_default();
    // A reader that drops what it has seen by this number must take the replay.
    offset.sequence = offset.sequence.max(old.sequence);
    let mut from = old.gtids;
    old.open_gtid.into_iter().for_each(|gtid| from.insert(gtid));

    let mut edits = Polled::default();
    edits.offsets.push(stored::offset(&offset));
    edits.state.extend([
        stored::moved(Some(&memory.moved.unwrap_or(Moved { from }))),
        stored::culprit(None),
        stored::tally(None),
    ]);
    Ok(edits)
}

async fn locate(goal: Goal, server: &mut Server) -> Result<LogOffset> {
    let unreadable = || Error::stop("that offset cannot be read", SHAPES);
    match goal {
        Goal::Time(time) => Start::Time { micros: time.0 }.place(server).await,
        Goal::Debeziums(offset) => debezium::locate(&offset, server)
            .await?
            .ok_or_else(|| Error::stop("that offset is from within a snapshot", SHAPES)),
        Goal::Own(offset) if offset.get("version").is_some() => {
            stored::read_offset(offset).map(without_stale_parts).map_err(|_| unreadable())
        }
        Goal::Own(offset) => typed(&offset).ok_or_else(unreadable)?.place(server).await,
    }
}

fn typed(offset: &Json) -> Option<Start> {
    let skip = Skip::default();
    match offset.as_object()?.len() {
        1 => Some(Start::After { gtids: GtidSet::try_from(offset["gtids"].as_str()?.to_owned()).ok()?, skip }),
        2 => Some(Start::Position {
            file: offset["file"].as_str()?.trim().to_owned(),
            position: debezium::number(&offset["pos"])?,
            skip,
        }),
        _ => None,
    }
}

/// For one whose `gtids` alone were edited.
fn without_stale_parts(offset: LogOffset) -> LogOffset {
    let is_edited = offset.last_gtid.is_some_and(|last| !offset.gtids.contains(last))
        || offset.open_gtid.is_some_and(|open| offset.gtids.contains(open));
    if is_edited { LogOffset { gtids: offset.gtids, ..LogOffset::default() } } else { offset }
}
