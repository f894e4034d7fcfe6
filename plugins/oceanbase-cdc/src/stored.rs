//! What the source commits beside its changes. Every later release must read these forms.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::{Error, Json, Result, Stored};

use crate::binlog::LogOffset;
use crate::snapshot::KeyRange;

const VERSION: u64 = 1;
const DEFINITION: &str = "definition:";
const SNAPSHOT: &str = "snapshot:";

#[derive(Serialize, Deserialize)]
struct Unread {
    table: TableName,
    /// Empty once the snapshot is complete.
    ranges: Vec<KeyRange>,
}

#[derive(Default)]
pub struct Memory {
    pub offset: Option<LogOffset>,
    pub definitions: BTreeMap<TableName, Table>,
    pub unread: BTreeMap<TableName, Vec<KeyRange>>,
}

impl Memory {
    pub fn read(stored: Stored) -> Result<Self> {
        let mut memory = Self::default();
        if let Some((_, offset)) = stored.offsets.into_iter().find(|(stored, _)| *stored == partition()) {
            memory.offset = Some(parse("offset", offset)?);
        }
        for (key, value) in stored.state {
            if key.starts_with(DEFINITION) {
                let table: Table = parse(&key, value)?;
                if table.key.iter().any(|&column| column >= table.columns.len()) {
                    return Err(unreadable(&key, "its key names a column that it lacks"));
                }
                memory.definitions.insert(table.name.clone(), table);
            } else if key.starts_with(SNAPSHOT) {
                let Unread { table, ranges } = parse(&key, value)?;
                memory.unread.insert(table, ranges);
            }
        }
        Ok(memory)
    }
}

fn parse<T: DeserializeOwned>(what: &str, value: Json) -> Result<T> {
    if value["version"] != VERSION {
        return Err(unreadable(what, format!("it has version {}, and this release reads {VERSION}", value["version"])));
    }
    serde_json::from_value(value).map_err(|error| unreadable(what, error))
}

fn unreadable(what: &str, why: impl std::fmt::Display) -> Error {
    Error::stop(
        format!("cannot read the connector's stored {what}: {why}"),
        "Run the release that wrote it, or create the connector under a new name",
    )
}

fn versioned(value: impl Serialize) -> Json {
    let mut value = json!(value);
    value["version"] = VERSION.into();
    value
}

fn partition() -> Json {
    json!({"log": "binlog"})
}

pub fn offset(offset: &LogOffset) -> (Json, Json) {
    (partition(), versioned(offset))
}

pub fn definition(table: &Table) -> (String, Option<Json>) {
    (format!("{DEFINITION}{}", table.name.quoted()), Some(versioned(table)))
}

pub fn unread(table: &TableName, ranges: &[KeyRange]) -> (String, Option<Json>) {
    let entry = Unread { table: table.clone(), ranges: ranges.to_vec() };
    (format!("{SNAPSHOT}{}", table.quoted()), Some(versioned(entry)))
}

pub fn forget(table: &TableName) -> [(String, Option<Json>); 2] {
    [DEFINITION, SNAPSHOT].map(|kind| (format!("{kind}{}", table.quoted()), None))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit these: they stand for what is in users' topics.
    fn version_1() -> Stored {
        let mut stored = Stored::default();
        let uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        stored.offsets.push((
            json!({"log": "binlog"}),
            json!({"version": 1, "gtids": format!("{uuid}:1-5"), "commit_micros": 1_700_000_000_000_000_i64,
                   "open_gtid": format!("{uuid}:6"), "open_bytes": 4096, "open_crc": 7}),
        ));
        let name = json!({"database": "shop", "table": "orders"});
        stored.state.insert(
            "definition:`shop`.`orders`".into(),
            json!({"version": 1, "name": name, "key": [0], "key_name": "PRIMARY", "has_other_unique_keys": false, "columns": [
                {"name": "id", "type": "int", "bytes": 8, "unsigned": false, "declared": "bigint",
                 "nullable": false, "generated": false, "charset": null, "length": null},
                {"name": "at", "type": "date_time", "precision": 3, "declared": "datetime",
                 "nullable": true, "generated": false, "charset": null, "length": null}]}),
        );
        stored.state.insert(
            "snapshot:`shop`.`orders`".into(),
            json!({"version": 1, "table": name, "ranges": [
                {"after": [{"number": "7"}, {"text": "a"}, {"hex": "00ff"}], "upto": null}]}),
        );
        stored
    }

    #[test]
    fn version_1_opens_whole() {
        let memory = Memory::read(version_1()).unwrap();
        let name = TableName::new("shop", "orders");
        assert_eq!([offset(&memory.offset.unwrap())], *version_1().offsets);
        let state = [definition(&memory.definitions[&name]), unread(&name, &memory.unread[&name])];
        assert_eq!(BTreeMap::from(state.map(|(key, value)| (key, value.unwrap()))), version_1().state);
    }

    #[test]
    fn a_later_version_is_refused() {
        let mut stored = version_1();
        stored.offsets[0].1["version"] = 2.into();
        assert!(Memory::read(stored).err().unwrap().to_string().contains("version 2"));
    }
}
