//! Putting and deleting cells: routing them, sending several requests at once, and trying again.
//!
//! Putting a cell again, or deleting all its versions again, leaves the same latest value, so any request may be repeated.
//! But one whose outcome is unknown could still run, after a later write. So nothing more is sent until its timeout has
//! passed, after which the server drops it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidewire_sdk::{Error, Fault};
use tokio::time::{Instant, sleep, sleep_until};

use crate::cells::{Tally, Target, write_batch, write_log_stream_batch};
use crate::failure::{Class, NO_TABLE, SCHEMA_ERROR};
use crate::frame::Call;
use crate::routing::{Route, Router, Tablet};
use crate::{Account, Cell, Cluster, Failure, Link, Version};

const LONGEST_DELETE: Duration = Duration::from_secs(120);
const REQUESTS_AT_ONCE: usize = 4;
/// A request has no more than these, unless one row has.
const REQUEST_BYTES: usize = 1 << 20;
const REQUEST_PUTS: usize = 5000;
const REQUEST_DELETES: usize = 1000;
/// A server refuses a frame of 64 MiB by closing the connection.
const LONGEST_ROW: usize = 60 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Of one request.
    pub timeout: Duration,
    /// Further tries, with `pause` before each but the first.
    pub retries: u64,
    pub pause: Duration,
}

pub struct Client {
    router: Router,
    policy: Policy,
}

struct Request<'a> {
    route: Arc<Route>,
    link: Arc<Link>,
    /// If it has none, it is a plain batch for one tablet.
    log_stream: Option<i64>,
    /// Each with its tablet.
    cells: Vec<(i64, &'a Cell<'a>)>,
}

impl Client {
    pub fn new(cluster: Cluster, account: Account, policy: Policy) -> Self {
        Self { router: Router::new(cluster, account), policy }
    }

    /// Logs in, and finds the routes of the table's families if the cluster has a catalogue. It writes nothing.
    pub async fn check(&mut self, table: &str, families: &[&str]) -> Result<(), Failure> {
        self.router.check().await?;
        for family in families {
            self.router.of_family(table, family).await?;
        }
        Ok(())
    }

    /// A row's cells must be side by side, and no two alike. Those of one family are written together, and so are those of
    /// all families if their tables are a group.
    pub async fn put(&mut self, table: &str, cells: &[Cell<'_>]) -> Result<(), Failure> {
        self.write(table, cells).await.map(drop)
    }

    /// A server deletes only the versions that a read would show, which uncovers older ones. So it is asked until it
    /// finds none.
    pub async fn delete(&mut self, table: &str, cells: &[Cell<'_>]) -> Result<(), Failure> {
        let began = Instant::now();
        while self.write(table, cells).await? > 0 {
            if began.elapsed() > LONGEST_DELETE {
                let cause = format!("rows of {table} still have cells after they were deleted for {LONGEST_DELETE:?}");
                return Err(Failure::Other(Error::retry(cause, "Stop whatever else writes those rows")));
            }
        }
        Ok(())
    }

    /// Returns the rows that the server counted.
    async fn write(&mut self, table: &str, cells: &[Cell<'_>]) -> Result<u64, Failure> {
        let (mut left, mut rows, mut failures) = (Vec::from_iter(cells), 0, 0);
        while !left.is_empty() {
            let failure = match self.plan(table, &left).await {
                Ok(requests) => self.send_all(requests, &mut left, &mut rows).await,
                Err(failure) => Some(failure),
            };
            let Some(failure) = failure else { break };
            // A new table's schema takes a moment to reach a server, but a missing one is not waited for.
            let retries = if matches!(failure, Failure::NoTable { .. }) { 1 } else { self.policy.retries };
            let may_pass = failure.class() != Class::Permanent || matches!(failure, Failure::NoTable { .. });
            if !may_pass || failures >= retries {
                return Err(self.explain(table, failure));
            }
            tracing::debug!("trying again: {failure:?}");
            sleep(if failures == 0 { self.policy.pause / 10 } else { self.policy.pause }).await;
            failures += 1;
        }
        Ok(rows)
    }

    fn explain(&self, table: &str, failure: Failure) -> Failure {
        match failure {
            Failure::Refused { code: SCHEMA_ERROR, cause } if self.router.is_blind() => Failure::Other(Error::stop(
                format!("{table} seems to be partitioned: {cause}"),
                "Set url to the server's SQL address, as jdbc:mysql://host:2881, so that its partitions can be found",
            )),
            // NULL, a length, and no partition.
            Failure::Refused { code: -4235 | -5167 | -5284, cause } => {
                Failure::BadCells(Fault::new(cause, "Correct the row, or the table"))
            }
            other => other,
        }
    }

    async fn plan<'a>(&mut self, table: &str, cells: &[&'a Cell<'a>]) -> Result<Vec<Request<'a>>, Failure> {
        let mut routes = BTreeMap::new();
        for cell in cells {
            if !routes.contains_key(cell.family) {
                routes.insert(cell.family, self.router.of_family(table, cell.family).await?);
            }
        }
        if let Some(group) = self.router.of_group(table, &routes).await? {
            routes.values_mut().for_each(|route| *route = group.clone());
        }
        // By the name, the leader, and the log stream or else the tablet.
        let mut shares: BTreeMap<_, (&Arc<Route>, &Tablet, Vec<_>)> = BTreeMap::new();
        for run in cells.chunk_by(|a, b| (a.row, a.family) == (b.row, b.family)) {
            let route = &routes[run[0].family];
            let tablet = self.router.tablet_of(route, run[0].row)?;
            let place = (&route.name, &tablet.leader, tablet.log_stream.ok_or(tablet.id));
            shares
                .entry(place)
                .or_insert((route, tablet, Vec::new()))
                .2
                .extend(run.iter().map(|&cell| (tablet.id, cell)));
        }
        let mut requests = Vec::new();
        for (route, tablet, mut cells) in shares.into_values() {
            let link = self.router.link(&tablet.leader);
            let version = link.version().await.inspect_err(|_| self.router.forget())?;
            cells.sort_by_key(|&(tablet, _)| tablet);
            for cells in split(&cells, version)? {
                requests.push(Request {
                    route: route.clone(),
                    link: link.clone(),
                    log_stream: tablet.log_stream,
                    cells,
                });
            }
        }
        Ok(requests)
    }

    /// Leaves in `left` the cells of those that failed, and returns the worst failure.
    async fn send_all<'a>(
        &mut self,
        requests: Vec<Request<'a>>,
        left: &mut Vec<&'a Cell<'a>>,
        rows: &mut u64,
    ) -> Option<Failure> {
        let (timeout, mut worst, mut quiet_at) = (self.policy.timeout, None::<Failure>, Instant::now());
        let sent = Vec::from_iter(
            requests.into_iter().map(async |request| (Instant::now(), request.send(timeout).await, request)),
        );
        let mut answers = futures_util::stream::iter(sent).buffer_unordered(REQUESTS_AT_ONCE);
        left.clear();
        while let Some((sent_at, outcome, request)) = answers.next().await {
            let failure = match outcome {
                Ok((count, is_route_stale)) => {
                    *rows += count;
                    is_route_stale.then(|| self.router.forget());
                    continue;
                }
                Err(failure) => failure,
            };
            match failure.class() {
                Class::LogInAgain => request.link.log_out().await,
                Class::InDoubt => quiet_at = quiet_at.max(sent_at + timeout),
                Class::Moved | Class::Busy | Class::Permanent => {}
            }
            if failure.class() != Class::Busy {
                self.router.forget();
            }
            left.extend(request.cells.iter().map(|&(_, cell)| cell));
            let failure = match failure.code() {
                Some(NO_TABLE) if request.route.name.contains('$') => {
                    self.router.missing(&request.route.name, request.cells[0].1.family)
                }
                _ => failure,
            };
            worst = worst.filter(|worst| worst.class() == Class::Permanent).or(Some(failure));
        }
        sleep_until(quiet_at).await;
        worst
    }
}

/// Between rows.
fn split<'a>(cells: &[(i64, &'a Cell<'a>)], version: Version) -> Result<Vec<Vec<(i64, &'a Cell<'a>)>>, Failure> {
    let most_cells = match cells.first().and_then(|(_, cell)| cell.value) {
        Some(_) => REQUEST_PUTS,
        None if version.is_from([4, 2, 5, 2], [4, 3, 5, 0]) => REQUEST_DELETES,
        // It would take the row of all deletes from the first.
        None => 0,
    };
    let (mut requests, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for row in cells.chunk_by(|a, b| a.1.row == b.1.row) {
        let size: usize = row.iter().map(|(_, cell)| cell.byte_len()).sum();
        if size > LONGEST_ROW {
            return Err(Failure::BadCells(Fault::new(
                format!("its cells take over {} MiB", LONGEST_ROW >> 20),
                "Leave some out",
            )));
        }
        bytes += size;
        match requests.last_mut() {
            Some(last) if bytes <= REQUEST_BYTES && last.len() + row.len() <= most_cells => last.extend(row),
            _ => {
                bytes = size;
                requests.push(row.to_vec());
            }
        }
    }
    Ok(requests)
}

impl Request<'_> {
    /// Returns the rows counted, and whether the route is stale.
    async fn send(&self, timeout: Duration) -> Result<(u64, bool), Failure> {
        let connection = self.link.connection().await?;
        let target =
            Target { credential: &connection.grant.credential, name: &self.route.name, table_id: self.route.table_id };
        let (tally, is_route_stale) = match self.log_stream {
            Some(id) => {
                let write = |out: &mut Vec<u8>| write_log_stream_batch(&target, id, &self.cells, out);
                connection.call(Call::LogStreamBatch, timeout, write, Tally::of_log_stream_batch).await?
            }
            None => {
                let write = |out: &mut Vec<u8>| {
                    write_batch(&target, self.cells[0].0, self.cells.iter().map(|&(_, cell)| cell), out)
                };
                connection.call(Call::Batch, timeout, write, Tally::of_batch).await?
            }
        };
        Failure::of(tally.status(), connection.address()).map(|()| (tally.rows, is_route_stale))
    }
}
