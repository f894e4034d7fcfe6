//! The tables of table events, which must come out as their rows do.

use serde_json::json;
use tidewire_sdk::{AddedValue, Batch, ColumnChange, Ddl, Event, RowsChange, Schema, TableChange, Type};

use super::support::{Input, Step, apply};

fn row() -> Batch {
    let mut input = Input::row(r#"{"id":1,"s":"x"}"#);
    let int = Type::Int {
        bytes: 4,
        unsigned: false,
    };
    input.types = vec![("id", int), ("s", Type::Text)];
    input.to_batch()
}

/// Passes this change of the row's table through the transforms, and returns the schema and the DDL that come out.
fn transformed(steps: &[Step], column: ColumnChange) -> (String, Ddl) {
    let mut change = TableChange::new("shop", "t");
    change.columns.push(column);
    let mut ddl = Ddl::new("ALTER TABLE t ADD s VARCHAR(9) DEFAULT 'secret'");
    ddl.table_change = Some(Box::new(change));
    let mut batch = Batch::default();
    let event = batch.add_event(row().change(0).schema, Event::Ddl(ddl));
    batch.push(event);
    let out = apply(steps, batch).unwrap();
    let Some(Event::Ddl(ddl)) = out.change(0).event else {
        panic!("{steps:?} lost the event")
    };
    (shape(out.change(0).schema), ddl.clone())
}

fn shape(schema: &Schema) -> String {
    let topic = &schema.message_layout().topic;
    format!("{:?} {:?} {topic:?}", schema.columns(), schema.key())
}

fn added(name: &str, value: AddedValue) -> ColumnChange {
    ColumnChange::Added {
        name: name.into(),
        value,
    }
}

fn secret() -> ColumnChange {
    added("s", AddedValue::Text("secret".into()))
}

#[test]
fn a_table_gets_the_columns_the_key_and_the_topic_of_its_rows() {
    for step in [
        ("ReplaceField", json!({"renames": "id:k,s:z"})),
        ("ReplaceField", json!({"exclude": "id"})),
        ("ReplaceField$Key", json!({"renames": "id:k"})),
        ("InsertField", json!({"static.field": "f", "static.value": "v"})),
        ("Cast", json!({"spec": "id:string"})),
        ("MaskField", json!({"fields": "id", "hash.salt": "a"})),
        ("HoistField", json!({"field": "all"})),
        ("ExtractField", json!({"field": "s"})),
        ("Flatten", json!({})),
        ("ValueToKey", json!({"fields": "s"})),
        (
            "HeaderFrom",
            json!({"fields": "s", "headers": "h", "operation": "move"}),
        ),
        ("ExtractNewRecordState", json!({"add.fields": "op"})),
        ("RegexRouter", json!({"regex": ".*", "replacement": "all"})),
        ("Sql", json!({"select": "id, UPPER(s) AS u", "where": "id > 0"})),
    ] {
        let steps = [step];
        let rows = apply(&steps, row()).unwrap();
        assert_eq!(
            transformed(&steps, secret()).0,
            shape(rows.change(0).schema),
            "{steps:?}"
        );
    }
}

#[test]
fn a_new_columns_value_is_converted_as_in_a_row_and_never_leaks() {
    let text = |text: &str| AddedValue::Text(text.into());
    for (step, expected) in [
        (
            ("MaskField", json!({"fields": "s", "replacement": "*"})),
            Some(added("s", text("*"))),
        ),
        (
            ("MaskField", json!({"fields": "missing"})),
            Some(added("s", AddedValue::Unknown)),
        ),
        (
            ("Sql", json!({"select": "id, LEFT(s, 1) AS s"})),
            Some(added("s", AddedValue::Unknown)),
        ),
        (("ReplaceField", json!({"exclude": "s"})), None),
    ] {
        let (_, ddl) = transformed(&[step], secret());
        assert_eq!(ddl.statement, "ALTER TABLE `shop`.`t` ...");
        assert_eq!(ddl.table_change.unwrap().columns, Vec::from_iter(expected));
    }
    let (_, ddl) = transformed(&[("ReplaceField", json!({"renames": "s:z"}))], secret());
    assert_eq!(ddl.table_change.unwrap().columns, [added("z", text("secret"))]);
}

#[test]
fn a_rename_is_passed_on_only_if_the_transform_leaves_both_names_alone() {
    let rename = || ColumnChange::Renamed {
        from: "old".into(),
        to: "s".into(),
    };
    for (renames, expected) in [
        ("id:k", rename()),
        ("s:z", added("z", AddedValue::Unknown)),
        ("id:old", added("s", AddedValue::Unknown)),
    ] {
        let (_, ddl) = transformed(&[("ReplaceField", json!({"renames": renames}))], rename());
        assert_eq!(ddl.table_change.unwrap().columns, [expected], "{renames}");
    }
}

#[test]
fn new_values_in_an_expressions_input_outdate_what_was_computed_or_filtered() {
    let outcome = |query, column| {
        let change = transformed(&[("Sql", query)], column).1.table_change.unwrap();
        (change.columns, change.rows)
    };
    let select = || json!({"select": "id, CONCAT(s, old) AS u, id + 1 AS next", "missing.columns": "null"});
    let outdated = (vec![added("u", AddedValue::Unknown)], RowsChange::Kept);
    assert_eq!(outcome(select(), secret()), outdated);
    let (columns, _) = outcome(select(), ColumnChange::Dropped { name: "old".into() });
    assert!(columns.contains(&outdated.0[0]), "{columns:?}");
    assert_eq!(outcome(select(), added("s", AddedValue::Null)).0, []);

    assert_eq!(outcome(json!({"where": "s = 'x'"}), secret()).1, RowsChange::Unlogged);
    assert_eq!(outcome(json!({"where": "id > 0"}), secret()).1, RowsChange::Kept);
}
