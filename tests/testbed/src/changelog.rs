//! Judging a table's changes by replaying them.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

/// As a SELECT gives it.
pub type Row = Vec<Option<String>>;

/// The rows that the changes so far leave.
#[derive(Default)]
pub struct Changelog {
    keyed: BTreeMap<String, Row>,
    /// How many there are of each.
    keyless: BTreeMap<Row, usize>,
}

impl Changelog {
    /// An image of Debezium's JSON, whose columns are integers, decimals and text.
    pub fn row(image: &Value) -> Option<Row> {
        let text = |value: &Value| (!value.is_null()).then(|| value.as_str().map_or(value.to_string(), str::to_owned));
        Some(image.as_object()?.values().map(text).collect())
    }

    /// Fails unless a key's first change is a read or an insert, and each before image is the previous after image.
    pub fn apply(&mut self, key: Option<&str>, before: Option<Row>, after: Option<Row>) -> Result<()> {
        if let Some(key) = key {
            let held = self.keyed.remove(key);
            ensure!(before.is_some() || held.is_none(), "a duplicate: {after:?} comes on top of {held:?}");
            ensure!(held == before, "a gap or a wrong before image: {key} was {held:?}, and not {before:?}");
        } else if let Some(before) = before {
            let Some(count @ 1..) = self.keyless.get_mut(&before) else { bail!("a gap: there is no {before:?}") };
            *count -= 1;
        }
        self.set(key, after);
        Ok(())
    }

    /// Whatever came before.
    pub fn set(&mut self, key: Option<&str>, row: Option<Row>) {
        match (key, row) {
            (Some(key), Some(row)) => drop(self.keyed.insert(key.to_owned(), row)),
            (Some(key), None) => drop(self.keyed.remove(key)),
            (None, Some(row)) => *self.keyless.entry(row).or_default() += 1,
            (None, None) => {}
        }
    }

    /// Sorted.
    pub fn into_rows(self) -> Vec<Row> {
        let copies = self.keyless.into_iter().flat_map(|(row, count)| std::iter::repeat_n(row, count));
        let mut rows: Vec<_> = self.keyed.into_values().chain(copies).collect();
        rows.sort();
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replay(key: Option<&str>, changes: &[(Option<u8>, Option<u8>)]) -> Option<String> {
        let (mut log, row) = (Changelog::default(), |value: Option<u8>| value.map(|v| vec![Some(v.to_string())]));
        changes.iter().try_for_each(|&(before, after)| log.apply(key, row(before), row(after))).ok()?;
        log.into_rows().into_iter().flatten().collect()
    }

    #[test]
    fn duplicates_gaps_and_wrong_before_images_are_found() {
        assert_eq!(replay(Some("k"), &[(None, Some(1)), (Some(1), Some(2))]).as_deref(), Some("2"));
        assert_eq!(replay(Some("k"), &[(None, Some(1)), (None, Some(1))]), None);
        assert_eq!(replay(None, &[(None, Some(1)), (None, Some(1))]).as_deref(), Some("11"));
        for key in [Some("k"), None] {
            assert_eq!(replay(key, &[(None, Some(1)), (Some(1), None), (Some(1), None)]), None);
            assert_eq!(replay(key, &[(None, Some(3)), (Some(1), Some(2))]), None);
        }
    }
}
