//! Making targets fit what comes: rows here, and DDL in [`ddl`].
//!
//! Every statement is built from quoted names and from types that were parsed. Each is decided on a fresh description, and
//! is judged by the next, so one that comes again, or that another task has just run, does no harm.

mod alter;
mod clauses;
mod ddl;
mod origins;
mod remarks;
mod types;

use std::sync::Arc;
use std::time::Instant;

use tidewire_oceanbase_sql::{Session, TableName};
use tidewire_sdk::{Assignment, ChangeView, Column, Error, Fault, Result, Timestamp, Type};

pub use self::origins::Origins;
use crate::lanes::Failure;
use crate::offsets::Ledger;
use crate::options::{Mode, Options};
use crate::plan::Plan;
use crate::target::Target;
use crate::targets::{Found, Targets};

/// A message from further in the future than this has a wrong time, which is not waited for.
const CLOCK_SKEW_MICROS: i64 = 60_000_000;

pub struct Evolution<'a> {
    pub session: &'a mut Session,
    pub options: &'a Options,
    pub targets: &'a mut Targets,
    pub ledger: Option<&'a Ledger>,
    pub origins: Option<&'a mut Origins>,
    pub assignment: &'a Assignment,
    /// When the batch was given.
    pub began: Instant,
}

/// The inner fault rejects a message, and the outer one concerns the task.
type Outcome<T = ()> = Result<Result<T, Fault>, Failure>;

/// Like `?`, for the inner fault.
macro_rules! or_reject {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(fault) => return Ok(Err(fault)),
        }
    };
}
use or_reject;

impl Evolution<'_> {
    /// The plan for the change's schema, by a description from `since` or later.
    pub async fn plan(&mut self, change: &ChangeView<'_>, since: Option<Instant>) -> Outcome<Arc<Plan>> {
        let (schema, options) = (change.schema, self.options);
        let name = or_reject!(options.target_of(schema));
        let target = or_reject!(self.find(&name, change, since).await?);
        let (mut plan, is_new) = or_reject!(self.targets.plan(schema, &target));
        if !plan.unknown.is_empty() && (is_new || options.evolves || !options.ignores_unknown_columns) {
            let mut target = or_reject!(self.find(&name, change, Some(self.began)).await?);
            let unknown = or_reject!(self.targets.plan(schema, &target)).0.unknown.clone();
            let is_added = |column: &&Column| column.ty != Type::Unknown || !options.ignores_unknown_columns;
            let added: Vec<_> = unknown.iter().map(|&index| &schema.columns()[index]).filter(is_added).collect();
            if options.evolves && !added.is_empty() {
                self.ensure_ddl_is_in(change, change.consumed.is_some_and(|message| message.partition > 0))?;
                for column in added {
                    target = or_reject!(self.add_column(&name, &target, column, None).await?);
                }
            }
            plan = or_reject!(self.targets.plan(schema, &target)).0;
        }
        if !options.ignores_unknown_columns {
            or_reject!(plan.ensure_known(schema));
        }
        if let Some(origins) = &mut self.origins {
            origins.record(self.session, &plan.target, schema).await?;
        }
        Ok(Ok(plan))
    }

    /// After a value of the schema's column was refused.
    pub async fn widen_for(&mut self, change: &ChangeView<'_>, column: usize) -> Result<(), Failure> {
        if let Some(name) = self.options.target_of(change.schema).ok().filter(|_| self.options.evolves)
            && let Found::Table(target) = self.targets.get(self.session, &name, Some(self.began), self.options).await?
            && let Err(fault) = self.widen(&name, &target, &change.schema.columns()[column]).await?
        {
            tracing::warn!("{}", fault.cause);
        }
        Ok(())
    }

    async fn find(
        &mut self,
        name: &TableName,
        change: &ChangeView<'_>,
        since: Option<Instant>,
    ) -> Outcome<Arc<Target>> {
        let (schema, options) = (change.schema, self.options);
        let mut found = self.targets.get(self.session, name, since, options).await?;
        if !matches!(found, Found::Table(_)) {
            found = self.targets.get(self.session, name, Some(self.began), options).await?;
        }
        match (found, &options.mode) {
            (Found::Table(target), _) => Ok(Ok(target)),
            (Found::Missing(_), _) if options.creates && change.after.is_some() => {
                self.ensure_ddl_is_in(change, false)?;
                self.create(name, schema.columns(), schema.key()).await
            }
            (Found::Unfit(_), Mode::SoftDelete(mark)) if options.evolves => self.add_mark(name, mark).await,
            (Found::Missing(fault) | Found::Unfit(fault), _) => Ok(Err(fault)),
        }
    }

    /// DDL says more than a row's schema does, such as what older rows get in a new column. If it has a topic of its own,
    /// or `may_be_in_first_partition`, the row may have overtaken it. A task that starts over reads those first.
    fn ensure_ddl_is_in(&self, change: &ChangeView<'_>, may_be_in_first_partition: bool) -> Result<(), Failure> {
        let sent = change
            .consumed
            .and_then(|message| message.timestamp)
            .filter(|sent| sent.0 < Timestamp::now().0 + CLOCK_SKEW_MICROS);
        let is_newer = sent.is_some_and(|sent| self.assignment.schemas_known_at.is_none_or(|known| sent.0 >= known.0));
        if is_newer && (may_be_in_first_partition || !self.assignment.schema_topics.is_empty()) {
            let cause = format!("{} has a new shape, whose DDL may not have been read yet", change.schema.label());
            return Err(Failure::Waiting(Error::retry(cause, "This passes by itself")));
        }
        Ok(())
    }
}
