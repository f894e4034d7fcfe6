//! Many changes to few statements, with the same outcome.
//!
//! Within a run of changes to one table, all that matters of a key is whether it was deleted and what was last
//! written after that. So a run becomes its deletes and then its upserts, and a key that was deleted and inserted
//! again is in both. A run ends where the set of columns changes, since a later row with fewer columns does not
//! replace an earlier one.
//!
//! Keys are compared as bytes, and the target may hold two spellings equal. That is safe: a source deletes one
//! spelling before it inserts the other, and deletes go first. Order across keys is lost, which a second unique
//! key can notice; the caller then falls back on one change at a time.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{ChangeView, Fault, Op, Row, Scratch};

use crate::plan::Plan;

/// Well under any server's `max_allowed_packet`. A larger row goes alone.
const STATEMENT_BYTES: usize = 1 << 20;

pub struct Collapser {
    rows_per_statement: usize,
    runs: BTreeMap<TableName, Run>,
    statements: Vec<Vec<u8>>,
    scratch: Scratch,
}

struct Run {
    plan: Arc<Plan>,
    shape: Vec<usize>,
    /// SQL tuples, of which the ranges below are parts.
    text: Vec<u8>,
    outcomes: Vec<Outcome>,
    by_key: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

#[derive(Default)]
struct Outcome {
    key: Range<usize>,
    deleted: bool,
    values: Option<Range<usize>>,
}

impl Collapser {
    pub fn new(rows_per_statement: usize) -> Self {
        Self { rows_per_statement, runs: BTreeMap::new(), statements: Vec::new(), scratch: Scratch::default() }
    }

    pub fn add(&mut self, plan: &Arc<Plan>, change: &ChangeView<'_>) -> Result<(), Fault> {
        let table = &plan.table;
        // The delete before it has been applied, and the target's key is not the topic's.
        if change.op == Op::Tombstone && !change.before.is_some_and(|key| plan.has_key(key)) {
            return Ok(());
        }
        if table.key.is_empty() && !matches!(change.op, Op::Read | Op::Insert) {
            let cause = format!("{} has no key by which to update or delete a row", table.name);
            return Err(Fault::new(cause, "Give it a primary key"));
        }
        if let Some(row) = change.after.filter(|_| change.counterpart.is_some()) {
            plan.ensure_whole(row, change.counterpart)?;
        }
        if !self.runs.contains_key(&table.name) {
            self.runs.insert(table.name.clone(), Run::new(plan));
        }
        let run = self.runs.get_mut(&table.name).expect("it was just added");
        let reshapes = |row| !plan.shape(row, change.before).eq(run.shape.iter().copied());
        let is_altered = !Arc::ptr_eq(&run.plan, plan) && run.plan.table != *table;
        if is_altered || change.after.is_some_and(reshapes) {
            std::mem::replace(run, Run::new(plan)).finish(self.rows_per_statement, &mut self.statements);
            run.shape.extend(change.after.into_iter().flat_map(|row| plan.shape(row, change.before)));
        }
        if !Arc::ptr_eq(&run.plan, plan) {
            run.plan = plan.clone();
        }
        run.add(change.before, change.after, &mut self.scratch)
    }

    pub fn finish(mut self) -> Vec<Vec<u8>> {
        self.runs.into_values().for_each(|run| run.finish(self.rows_per_statement, &mut self.statements));
        self.statements
    }
}

impl Run {
    fn new(plan: &Arc<Plan>) -> Self {
        Self {
            plan: plan.clone(),
            shape: Vec::new(),
            text: Vec::new(),
            outcomes: Vec::new(),
            by_key: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    fn add(&mut self, before: Option<Row<'_>>, after: Option<Row<'_>>, scratch: &mut Scratch) -> Result<(), Fault> {
        // An update may come with no old key, and then the key has not changed.
        let keyed = before.filter(|&row| after.is_none() || self.plan.has_key(row));
        let old = keyed.map(|row| self.outcome_of(row, scratch)).transpose()?;
        let new = after.map(|row| self.outcome_of(row, scratch)).transpose()?;
        if let Some(old) = old.filter(|&old| Some(old) != new) {
            after.map_or(Ok(()), |row| self.plan.ensure_whole(row, before))?;
            (self.outcomes[old].deleted, self.outcomes[old].values) = (true, None);
        }
        if let Some((new, row)) = new.zip(after) {
            let start = self.text.len();
            self.plan.write_values(row, before, scratch, &mut self.text)?;
            self.outcomes[new].values = Some(start..self.text.len());
        }
        Ok(())
    }

    /// The index of the outcome for the row's key. With no key, every row has its own.
    fn outcome_of(&mut self, row: Row<'_>, scratch: &mut Scratch) -> Result<usize, Fault> {
        let next = self.outcomes.len();
        let start = self.text.len();
        if !self.plan.table.key.is_empty() {
            self.plan.write_key(row, scratch, &mut self.text)?;
            let (key, key_of) = (&self.text[start..], |&index: &usize| &self.text[self.outcomes[index].key.clone()]);
            let rehash = |index: &usize| self.hasher.hash_one(key_of(index));
            let index =
                *self.by_key.entry(self.hasher.hash_one(key), |i| key_of(i) == key, rehash).or_insert(next).get();
            if index != next {
                return Ok(index);
            }
        }
        self.outcomes.push(Outcome { key: start..self.text.len(), ..Outcome::default() });
        Ok(next)
    }

    fn finish(self, rows_per_statement: usize, statements: &mut Vec<Vec<u8>>) {
        let mut write = |(before, after): (String, String), tuples: &mut dyn Iterator<Item = Range<usize>>| {
            let mut tuples = tuples.peekable();
            while let Some(first) = tuples.next() {
                let mut sql = [before.as_bytes(), &self.text[first]].concat();
                for _ in 1..rows_per_statement {
                    let Some(next) = tuples.next_if(|next| sql.len() + next.len() < STATEMENT_BYTES) else { break };
                    sql.push(b',');
                    sql.extend_from_slice(&self.text[next]);
                }
                sql.extend_from_slice(after.as_bytes());
                statements.push(sql);
            }
        };
        let deleted = self.outcomes.iter().filter(|outcome| outcome.deleted);
        write(self.plan.delete_around(), &mut deleted.map(|outcome| outcome.key.clone()));
        write(
            self.plan.upsert_around(&self.shape),
            &mut self.outcomes.iter().filter_map(|outcome| outcome.values.clone()),
        );
    }
}
