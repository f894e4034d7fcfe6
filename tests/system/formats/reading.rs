//! Other producers' messages go through the sink, which reads their values as the types of the target's columns.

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
    let table = "CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT)";
    let format = json!({"value.converter": "oms-json"});
    apply(table, format.clone(), &messages, &["2 1 long"], None)?;
    apply(
        table,
        with(format.clone(), json!({"delivery.guarantee": "at-least-once"})),
        &messages,
        &["1 1 long"],
        Some((2, &["column body", "null.lobs=null"])),
    )?;
    apply(
        table,
        with(format, json!({"value.converter.null.lobs": "null"})),
        &messages,
        &["2 1 NULL"],
        None,
    )
}

#[test]
fn canals_local_time_needs_a_zone_and_its_numbers_take_the_targets_labels() -> Result<()> {
    let table = "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('x','1'), s SET('a','b','c'), at TIMESTAMP NULL)";
    let types = json!({"id": "int", "e": "enum", "s": "set", "at": "timestamp"});
    let row = json!({"id": "1", "e": "1", "s": "5", "at": "2026-01-02 08:00:00"});
    let messages = [unkeyed(
        json!({"id": 0, "type": "INSERT", "table": "t", "mysqlType": types, "data": [row]}),
    )];
    let format = json!({"value.converter": "canal-json"});
    apply(
        table,
        format.clone(),
        &messages,
        &[],
        Some((0, &["column at", "value.converter.time.zone"])),
    )?;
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
    let table = "CREATE TABLE t (id INT PRIMARY KEY)";
    let messages = [change("c", 1), change("t", 0), change("c", 2)];
    apply(
        table,
        json!({}),
        &messages,
        &["1"],
        Some((1, &["truncates or drops d.t"])),
    )?;
    apply(table, json!({"skipped.operations": "t"}), &messages, &["1", "2"], None)
}

#[test]
fn a_flat_rows_tombstone_is_never_skipped() -> Result<()> {
    let message = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let table = "CREATE TABLE t (id INT PRIMARY KEY, v INT)";
    let format = json!({"value.converter": "json"});
    let messages = [
        message("1", r#"{"id": 1}"#),
        message("2", r#"{"ID": 2}"#),
        message("1", ""),
    ];
    apply(
        table,
        format.clone(),
        &messages,
        &["1 NULL", "2 NULL"],
        Some((2, &["key of a tombstone", "key.converter"])),
    )?;
    apply(
        table,
        with(
            format,
            json!({"key.converter": "string", "key.converter.key.column": "id"}),
        ),
        &messages,
        &["2 NULL"],
        None,
    )
}

#[test]
fn a_tombstone_that_could_be_either_tables_needs_one_target_for_both() -> Result<()> {
    let table = "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u LIKE t";
    let format = json!({"value.converter": "json"});
    let messages = [
        unkeyed(json!({"id": 1, "__table": "u"})),
        unkeyed(json!({"id": 1, "__table": "t"})),
        (r#"{"id":1}"#.into(), String::new()),
    ];
    apply(table, format.clone(), &messages, &["1"], Some((2, &["table-name"])))?;
    apply(table, with(format, json!({"table-name": "t"})), &messages, &[], None)
}

#[test]
fn an_untyped_value_that_is_not_ambiguous_is_stored() -> Result<()> {
    let cases = [
        ("BOOLEAN", json!("TRUE"), "1"),
        ("BOOLEAN", json!(" no "), "0"),
        ("BIT(1)", json!("1"), "\u{1}"),
        ("BIT(1)", json!("True"), "\u{1}"),
        ("BIT(8)", json!("65"), "A"),
        ("BIT(8)", json!("b'1000010'"), "B"),
        ("VARCHAR(9)", json!(true), "true"),
        ("INT", json!(" 42 "), "42"),
        ("DECIMAL(5,2)", json!(" 1.5\n"), "1.50"),
        ("DOUBLE", json!(true), "1"),
        ("ENUM('2025','2026')", json!(2026), "2026"),
        ("DATE", json!(20260102), "2026-01-02"),
        ("TIMESTAMP NULL", json!(1_767_323_045), "2026-01-02 03:04:05"),
        (
            "TIMESTAMP(3) NULL",
            json!(1_767_323_045_678_i64),
            "2026-01-02 03:04:05.678",
        ),
        ("TIMESTAMP(3) NULL", json!("946684800000"), "2000-01-01 00:00:00.000"),
        (
            "TIMESTAMP(6) NULL",
            json!(1_767_323_045_678_901_i64),
            "2026-01-02 03:04:05.678901",
        ),
    ];
    let mut row = json!({"id": 1});
    let mut table = "CREATE TABLE t (id INT PRIMARY KEY".to_owned();
    let mut expected = "1".to_owned();
    for (index, (ty, value, stored)) in cases.into_iter().enumerate() {
        row[format!("c{index}")] = value;
        table += &format!(", c{index} {ty}");
        expected += &format!(" {stored}");
    }
    let messages = [unkeyed(row), unkeyed(json!({"id": 2, "c7": "1,234"}))];
    let stop = Some((1, &["column c7", "is ambiguous", "comma"][..]));
    apply(
        &format!("{table})"),
        json!({"value.converter": "json"}),
        &messages,
        &[&expected],
        stop,
    )
}

#[test]
fn maxwells_omitted_null_clears_the_column() -> Result<()> {
    let messages = [
        unkeyed(json!({"table": "t", "type": "insert", "data": {"id": 1, "v": "a"}})),
        unkeyed(json!({"table": "t", "type": "update", "data": {"id": 1}, "old": {"v": "a"}})),
    ];
    let table = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)";
    apply(
        table,
        json!({"value.converter": "maxwell-json"}),
        &messages,
        &["1 NULL"],
        None,
    )
}

#[test]
fn a_flat_rows_placeholder_keeps_the_value_in_an_update_and_stops_an_insert() -> Result<()> {
    let text = "__debezium_unavailable_value";
    let bytes = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let messages = [
        unkeyed(json!({"id": 1, "n": 2, "s": text, "b": bytes, "__op": "u"})),
        unkeyed(json!({"id": 2, "n": 2, "s": text, "__op": "c"})),
    ];
    let table =
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, s TEXT, b BLOB); INSERT INTO t VALUES (1, 1, 'kept', 'too')";
    let stop = Some((1, &["column s", "placeholder"][..]));
    apply(
        table,
        json!({"value.converter.flatten": true}),
        &messages,
        &["1 2 kept too"],
        stop,
    )
}
