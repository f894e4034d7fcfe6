//! The stored forms of the tables' definitions and snapshots.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::{Result, Stored};

use super::tracked::{Definition, PastDefinition, TrackedTable};
use crate::handover::{SnapshotProgress, TableIdentity};
use crate::state::{self, StateChange, parse};

const DEFINITION: &str = "definition:";
const SNAPSHOT: &str = "snapshot:";
const IDENTITY: &str = "handover:";
const DATABASE: &str = "database:";
const PAST_DEFINITION: &str = "earlier:";
const FORMER_NAME: &str = "vacated:";

#[derive(Serialize, Deserialize)]
struct OfTable<T> {
    table: TableName,
    #[serde(flatten)]
    value: T,
}

#[derive(Serialize, Deserialize)]
struct DatabaseCharset {
    name: String,
    charset: String,
}

#[derive(Serialize, Deserialize)]
struct FormerName<T> {
    by: T,
}

#[derive(Default)]
pub struct StoredTables {
    pub entries: BTreeMap<TableName, TrackedTable>,
    /// The default character set of each selected database.
    pub databases: BTreeMap<String, String>,
    /// The earlier definitions that DDL has replaced, the oldest first.
    pub history: Vec<PastDefinition>,
    /// The names that captured tables had before a rename. Each maps to the table's id if the catalogue's history is
    /// read, and otherwise to its present name.
    pub former_names: BTreeMap<TableName, String>,
}

impl StoredTables {
    pub fn read(stored: &Stored) -> Result<Self> {
        let mut tables = Self::default();
        let mut definitions = Vec::new();
        let mut snapshots = BTreeMap::new();
        let mut identities = BTreeMap::new();
        for (key, value) in &stored.state {
            if key.starts_with(DEFINITION) {
                let definition: Definition = parse(key, value)?;
                ensure_valid_key(key, &definition.table)?;
                definitions.push(definition);
            } else if key.starts_with(SNAPSHOT) {
                let OfTable::<SnapshotProgress> { table, value } = parse(key, value)?;
                snapshots.insert(table, value);
            } else if key.starts_with(IDENTITY) {
                let OfTable::<TableIdentity> { table, value } = parse(key, value)?;
                identities.insert(table, value);
            } else if key.starts_with(DATABASE) {
                let DatabaseCharset { name, charset } = parse(key, value)?;
                tables.databases.insert(name, charset);
            } else if key.starts_with(PAST_DEFINITION) {
                let past: PastDefinition = parse(key, value)?;
                ensure_valid_key(key, &past.table)?;
                tables.history.push(past);
            } else if key.starts_with(FORMER_NAME) {
                let OfTable::<FormerName<String>> { table, value } = parse(key, value)?;
                tables.former_names.insert(table, value.by);
            }
        }
        tables.history.sort_by_key(|past| past.micros);
        for definition in definitions {
            let name = definition.table.name.clone();
            // A definition with no stored progress is ignored, so that the table is added again. Without Kafka
            // transactions, one can be stored without the other.
            let Some(mut progress) = snapshots.remove(&name) else {
                continue;
            };
            progress.identity = identities.remove(&name).unwrap_or_default();
            let entry = TrackedTable {
                has_decoded_rows: true,
                ..TrackedTable::new(definition, progress)
            };
            tables.entries.insert(name, entry);
        }
        Ok(tables)
    }
}

fn ensure_valid_key(what: &str, table: &Table) -> Result<()> {
    if table.key.iter().any(|&column| column >= table.columns.len()) {
        return Err(state::unreadable(what, "its key names a column that it lacks"));
    }
    Ok(())
}

pub fn definition(definition: &Definition) -> StateChange {
    state::change(
        format!("{DEFINITION}{}", definition.table.name.quoted()),
        Some(definition),
    )
}

pub fn progress(table: &TableName, value: &SnapshotProgress) -> StateChange {
    state::change(
        format!("{SNAPSHOT}{}", table.quoted()),
        Some(OfTable {
            table: table.clone(),
            value,
        }),
    )
}

pub fn identity(table: &TableName, value: &TableIdentity) -> StateChange {
    let entry = if *value == TableIdentity::default() {
        None
    } else {
        Some(OfTable {
            table: table.clone(),
            value,
        })
    };
    state::change(format!("{IDENTITY}{}", table.quoted()), entry)
}

pub fn database(name: &str, charset: Option<&str>) -> StateChange {
    let entry = charset.map(|charset| DatabaseCharset {
        name: name.to_owned(),
        charset: charset.to_owned(),
    });
    state::change(format!("{DATABASE}{name}"), entry)
}

pub fn former_name(table: &TableName, by: Option<&str>) -> StateChange {
    let entry = by.map(|by| OfTable {
        table: table.clone(),
        value: FormerName { by },
    });
    state::change(format!("{FORMER_NAME}{}", table.quoted()), entry)
}

pub fn past_definition(past: &PastDefinition) -> StateChange {
    state::change(past_definition_key(past), Some(past))
}

pub fn remove_past_definition(past: &PastDefinition) -> StateChange {
    state::removal(past_definition_key(past))
}

fn past_definition_key(past: &PastDefinition) -> String {
    format!("{PAST_DEFINITION}{}:{}", past.table.name.quoted(), past.until)
}

pub fn remove_table(table: &TableName) -> [StateChange; 3] {
    [DEFINITION, SNAPSHOT, IDENTITY].map(|kind| state::removal(format!("{kind}{}", table.quoted())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    /// Never edit these values: they are what users have in their topics.
    fn version_2() -> Stored {
        let name = json!({"database": "shop", "table": "orders"});
        let table = json!({
            "name": name, "key": [0], "key_name": "PRIMARY", "has_other_unique_keys": false,
            "indexes": [{"name": "PRIMARY", "is_unique": true, "columns": ["id"]}], "charset": "gbk",
            "columns": [{"name": "id", "type": "text", "declared": "char", "nullable": false, "generated": false,
                         "is_virtual": false, "charset": "gbk", "length": 8, "has_doubtful_labels": false}]});
        let mut definition = json!({
            "version": 2, "mark": {"gtids": format!("{UUID}:1-4"), "micros": 16}, "skips_earlier": true,
            "unknown_in": format!("{UUID}:1-2"), "is_bystander": false});
        definition
            .as_object_mut()
            .unwrap()
            .extend(table.as_object().unwrap().clone());
        let state = json!({
            "definition:`shop`.`orders`": definition,
            "snapshot:`shop`.`orders`": {
                "version": 2, "table": name, "rows": 9, "partitions_begun": 1,
                "ranges": [{"after": [{"number": "7"}, {"text": "b"}, {"hex": "00ff"}], "upto": null,
                            "partition": "p0", "hides": true, "at": 18}],
                "hidden": [{"after": null, "upto": [{"text": "c"}], "through": 18}]},
            "handover:`shop`.`orders`": {
                "version": 2, "table": name, "collations": ["gbk_bin"], "identity": ["16=id"], "partitions": ["p0"]},
            "database:shop": {"version": 2, "name": "shop", "charset": "latin1"},
            format!("earlier:`shop`.`orders`:{UUID}:3"): {
                "version": 2, "table": table, "until": format!("{UUID}:3"), "micros": 15},
        });
        let mut stored = Stored::default();
        stored.state = serde_json::from_value(state).unwrap();
        stored
    }

    #[test]
    fn the_released_forms_are_written_back_unchanged() {
        let tables = StoredTables::read(&version_2()).unwrap();
        let (name, entry) = tables.entries.first_key_value().unwrap();
        let mut state = vec![
            definition(&entry.definition),
            progress(name, &entry.progress),
            identity(name, &entry.progress.identity),
        ];
        state.extend(tables.history.iter().map(past_definition));
        state.extend(
            tables
                .databases
                .iter()
                .map(|(name, charset)| database(name, Some(charset))),
        );
        assert_eq!(json!(BTreeMap::from_iter(state)), json!(version_2().state));
    }

    #[test]
    fn a_later_version_is_refused() {
        let mut stored = version_2();
        stored.state.get_mut("database:shop").unwrap()["version"] = 3.into();
        assert!(
            StoredTables::read(&stored)
                .err()
                .unwrap()
                .to_string()
                .contains("version 3")
        );
    }
}
