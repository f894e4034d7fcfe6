//! Collapsing: merges and reorders a batch's writes so that they fit in few statements.
//!
//! # The guarantee
//!
//! If the server would accept a batch's writes one by one, then the collapsed writes either leave the tables in the same
//! state, or the server refuses one of them. After a refusal the caller rolls back, and runs the original writes in their
//! order. So collapsing can cost time, but it never changes the rows.
//!
//! # Why not keep the order
//!
//! One statement can hold only writes of one kind, to one table, with the same columns. A change stream mixes all of
//! these, so in its own order nearly every write would need a statement and a round trip of its own.
//!
//! # Why not keep only the last write of each key
//!
//! A write may have only some columns. An absent column keeps its value in a row that exists, and takes its default in a
//! new row. So the last write does not decide the row alone. Two things do: whether the key was deleted at any point, and
//! the last value of each column that was set after the last delete. Each key therefore becomes at most one delete and
//! one upsert. A table's deletes run first, and then its upserts, sorted so that those with the same columns are adjacent.
//!
//! # A timeline
//!
//! The table `t (k PRIMARY KEY, a DEFAULT 0, b DEFAULT 0)` begins with the rows (1, 7, 7), (2, 7, 7) and (3, 7, 7).
//!
//! ```text
//!     write               key 1 so far        key 2 so far             key 3 so far
//!  1  upsert k=1 a=1      upsert a=1
//!  2  upsert k=2 b=2                          upsert b=2
//!  3  delete k=2                              delete
//!  4  upsert k=1 b=4      upsert a=1 b=4
//!  5  upsert k=2 a=5                          delete, upsert a=5
//!  6  delete k=3                                                       delete
//!
//!  DELETE FROM t WHERE k IN (2, 3)
//!  INSERT INTO t (k, a) VALUES (2, 5) ON DUPLICATE KEY UPDATE ...
//!  INSERT INTO t (k, a, b) VALUES (1, 1, 4) ON DUPLICATE KEY UPDATE ...
//! ```
//!
//! The table ends with (1, 1, 4) and (2, 5, 0), as it would after the six writes. Keeping only the last writes would lose
//! `a=1` of key 1. Without the delete of key 2, its column `b` would keep the 7.
//!
//! A soft delete is merged like an upsert of the one column that marks it. Alone, it does not create a missing row.
//!
//! # When writes to different keys are not independent
//!
//! - **Two literals may be one key.** In a case-insensitive collation, `upsert 'a'` and then `delete 'A'` leave no row,
//!   but running the delete first would leave one. So keys are hashed without letter case and spaces. If two different
//!   literals have one hash, or a key has no hash, all of that table's writes stay in their order.
//! - **A delete may match its key's bytes**, which an upsert before it has set. That upsert is then kept, and runs before
//!   the deletes.
//! - **A foreign key** can cascade or refuse, depending on the order. All writes to tables with a foreign key stay in
//!   their order, also across those tables.
//! - **A second unique key** can make the collapsed order fail: two rows that swap a unique value need the temporary
//!   value that collapsing removes. But a conflict is always refused, and never overwrites the other row, because every
//!   upsert has a [guard](crate::OVERFLOW_GUARD). So the caller falls back on the original order.
//! - **Inserts, moves to another key, and writes to a table with no key** are never merged, because each must be checked or counted.
//!
//! A trigger on the target sees the collapsed writes, and not every step.

use std::cmp::Ordering;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::key_hash::hash_of_key;
use crate::target::{KeyMatch, Partitioning};
use crate::write::{Write, WriteKind};

/// Returns writes with the same effect as `writes`, in an order that needs few statements. If the server refuses one of
/// them, the caller must roll back and run the original writes in their order.
pub fn collapse(mut writes: Vec<Write<'_>>) -> Vec<Write<'_>> {
    let mut collapsed: Vec<_> = writes.extract_if(.., |write| write.target.has_foreign_key).collect();
    // All tasks write tables in the order of their names, so that they do not deadlock across tables.
    writes.sort_by(|a, b| {
        if is_same_table(a, b) {
            Ordering::Equal
        } else {
            a.target.quoted_name.cmp(&b.target.quoted_name)
        }
    });
    for table_writes in writes.chunk_by(is_same_table) {
        collapsed.append(&mut collapse_table(table_writes));
    }
    collapsed
}

fn is_same_table(a: &Write<'_>, b: &Write<'_>) -> bool {
    std::ptr::eq(a.target, b.target)
}

fn collapse_table<'a>(writes: &[Write<'a>]) -> Vec<Write<'a>> {
    let can_be_merged = |write: &Write<'_>| {
        matches!(
            write.kind,
            WriteKind::Upsert | WriteKind::Delete | WriteKind::SoftDelete
        )
    };
    if writes.iter().all(can_be_merged)
        && let Some(effects) = net_effects(writes)
    {
        return order_for_statements(effects, writes[0].target.partitioning);
    }
    let target = writes[0].target;
    let mut writes = writes.to_vec();
    // Inserts into a table with no key can run in any order.
    if let Some(partitioning) = target.partitioning
        && !target.has_key()
        && writes.iter().all(|write| write.kind == WriteKind::Insert)
    {
        writes.sort_by_cached_key(|write| partition_order(write, partitioning));
    }
    writes
}

/// The combined effect of all of a batch's writes to one key: at most one delete, with at most one write on each side.
struct NetEffect<'a> {
    hash: u64,
    key: &'a [u8],
    /// The upsert that gives the row the bytes of the key, if the delete must match those.
    before_delete: Option<Write<'a>>,
    /// The key's last delete, if it has one.
    delete: Option<Write<'a>>,
    /// The merge of the key's upserts and soft deletes that came after its last delete.
    merged: Option<Write<'a>>,
}

/// Returns the effect on each key, in the order of first appearance, or `None` if it is not known which keys are equal.
fn net_effects<'a>(writes: &[Write<'a>]) -> Option<Vec<NetEffect<'a>>> {
    let mut effects: Vec<NetEffect<'a>> = Vec::with_capacity(writes.len());
    let mut index_by_hash: HashTable<usize> = HashTable::with_capacity(writes.len());
    for write in writes {
        let hash = hash_of_key(write)?;
        let key = write.literal_list(write.key);
        let index = match index_by_hash.entry(hash, |&index| effects[index].hash == hash, |&index| effects[index].hash)
        {
            Entry::Occupied(entry) if effects[*entry.get()].key == key => *entry.get(),
            // Two different literals have one hash, and only the server knows whether they are one key.
            Entry::Occupied(_) => return None,
            Entry::Vacant(entry) => {
                entry.insert(effects.len());
                effects.push(NetEffect {
                    hash,
                    key,
                    before_delete: None,
                    delete: None,
                    merged: None,
                });
                effects.len() - 1
            }
        };
        let effect = &mut effects[index];
        match (write.kind, effect.merged.take()) {
            (WriteKind::Delete, earlier) => {
                let mut delete = write.clone();
                if effect
                    .delete
                    .as_ref()
                    .is_some_and(|first| first.key_match == KeyMatch::Any)
                {
                    delete.key_match = KeyMatch::Any;
                }
                if delete.key_match != KeyMatch::Any && earlier.is_some() {
                    effect.before_delete = earlier;
                }
                effect.delete = Some(delete);
            }
            (_, Some(earlier)) => effect.merged = Some(merge(&earlier, write)),
            (_, None) => effect.merged = Some(write.clone()),
        }
    }
    Some(effects)
}

/// Returns the upserts that deletes depend on, then all deletes, and then the other writes. Among the other writes, those
/// that store the same columns are next to each other, so that they can share a statement.
fn order_for_statements(effects: Vec<NetEffect<'_>>, partitioning: Option<Partitioning>) -> Vec<Write<'_>> {
    let mut ordered = Vec::new();
    let mut deletes = Vec::new();
    let mut others = Vec::with_capacity(effects.len());
    for effect in effects {
        ordered.extend(effect.before_delete);
        deletes.extend(effect.delete);
        others.extend(effect.merged);
    }
    if let Some(partitioning) = partitioning {
        deletes.sort_by_cached_key(|write| partition_order(write, partitioning));
        others.sort_by_cached_key(|write| partition_order(write, partitioning));
    }
    others.sort_by(|a, b| a.columns().cmp(b.columns()));
    ordered.append(&mut deletes);
    ordered.append(&mut others);
    ordered
}

/// Returns one write with the values of `later`, and the values of `earlier` for the columns that `later` lacks.
fn merge<'a>(earlier: &Write<'a>, later: &Write<'a>) -> Write<'a> {
    let mut merged = later.clone();
    if earlier.columns().ne(later.columns()) {
        let values = merged.values.to_mut();
        values.extend(
            earlier
                .values
                .iter()
                .filter(|cell| !later.has_column(cell.column))
                .cloned(),
        );
        values.sort_by_key(|cell| cell.column);
    }
    // An upsert followed by a soft delete stays an upsert, because it may have to create the row that the soft delete
    // marks.
    if earlier.kind == WriteKind::Upsert {
        merged.kind = WriteKind::Upsert;
        merged.key_match = earlier.key_match;
    } else if later.kind == WriteKind::SoftDelete && earlier.key_match == KeyMatch::Any {
        merged.key_match = KeyMatch::Any;
    }
    merged
}

/// Returns a sort key that puts the rows of one table partition next to each other. Under HASH partitioning, the key is
/// the partitioning column's value modulo the number of partitions. Otherwise it is the length and the text of that
/// column's literal, which sorts positive numbers and dates by value.
fn partition_order<'a>(write: &Write<'a>, partitioning: Partitioning) -> (u64, &'a [u8]) {
    let cell = write
        .key
        .iter()
        .chain(&*write.values)
        .find(|cell| cell.column == partitioning.column);
    let literal = cell.map_or(&[][..], |cell| write.literal(cell));
    if let Some(modulus) = partitioning.modulus
        && let Ok(text) = std::str::from_utf8(literal)
        && let Ok(magnitude) = text.trim_start_matches('-').parse::<u64>()
    {
        return (magnitude % modulus, &[]);
    }
    (literal.len() as u64, literal)
}

#[cfg(test)]
mod tests;
