//! Many writes to few statements, with the same outcome.
//!
//! All that matters of a key is whether it was deleted, and the last value of each column that was set after that. So a
//! table's writes become its deletes and then the rest, and a key that was deleted and inserted again is in both.
//!
//! That takes knowing which keys are equal, and the target may hold two spellings of a text so. Keys are hashed without
//! what a common collation ignores in plain text. If two spellings then meet, or a key is not plain, the table's writes
//! stay in their order. So they do if a foreign key could see the difference. A second unique key can see it too, but
//! only by refusing a statement, and then the caller falls back on the order as it came.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use tidewire_oceanbase_sql::TableColumn;
use tidewire_sdk::Type;

use crate::target::{Partitioning, Target};
use crate::writes::{Cell, Verb, Write};

/// In these, ASCII and Chinese characters are equal only to themselves in some letter case.
const COMMON_COLLATIONS: [&str; 7] =
    ["_bin", "_general_ci", "_unicode_ci", "_unicode_520_ci", "mb4_0900_ai_ci", "mb4_0900_as_cs", "mb4_0900_as_ci"];

pub fn hash_of_key(write: &Write<'_>) -> Option<u64> {
    hash_of(write.key.iter().map(|cell| (&write.target.table.columns[cell.column], write.literal(cell))))
}

/// Within a process, the same for all keys that the target holds equal, or `None` if that cannot be told.
#[inline]
pub fn hash_of<'a>(key: impl Iterator<Item = (&'a TableColumn, &'a [u8])>) -> Option<u64> {
    static SEED: LazyLock<DefaultHashBuilder> = LazyLock::new(Default::default);
    let mut hasher = SEED.build_hasher();
    for (column, literal) in key {
        match (&column.ty, column.collation.as_deref()) {
            (Type::Text, collation) => {
                let is_plain = |character| matches!(character, ' '..='~' | '\u{4e00}'..='\u{9fa5}');
                let is_binary = collation.is_none_or(|name| name.ends_with("_bin"));
                let is_common = collation.is_some_and(|name| COMMON_COLLATIONS.iter().any(|end| name.ends_with(end)));
                // A NUL is escaped, and some collations ignore it.
                let text = || std::str::from_utf8(literal).ok().filter(|text| !text.contains("\\0"));
                (is_binary || is_common && text()?.chars().all(is_plain)).then_some(())?;
                literal
                    .iter()
                    .filter(|&&byte| byte != b' ')
                    .for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
            }
            // Zero has two signs.
            (Type::Float | Type::Double, _) => return None,
            _ => hasher.write(literal),
        }
    }
    Some(hasher.finish())
}

pub fn collapse(writes: Vec<Write<'_>>) -> Vec<Write<'_>> {
    let mut free = writes;
    let mut collapsed = Vec::from_iter(free.extract_if(.., |write| write.target.is_tied));
    // In one order for all tasks, so that they do not deadlock across tables.
    free.sort_by(|a, b| {
        if std::ptr::eq(a.target, b.target) { std::cmp::Ordering::Equal } else { a.target.quoted.cmp(&b.target.quoted) }
    });
    for of_table in free.chunk_by(|a, b| std::ptr::eq(a.target, b.target)) {
        let is_keyed = of_table.iter().all(|write| matches!(write.verb, Verb::Put | Verb::Delete | Verb::Mark));
        let mut own = is_keyed.then(|| outcomes(of_table)).flatten().unwrap_or_else(|| of_table.to_vec());
        if let Target { partitioning: Some(partitioning), table, .. } = of_table[0].target
            && table.key.is_empty()
            && own.iter().all(|write| write.verb == Verb::Add)
        {
            own.sort_by_cached_key(|write| place(write, *partitioning));
        }
        collapsed.append(&mut own);
    }
    collapsed
}

/// `None` if it cannot be told which keys are equal.
fn outcomes<'a>(writes: &[Write<'a>]) -> Option<Vec<Write<'a>>> {
    struct Outcome<'a> {
        hash: u64,
        key: &'a [u8],
        delete: Option<Write<'a>>,
        last: Option<Write<'a>>,
    }
    let (mut outcomes, mut by_hash) =
        (Vec::<Outcome<'a>>::with_capacity(writes.len()), HashTable::with_capacity(writes.len()));
    for write in writes {
        let (hash, key) = (hash_of_key(write)?, write.list(write.key));
        let index =
            match by_hash.entry(hash, |&index: &usize| outcomes[index].hash == hash, |&index| outcomes[index].hash) {
                Entry::Occupied(known) => Some(*known.get()).filter(|&index| outcomes[index].key == key)?,
                Entry::Vacant(new) => {
                    outcomes.push(Outcome { hash, key, delete: None, last: None });
                    *new.insert(outcomes.len() - 1).get()
                }
            };
        let outcome = &mut outcomes[index];
        match (write.verb, outcome.last.take()) {
            (Verb::Delete, _) => outcome.delete = Some(write.clone()),
            (_, Some(earlier)) => outcome.last = Some(merge(earlier, write)),
            (_, None) => outcome.last = Some(write.clone()),
        }
    }
    let (mut deletes, mut others) = (Vec::new(), Vec::with_capacity(outcomes.len()));
    for Outcome { delete, last, .. } in outcomes {
        deletes.extend(delete);
        others.extend(last);
    }
    if let Some(partitioning) = writes[0].target.partitioning {
        for writes in [&mut deletes, &mut others] {
            writes.sort_by_cached_key(|write| place(write, partitioning));
        }
    }
    others.sort_by(|a, b| a.shape().cmp(b.shape()));
    deletes.append(&mut others);
    Some(deletes)
}

fn merge<'a>(earlier: Write<'a>, later: &Write<'a>) -> Write<'a> {
    let is_replaced = |cell: &&Cell| later.values.binary_search_by_key(&cell.column, |own| own.column).is_ok();
    let mut merged = later.clone();
    if earlier.shape().ne(later.shape()) {
        let values = merged.values.to_mut();
        values.extend(earlier.values.iter().filter(|cell| !is_replaced(cell)).cloned());
        values.sort_by_key(|cell| cell.column);
    }
    Write { verb: if earlier.verb == Verb::Put { Verb::Put } else { later.verb }, ..merged }
}

/// Puts rows of one partition side by side, if that goes by a remainder, a range or a list.
fn place<'a>(write: &Write<'a>, Partitioning { column, modulus }: Partitioning) -> (u64, &'a [u8]) {
    let cell = write.key.iter().chain(&*write.values).find(|cell| cell.column == column);
    let literal = cell.map_or(&[][..], |cell| write.literal(cell));
    let number = || std::str::from_utf8(literal).ok()?.trim_start_matches('-').parse::<u64>().ok();
    modulus.and_then(|modulus| Some((number()? % modulus, &[][..]))).unwrap_or((literal.len() as u64, literal))
}
