//! Which of a transaction's rows are wanted, and the layouts by which they are decoded.
//!
//! A logged row names only a tablet. All tablets of the captured tables are known at the log's position, so a row on
//! any other tablet is of no interest. A mistake in that list would lose rows with no error, so the catalogue is also
//! asked, once for each other tablet, which table it belongs to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidewire_oceanbase_redo::Transaction;
use tidewire_oceanbase_sql::Table;

use super::rows::{Layout, Targets};
use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::Gate;
use crate::log::history::TablesAtVersion;
use crate::log::history::catalog::{TableVersion, tablet_owners};
use crate::position::{CommitTime, micros_of};
use crate::schema::TableRegistry;

/// The tablets of other tables are forgotten once there are this many.
const OTHER_TABLETS_KEPT: usize = 100_000;

#[derive(Default)]
pub struct TargetFinder {
    /// For each table, the layouts of rows that were written at each schema version, once they have been needed.
    layouts: HashMap<u64, Vec<(i64, Arc<Layout>)>>,
    other_tablets: HashSet<u64>,
}

impl TargetFinder {
    /// Forgets the layouts of the tables that DDL has changed or removed.
    pub fn forget_changed_tables(&mut self, tables: &TablesAtVersion) {
        self.layouts.retain(|&id, layouts| {
            let is_current =
                |(_, layout): &(i64, Arc<Layout>)| tables.get(id).is_some_and(|own| Arc::ptr_eq(own, &layout.table));
            layouts.first().is_some_and(is_current)
        });
    }

    /// Finds which of a transaction's rows are wanted, and how to decode them. Returns `None` if a snapshot must go
    /// further first. `schema_version` is that of the log's position.
    pub async fn targets(
        &mut self,
        transaction: &Transaction,
        schema_version: i64,
        tables: &mut TablesAtVersion,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<Targets>, CaptureError> {
        let commit = CommitTime {
            micros: micros_of(transaction.version()),
            is_exact: true,
        };
        let mut targets = Targets::default();
        let mut unknown = Vec::new();
        let mut newest_version = schema_version;
        for &(tablet, row_version) in transaction.tablets() {
            let Some(table) = tables.owner(tablet) else {
                if !self.other_tablets.contains(&tablet) {
                    unknown.push(tablet);
                    newest_version = newest_version.max(row_version);
                }
                continue;
            };
            let Some(entry) = registry.entries().get(&table.table.name) else {
                continue;
            };
            if entry.definition.skips_time(commit.micros) {
                continue;
            }
            match entry.progress.gate(commit)? {
                Gate::Wait => return Ok(None),
                Gate::Skip => {}
                Gate::Open if table.lob_tablets.contains(&tablet) => targets.add_lob_tablet(tablet),
                Gate::Open => {
                    let layout = self.layout(table.id, row_version, tables, registry, db).await?;
                    targets.add(tablet, row_version, layout);
                }
            }
        }
        if !unknown.is_empty() {
            self.ensure_uncaptured(&unknown, newest_version, tables, db).await?;
        }
        Ok(Some(targets))
    }

    async fn ensure_uncaptured(
        &mut self,
        tablets: &[u64],
        at: i64,
        tables: &TablesAtVersion,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let owners = tablet_owners(tablets, at, db).await?;
        for tablet in tablets {
            let Some(&owner) = owners.get(tablet) else {
                return Err(CaptureError::Log(format!(
                    "the log has rows of tablet {tablet}, which the catalogue's history lacks (see \
                     schema_history_expire_time)"
                )));
            };
            if let Some(TableVersion {
                table: Table { name, .. },
                ..
            }) = tables.get(owner).map(Arc::as_ref)
            {
                let cause = format!("the log has rows of {name} on tablet {tablet}, which none of its partitions has");
                return Err(CaptureError::Table(name.clone(), cause));
            }
        }
        if self.other_tablets.len() > OTHER_TABLETS_KEPT {
            self.other_tablets.clear();
        }
        self.other_tablets.extend(tablets);
        Ok(())
    }

    /// The layout of a captured table's rows that were written at `row_version`.
    pub async fn layout(
        &mut self,
        id: u64,
        row_version: i64,
        tables: &mut TablesAtVersion,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Arc<Layout>, CaptureError> {
        let current = tables.get(id).expect("an owner is tracked");
        let layouts = self.layouts.entry(id).or_default();
        // The lower of the row's and the table's schema version is used. A row can carry the higher version of some
        // other, newer table. Its version is lower only if DDL came between the write and the commit.
        let written_at = row_version.min(current.version);
        if let Some((_, layout)) = layouts.iter().find(|(version, _)| *version == written_at) {
            return Ok(layout.clone());
        }
        let current = current.clone();
        let name = &current.table.name;
        let captured = registry.captured(name, db).await.map_err(|error| match error {
            CaptureError::Other(error) => CaptureError::of_table(name, error),
            error => error,
        })?;
        let mut earlier = None;
        if written_at < current.version {
            let lost = || {
                CaptureError::Table(
                    name.clone(),
                    format!("the catalogue lacks version {written_at} of {name}"),
                )
            };
            earlier = Some(tables.catalog.table(id, written_at, db).await?.ok_or_else(lost)?.1);
        }
        let layout = Arc::new(Layout::new(
            captured,
            current.clone(),
            earlier.as_ref().unwrap_or(&current),
        ));
        layouts.push((written_at, layout.clone()));
        Ok(layout)
    }
}
