//! Splits a batch's writes into transactions that can run at the same time.

use hashbrown::HashMap;
use tidewire_sdk::Batch;
use tidewire_sql_writer::{Write, WriteKind, hash_of_key};

/// A batch is split only as far as its transactions have at least this many writes on average. A smaller transaction is
/// not worth its round trips to the server.
const MIN_WRITES_PER_TRANSACTION: usize = 64;

/// Returns the writes of each transaction, in their order. There is at least one transaction, and at most `max_count`.
pub fn split_by_key<'a>(
    writes: Vec<Write<'a>>,
    batch: &Batch,
    max_count: usize,
    rows_per_statement: usize,
) -> Vec<Vec<Write<'a>>> {
    let count = transaction_count(&writes, max_count);
    if count < 2 {
        return vec![writes];
    }
    let placement = place(&writes, batch, count, rows_per_statement);
    let mut transactions = vec![Vec::new(); count];
    for (write, index) in writes.into_iter().zip(placement) {
        transactions[index].push(write);
    }
    transactions.retain(|writes| !writes.is_empty());
    transactions
}

/// Returns how many transactions to split the writes into. A small batch gets one. So does a batch with a foreign key,
/// because order then matters across keys and tables.
fn transaction_count(writes: &[Write<'_>], max_count: usize) -> usize {
    let count = max_count.min(writes.len() / MIN_WRITES_PER_TRANSACTION);
    if count < 2 || writes.iter().any(|write| write.target.has_foreign_key) {
        1
    } else {
        count
    }
}

/// Groups of writes that must be in one transaction, as a disjoint-set forest over the writes' indexes.
struct Groups {
    parents: Vec<usize>,
}

impl Groups {
    /// Returns the index of the write that stands for the group of the write at `index`.
    fn root(&mut self, mut index: usize) -> usize {
        while self.parents[index] != index {
            self.parents[index] = self.parents[self.parents[index]];
            index = self.parents[index];
        }
        index
    }

    fn join(&mut self, first: usize, second: usize) {
        let (first, second) = (self.root(first), self.root(second));
        self.parents[first.max(second)] = first.min(second);
    }
}

/// Returns the index of the transaction for each write.
///
/// Writes stay together if they have the same key or come from the same message. A table stays together as a whole if it
/// is not known which of its keys are equal, if a row is moved to another key, or if its rows can conflict on another
/// unique key. Such tables go to the transactions in turn. Keys fill one transaction after another, in the order in which
/// they first appear. That gives full statements, and rows that are close together in the table.
fn place(writes: &[Write<'_>], batch: &Batch, count: usize, rows_per_statement: usize) -> Vec<usize> {
    let hashes: Vec<_> = writes.iter().map(hash_of_key).collect();
    let mut whole_tables = HashMap::new();
    for (index, (write, hash)) in writes.iter().zip(&hashes).enumerate() {
        let target = write.target;
        let has_one_key = !write.key.is_empty() && target.has_key() && write.kind != WriteKind::Update;
        if hash.is_none() || !has_one_key || target.has_secondary_unique_key {
            whole_tables.entry(&target.quoted_name).or_insert(index);
        }
    }

    let mut groups = Groups {
        parents: (0..writes.len()).collect(),
    };
    let mut first_of_key = HashMap::with_capacity(writes.len());
    let mut first_of_message = HashMap::with_capacity(writes.len());
    // For each write, this has the number of different keys among the writes before it.
    let mut keys_before = Vec::with_capacity(writes.len());
    for (index, (write, hash)) in writes.iter().zip(hashes).enumerate() {
        keys_before.push(first_of_key.len());
        match whole_tables.get(&write.target.quoted_name) {
            Some(&other) => groups.join(index, other),
            None => groups.join(index, *first_of_key.entry(hash).or_insert(index)),
        }
        let message = batch.change(write.input).input;
        groups.join(index, *first_of_message.entry(message).or_insert(index));
    }

    let mut keys_per_transaction = writes.len().div_ceil(count);
    if writes.len() > rows_per_statement {
        keys_per_transaction = keys_per_transaction.next_multiple_of(rows_per_statement);
    }
    let mut transaction_of_root: Vec<_> = keys_before.iter().map(|keys| keys / keys_per_transaction).collect();
    for (&write, transaction) in whole_tables.values().zip((0..count).cycle()) {
        transaction_of_root[groups.root(write)] = transaction;
    }
    (0..writes.len())
        .map(|index| transaction_of_root[groups.root(index)])
        .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use tidewire_sdk::Value::{Int, Text};
    use tidewire_sql_writer::testing::{TestBatch, TestTable, options};

    use super::*;

    fn table(name: &str, definition: &str) -> TestTable {
        TestTable::new(name, definition, &options(&[]))
    }

    /// Checks that each change is in exactly one transaction, in its order, and that changes with the same label are in
    /// the same transaction. `labels` has an entry for each change.
    fn assert_valid_split(transactions: &[Vec<Write<'_>>], labels: &[String]) {
        let mut transaction_of_label = BTreeMap::new();
        let mut inputs = Vec::new();
        for (index, transaction) in transactions.iter().enumerate() {
            assert!(transaction.is_sorted_by_key(|write| write.input));
            for write in transaction {
                let label = &labels[write.input];
                assert_eq!(
                    *transaction_of_label.entry(label).or_insert(index),
                    index,
                    "{label} was split"
                );
                inputs.push(write.input);
            }
        }
        inputs.sort_unstable();
        assert_eq!(inputs, Vec::from_iter(0..labels.len()));
    }

    #[test]
    fn writes_whose_order_matters_stay_on_one_connection() {
        let numbered = table("numbered", "k INT PRIMARY KEY");
        let named = table("named", "k VARCHAR(9) PRIMARY KEY");
        let accented = table("accented", "k VARCHAR(9) PRIMARY KEY");
        let unique = table("uniq", "k INT PRIMARY KEY, u INT UNIQUE");
        let keyless = table("keyless", "n INT");
        let mut random = fastrand::Rng::with_seed(1);
        let mut split_count = 0;
        for _ in 0..60 {
            let mut batch = TestBatch::default();
            let mut labels = Vec::new();
            for _ in 0..random.usize(1..600) {
                let number = random.i64(0..200);
                // Changes that must stay in one transaction get the same label: those whose keys the target considers
                // equal, and all changes to a table that must not be split.
                let label = match random.u8(..8) {
                    0 => {
                        batch.insert(
                            &accented,
                            &[Text(&format!("{}{number}", ["e", "é"][random.usize(..2)]))],
                        );
                        format!("accented {number}")
                    }
                    1 => {
                        batch.insert(&unique, &[Int(number), Int(number)]);
                        "unique".to_owned()
                    }
                    2 => {
                        batch.insert(&keyless, &[Int(number)]);
                        "keyless".to_owned()
                    }
                    3..=5 => {
                        let letter = ["k", "K"][random.usize(..2)];
                        let padding = ["", " "][random.usize(..2)];
                        batch.insert(&named, &[Text(&format!("{letter}{number}{padding}"))]);
                        format!("named {number}")
                    }
                    _ => {
                        batch.delete(&numbered, &[Int(number)]);
                        format!("numbered {number}")
                    }
                };
                labels.push(label);
            }
            let buffer = batch.render();
            let max_count = random.usize(1..6);
            let transactions = split_by_key(buffer.writes(), &batch.batch, max_count, random.usize(1..100));
            assert!(transactions.len() <= max_count);
            assert_valid_split(&transactions, &labels);
            split_count += usize::from(transactions.len() > 1);
        }
        assert!(split_count > 20, "only {split_count} batches were split");
    }

    #[test]
    fn a_message_with_several_keys_keeps_all_writes_to_them_together() {
        let table = table("t", "k INT PRIMARY KEY");
        let mut batch = TestBatch::default();
        (0..300).for_each(|key| batch.insert(&table, &[Int(key)]));
        batch.update(&table, &[Int(0)], &[Int(299)]);
        batch.batch.change_mut(200).input = 199;
        let buffer = batch.render();
        let transactions = split_by_key(buffer.writes(), &batch.batch, 2, 100);
        let second: Vec<_> = transactions[1].iter().map(|write| write.input).collect();
        assert_eq!(second, Vec::from_iter(201..299));
    }

    #[test]
    fn statements_are_filled_and_a_foreign_key_prevents_any_split() {
        let sizes = |table: &TestTable| {
            let mut batch = TestBatch::default();
            (0..300).for_each(|key| batch.insert(table, &[Int(key)]));
            let buffer = batch.render();
            split_by_key(buffer.writes(), &batch.batch, 2, 100)
                .iter()
                .map(Vec::len)
                .collect::<Vec<_>>()
        };
        assert_eq!(sizes(&table("t", "k INT PRIMARY KEY")), [200, 100]);
        let mut child = table("child", "k INT PRIMARY KEY");
        child.edit_target(|target| target.has_foreign_key = true);
        assert_eq!(sizes(&child), [300]);
    }
}
