//! Dropping the logged changes that a snapshot's rows account for.

use std::cmp::Ordering;
use std::collections::HashMap;

use tidewire_oceanbase_sql::{TableColumn, TableName, charset_of, sql};
use tidewire_sdk::{Batch, Error, Fault, Result, Type};

use super::key_range::{Key, KeyPart};
use super::progress::Hidden;
use crate::captured::Captured;
use crate::roster::Roster;
use crate::server::Server;

const COMPARISONS_PER_QUERY: usize = 500;

pub async fn hide(out: &mut Batch, roster: &Roster, server: &mut Server) -> Result<()> {
    if roster.active().next().is_none() {
        return Ok(());
    }
    let mut by_schema: HashMap<u64, Vec<usize>> = HashMap::new();
    let rows = out.changes().enumerate().filter(|(_, change)| change.event.is_none());
    rows.for_each(|(index, change)| by_schema.entry(change.schema.id()).or_default().push(index));

    let mut is_hidden = vec![false; out.len()];
    for indexes in by_schema.into_values() {
        let schema = out.change(indexes[0]).schema;
        let Some(entry) = roster.entries().get(&TableName::new(schema.database(), schema.table())) else { continue };
        let all = entry.progress.all_hidden();
        let Some(captured) = entry.captured.as_ref().filter(|_| !all.is_empty()) else { continue };
        let mut changes = Vec::new();
        for &index in &indexes {
            let change = out.change(index);
            let key = change.keyed_row().into_iter().flat_map(|row| captured.key.iter().map(move |&at| row.get(at)));
            let micros = change.origin.map_or(i64::MAX, |origin| out.origin(origin).time.0);
            changes.push((key.map(KeyPart::of).collect::<Result<Key, _>>()?, micros));
        }

        // The first pass finds out what to ask.
        let mut order = Order { captured, collations: &entry.progress.basis.collations, answers: HashMap::new() };
        loop {
            for (&index, (key, micros)) in indexes.iter().zip(&changes) {
                let open = all.iter().filter(|hidden| *micros <= hidden.through);
                is_hidden[index] = open.fold(false, |is_found, hidden| order.is_within(key, hidden) | is_found);
            }
            if !order.ask(server).await? {
                break;
            }
        }
    }
    out.retain(|index| !is_hidden[index]);
    if out.is_empty() {
        out.clear();
    }
    Ok(())
}

/// A table's key order. Only the server knows its collations.
struct Order<'a> {
    captured: &'a Captured,
    collations: &'a [Option<String>],
    /// By key column. `None` until it has been asked.
    answers: HashMap<(usize, &'a KeyPart, &'a KeyPart), Option<Ordering>>,
}

impl<'a> Order<'a> {
    fn is_within(&mut self, key: &'a Key, Hidden { range, .. }: &'a Hidden) -> bool {
        let is_after = range.after.as_ref().is_none_or(|bound| self.compare(key, bound).is_gt());
        is_after & range.upto.as_ref().is_none_or(|bound| self.compare(key, bound).is_le())
    }

    fn compare(&mut self, key: &'a Key, bound: &'a Key) -> Ordering {
        let parts = self.captured.table.key_columns().zip(key.iter().zip(bound)).enumerate();
        let mut orders = parts.map(|(place, (column, (a, b)))| {
            compare_plainly(column, a, b).or_else(|| *self.answers.entry((place, a, b)).or_default())
        });
        orders.find(|order| *order != Some(Ordering::Equal)).flatten().unwrap_or(Ordering::Equal)
    }

    /// Returns whether there was anything to ask.
    async fn ask(&mut self, server: &mut Server) -> Result<bool> {
        let open: Vec<_> = self.answers.iter().filter(|(_, answer)| answer.is_none()).map(|(pair, _)| *pair).collect();
        for group in open.chunks(COMPARISONS_PER_QUERY) {
            let mut items = Vec::new();
            for &(place, a, b) in group {
                let (a, b) = (self.expression(place, a)?, self.expression(place, b)?);
                items.push(format!("({a} > {b}) - ({a} < {b}) AS c{}", items.len()));
            }
            let row = server.session().await?.rows(&format!("SELECT {}", items.join(", "))).await?.concat();
            let orders = row.iter().map(|sign| Some(sign.parse::<i8>().ok()?.cmp(&0))).collect::<Option<Vec<_>>>();
            let orders = orders.filter(|orders| orders.len() == group.len()).ok_or_else(|| {
                let cause = format!("the database could not compare keys of {}", self.captured.table.name);
                Error::stop(cause, "Set scan.incremental.snapshot.backfill.skip=true, and ask for a new snapshot")
            })?;
            self.answers.extend(group.iter().copied().zip(orders.into_iter().map(Some)));
        }
        Ok(!open.is_empty())
    }

    fn expression(&self, place: usize, part: &KeyPart) -> Result<String, Fault> {
        let literal = part.literal()?;
        Ok(match (&self.captured.column(self.captured.key[place]).ty, self.collations.get(place)) {
            (Type::Text, Some(Some(collation))) => {
                let (charset, collation) = (sql::string(&charset_of(collation)), sql::string(collation));
                format!("CONVERT({literal} USING {charset}) COLLATE {collation}")
            }
            (Type::Time { .. }, _) => format!("CAST({literal} AS TIME(6))"),
            _ => literal,
        })
    }
}

fn compare_plainly(column: &TableColumn, a: &KeyPart, b: &KeyPart) -> Option<Ordering> {
    match (a, b) {
        _ if a == b => Some(Ordering::Equal),
        (KeyPart::Number(a), KeyPart::Number(b)) => Some(a.parse::<i128>().ok()?.cmp(&b.parse().ok()?)),
        (KeyPart::Hex(a), KeyPart::Hex(b)) => Some(a.cmp(b)),
        (KeyPart::Text(a), KeyPart::Text(b)) if !matches!(column.ty, Type::Text | Type::Time { .. }) => Some(a.cmp(b)),
        _ => None,
    }
}
