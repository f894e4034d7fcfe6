//! A batch's puts and deletes, and the fewest that leave the same cells.
//!
//! A delete removes every version, so all that was put before it can be left out. What remains can then go as all deletes
//! and then all puts, and each row ends as it would have in order. Of puts to one cell and version only the last is kept,
//! since the server gives two in one millisecond the same version, in no certain order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tidewire_obkv_client::Cell;
use tidewire_sdk::Fault;

/// A table's name, or a family's, or a qualifier that is a column's name.
pub type Name = Arc<str>;
/// Of the edits' bytes.
pub type Span = Range<usize>;
/// What a delete is to remove of a row in some table: its families, or its qualifiers.
pub type Known = BTreeSet<Name>;

pub struct Edit {
    /// The index of its change.
    pub input: usize,
    pub row: Span,
    pub family: Name,
    pub qualifier: Option<Span>,
    pub version: Option<i64>,
    pub value: Option<Span>,
}

/// To one table, in their order.
#[derive(Default)]
pub struct Edits {
    bytes: Vec<u8>,
    pub all: Vec<Edit>,
}

impl Edits {
    #[inline]
    pub fn span(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>) -> Result<Span, Fault> {
        let start = self.bytes.len();
        write(&mut self.bytes).map(|()| start..self.bytes.len())
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> Span {
        self.bytes.extend_from_slice(text.as_bytes());
        self.bytes.len() - text.len()..self.bytes.len()
    }

    pub fn row_key(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>) -> Result<Span, Fault> {
        let row = self.span(write)?;
        if row.is_empty() {
            Err(Fault::new("its row key is empty, which HBase does not allow", "Correct the message"))
        } else {
            Ok(row)
        }
    }

    pub fn differ(&self, a: &Span, b: &Span) -> bool {
        self.bytes[a.clone()] != self.bytes[b.clone()]
    }

    pub fn delete(&mut self, input: usize, row: &Span, family: &Name, qualifier: Option<&str>) {
        let qualifier = qualifier.map(|name| self.text(name));
        self.all.push(Edit { input, row: row.clone(), family: family.clone(), qualifier, version: None, value: None });
    }

    /// The deletes and the puts that stand for those of `all`. A row's are side by side.
    pub fn collapse(&self, part: Range<usize>) -> [Vec<Cell<'_>>; 2] {
        let bytes = |span: &Span| &self.bytes[span.clone()];
        let (mut rows, mut places) = (Vec::<Vec<&[Edit]>>::new(), HashMap::new());
        for run in self.all[part].chunk_by(|a, b| (a.input, &a.row) == (b.input, &b.row)) {
            let place = *places.entry(bytes(&run[0].row)).or_insert(rows.len());
            rows.resize_with(rows.len().max(place + 1), Vec::new);
            rows[place].push(run);
        }
        let (mut cells, mut later) = ([Vec::new(), Vec::new()], HashSet::new());
        for runs in rows {
            later.clear();
            for edit in runs.iter().copied().flatten().rev() {
                let (family, qualifier, value) =
                    (&*edit.family, edit.qualifier.as_ref().map(bytes), edit.value.as_ref().map(bytes));
                // No version stands for a delete.
                let is_needed = runs.len() == 1
                    || [None, qualifier].iter().all(|&deleted| !later.contains(&(family, deleted, None)))
                        && later.insert((family, qualifier, value.map(|_| edit.version)));
                if is_needed {
                    cells[usize::from(value.is_some())].push(Cell {
                        row: bytes(&edit.row),
                        family,
                        qualifier,
                        version: edit.version,
                        value,
                    });
                }
            }
        }
        cells
    }
}
