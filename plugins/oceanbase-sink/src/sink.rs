//! Writing each batch whole or not at all. Its offsets are durable once it has been committed.

use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use tidewire_oceanbase_sql::back_off;
use tidewire_sdk::{
    Assignment, Batch, Error, Fault, Flush, Intake, Offsets, Reject, Result, Sink, TaskInfo, async_trait,
};

use crate::evolve::{Evolution, Origins};
use crate::lanes::{Failure, Lanes, Share, share_out};
use crate::memstore::Memstore;
use crate::offsets::Ledger;
use crate::options::Options;
use crate::plan::Plan;
use crate::targets::Targets;
use crate::transaction::Connection;
use crate::writes::{Misfit, Writes};

/// Fewer would leave the second lane a short statement.
const LEAST_BATCH: usize = 2000;

pub struct Writer {
    options: Options,
    connector: String,
    lanes: Lanes,
    targets: Targets,
    writes: Writes,
    memstore: Option<Memstore>,
    ledger: Option<Ledger>,
    origins: Option<Origins>,
    assignment: Assignment,
    durable: Offsets,
}

/// By the schema's id.
type Plans = HashMap<u64, Result<Arc<Plan>, Fault>>;

#[async_trait]
impl Sink for Writer {
    async fn open(&mut self) -> Result<()> {
        let mut failures = 0;
        let mut connection = loop {
            match self.lanes.take(&self.options).await {
                Err(Error::Retry(fault)) if failures < self.options.max_retries => {
                    back_off(&mut failures, &fault).await
                }
                outcome => break outcome?,
            }
        };
        if let Some(name) = &self.options.offsets {
            let ledger = self.ledger.insert(Ledger::open(&mut connection, name, &self.connector).await?);
            if self.options.destroys {
                self.origins = Some(Origins::open(&mut connection, &ledger.name).await?);
            }
        }
        self.lanes.give_back(connection);
        Ok(())
    }

    fn intake(&self) -> Intake {
        let (rows_per_statement, mut intake) = (self.options.rows_per_statement, Intake::default());
        intake.takes_ddl = self.options.creates || self.options.evolves;
        (intake.least_messages, intake.linger_ms) = (rows_per_statement, self.options.linger.as_millis() as u64);
        let most = LEAST_BATCH.max(rows_per_statement * self.options.lanes);
        intake.most_messages = Some(if self.options.writes_singly { 1 } else { most });
        intake
    }

    async fn assign(&mut self, assignment: &Assignment) -> Result<Option<Offsets>> {
        self.assignment = assignment.clone();
        let Some(ledger) = &mut self.ledger else { return Ok(None) };
        let mut connection = self.lanes.take(&self.options).await?;
        let offsets = ledger.take_on(&mut connection, &assignment.partitions).await?;
        self.lanes.give_back(connection);
        self.durable.extend(offsets.clone());
        Ok(Some(offsets))
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let moved = upto.iter().filter(|&(partition, offset)| self.durable.get(partition) != Some(offset));
        let moved: Offsets = moved.map(|(partition, &offset)| (partition.clone(), offset)).collect();
        let outcome = self.keep_trying(batch, &moved).await;
        // Or an outsize row's SQL would be held until the next batch.
        self.writes.clear();
        outcome.inspect(|rejects| {
            if rejects.is_empty() {
                self.durable.extend(moved);
            }
        })
    }

    async fn flush(&mut self, _: Flush) -> Result<Offsets> {
        Ok(self.durable.clone())
    }
}

impl Writer {
    pub fn new(options: Options, task: &TaskInfo) -> Self {
        let (connector, memstore) = (task.connector.clone(), options.memstore.map(Memstore::new));
        let (lanes, targets, ledger, origins, assignment, durable) = Default::default();
        Self {
            writes: Writes::new(&options),
            options,
            connector,
            lanes,
            targets,
            memstore,
            ledger,
            origins,
            assignment,
            durable,
        }
    }

    async fn keep_trying(&mut self, batch: &Batch, moved: &Offsets) -> Result<Vec<Reject>> {
        let (began, mut since, mut failures) = (Instant::now(), None, 0);
        while !batch.is_empty() || self.ledger.is_some() && !moved.is_empty() {
            let changes = self.targets.changes;
            match self.attempt(batch, moved, began, since, failures > 0).await {
                Ok(rejects) if rejects.is_empty() => break,
                // A target may have been altered since it was described.
                Ok(_) if since.is_none() || self.targets.changes != changes => {}
                Ok(rejects) => return Ok(rejects),
                Err(Failure::InDoubt(error)) if self.ledger.is_some() => return Err(error),
                Err(Failure::Undone(Error::Retry(fault)) | Failure::InDoubt(Error::Retry(fault)))
                    if failures < self.options.max_retries =>
                {
                    self.lanes = Lanes::default();
                    back_off(&mut failures, &fault).await;
                }
                Err(Failure::Undone(error) | Failure::InDoubt(error) | Failure::Waiting(error)) => return Err(error),
            }
            since = Some(began);
        }
        Ok(Vec::new())
    }

    /// Targets are taken as described at `since` or later. With `has_failed`, lanes may have been in each other's way.
    async fn attempt(
        &mut self,
        batch: &Batch,
        moved: &Offsets,
        began: Instant,
        since: Option<Instant>,
        has_failed: bool,
    ) -> Result<Vec<Reject>, Failure> {
        let mut connection = self.lanes.take(&self.options).await?;
        if let Some(memstore) = &mut self.memstore {
            memstore.wait_for_room(&mut connection).await?;
        }
        let rejects = self.render(&mut connection, batch, began, since).await?;
        self.lanes.give_back(connection);
        if !rejects.is_empty() {
            return Ok(rejects);
        }
        let (all, ledger) = (|| Share { writes: self.writes.all(), offsets: moved.clone() }, self.ledger.as_ref());
        let lanes = if has_failed { 1 } else { self.options.lanes };
        let shares = share_out(all(), batch, lanes, self.options.rows_per_statement, ledger.is_some());
        if self.lanes.write_shares(shares, ledger, &self.options).await? {
            return Ok(Vec::new());
        }
        // The order may have mattered. If not, this finds the rows.
        self.lanes.write_in_order(all(), batch, ledger, &self.options).await
    }

    /// Fills `writes`, once it has followed the batch's DDL and made its targets fit its rows as far as that is allowed.
    async fn render(
        &mut self,
        connection: &mut Connection,
        batch: &Batch,
        began: Instant,
        since: Option<Instant>,
    ) -> Result<Vec<Reject>, Failure> {
        let Self { options, targets, writes, ledger, origins, assignment, .. } = self;
        let mut evolution = Evolution {
            session: connection,
            options,
            targets,
            ledger: ledger.as_ref(),
            origins: origins.as_mut(),
            assignment,
            began,
        };
        for (input, change) in batch.changes().enumerate().filter(|(_, change)| change.event.is_some()) {
            if let Err(fault) = evolution.follow(&change).await? {
                return Ok(vec![Reject { input, fault }]);
            }
        }
        let rows = || batch.changes().enumerate().filter(|(_, change)| change.event.is_none());
        loop {
            let (changes, mut plans, mut last) = (evolution.targets.changes, Plans::new(), None);
            for (_, change) in rows() {
                if last.replace(change.schema.id()) != Some(change.schema.id())
                    && let Entry::Vacant(slot) = plans.entry(change.schema.id())
                {
                    slot.insert(evolution.plan(&change, since).await?);
                }
            }
            let (mut rejects, mut misfits) = (Vec::new(), HashMap::new());
            writes.clear();
            for (input, change) in rows() {
                let plan = plans[&change.schema.id()].as_ref().map_err(|fault| Misfit::from(fault.clone()));
                if let Err(Misfit { fault, link }) = plan.and_then(|plan| writes.add(input, &change, plan, options)) {
                    misfits.extend(link.map(|link| ((change.schema.id(), link.source), input)));
                    rejects.push(Reject { input, fault });
                }
            }
            for ((_, source), input) in misfits {
                evolution.widen_for(&batch.change(input), source).await?;
            }
            if evolution.targets.changes == changes {
                return Ok(rejects);
            }
        }
    }
}
