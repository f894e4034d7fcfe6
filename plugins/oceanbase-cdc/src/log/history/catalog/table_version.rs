//! One version of one table: what users see of it, and how its rows are stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tidewire_oceanbase_redo::TypeNumbers;
use tidewire_oceanbase_redo::value::CellType;
use tidewire_oceanbase_sql::{Index, PRIMARY, Table, charset_of};
use tidewire_sdk::{Error, Result};

use super::columns::{CatalogColumn, columns};
use super::headers::{Header, TableFilter, UniqueIndex, headers};
use super::history::{HistoryQuery, number};
use crate::db::{Database, signature_of};

const PARTITIONS: HistoryQuery = HistoryQuery {
    table: "__all_part_history",
    key: "table_id, part_id",
    items: "table_id, part_name, tablet_id, partition_type",
};
const SUBPARTITIONS: HistoryQuery = HistoryQuery {
    table: "__all_sub_part_history",
    key: "table_id, part_id, sub_part_id",
    items: "table_id, sub_part_name, tablet_id, partition_type",
};

/// The `partition_type` of a partition that has been split. It is hidden, and is dropped once its rows have been copied.
const SPLIT_PARTITION: &str = "1";

/// Each tablet of a table, with the name of its partition or subpartition if it has one.
type Tablets = BTreeMap<u64, Option<String>>;

#[derive(Clone)]
pub struct TableVersion {
    pub id: u64,
    /// The schema version of the last DDL on the table.
    pub version: i64,
    /// The table as users see it. Of its indexes, it has only the unique ones.
    pub table: Table,
    /// The catalogue's id for each of the columns of `table`. A column keeps its id when it is renamed.
    pub column_ids: Vec<u64>,
    /// The cells of a stored row, in order: the key, and then the other columns by id. A virtual column has no cell,
    /// and a column that has been dropped can still have a cell.
    pub cells: Vec<StoredCell>,
    /// How many cells the key has.
    pub key_cells: usize,
    /// Rows are stored by `__pk_increment`, which is then the first cell. That is so in a table with no primary key,
    /// and in a heap table.
    pub has_hidden_key: bool,
    /// The expression of each virtual column in lower case, by the column's id.
    pub virtual_expressions: HashMap<u64, String>,
    pub tablets: Tablets,
    /// Those of `tablets` that have been split, so that other tablets now have their rows.
    pub split_tablets: BTreeSet<u64>,
    /// The tablets that hold the pieces of the table's large (LOB) values.
    pub lob_tablets: BTreeSet<u64>,
}

#[derive(Clone, Copy)]
pub struct StoredCell {
    pub column_id: u64,
    pub cell_type: Option<CellType>,
    pub scale: u8,
}

impl TableVersion {
    /// Returns the signature (the table's id and schema version) that the catalogue shows for as long as no later DDL
    /// has changed the table.
    pub fn signature(&self) -> String {
        signature_of(self.id, self.version)
    }

    pub fn column_name(&self, column_id: u64) -> Option<&str> {
        self.column_ids
            .iter()
            .position(|&id| id == column_id)
            .map(|index| &*self.table.columns[index].name)
    }

    /// Removes a column, which must not be part of the table's key.
    pub fn remove_column(&mut self, index: usize) {
        self.table.columns.remove(index);
        self.column_ids.remove(index);
        self.table.choose_key();
    }
}

/// Reads versions of tables from the catalogue's history.
pub struct Catalog {
    pub type_numbers: TypeNumbers,
    /// The name of each collation, once one has been needed.
    collations: HashMap<u16, String>,
}

impl Catalog {
    pub fn new(type_numbers: TypeNumbers) -> Self {
        Self {
            type_numbers,
            collations: HashMap::new(),
        }
    }

    /// The table with this id at the schema version `at`, if it exists then.
    pub async fn table(&mut self, id: u64, at: i64, db: &mut Database) -> Result<Option<(Header, TableVersion)>> {
        let Some(header) = headers(TableFilter::Ids(&[id]), at, db).await?.remove(&id) else {
            return Ok(None);
        };
        Ok(self
            .tables(&[&header], at, db)
            .await?
            .pop()
            .map(|version| (header, version)))
    }

    /// Reads these tables at the schema version `at`. Their headers must be of that version too.
    pub async fn tables(&mut self, tables: &[&Header], at: i64, db: &mut Database) -> Result<Vec<TableVersion>> {
        let ids: Vec<_> = tables.iter().map(|header| header.id).collect();
        let mut auxiliary: HashMap<u64, Vec<Header>> = HashMap::new();
        let mut ids_with_columns = ids.clone();
        let mut ids_with_partitions: Vec<_> = tables
            .iter()
            .filter(|own| own.tablet.is_none())
            .map(|own| own.id)
            .collect();
        for header in headers(TableFilter::OwnedBy(&ids), at, db).await?.into_values() {
            if header.unique_index.is_some() {
                ids_with_columns.push(header.id);
            } else if header.is_lob_meta_table && header.tablet.is_none() {
                ids_with_partitions.push(header.id);
            }
            auxiliary.entry(header.owner_id).or_default().push(header);
        }
        let columns = columns(&ids_with_columns, at, self.type_numbers, db).await?;
        let columns_of = |id: u64| columns.get(&id).map_or(&[][..], Vec::as_slice);
        let (partitions, split_tablets) = partitions(&ids_with_partitions, at, db).await?;
        let tablets_of = |header: &Header| match header.tablet {
            Some(tablet) => Tablets::from([(tablet, None)]),
            None => partitions.get(&header.id).cloned().unwrap_or_default(),
        };

        let mut versions = Vec::new();
        for header in tables {
            let own = columns_of(header.id);
            let mut version = self.assemble(header, own, db).await?;
            version.tablets = tablets_of(header);
            version
                .split_tablets
                .extend(version.tablets.keys().filter(|own| split_tablets.contains(own)));
            for other in auxiliary.get(&header.id).into_iter().flatten() {
                if other.is_lob_meta_table {
                    version.lob_tablets.extend(tablets_of(other).into_keys());
                } else if other.unique_index.is_some() {
                    version
                        .table
                        .indexes
                        .push(unique_index(other, columns_of(other.id), own));
                }
            }
            version.table.choose_key();
            versions.push(version);
        }
        Ok(versions)
    }

    /// The table without its tablets, and without any index but the primary key by which it is stored.
    async fn assemble(
        &mut self,
        header: &Header,
        columns: &[CatalogColumn],
        db: &mut Database,
    ) -> Result<TableVersion> {
        let mut stored: Vec<_> = columns
            .iter()
            .filter(|own| own.rowkey_position > 0 || !own.is_virtual)
            .collect();
        stored.sort_by_key(|column| (column.rowkey_position == 0, column.rowkey_position, column.id));
        let key = &stored[..stored.partition_point(|column| column.rowkey_position > 0)];
        let has_hidden_key = match key {
            [only] if only.is_hidden => true,
            [_, ..] if key.iter().all(|column| !column.is_hidden) => false,
            _ => {
                return Err(Error::stop(
                    format!("the catalogue's history has no usable key for {}", header.name),
                    "If schema_history_expire_time has passed, start from a later position. If not, report this",
                ));
            }
        };

        let charset = Some(charset_of(&self.collation(header.collation, db).await?));
        let mut table = Table {
            name: header.name.clone(),
            charset,
            ..Table::default()
        };
        let mut column_ids = Vec::new();
        for column in in_users_order(columns).into_iter().filter(|column| !column.is_hidden) {
            table.columns.push(
                column
                    .describe(&self.collation(column.collation, db).await?, db)
                    .await?,
            );
            column_ids.push(column.id);
        }
        if !has_hidden_key {
            let columns = key.iter().map(|column| column.name.clone()).collect();
            table.indexes.push(Index {
                name: PRIMARY.into(),
                is_unique: true,
                columns,
            });
        }
        let cell = |own: &&CatalogColumn| StoredCell {
            column_id: own.id,
            cell_type: own.cell_type,
            scale: own.scale,
        };
        let expressions = columns
            .iter()
            .filter(|own| own.is_virtual)
            .map(|own| (own.id, own.expression.to_lowercase()));
        Ok(TableVersion {
            id: header.id,
            version: header.version,
            table,
            column_ids,
            cells: stored.iter().map(cell).collect(),
            key_cells: key.len(),
            has_hidden_key,
            virtual_expressions: expressions.collect(),
            tablets: Tablets::new(),
            split_tablets: BTreeSet::new(),
            lob_tablets: BTreeSet::new(),
        })
    }

    async fn collation(&mut self, id: u16, db: &mut Database) -> Result<String> {
        if self.collations.is_empty() {
            let query = "SELECT id, collation_name FROM information_schema.collations";
            for [id, name] in db.session().await?.records(query).await? {
                self.collations.insert(number(&id)?, name);
            }
        }
        self.collations.get(&id).cloned().ok_or_else(|| {
            Error::stop(
                format!("the server does not list the collation {id}"),
                "Report this, with its version",
            )
        })
    }
}

/// Returns the tablets of each of these tables, and those of all of them that have been split.
async fn partitions(table_ids: &[u64], at: i64, db: &mut Database) -> Result<(HashMap<u64, Tablets>, BTreeSet<u64>)> {
    let mut all: HashMap<u64, Tablets> = HashMap::new();
    let mut split = BTreeSet::new();
    for history in [PARTITIONS, SUBPARTITIONS] {
        for [table, name, tablet, partition_type] in history.with_ids("table_id", table_ids, at, db).await? {
            // A partition that has subpartitions has no tablet of its own.
            if let Ok(tablet @ 1..) = tablet.parse() {
                all.entry(number(&table)?).or_default().insert(tablet, Some(name));
                if partition_type == SPLIT_PARTITION {
                    split.insert(tablet);
                }
            }
        }
    }
    Ok((all, split))
}

/// The tablets of a table that have ever been split.
pub async fn split_tablets(table_id: u64, db: &mut Database) -> Result<BTreeSet<u64>> {
    let tenant = db.tenant_condition("h").await?;
    let query = format!(
        "SELECT tablet_id FROM oceanbase.{} h WHERE {tenant} AND table_id = {table_id} AND partition_type = {SPLIT_PARTITION}",
        PARTITIONS.table
    );
    let ids = db.catalogue().await?.rows(&query).await?.concat();
    ids.iter().map(|id| number(id)).collect()
}

/// Sorts columns as `SELECT *` shows them. Each column names the one before it, and any that this chain does not reach
/// come last.
fn in_users_order(columns: &[CatalogColumn]) -> Vec<&CatalogColumn> {
    let mut followers: BTreeMap<(u64, u64), &CatalogColumn> = columns
        .iter()
        .map(|column| ((column.previous_id, column.id), column))
        .collect();
    let mut ordered = Vec::new();
    let mut previous = 0;
    while let Some((&link, &column)) = followers.range((previous, 0)..=(previous, u64::MAX)).next() {
        followers.remove(&link);
        ordered.push(column);
        previous = column.id;
    }
    let mut rest: Vec<_> = followers.into_values().collect();
    rest.sort_by_key(|column| column.id);
    ordered.extend(rest);
    ordered
}

fn unique_index(header: &Header, index_columns: &[CatalogColumn], table_columns: &[CatalogColumn]) -> Index {
    let mut indexed: Vec<_> = index_columns
        .iter()
        .filter(|column| column.index_position > 0)
        .collect();
    indexed.sort_by_key(|column| column.index_position);
    let name_in_table = |column: &CatalogColumn| {
        // An index on the first 3 characters of column 20 is one on a hidden column named `__substr3_20`.
        let prefixed = column
            .name
            .strip_prefix("__substr")
            .and_then(|rest| rest.split_once('_')?.1.parse().ok());
        let id = if column.is_hidden {
            prefixed.unwrap_or(column.id)
        } else {
            column.id
        };
        table_columns
            .iter()
            .find(|own| own.id == id)
            .map_or(&column.name, |own| &own.name)
            .clone()
    };
    // The index `name` of table 500001 is a table named `__idx_500001_name`.
    let own_name = header
        .name
        .table
        .strip_prefix("__idx_")
        .and_then(|rest| Some(rest.split_once('_')?.1));
    let is_primary = header.unique_index == Some(UniqueIndex::HeapPrimaryKey);
    let name = if is_primary {
        PRIMARY
    } else {
        own_name.unwrap_or(&header.name.table)
    };
    Index {
        name: name.to_owned(),
        is_unique: true,
        columns: indexed.into_iter().map(name_in_table).collect(),
    }
}
