//! Reading single rows of a table as of a commit version.
//!
//! A flashback query shows the past through the table's present name and columns, which DDL may have changed since the
//! log's position. So the table and its columns are found by their ids, and a result is used only if the table is still
//! the same afterwards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tidewire_oceanbase_redo::{Scn, TypeNumbers};
use tidewire_oceanbase_sql::{Table, server_code, sql};
use tidewire_sdk::{Batch, BoundedCache, Error, Result, RowRef, Value};

use super::layout::Layout;
use crate::db::{Database, EXPIRED_OR_GONE};
use crate::handover::{HIDDEN_KEY, HIDDEN_KEY_HINT, Key, KeyPart};
use crate::log::history::catalog::{
    Catalog, TableVersion, Visibility, latest_schema_version, present_version, split_tablets, wait_for_schema_version,
};
use crate::schema::{push_row, selected_key, selection_by_names};

/// The errors for a table or a column that the login may not read under its present name.
const DENIED: [u16; 3] = [1044, 1142, 1143];
const MAX_ATTEMPTS: usize = 10;
const PRESENT_TABLES_KEPT: usize = 1000;

/// Where a row is stored.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RowAddress {
    pub tablet: u64,
    /// The row's primary key, or its hidden key.
    pub key: Key,
}

/// The rows that one read has found.
#[derive(Default)]
pub struct PastRows {
    /// The schema index of each column that was read.
    schema_indexes: Vec<usize>,
    values: Batch,
    rows: HashMap<RowAddress, RowRef>,
    /// The table could be read as of the time that was asked for.
    pub was_read: bool,
    /// The table could be read, and no DDL has touched it since. So a row that was not found did not exist.
    pub is_conclusive: bool,
}

impl PastRows {
    pub fn has(&self, address: &RowAddress) -> bool {
        self.rows.contains_key(address)
    }

    /// One value of a row. Returns `None` if the row or the column was not found.
    pub fn get(&self, address: &RowAddress, schema_index: usize) -> Option<Value<'_>> {
        let column = self.schema_indexes.iter().position(|&own| own == schema_index)?;
        Some(self.values.row(*self.rows.get(address)?).get(column))
    }
}

pub struct PastReader {
    catalog: Catalog,
    /// The tables that are known to have changed since the log's position. One that is gone has `None`.
    present: BoundedCache<u64, Option<Arc<TableVersion>>>,
}

impl PastReader {
    pub fn new(type_numbers: TypeNumbers) -> Self {
        Self {
            catalog: Catalog::new(type_numbers),
            present: BoundedCache::new(PRESENT_TABLES_KEPT),
        }
    }

    /// Reads the columns at these schema indexes, as of `scn`. Rows and columns that can no longer be read are left out
    /// of the result.
    pub async fn read(
        &mut self,
        layout: &Layout,
        schema_indexes: &[usize],
        addresses: &[RowAddress],
        scn: Scn,
        db: &mut Database,
    ) -> Result<PastRows> {
        let id = layout.table.id;
        for _ in 0..MAX_ATTEMPTS {
            let present = match self.present.get(&id) {
                Some(Some(known)) if known.version > layout.table.version => known.clone(),
                Some(None) if present_version(id, db).await?.is_none() => return Ok(PastRows::default()),
                _ => layout.table.clone(),
            };
            let rows = query(layout, &present, schema_indexes, addresses, scn, db).await?;
            if present_version(id, db).await? == Some(present.version) {
                let is_conclusive = rows.is_some() && present.version == layout.table.version;
                return Ok(PastRows {
                    was_read: rows.is_some(),
                    is_conclusive,
                    ..rows.unwrap_or_default()
                });
            }
            let now = latest_schema_version(db).await?;
            let found = self.catalog.table(id, now, db).await?;
            let visible = found.filter(|(header, _)| header.visibility == Visibility::Visible);
            let is_gone = visible.is_none();
            if let Some((header, _)) = &visible {
                wait_for_schema_version(header.version, db).await?;
            }
            self.present.insert(id, visible.map(|(_, version)| Arc::new(version)));
            if is_gone {
                return Ok(PastRows::default());
            }
        }
        Err(Error::retry(
            format!("{} keeps being altered as its rows are read", layout.name()),
            "No action is needed: the task tries again",
        ))
    }
}

/// Runs the queries of one read. Returns `None` if the time has expired, or the table is not as in `present`.
async fn query(
    layout: &Layout,
    present: &TableVersion,
    schema_indexes: &[usize],
    addresses: &[RowAddress],
    scn: Scn,
    db: &mut Database,
) -> Result<Option<PastRows>> {
    let captured = &*layout.captured;
    let has_hidden_key = layout.table.has_hidden_key;
    let present_name = |column: usize| present.column_name(layout.table.column_ids[column]);
    let mut renamed: Table = captured.table.clone();
    for (index, column) in renamed.columns.iter_mut().enumerate() {
        present_name(index).unwrap_or_default().clone_into(&mut column.name);
    }
    let key_indexes = if has_hidden_key { &[][..] } else { &captured.key };
    let is_readable = |column: usize| {
        let now = present_name(column).and_then(|name| present.table.position(name));
        now.is_some_and(|now| captured.can_decode(column, &present.table.columns[now]))
    };
    let others = schema_indexes
        .iter()
        .filter(|&&schema_index| is_readable(captured.kept[schema_index]));
    let mut found = PastRows::default();
    found.schema_indexes.extend(
        key_indexes
            .iter()
            .chain(others.filter(|schema_index| !key_indexes.contains(schema_index))),
    );
    if found.schema_indexes.is_empty() {
        return Ok(None);
    }
    let columns = || {
        found
            .schema_indexes
            .iter()
            .map(|&schema_index| captured.kept[schema_index])
    };
    let selection = selection_by_names(&renamed, captured, columns());

    // A hidden key is unique only within a partition, so then each partition has a query of its own.
    let mut by_partition: BTreeMap<Option<&str>, HashMap<&Key, &RowAddress>> = BTreeMap::new();
    let mut split = BTreeSet::new();
    if !has_hidden_key && addresses.iter().any(|own| !present.tablets.contains_key(&own.tablet)) {
        split = split_tablets(present.id, db).await?;
    }
    for address in addresses {
        let partition = match present.tablets.get(&address.tablet) {
            Some(partition) if has_hidden_key => partition.as_deref(),
            Some(_) => None,
            None if split.contains(&address.tablet) => None,
            // The tablet was truncated or exchanged, so the table has lost the row.
            None => continue,
        };
        by_partition.entry(partition).or_default().insert(&address.key, address);
    }
    for (partition, wanted) in by_partition {
        let table = present.table.name.quoted();
        let query = if has_hidden_key {
            let partition = partition
                .map(|name| format!(" PARTITION ({})", sql::name(name)))
                .unwrap_or_default();
            let numbers = wanted.keys().flat_map(|key| key.iter()).map(KeyPart::literal);
            format!(
                "SELECT {HIDDEN_KEY_HINT} {selection}, {HIDDEN_KEY} FROM {table}{partition} AS OF SNAPSHOT {scn} \
                 WHERE {HIDDEN_KEY} IN ({})",
                numbers.collect::<Result<Vec<_>, _>>()?.join(", ")
            )
        } else {
            let keys = wanted.keys().map(|key| KeyPart::equalities(&renamed, key));
            let condition = keys.collect::<Result<Vec<_>, _>>()?.join(" OR ");
            format!("SELECT {selection} FROM {table} AS OF SNAPSHOT {scn} WHERE {condition}")
        };
        let session = db.session().await?;
        let rows = match session.attempt_typed(&query).await? {
            Ok(rows) => rows,
            Err(error) => match server_code(&error) {
                Some(code) if EXPIRED_OR_GONE.contains(&code) || DENIED.contains(&code) => return Ok(None),
                _ => return Err(session.classify(&error)),
            },
        };
        for row in rows {
            let values = push_row(&row, captured, columns(), &mut found.values)?;
            let key = selected_key(&row, found.values.row(values), 0..key_indexes.len())?;
            if let Some(&address) = wanted.get(&key) {
                found.rows.insert(address.clone(), values);
            }
        }
    }
    Ok(Some(found))
}
