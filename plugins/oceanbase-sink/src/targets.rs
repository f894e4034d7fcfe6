//! The targets that have been described, and the plans that were made for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{Session, TableName};
use tidewire_sdk::{Fault, Result, Schema, SchemaCache};

use crate::options::Options;
use crate::plan::Plan;
use crate::target::Target;

/// How long a description is trusted while no row is refused, unless there are so many that asking would cost much.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Targets {
    /// By the names that the template gives. Those that stand for one table share its target.
    known: HashMap<TableName, Known>,
    plans: SchemaCache<Option<Arc<Plan>>>,
    /// Counts the times that a known target turned out to have changed.
    pub changes: u64,
}

struct Known {
    target: Found,
    described_at: Instant,
    cost: Duration,
}

#[derive(Clone, PartialEq)]
pub enum Found {
    Table(Arc<Target>),
    Missing(Fault),
    Unfit(Fault),
}

impl Targets {
    /// As it was described at `since` or later, or else not long ago.
    pub async fn get(
        &mut self,
        session: &mut Session,
        name: &TableName,
        since: Option<Instant>,
        options: &Options,
    ) -> Result<Found> {
        let is_fresh = |known: &&Known| match since {
            Some(since) => known.described_at >= since,
            None => known.described_at.elapsed() < LIFETIME.max(known.cost * 20 * self.known.len() as u32),
        };
        if let Some(known) = self.known.get(name).filter(is_fresh) {
            return Ok(known.target.clone());
        }
        let described_at = Instant::now();
        let target = match session.describe_one(name).await? {
            Ok(table) => {
                Target::describe(session, table, options).await?.map_or_else(Found::Unfit, |target| self.share(target))
            }
            Err(fault) => {
                self.known.retain(|_, known| {
                    matches!(known.target, Found::Table(_)) || known.described_at.elapsed() < LIFETIME
                });
                Found::Missing(fault)
            }
        };
        self.known.insert(name.clone(), Known { target: target.clone(), described_at, cost: described_at.elapsed() });
        Ok(target)
    }

    /// After it has been altered.
    pub async fn reread(&mut self, session: &mut Session, name: &TableName, options: &Options) -> Result<Found> {
        self.get(session, name, Some(Instant::now()), options).await
    }

    /// Writes are known to be to one table by having the very same target.
    fn share(&mut self, target: Target) -> Found {
        let mut shared = Arc::new(target);
        for known in self.known.values_mut() {
            match &mut known.target {
                Found::Table(old) if old.table.name != shared.table.name => {}
                Found::Table(old) if *old == shared => shared = old.clone(),
                Found::Table(old) => (*old, self.changes) = (shared.clone(), self.changes + 1),
                _ => {}
            }
        }
        Found::Table(shared)
    }

    /// Also returns whether the schema is new here.
    pub fn plan(&mut self, schema: &Schema, target: &Arc<Target>) -> Result<(Arc<Plan>, bool), Fault> {
        let slot = self.plans.get_or_make(schema, || Ok::<_, Fault>(None))?;
        let is_new = slot.is_none();
        match slot {
            Some(plan) if Arc::ptr_eq(&plan.target, target) => Ok((plan.clone(), false)),
            _ => Ok((slot.insert(Arc::new(Plan::new(schema, target.clone())?)).clone(), is_new)),
        }
    }
}
