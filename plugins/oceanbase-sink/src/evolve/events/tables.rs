//! Follows DDL that creates, empties, drops or renames tables.

use tidewire_oceanbase_sql::Dialect;
use tidewire_sdk::{DdlDetails, Fault, RowsChange, TableEvent};
use tidewire_sql_writer::{Target, TargetLookup, WriteMode};

use super::table::{EventTable, OtherRows};
use crate::evolve::context::{Evolution, EvolveError, EvolveResult};

const KEEP_ROWS: &str = "To keep the rows at every such statement, set skipped.operations=t";

impl Evolution<'_> {
    pub(super) async fn follow_tables(&mut self, event: &TableEvent, details: &DdlDetails) -> EvolveResult {
        let mut tables = Vec::new();
        for schema in &event.tables {
            // If a table has no target, its rows are rejected with that cause.
            let Ok(target_name) = self.options.write.target_of(schema) else {
                continue;
            };
            match details.change_of(schema) {
                Some(change) => tables.push(EventTable {
                    schema,
                    change,
                    target_name,
                }),
                None if event.kind.forbids_replay() => {
                    let cause = format!("the source does not say what it has done to {schema}");
                    return Err(Fault::new(cause, format!("Do the same to {target_name}")).into());
                }
                None => {}
            }
        }
        // The tables that are gone come last, because their targets may first be renamed.
        for table in tables.iter().filter(|table| !table.is_gone()) {
            let former = tables.iter().find(|other| table.was(other));
            self.follow_table(table, former).await?;
        }
        for table in tables.iter().filter(|table| table.is_gone()) {
            let is_target_in_use = |other: &EventTable<'_>| !other.is_gone() && other.target_name == table.target_name;
            if table.change.rows != RowsChange::Kept || !tables.iter().any(is_target_in_use) {
                self.follow_departure(table).await?;
            }
        }
        Ok(())
    }

    /// Follows the statement for a table that exists afterwards. `former` is the name that it has been renamed from, if
    /// the sink reads that name's topic.
    async fn follow_table(&mut self, table: &EventTable<'_>, former: Option<&EventTable<'_>>) -> EvolveResult {
        let change = table.change;
        let mut has_its_rows = change.rows != RowsChange::Unlogged || change.is_read_again;
        if let Some(former) = former
            && !change.replaces_table
        {
            // If another table has taken the old name, this one is the original that a migration has set aside. The
            // old name keeps its target.
            has_its_rows |= !former.is_gone() || self.follow_rename(former, table).await?;
        }

        let target = match self.refresh(&table.target_name).await? {
            TargetLookup::Usable(target) => target,
            TargetLookup::Missing(_) => return self.create_if_allowed(table).await,
            TargetLookup::Unusable(_) if !change.outdates_rows() && change.columns.is_empty() => return Ok(()),
            TargetLookup::Unusable(fault) => return Err(fault.into()),
        };
        if !has_its_rows {
            let cause = format!(
                "rows of {} have come or gone with no changes in the log, and the source does not read it again",
                table.schema
            );
            let remedy = format!(
                "Ask the source for a snapshot of the table and skip this event, or do the same to {} and skip it",
                table.target_name
            );
            return Err(Fault::new(cause, remedy).into());
        }
        if change.rows == RowsChange::Removed {
            self.empty_target(table, &target).await?;
        }
        let keeps_every_row = self.options.keeps_stray_rows && self.options.write.mode != WriteMode::Insert;
        if change.is_read_again && keeps_every_row && !target.has_key() && !self.is_empty(&target).await? {
            let cause = format!(
                "the source reads {} again, and {} has no key, so with stray-rows=keep its rows would be stored twice",
                table.schema, table.target_name
            );
            let remedy = "Give the target a key, or move all rows out of it until the task has passed this event";
            return Err(Fault::new(cause, remedy).into());
        }
        self.follow_columns(table, target).await
    }

    async fn create_if_allowed(&mut self, table: &EventTable<'_>) -> EvolveResult {
        if !self.options.auto_create {
            return Ok(());
        }
        let schema = table.schema;
        match self
            .create_table(&table.target_name, schema.columns(), schema.key())
            .await
        {
            // The table's first row reports why the table cannot be created. It may never have one.
            Ok(_) | Err(EvolveError::Reject(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn empty_target(&mut self, table: &EventTable<'_>, target: &Target) -> EvolveResult {
        if !self.is_empty(target).await? {
            let statement = format!("TRUNCATE TABLE {}", target.quoted_name);
            if let Some(reason) = self.why_not_destroy(table, target).await? {
                return Err(self.rows_would_stay(table, target, &statement, &reason).await?.into());
            }
            self.run_logged(&statement).await?;
        }
        // Another source table may send a row at any moment, so its record must stay.
        if !matches!(self.other_rows(table, target).await?, OtherRows::Of(_)) {
            self.forget_origins(&target.table.name).await?;
        }
        Ok(())
    }

    /// Follows the statement for a name that no table has any more.
    async fn follow_departure(&mut self, table: &EventTable<'_>) -> EvolveResult {
        let target = match self.refresh(&table.target_name).await? {
            TargetLookup::Usable(target) => target,
            TargetLookup::Missing(_) => return Ok(self.forget_origins(&table.target_name).await?),
            TargetLookup::Unusable(_) if table.change.rows == RowsChange::Kept => return Ok(()),
            TargetLookup::Unusable(fault) => return Err(fault.into()),
        };
        let Some(reason) = self.why_not_destroy(table, &target).await? else {
            // A target that the config names is kept, because other tables may be written to it.
            if !self.options.write.keeps_tables_apart() {
                return self.empty_target(table, &target).await;
            }
            return Ok(self.drop_target(&target).await?);
        };
        if self.is_empty(&target).await? {
            return self.empty_target(table, &target).await;
        }
        if table.change.rows == RowsChange::Kept {
            tracing::warn!(
                "{} has been renamed, and {} stays as it is",
                table.schema,
                target.table.name
            );
            return Ok(());
        }
        let statement = format!("DROP TABLE {}", target.quoted_name);
        Err(self.rows_would_stay(table, &target, &statement, &reason).await?.into())
    }

    /// Returns the fault for a target that would keep rows which the source no longer has. `statement` removes them all.
    async fn rows_would_stay(
        &mut self,
        table: &EventTable<'_>,
        target: &Target,
        statement: &str,
        reason: &str,
    ) -> EvolveResult<Fault> {
        let name = &target.table.name;
        let remedy = match self.other_rows(table, target).await? {
            OtherRows::None => format!("Run {statement}, and restart the task. {KEEP_ROWS}"),
            OtherRows::Of(_) => format!("Delete that table's rows from {name}, and skip this event. {KEEP_ROWS}"),
            OtherRows::Earlier | OtherRows::Possible => format!(
                "If {name} has no other rows, run {statement} and restart the task. Otherwise delete that table's rows, \
                 and skip this event. {KEEP_ROWS}"
            ),
        };
        let cause = format!(
            "it removes all rows of {}, and {name} would keep them, because {reason}",
            table.schema
        );
        Ok(Fault::new(cause, remedy))
    }

    /// Follows the rename of the table `old`, whose name no other table has taken. Returns whether the new name's target
    /// now has the rows that were sent under the old name.
    async fn follow_rename(&mut self, old: &EventTable<'_>, new: &EventTable<'_>) -> EvolveResult<bool> {
        let old_target = match self.refresh(&old.target_name).await? {
            TargetLookup::Usable(target) if old.target_name != new.target_name => target,
            TargetLookup::Unusable(fault) => return Err(fault.into()),
            // The target needs no other name, or it has been renamed already.
            TargetLookup::Usable(_) | TargetLookup::Missing(_) => {
                self.move_origins(old, new).await?;
                return Ok(true);
            }
        };
        let new_lookup = self.refresh(&new.target_name).await?;
        let is_missing = matches!(new_lookup, TargetLookup::Missing(_));
        let new_name = match old_target.dialect {
            Dialect::MySql => self.quote_table(&new.target_name),
            Dialect::Oracle => self.quote_name(&new.target_name.table),
        };
        let statement = format!("ALTER TABLE {} RENAME TO {new_name}", old_target.quoted_name);
        let reason = match self.why_not_destroy(old, &old_target).await? {
            None if is_missing => {
                self.create_database_for(&new.target_name).await?;
                self.run_logged(&statement).await?;
                self.move_origins(old, new).await?;
                return Ok(true);
            }
            None => format!("{} exists", new.target_name),
            Some(reason) => reason,
        };
        if !is_missing || self.options.auto_create {
            if new.change.is_read_again {
                return Ok(false);
            }
            if self.is_empty(&old_target).await? {
                return Ok(true);
            }
        }
        let cause = format!(
            "it renames {} to {}, and {} was not renamed, because {reason}",
            old.schema, new.schema, old.target_name
        );
        Err(Fault::new(cause, format!("Run {statement}, and restart the task")).into())
    }

    /// Records that the rows which came from the table `old` are now those of `new`, in the target of `new`.
    async fn move_origins(&mut self, old: &EventTable<'_>, new: &EventTable<'_>) -> EvolveResult {
        let TargetLookup::Usable(target) = self.refresh(&new.target_name).await? else {
            return Ok(());
        };
        if let Some(origins) = &mut self.origins_table {
            let from = (&old.target_name, old.schema);
            origins
                .move_rows(self.session, from, (&target.table.name, new.schema))
                .await?;
        }
        Ok(())
    }
}
