//! What the source commits beside its changes. Every later release must read these forms.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_oceanbase_sql::{Index, Table, TableName};
use tidewire_sdk::{Error, Json, Result, Stored};

use crate::binlog::LogOffset;
use crate::markers::Tally;
use crate::roster::{Definition, Earlier, Entry, Moved};
use crate::snapshot::{Basis, Progress};

const VERSION: u64 = 2;
const DEFINITION: &str = "definition:";
const SNAPSHOT: &str = "snapshot:";
const BASIS: &str = "handover:";
const DATABASE: &str = "database:";
const EARLIER: &str = "earlier:";
const MOVED: &str = "moved";
const CULPRIT: &str = "fault";
const TALLY: &str = "transaction";

type Change = (String, Option<Json>);

/// What last stopped the task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "in")]
pub enum Culprit {
    Table(TableName),
    Log,
}

#[derive(Serialize, Deserialize)]
struct OfTable<T> {
    table: TableName,
    #[serde(flatten)]
    value: T,
}

#[derive(Serialize, Deserialize)]
struct Database {
    name: String,
    charset: String,
}

#[derive(Default)]
pub struct Memory {
    pub offset: Option<LogOffset>,
    pub entries: BTreeMap<TableName, Entry>,
    pub databases: BTreeMap<String, String>,
    /// The tables whose definitions are of version 1.
    pub outdated: BTreeSet<TableName>,
    pub culprit: Option<Culprit>,
    pub tally: Option<Tally>,
    /// The oldest first.
    pub history: Vec<Earlier>,
    pub moved: Option<Moved>,
    /// Debezium has finished the snapshot that is all that this connector takes.
    pub has_inherited_rows: bool,
}

impl Memory {
    pub fn read(stored: Stored) -> Result<Self> {
        let mut memory = Self::default();
        if let Some((_, offset)) = stored.offsets.into_iter().find(|(stored, _)| *stored == partition()) {
            memory.offset = Some(read_offset(offset)?);
        }
        let (mut definitions, mut snapshots, mut bases) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (key, value) in stored.state {
            if key.starts_with(DEFINITION) {
                let is_outdated = value["version"] == 1;
                let mut definition: Definition = parse(&key, value)?;
                ensure_whole(&key, &definition.table)?;
                if is_outdated {
                    index_key(&mut definition.table);
                    memory.outdated.insert(definition.table.name.clone());
                }
                definitions.push(definition);
            } else if key.starts_with(SNAPSHOT) {
                let OfTable::<Progress> { table, value } = parse(&key, value)?;
                snapshots.insert(table, value);
            } else if key.starts_with(BASIS) {
                let OfTable::<Basis> { table, value } = parse(&key, value)?;
                bases.insert(table, value);
            } else if key.starts_with(DATABASE) {
                let Database { name, charset } = parse(&key, value)?;
                memory.databases.insert(name, charset);
            } else if key.starts_with(EARLIER) {
                let earlier: Earlier = parse(&key, value)?;
                ensure_whole(&key, &earlier.table)?;
                memory.history.push(earlier);
            } else if key == MOVED {
                memory.moved = Some(parse(&key, value)?);
            } else if key == CULPRIT {
                memory.culprit = Some(parse(&key, value)?);
            } else if key == TALLY {
                memory.tally = Some(parse(&key, value)?);
            }
        }
        memory.history.sort_by_key(|earlier| earlier.micros);
        for definition in definitions {
            let name = definition.table.name.clone();
            // Without transactions, a definition can be stored alone. Its table is then as good as new.
            let Some(mut progress) = snapshots.remove(&name) else { continue };
            progress.basis = bases.remove(&name).unwrap_or_default();
            memory.entries.insert(name, Entry { definition, progress, captured: None, has_been_used: true });
        }
        Ok(memory)
    }
}

fn ensure_whole(key: &str, table: &Table) -> Result<()> {
    let is_whole = table.key.iter().all(|&column| column < table.columns.len());
    if is_whole { Ok(()) } else { Err(unreadable(key, "its key names a column that it lacks")) }
}

pub fn read_offset(offset: Json) -> Result<LogOffset> {
    parse("offset", offset)
}

fn index_key(table: &mut Table) {
    let columns: Vec<_> = table.key_columns().map(|column| column.name.clone()).collect();
    table.indexes.extend((!columns.is_empty()).then(|| Index {
        name: table.key_name.clone(),
        is_unique: true,
        columns,
    }));
}

fn parse<T: DeserializeOwned>(what: &str, value: Json) -> Result<T> {
    if !matches!(value["version"].as_u64(), Some(1..=VERSION)) {
        let why = format!("it has version {}, and this release reads up to {VERSION}", value["version"]);
        return Err(unreadable(what, why));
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

pub fn partition() -> Json {
    json!({"log": "binlog"})
}

pub fn offset(offset: &LogOffset) -> (Json, Json) {
    (partition(), versioned(offset))
}

pub fn definition(definition: &Definition) -> Change {
    (format!("{DEFINITION}{}", definition.table.name.quoted()), Some(versioned(definition)))
}

pub fn progress(table: &TableName, value: &Progress) -> Change {
    (format!("{SNAPSHOT}{}", table.quoted()), Some(versioned(OfTable { table: table.clone(), value })))
}

pub fn basis(table: &TableName, value: &Basis) -> Change {
    let entry = (*value != Basis::default()).then(|| versioned(OfTable { table: table.clone(), value }));
    (format!("{BASIS}{}", table.quoted()), entry)
}

pub fn database(name: &str, charset: Option<&str>) -> Change {
    let entry = charset.map(|charset| versioned(Database { name: name.to_owned(), charset: charset.to_owned() }));
    (format!("{DATABASE}{name}"), entry)
}

pub fn earlier(earlier: &Earlier) -> Change {
    (forget_earlier(earlier).0, Some(versioned(earlier)))
}

pub fn forget_earlier(earlier: &Earlier) -> Change {
    (format!("{EARLIER}{}:{}", earlier.table.name.quoted(), earlier.until), None)
}

pub fn moved(moved: Option<&Moved>) -> Change {
    (MOVED.to_owned(), moved.map(versioned))
}

pub fn culprit(culprit: Option<&Culprit>) -> Change {
    (CULPRIT.to_owned(), culprit.map(versioned))
}

pub fn tally(tally: Option<&Tally>) -> Change {
    (TALLY.to_owned(), tally.map(versioned))
}

pub fn forget(table: &TableName) -> [Change; 3] {
    [DEFINITION, SNAPSHOT, BASIS].map(|kind| (format!("{kind}{}", table.quoted()), None))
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

    fn version_2() -> Stored {
        let mut stored = version_1();
        let (uuid, name) = ("3e11fa47-71ca-11e1-9e33-c80aa9429562", json!({"database": "shop", "table": "orders"}));
        stored.offsets[0].1 = json!({
            "version": 2, "gtids": format!("{uuid}:1-5"), "last_gtid": format!("{uuid}:5"), "commit_micros": 17,
            "open_gtid": null, "open_bytes": 0, "open_crc": 0, "skip_events": 1, "skip_rows": 2, "not_before": 3});
        let state = json!({
            "definition:`shop`.`orders`": {
                "version": 2, "name": name, "key": [0], "key_name": "PRIMARY", "has_other_unique_keys": false,
                "indexes": [{"name": "PRIMARY", "is_unique": true, "columns": ["id"]}], "charset": "gbk",
                "columns": [{"name": "id", "type": "text", "declared": "char", "nullable": false, "generated": false,
                             "is_virtual": false, "charset": "gbk", "length": 8, "has_doubtful_labels": false}],
                "mark": {"gtids": format!("{uuid}:1-4"), "micros": 16}, "skips_earlier": true,
                "unknown_in": format!("{uuid}:1-2"), "is_bystander": false},
            "snapshot:`shop`.`orders`": {
                "version": 2, "table": name, "rows": 9, "partitions_begun": 1,
                "ranges": [{"after": [{"text": "b"}], "upto": null, "partition": "p0", "hides": true, "at": 18}],
                "hidden": [{"after": null, "upto": [{"text": "c"}], "through": 18}]},
            "handover:`shop`.`orders`": {
                "version": 2, "table": name, "collations": ["gbk_bin"], "identity": ["16=id"], "partitions": ["p0"]},
            "database:shop": {"version": 2, "name": "shop", "charset": "latin1"},
            "fault": {"version": 2, "in": "table", "database": "shop", "table": "orders"},
        });
        stored.state = serde_json::from_value(state).unwrap();
        stored
    }

    fn version_2_in_a_counted_transaction() -> Stored {
        let mut stored = version_2();
        stored.offsets[0].1["sequence"] = 170_000_000_000_000_002_u64.into();
        let tally = json!({"version": 2, "gtid": "a:6", "micros": 17, "total": 3, "counts": {"shop.orders": 3}});
        stored.state.insert("transaction".into(), tally);
        stored
    }

    fn version_2_after_a_move() -> Stored {
        let (mut stored, uuid) = (version_2(), "3e11fa47-71ca-11e1-9e33-c80aa9429562");
        let table = json!({"name": {"database": "shop", "table": "orders"}, "key": [0], "key_name": "PRIMARY", "has_other_unique_keys": false,
            "columns": [{"name": "id", "type": "text", "declared": "char", "nullable": false, "generated": false, "charset": "gbk", "length": 4}]});
        let earlier = json!({"version": 2, "table": table, "until": format!("{uuid}:3"), "micros": 15});
        stored.state.insert(format!("earlier:`shop`.`orders`:{uuid}:3"), earlier);
        stored.state.insert("moved".into(), json!({"version": 2, "from": format!("{uuid}:1-9")}));
        stored
    }

    fn rewritten(stored: Stored) -> Json {
        let memory = Memory::read(stored).unwrap();
        let (name, entry) = memory.entries.first_key_value().unwrap();
        let mut state = vec![definition(&entry.definition), progress(name, &entry.progress)];
        state.extend([
            basis(name, &entry.progress.basis),
            culprit(memory.culprit.as_ref()),
            tally(memory.tally.as_ref()),
            moved(memory.moved.as_ref()),
        ]);
        state.extend(memory.history.iter().map(earlier));
        state.extend(memory.databases.iter().map(|(name, charset)| database(name, Some(charset))));
        json!([[offset(&memory.offset.unwrap())], BTreeMap::from_iter(state)])
    }

    fn assert_keeps(new: &Json, old: &Json) {
        match old {
            Json::Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_keeps(&new[index], item)),
            Json::Object(members) => {
                members.iter().filter(|(key, _)| *key != "version").for_each(|(key, old)| assert_keeps(&new[key], old));
            }
            _ => assert_eq!(new, old),
        }
    }

    #[test]
    fn every_version_opens_whole() {
        for stored in [version_1(), version_2(), version_2_in_a_counted_transaction(), version_2_after_a_move()] {
            assert_keeps(&rewritten(stored.clone()), &json!([stored.offsets, stored.state]));
        }
    }

    #[test]
    fn a_snapshot_of_version_1_goes_on_by_converging_replay() {
        let entry = Memory::read(version_1()).unwrap().entries.pop_first().unwrap().1;
        assert!(entry.progress.is_active() && entry.progress.all_hidden().is_empty());
        assert_eq!(entry.definition.table.indexes[0].columns, ["id"]);
    }

    #[test]
    fn a_later_version_is_refused() {
        let mut stored = version_1();
        stored.offsets[0].1["version"] = 3.into();
        assert!(Memory::read(stored).err().unwrap().to_string().contains("version 3"));
    }
}
