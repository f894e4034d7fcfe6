//! How far a snapshot has got, by the server's estimate of the rows in its tables.

use std::collections::{BTreeMap, BTreeSet};

use tidewire_oceanbase_sql::{TableName, sql};
use tidewire_sdk::Result;

use crate::db::Database;
use crate::schema::TableRegistry;

/// The server's estimate of the rows in each table. It is 0 for a table that has no statistics.
pub async fn estimate_rows(names: &[TableName], db: &mut Database) -> Result<BTreeMap<TableName, u64>> {
    let mut estimates: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), 0)).collect();
    for database in BTreeSet::from_iter(names.iter().map(|name| &name.database)) {
        let tables: Vec<_> = names
            .iter()
            .filter(|name| name.database == *database)
            .map(|name| sql::string(&name.table))
            .collect();
        let query = format!(
            "SELECT table_name, IFNULL(table_rows, 0) FROM information_schema.tables WHERE table_schema = {} AND \
             table_name IN ({})",
            sql::string(database),
            tables.join(",")
        );
        for [table, rows] in db.session().await?.records(&query).await? {
            if let Some(estimate) = estimates.get_mut(&TableName::new(database, table)) {
                *estimate = rows.parse().unwrap_or(0);
            }
        }
    }
    Ok(estimates)
}

/// The estimated rows of each table in the snapshot that is running.
#[derive(Default)]
pub struct Estimates(BTreeMap<TableName, u64>);

impl Estimates {
    pub async fn update(&mut self, registry: &TableRegistry, db: &mut Database) {
        let unread = registry
            .active()
            .filter(|(name, entry)| entry.progress.has_rows_to_read() && !self.0.contains_key(name));
        let new: Vec<_> = unread.map(|(name, _)| name.clone()).collect();
        self.0.extend(new.iter().map(|name| (name.clone(), 0)));
        // The estimates are only for the status, so an error is ignored. If the problem lasts, the snapshot's own
        // queries will report it.
        self.0.extend(estimate_rows(&new, db).await.unwrap_or_default());
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Returns the number of rows read and the estimated total, or `None` once the rows read have reached the estimate.
    pub fn done_and_total(&self, registry: &TableRegistry) -> Option<(u64, u64)> {
        let mut done = 0;
        let mut total = 0;
        for (name, &estimate) in &self.0 {
            let Some(entry) = registry.entries().get(name) else {
                continue;
            };
            let progress = &entry.progress;
            done += progress.rows;
            total += if progress.has_rows_to_read() && progress.filter.is_none() {
                estimate.max(progress.rows)
            } else {
                progress.rows
            };
        }
        if done < total { Some((done, total)) } else { None }
    }
}
