//! How the cells of a stored row become the columns that are sent.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use tidewire_oceanbase_redo::Row;
use tidewire_oceanbase_redo::value::CellType;
use tidewire_oceanbase_sql::TableName;

use crate::error::CaptureError;
use crate::log::history::catalog::TableVersion;
use crate::schema::CapturedTable;

/// The mapping from cells to columns, for the rows that were written at one version of a table.
pub struct Layout {
    pub captured: Arc<CapturedTable>,
    /// The table at the log's position, which is the version that `captured` is of.
    pub table: Arc<TableVersion>,
    /// The cell of each column of the schema. It is `None` for a virtual column, and for a column that was added
    /// between the row's write and its commit.
    pub fields: Vec<Option<Field>>,
    pub cell_count: usize,
    /// The cells that hold large values, and whether each is sent.
    pub lob_cells: Vec<(usize, bool)>,
    /// The cells by which an insert is matched with a delete: those of the table's key, or else the hidden key.
    pub upsert_key: Vec<usize>,
    /// The cells of all unique keys. It is `None` if some key is on a column that has no cell.
    pub unique_cells: Option<Vec<usize>>,
    /// The schema indexes of the table's key and of the message key.
    pub identity: Vec<usize>,
    /// The schema indexes of the stored columns that virtual columns may be computed from.
    pub virtual_inputs: Vec<usize>,
    /// A virtual column that is sent may be computed from a column that is not.
    pub has_unsent_virtual_inputs: bool,
    /// For inserts, updates and deletes, how many rows the self-check has tried to compare with the table.
    pub self_checks: [AtomicU8; 3],
}

#[derive(Clone, Copy)]
pub struct Field {
    pub cell: usize,
    pub cell_type: CellType,
    pub scale: u8,
}

impl Layout {
    /// Makes the layout. `table` is the table at the log's position, and `written` is its version when the rows were
    /// written.
    pub fn new(captured: Arc<CapturedTable>, table: Arc<TableVersion>, written: &TableVersion) -> Self {
        let field = |&column: &usize| {
            let cell = written
                .cells
                .iter()
                .position(|cell| cell.column_id == table.column_ids[column])?;
            Some(Field {
                cell,
                cell_type: written.cells[cell].cell_type?,
                scale: written.cells[cell].scale,
            })
        };
        let fields: Vec<_> = captured.kept.iter().map(field).collect();
        let is_lob = |&cell: &usize| written.cells[cell].cell_type.is_some_and(CellType::is_lob);
        let is_sent = |cell| fields.iter().flatten().any(|field| field.cell == cell);
        let lob_cells = (0..written.cells.len())
            .filter(is_lob)
            .map(|cell| (cell, is_sent(cell)))
            .collect();
        let key_cells: Option<Vec<_>> = captured
            .key
            .iter()
            .map(|&schema_index| Some(fields[schema_index]?.cell))
            .collect();
        let cell_of = |name: &String| {
            let id = written.column_ids[written.table.position(name)?];
            written.cells.iter().position(|cell| cell.column_id == id)
        };
        let unique_cells = written
            .table
            .indexes
            .iter()
            .flat_map(|index| &index.columns)
            .map(cell_of)
            .collect();

        let expression = |&column: &usize| table.virtual_expressions.get(&table.column_ids[column]).cloned();
        let expressions: String = captured.kept.iter().filter_map(expression).collect();
        // Column names are searched for in quotes, as an expression has them. A quote in a name is doubled.
        let quoted = |schema_index: usize| {
            format!(
                "`{}`",
                captured.column(schema_index).name.to_lowercase().replace('`', "``")
            )
        };
        let is_input = |&schema_index: &usize| {
            !captured.column(schema_index).is_virtual && expressions.contains(&quoted(schema_index))
        };
        let mut unsent = expressions.clone();
        for schema_index in 0..fields.len() {
            unsent = unsent.replace(&quoted(schema_index), "");
        }
        Self {
            cell_count: written.cells.len(),
            lob_cells,
            upsert_key: key_cells
                .filter(|cells| !cells.is_empty())
                .unwrap_or_else(|| (0..written.key_cells).collect()),
            unique_cells,
            has_unsent_virtual_inputs: unsent.contains('`'),
            identity: captured.identity(),
            virtual_inputs: (0..fields.len()).filter(is_input).collect(),
            self_checks: Default::default(),
            fields,
            captured,
            table,
        }
    }

    pub fn name(&self) -> &TableName {
        &self.captured.table.name
    }

    pub fn is_keyless(&self) -> bool {
        self.captured.key.is_empty()
    }

    #[cold]
    pub fn unreadable(&self, why: impl std::fmt::Display) -> CaptureError {
        CaptureError::Table(
            self.name().clone(),
            format!("rows of {} cannot be read: {why}", self.name()),
        )
    }
}

/// The tablets whose rows are wanted from one transaction, and how to decode those rows.
#[derive(Default)]
pub struct Targets {
    /// The layout for each tablet and schema version, sorted by those.
    layouts: Vec<((u64, i64), Arc<Layout>)>,
    lob_tablets: HashSet<u64>,
}

impl Targets {
    pub fn add(&mut self, tablet: u64, schema_version: i64, layout: Arc<Layout>) {
        let key = (tablet, schema_version);
        self.layouts
            .insert(self.layouts.partition_point(|(own, _)| *own < key), (key, layout));
    }

    pub fn add_lob_tablet(&mut self, tablet: u64) {
        self.lob_tablets.insert(tablet);
    }

    pub fn is_empty(&self) -> bool {
        self.layouts.is_empty()
    }

    pub fn has_tablet(&self, tablet: u64) -> bool {
        self.layouts.iter().any(|((own, _), _)| *own == tablet)
    }

    pub fn lob_tablets(&self) -> &HashSet<u64> {
        &self.lob_tablets
    }

    #[inline]
    pub fn layout_of(&self, row: &Row) -> Option<&Arc<Layout>> {
        let index = self
            .layouts
            .binary_search_by_key(&(row.tablet, row.schema_version), |(key, _)| *key)
            .ok()?;
        Some(&self.layouts[index].1)
    }
}
