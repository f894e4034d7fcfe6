//! Choosing the work of one round. Ranges are cut a round before they are read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::TableName;

use super::progress::{Progress, Standing, Unread};
use super::reader::{Job, Work};
use super::signature::partitions;
use super::verify::{is_resting, verify};
use crate::binlog::{Log, Mark};
use crate::halt::Halt;
use crate::options::Options;
use crate::roster::Roster;
use crate::server::Server;

/// The log waits for a round, and the readers for the end of one.
const CHUNKS_PER_ROUND: u64 = 16;
/// How many small tables count as one chunk.
const TAILS_PER_CHUNK: u64 = 4;
/// A T is used again for this long, so that few hidden ranges are stored. Undo is kept for much longer.
const FRESH: Duration = Duration::from_secs(60);

/// A table's part in a round.
pub struct Share {
    pub name: TableName,
    pub signature: Option<String>,
    /// What else is reported of it in this round is not wanted.
    pub is_discarded: bool,
}

#[derive(Default)]
pub struct Plan {
    pub shares: Vec<Share>,
    pub jobs: Vec<Job>,
    /// They must be committed before any row goes out.
    pub has_new_claims: bool,
}

/// The rows in a chunk, and the chunks in a round.
fn sizes(options: &Options) -> (u64, u64) {
    let rows_per_round = options.max_rows_per_second.map_or(u64::MAX, |rate| rate.div_ceil(4));
    let rows = options.chunk_size.min(rows_per_round);
    (rows, (rows_per_round / rows).min(CHUNKS_PER_ROUND.max(4 * options.parallelism as u64)))
}

fn is_cut(unread: &Unread) -> bool {
    unread.range.upto.is_some() || unread.is_short
}

/// What is left of a round, in tails.
#[derive(Clone, Copy)]
struct Budget {
    reads: u64,
    cuts: u64,
}

impl Budget {
    /// The ranges to read and to cut, by their indexes.
    fn spend(&mut self, progress: &Progress) -> Vec<usize> {
        let mut order: Vec<_> = progress.ranges.iter().enumerate().collect();
        order.sort_by_key(|(_, unread)| unread.at.is_none());
        order.retain(|(_, unread)| {
            let (left, cost) = match unread.range.upto {
                Some(_) => (&mut self.reads, TAILS_PER_CHUNK),
                None if unread.is_short => (&mut self.reads, 1),
                // A table that has been cut before is a large one.
                None => (&mut self.cuts, if unread.range.after.is_some() { u64::MAX } else { 1 }),
            };
            std::mem::replace(left, left.saturating_sub(cost)) > 0
        });
        order.into_iter().map(|(index, _)| index).collect()
    }
}

pub async fn plan(log: Option<&Log>, roster: &mut Roster, server: &mut Server) -> Result<Plan, Halt> {
    let (rows, chunks) = sizes(&server.options);
    let whole = Budget { reads: chunks * TAILS_PER_CHUNK, cuts: chunks * TAILS_PER_CHUNK };

    // The log may be waiting for those with claims.
    let mut waiting: Vec<_> = roster.active().filter(|(_, entry)| !is_resting(&entry.progress)).collect();
    waiting.sort_by_key(|(_, entry)| !entry.progress.has_claims());
    let mut budget = whole;
    let chosen = waiting.into_iter().filter(|(_, entry)| !budget.spend(&entry.progress).is_empty());
    let names: Vec<_> = chosen.map(|(name, _)| name.clone()).collect();
    if names.is_empty() {
        return Ok(Plan::default());
    }
    verify(names.clone(), log, roster, server).await?;
    let frontier = log.map(Log::frontier).unwrap_or_default();
    let present = server.mark(&frontier).await?.micros;

    let (mut plan, mut budget) = (Plan::default(), whole);
    for name in names {
        let Some(Standing::Fits { signature, at }) = roster.entries().get(&name).map(|entry| &entry.progress.standing)
        else {
            continue;
        };
        let (signature, at) = (signature.clone(), choose_time(*at, present, &frontier));
        roster.set_standing(&name, Standing::Fits { signature: signature.clone(), at: Some(at) });
        let captured = roster.captured(&name, server).await?;
        if captured.key.is_empty() && !roster.entries()[&name].progress.has_claims() {
            claim_keyless(&name, at.0, roster, server).await?;
            plan.has_new_claims = true;
        }

        let progress = &roster.entries()[&name].progress;
        let (indexes, mut ready) =
            (budget.spend(progress), progress.ranges.iter().filter(|r| is_cut(r)).count() as u64);
        for index in indexes {
            let mut unread = roster.entries()[&name].progress.ranges[index].clone();
            if is_cut(&unread) && unread.hides && unread.at.is_none() {
                roster.advance(&name, |progress| progress.claim(index, at.0));
                (unread.at, plan.has_new_claims) = (Some(at.0), true);
            }
            ready -= u64::from(is_cut(&unread));
            // The first rows should not wait for many cuts.
            let wanted = if unread.range.after.is_some() { chunks.saturating_sub(ready) } else { chunks.min(2) };
            let work = if is_cut(&unread) { Work::Read } else { Work::Cut { rows, chunks: wanted } };
            plan.jobs.push(Job {
                share: plan.shares.len(),
                captured: Arc::clone(&captured),
                range: unread.range,
                at: unread.at,
                work,
            });
        }
        plan.shares.push(Share { name, signature, is_discarded: false });
    }
    // A cut is the longest job without rows, so it runs beside the reads and not after them.
    plan.jobs.sort_by_key(|job| job.work == Work::Read);
    Ok(plan)
}

fn choose_time(latest: Option<(i64, Instant)>, present: i64, frontier: &Mark) -> (i64, Instant) {
    latest.filter(|(at, taken)| *at >= frontier.micros && taken.elapsed() < FRESH).unwrap_or((present, Instant::now()))
}

async fn claim_keyless(name: &TableName, at: i64, roster: &mut Roster, server: &mut Server) -> Result<(), Halt> {
    if !roster.entries()[name].progress.uses_flashback() {
        return Err(Halt::Table(name.clone(), format!("{name} lost its key during its snapshot")));
    }
    // Listed after T, so that none that it had then is missed.
    let partitions = partitions(name, server).await?;
    roster.advance(name, |progress| progress.claim_whole(at, partitions));
    roster.save_basis(name);
    Ok(())
}
