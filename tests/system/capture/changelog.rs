//! Judging a topic against the database. The tables here have only integers and text.

use std::collections::BTreeMap;

use tidewire_testbed::Sql;

use super::*;

type Row = Vec<Option<String>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// A key's first change is a read or an insert, and each before image is the previous after image.
    Exact,
    /// The last message for each key is right.
    Converging,
}

fn row(image: &Value) -> Option<Row> {
    Some(image.as_object()?.values().map(text).collect())
}

/// The rows that the records leave, in order.
pub fn replay(records: &[Record], rule: Rule) -> Result<Vec<Row>> {
    // A table with no key has all its rows under none.
    let mut held: BTreeMap<&Option<String>, Vec<Row>> = BTreeMap::new();
    for Record { key, value, .. } in records.iter().filter(|record| !record.value.is_null()) {
        let rows = held.entry(key).or_default();
        if rule == Rule::Converging {
            rows.clear();
        } else if let Some(before) = row(&value["before"]) {
            let place = rows.iter().position(|row| *row == before);
            rows.swap_remove(place.ok_or_else(|| anyhow::anyhow!("a gap or a wrong before image: {key:?} {value}"))?);
        }
        ensure!(key.is_none() || rows.is_empty(), "a duplicate: {value} comes on top of {rows:?}");
        rows.extend(row(&value["after"]));
    }
    let mut rows: Vec<_> = held.into_values().flatten().collect();
    rows.sort();
    Ok(rows)
}

/// Waits until the table's topic leaves the rows that `database` has, and returns its records.
pub fn settle(scene: &Scene, worker: &Worker, table: &str, rule: Rule, database: &mut Sql) -> Result<Vec<Record>> {
    let mut expected = database.rows(&format!("SELECT * FROM {}.{table}", scene.name))?;
    expected.sort();
    let outcome = wait_for(&format!("the topic to match {table}"), || {
        let task = worker.rest.task("source")?;
        if task["state"] == "FAILED" {
            return Ok(Err(anyhow::anyhow!("the task failed: {task}")));
        }
        ensure!(task["progress"]["phase"] == "streaming", "it is {task}");
        let records = scene.kafka.read(&scene.topic(table), Isolation::Committed)?;
        match replay(&records, rule) {
            Ok(rows) if rows != expected => {
                let first = rows.iter().zip(&expected).find(|(found, wanted)| found != wanted);
                anyhow::bail!("it has {} rows of {}, and first differs at {first:?}", rows.len(), expected.len())
            }
            rows => Ok(rows.map(|_| records)),
        }
    });
    outcome.flatten()
}

#[test]
fn the_checker_finds_duplicates_gaps_and_wrong_before_images() {
    let check = |changes: &[(Option<u8>, Option<u8>)]| {
        let image = |value: Option<u8>| value.map(|v| json!({"v": v}));
        let record = |&(old, new): &_| Record {
            partition: 0,
            key: Some("k".into()),
            value: json!({"before": image(old), "after": image(new)}),
            ..Record::default()
        };
        replay(&changes.iter().map(record).collect::<Vec<_>>(), Rule::Exact).ok()
    };
    assert_eq!(check(&[(None, Some(1)), (Some(1), Some(2))]), Some(vec![vec![Some("2".into())]]));
    assert_eq!(check(&[(None, Some(1)), (None, Some(1))]), None);
    assert_eq!(check(&[(Some(1), None)]), None);
    assert_eq!(check(&[(None, Some(3)), (Some(1), Some(2))]), None);
}
