//! Other producers' messages through the sink, where the target's types decide.

use crate::sink::{Message, apply};
use crate::support::*;

fn unkeyed(value: Value) -> Message {
    (String::new(), value.to_string())
}

#[test]
fn omss_null_for_an_untouched_large_value_erases_nothing() -> Result<()> {
    let record = |kind: &str, old: Value, new: Value| {
        unkeyed(
            json!({"recordType": kind, "prevStruct": old, "postStruct": new, "allMetaData": {"db": "x.d", "table_name": "t", "record_primary_key": "id"}}),
        )
    };
    let row = |id, v: i32| json!({"id": id, "v": v, "body": null});
    let messages = [
        record("ROW", Value::Null, json!({"id": 1, "v": 0, "body": "long"})),
        record("UPDATE", row(1, 0), row(1, 1)),
        record("UPDATE", row(1, 1), row(2, 1)),
    ];
    let (table, format) =
        ("CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT)", json!({"value.converter": "oms-json"}));
    apply(table, format.clone(), &messages, &["1 1 long"], Some((2, &["column body", "null.lobs=null"])))?;
    apply(table, with(format, json!({"value.converter.null.lobs": "null"})), &messages, &["2 1 NULL"], None)
}

#[test]
fn canals_wall_clock_needs_a_zone_and_its_numbers_take_the_targets_labels() -> Result<()> {
    let table = "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('x','1'), s SET('a','b','c'), at TIMESTAMP NULL)";
    let types = json!({"id": "int", "e": "enum", "s": "set", "at": "timestamp"});
    let row = json!({"id": "1", "e": "1", "s": "5", "at": "2026-01-02 08:00:00"});
    let (messages, format) = (
        [unkeyed(json!({"id": 0, "type": "INSERT", "table": "t", "mysqlType": types, "data": [row]}))],
        json!({"value.converter": "canal-json"}),
    );
    apply(table, format.clone(), &messages, &[], Some((0, &["column at", "value.converter.time.zone"])))?;
    apply(
        table,
        with(format, json!({"value.converter.time.zone": "Asia/Shanghai"})),
        &messages,
        &["1 x a,c 2026-01-02 00:00:00"],
        None,
    )
}

#[test]
fn a_truncate_stops_the_sink_unless_it_is_skipped() -> Result<()> {
    let change =
        |op: &str, id: i32| unkeyed(json!({"op": op, "after": {"id": id}, "source": {"db": "d", "table": "t"}}));
    let (table, messages) = ("CREATE TABLE t (id INT PRIMARY KEY)", [change("c", 1), change("t", 0), change("c", 2)]);
    apply(table, json!({}), &messages, &["1"], Some((1, &["truncates or drops d.t"])))?;
    apply(table, json!({"skipped.operations": "t"}), &messages, &["1", "2"], None)
}

#[test]
fn a_flat_rows_tombstone_is_never_passed_over() -> Result<()> {
    let message = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let (table, format) = ("CREATE TABLE t (id INT PRIMARY KEY, v INT)", json!({"value.converter": "json"}));
    let messages = [message("1", r#"{"id": 1}"#), message("2", r#"{"ID": 2}"#), message("1", "")];
    apply(
        table,
        format.clone(),
        &messages,
        &["1 NULL", "2 NULL"],
        Some((2, &["key of a tombstone", "key.converter"])),
    )?;
    apply(
        table,
        with(format, json!({"key.converter": "string", "key.converter.key.column": "id"})),
        &messages,
        &["2 NULL"],
        None,
    )
}

#[test]
fn a_tombstone_that_could_be_either_tables_needs_one_target_for_both() -> Result<()> {
    let (table, format) =
        ("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u LIKE t", json!({"value.converter": "json"}));
    let messages = [
        unkeyed(json!({"id": 1, "__table": "u"})),
        unkeyed(json!({"id": 1, "__table": "t"})),
        (r#"{"id":1}"#.into(), String::new()),
    ];
    apply(table, format.clone(), &messages, &["1"], Some((2, &["table-name"])))?;
    apply(table, with(format, json!({"table-name": "t"})), &messages, &[], None)
}
