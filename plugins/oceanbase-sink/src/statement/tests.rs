//! No Oracle-mode tenant can run in a test, so its statements are judged by another's parser of that dialect.

use std::sync::Arc;

use sqlparser::dialect::OracleDialect;
use sqlparser::parser::Parser;
use tidewire_oceanbase_sql::statement::{Body, Context, Ddl, apply, parse};
use tidewire_oceanbase_sql::{Flavor, Table, TableName, statement};
use tidewire_sdk::{Batch, Change, Column, Config, Op, Schema, Value};

use super::*;
use crate::options::Options;
use crate::plan::Plan;
use crate::writes::Writes;

fn statements(definition: &str, mode: &str, op: Op, rows: &[&[Value<'_>]]) -> Vec<String> {
    let context = Context { database: "D".into(), sql_mode: 0, flavor: Flavor::OceanBase, lowers_names: false };
    let statement::Statement::Ddl { steps, .. } = parse(&format!("CREATE TABLE T ({definition})"), &context) else {
        panic!()
    };
    let [Ddl::Create { body: Body::Defined(actions), .. }] = &steps[..] else { panic!() };
    let empty = Table { name: TableName::new("D", "T"), charset: Some("utf8mb4".into()), ..Table::default() };
    let table = apply(&empty, actions).unwrap();
    let columns = table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone(), true)).collect();
    let schema = Arc::new(Schema::new("d", "t", columns, Vec::new()));
    let plan = Plan::new(&schema, Arc::new(Target::new(table, Dialect::Oracle))).unwrap();
    let settings = [
        ("url", "jdbc:oceanbase://h/D"),
        ("username", "u"),
        ("write.mode", mode),
        ("delivery.guarantee", "exactly-once"),
    ];
    let options = Options::read(&Config::new(settings.map(|(key, value)| (key.into(), value.into())).into())).unwrap();

    let (mut batch, mut writes) = (Batch::default(), Writes::new(&options));
    for (input, row) in rows.iter().enumerate() {
        row.iter().for_each(|&value| batch.push_value(value));
        let (row, schema) = (Some(batch.finish_row()), batch.add_schema(&schema));
        batch.push(if op == Op::Delete {
            Change::new(op, schema, row, None)
        } else {
            Change::new(op, schema, None, row)
        });
        writes.add(input, &batch.change(input), &plan, &options).map_err(|misfit| misfit.fault).unwrap();
    }
    let (all, mut built, mut texts) = (writes.all(), Statement::default(), Vec::new());
    let mut rest = &all[..];
    while !rest.is_empty() {
        built.build(rest, USUAL_BYTES);
        rest = &rest[built.count..];
        let text = String::from_utf8(built.sql.clone()).unwrap();
        assert_eq!(Parser::parse_sql(&OracleDialect {}, &text).map(|parsed| parsed.len()), Ok(1), "{text}");
        texts.push(text);
    }
    texts
}

#[test]
fn rows_share_a_merge_and_their_text_stays_text() {
    let rows: [&[Value<'_>]; 2] = [&[Value::Int(1), Value::Text("\\'); --")], &[Value::Int(2), Value::Null]];
    assert_eq!(
        statements("K INT PRIMARY KEY, `a\"b` TEXT", "upsert", Op::Insert, &rows),
        [concat!(
            r#"MERGE INTO "D"."T" t USING (SELECT 1 AS "K",'\''); --' AS "a""b" FROM DUAL UNION ALL SELECT 2,NULL FROM DUAL) s "#,
            r#"ON (t."K"=s."K") WHEN MATCHED THEN UPDATE SET t."a""b"=s."a""b" "#,
            r#"WHEN NOT MATCHED THEN INSERT ("K","a""b") VALUES (s."K",s."a""b")"#
        )]
    );
    for (definition, mode, op, count) in [
        ("K INT PRIMARY KEY, V TEXT", "insert", Op::Insert, 1),
        ("K INT PRIMARY KEY, V TEXT", "upsert", Op::Delete, 1),
        ("K INT, V TEXT", "upsert", Op::Insert, 1),
        ("K INT, V TEXT", "upsert", Op::Delete, 2),
    ] {
        assert_eq!(statements(definition, mode, op, &rows).len(), count);
    }
}

#[test]
fn a_table_that_is_all_key_has_nothing_to_set() {
    let merged =
        statements("A INT, B INT, PRIMARY KEY (A, B)", "upsert", Op::Insert, &[&[Value::Int(1), Value::Int(2)]]);
    assert!(!merged[0].contains("UPDATE"), "{merged:?}");
}
