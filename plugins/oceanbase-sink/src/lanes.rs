//! Writing one batch on several connections at once.
//!
//! Writes whose order matters share a lane, and a batch ends before the next begins, so each key keeps its order. No lane
//! commits until all have written, so a batch with a bad row leaves nothing behind. A lane that waits for another's lock
//! would then wait for ever, so after a while, as after any refusal, all is undone and one connection writes the batch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use hashbrown::HashMap;
use tidewire_sdk::{Batch, Error, Offsets, Reject, Result};
use tokio::time::timeout_at;

use crate::collapse::{collapse, hash_of_key};
use crate::offsets::Ledger;
use crate::options::Options;
use crate::transaction::{Connection, IDLE_SECONDS};
use crate::writes::Write;

/// Fewer writes are not worth a second transaction.
const LEAST_WRITES: usize = 64;
/// How long lanes may go on after the first is done, which must not idle to its end meanwhile.
const STRAGGLING: Duration = Duration::from_secs(IDLE_SECONDS / 2);

/// Connections with no open transaction. Dropping one rolls back whatever it had left open.
#[derive(Default)]
pub struct Lanes {
    idle: Vec<Connection>,
}

/// What one transaction is to write.
#[derive(Default)]
pub struct Share<'a> {
    pub writes: Vec<Write<'a>>,
    pub offsets: Offsets,
}

/// Why a batch was not written, or may not have been.
pub enum Failure {
    /// Nothing of it was committed.
    Undone(Error),
    /// Some or all may have been.
    InDoubt(Error),
    /// It was not tried, and only starting the task over can help.
    Waiting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Undone(error)
    }
}

impl Lanes {
    pub async fn take(&mut self, options: &Options) -> Result<Connection> {
        match self.idle.pop() {
            Some(connection) => Ok(connection),
            None => Connection::open(options).await,
        }
    }

    pub fn give_back(&mut self, connection: Connection) {
        self.idle.push(connection);
    }

    /// Returns whether it was written. If not, nothing was.
    pub async fn write_shares(
        &mut self,
        shares: Vec<Share<'_>>,
        ledger: Option<&Ledger>,
        options: &Options,
    ) -> Result<bool, Failure> {
        let mut running = FuturesUnordered::new();
        for Share { writes, offsets } in shares {
            let mut connection = self.take(options).await?;
            running.push(async move {
                connection.begin().await?;
                let is_taken = connection.try_all(&collapse(writes)).await?;
                Ok::<_, Error>((connection, is_taken, offsets))
            });
        }
        let (mut done, mut deadline) = (Vec::new(), None);
        loop {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, running.next()).await.ok().flatten(),
                None => running.next().await,
            };
            let Some(lane) = next else { break };
            let (mut connection, is_taken, offsets) = lane?;
            deadline.get_or_insert((Instant::now() + STRAGGLING).into());
            // At once, as another lane may be waiting for its locks.
            if !is_taken {
                connection.end("ROLLBACK").await?;
            }
            done.push((connection, is_taken, offsets));
        }
        let is_whole = running.is_empty() && done.iter().all(|&(_, is_taken, _)| is_taken);
        drop(running);
        let ends = done.iter_mut().map(async |(connection, _, offsets)| match is_whole {
            true => commit(connection, ledger, offsets).await,
            false => Ok(connection.end("ROLLBACK").await?),
        });
        // If one lane fails here, another may have committed.
        let ended = try_join_all(Vec::from_iter(ends)).await;
        ended.map_err(|(Failure::Undone(error) | Failure::InDoubt(error) | Failure::Waiting(error))| {
            Failure::InDoubt(error)
        })?;
        self.idle.extend(done.into_iter().map(|(connection, ..)| connection));
        Ok(is_whole)
    }

    /// Writes all in their order, unless some are refused.
    pub async fn write_in_order(
        &mut self,
        all: Share<'_>,
        batch: &Batch,
        ledger: Option<&Ledger>,
        options: &Options,
    ) -> Result<Vec<Reject>, Failure> {
        let message = |index: usize| all.writes.get(index).map(|write| batch.change(write.input).input);
        let is_alone =
            |index: usize| [index.wrapping_sub(1), index + 1].iter().all(|&other| message(other) != message(index));
        let mut connection = self.take(options).await?;
        connection.begin().await?;
        let rejects = connection.sift(&all.writes, is_alone).await?;
        if rejects.is_empty() {
            commit(&mut connection, ledger, &all.offsets).await?;
        } else {
            connection.end("ROLLBACK").await?;
        }
        self.give_back(connection);
        Ok(rejects)
    }
}

async fn commit(connection: &mut Connection, ledger: Option<&Ledger>, offsets: &Offsets) -> Result<(), Failure> {
    if let Some(ledger) = ledger {
        ledger.advance(connection, offsets).await.map_err(Failure::InDoubt)?;
    }
    connection.end("COMMIT").await.map_err(Failure::InDoubt)
}

/// Splits `all` for up to `count` lanes. Under exactly-once a partition's writes must commit with its offset.
pub fn share_out<'a>(
    all: Share<'a>,
    batch: &Batch,
    count: usize,
    statement_rows: usize,
    is_exact: bool,
) -> Vec<Share<'a>> {
    let count = count.min(all.writes.len() / LEAST_WRITES);
    if count < 2 || all.writes.iter().any(|write| write.target.is_tied) {
        return vec![all];
    }
    let mut shares: Vec<Share<'a>> = (0..count).map(|_| Share::default()).collect();
    let lanes: Option<Vec<usize>> = if is_exact {
        // A transform may have changed a change's topic, so all partitions of one number go together.
        let numbers: BTreeSet<_> = all.offsets.keys().map(|partition| partition.number).collect();
        let lanes: BTreeMap<_, _> = numbers.into_iter().zip((0..count).cycle()).collect();
        for (partition, &offset) in &all.offsets {
            shares[lanes[&partition.number]].offsets.insert(partition.clone(), offset);
        }
        all.writes.iter().map(|write| lanes.get(&batch.change(write.input).consumed?.partition).copied()).collect()
    } else {
        Some(lanes_by_key(&all.writes, count, statement_rows))
    };
    let Some(lanes) = lanes else { return vec![all] };
    all.writes.into_iter().zip(lanes).for_each(|(write, lane)| shares[lane].writes.push(write));
    shares.retain(|share| !share.writes.is_empty() || !share.offsets.is_empty());
    shares
}

/// Keys fill one lane after another as they first come, so that its statements are full and its rows are neighbours.
fn lanes_by_key(writes: &[Write<'_>], count: usize, statement_rows: usize) -> Vec<usize> {
    let hashes = Vec::from_iter(writes.iter().map(hash_of_key));
    let mut undivided = HashMap::new();
    for (write, hash) in writes.iter().zip(&hashes) {
        if hash.is_none() || write.key.is_empty() || write.target.can_clash {
            let lane = undivided.len() % count;
            undivided.entry(&write.target.quoted).or_insert(lane);
        }
    }
    let even = writes.len().div_ceil(count);
    let keys_each = if writes.len() > statement_rows { even.next_multiple_of(statement_rows) } else { even };
    let mut lanes = HashMap::with_capacity(writes.len());
    let lane = |(write, hash): (&Write<'_>, Option<u64>)| {
        let next = lanes.len() / keys_each;
        undivided.get(&write.target.quoted).copied().unwrap_or_else(|| *lanes.entry(hash).or_insert(next))
    };
    writes.iter().zip(hashes).map(lane).collect()
}
