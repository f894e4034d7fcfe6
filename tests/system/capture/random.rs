//! Random tables, keys, values and DDL. The database's own SELECT says what each message must hold.

use std::collections::BTreeMap;

use fastrand::Rng;
use tidewire_testbed::Sql;

use super::*;

on_routes! {
    every_row_is_as_select_gives_it_in_the_snapshot_and_in_the_stream: [direct, relayed],
}

const TABLES: usize = 12;
const STEPS: usize = 150;
const TEXTS: [&str; 9] = ["", "a", "B ", " é", "it''s", r"\\", "订单", "😀", r#"\n"\0"#];

#[derive(Clone)]
struct Column {
    name: String,
    declared: String,
    /// The SQL that selects the column, in place of `{}`, in the form that `debezium-json` documents.
    shown: &'static str,
    /// The SQL that makes a value from `{n}`, which is a number from 0 to 1, and from the text `{t}`.
    value: String,
    can_be_key: bool,
}

fn column(name: String, random: &mut Rng) -> Column {
    let digits = random.u32(..=6);
    let sign = if random.bool() { "UNSIGNED" } else { "" };
    let pick = |random: &mut Rng, all: &[&'static str]| all[random.usize(..all.len())];
    let charset = pick(
        random,
        &[
            "utf8mb4", "utf8mb3", "gbk", "gb18030", "latin1", "utf16", "utf32", "big5",
        ],
    );
    let kind = random.u8(..16);
    let (declared, shown, value) = match kind {
        0..=2 => {
            let (size, bits) = [("TINY", 8), ("SMALL", 16), ("MEDIUM", 24), ("", 32), ("BIG", 64)][random.usize(..5)];
            let low = if sign.is_empty() { 1_u128 << (bits - 1) } else { 0 };
            (
                format!("{size}INT {sign}"),
                "{}",
                format!("FLOOR({{n}} * {}) - {low}", (1_u128 << bits) - 1),
            )
        }
        3 => {
            let precision = random.usize(1..=65);
            let scale = random.usize(..=precision.min(30));
            let value = format!(
                "CONCAT(IF({{n}} < 0.5, '-', ''), REPEAT('9', {{n}} * {}), '.', SUBSTR({{n}}, 3))",
                precision - scale
            );
            (format!("DECIMAL({precision},{scale})"), "{}", value)
        }
        4 => (
            format!(
                "{}({}) CHARACTER SET {charset}",
                pick(random, &["CHAR", "VARCHAR"]),
                random.u8(8..100)
            ),
            "{}",
            "CONCAT({t}, LEFT({n}, 5), {t})".into(),
        ),
        5 => (
            format!("{}({})", pick(random, &["BINARY", "VARBINARY"]), random.u8(4..40)),
            "TO_BASE64({})",
            "UNHEX(LEFT(MD5({n}), 8))".into(),
        ),
        6 => (
            "DATE".into(),
            "DATEDIFF({}, '1970-01-01')",
            "'1000-01-01' + INTERVAL {n} * 3e6 DAY".into(),
        ),
        7 => {
            let shown = "TIMESTAMPDIFF(MICROSECOND, '2000-01-01', TIMESTAMP('2000-01-01', {}))";
            (
                format!("TIME({digits})"),
                shown,
                "SEC_TO_TIME(({n} - 0.5) * IF({n} * 100 % 2 < 1, 6000000, 4))".into(),
            )
        }
        8 => {
            let shown = [
                "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {}) DIV 1000",
                "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {})",
            ];
            (
                format!("DATETIME({digits})"),
                shown[usize::from(digits > 3)],
                "'1000-01-01' + INTERVAL {n} * 280000000000 SECOND".into(),
            )
        }
        9 => (
            "ENUM('z', 'it''s', '2', '中')".into(),
            "{}",
            "1 + FLOOR({n} * 4)".into(),
        ),
        10 => (
            format!("TIMESTAMP({digits}) NULL"),
            "CONCAT(REPLACE({}, ' ', 'T'), 'Z')",
            "FROM_UNIXTIME(1 + {n} * 2000000000)".into(),
        ),
        11 => (
            "SET('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i')".into(),
            "{}",
            "FLOOR({n} * 512)".into(),
        ),
        // A NULL or empty LOB in the relay's log would need a flashback read, which MySQL lacks.
        12 => (
            format!(
                "{}TEXT CHARACTER SET {charset} NOT NULL DEFAULT ('x')",
                pick(random, &["TINY", "", "MEDIUM", "LONG"])
            ),
            "{}",
            "CONCAT('x', REPEAT({t}, {n} * 20))".into(),
        ),
        13 => (
            "JSON NOT NULL DEFAULT ('1')".into(),
            "{}",
            "JSON_OBJECT({t}, JSON_ARRAY({n}, {n} * 1e0, {t}, NULL), 'k', FLOOR({n} * 1e6))".into(),
        ),
        14 => (
            "DOUBLE".into(),
            "CONCAT('~', {})",
            "({n} - 0.5) * POW(10, {n} * 600 - 300)".into(),
        ),
        _ => ("YEAR".into(), "{} + 0", "1901 + FLOOR({n} * 255)".into()),
    };
    Column {
        name,
        declared,
        shown,
        value,
        can_be_key: kind <= 9,
    }
}

impl Column {
    fn random_value(&self, random: &mut Rng) -> String {
        let number = format!("0.{:019}", random.u64(..10_u64.pow(19)));
        self.value
            .replace("{n}", &number)
            .replace("{t}", &format!("'{}'", TEXTS[random.usize(..TEXTS.len())]))
    }
}

struct Table {
    name: String,
    /// The table's columns. Those of the key have names that begin with `k`, and are never altered.
    columns: Vec<Column>,
}

type Row = BTreeMap<String, Option<String>>;

impl Table {
    fn insert(&self, random: &mut Rng) -> String {
        let value = |column: &Column| {
            if random.u8(..8) == 0 && !column.name.starts_with('k') && !column.declared.contains("NOT NULL") {
                "NULL".into()
            } else {
                column.random_value(random)
            }
        };
        format!(
            "INSERT IGNORE INTO {} VALUES ({})",
            self.name,
            self.columns.iter().map(value).collect::<Vec<_>>().join(", ")
        )
    }

    fn alter(&mut self, step: usize, random: &mut Rng) -> String {
        let new = column(format!("c {step}"), random);
        let place = random.usize(..self.columns.len());
        let definition = format!("`{}` {}", new.name, new.declared);
        let old = self.columns[place].name.clone();
        let action = match random.u8(..4) {
            _ if old.starts_with('k') => {
                self.columns.insert(place + 1, new);
                format!("ADD {definition} AFTER `{old}`")
            }
            0 => {
                self.columns.remove(place);
                format!("DROP COLUMN `{old}`")
            }
            1 => {
                let mut moved = self.columns.remove(place);
                moved.name = new.name;
                let action = format!("CHANGE `{old}` `{}` {} FIRST", moved.name, moved.declared);
                self.columns.insert(0, moved);
                action
            }
            2 => {
                self.columns[place].name.clone_from(&new.name);
                format!("RENAME COLUMN `{old}` TO `{}`", new.name)
            }
            _ => {
                self.columns.remove(place);
                self.columns.push(new);
                format!("DROP `{old}`, ADD COLUMN {definition}")
            }
        };
        format!("ALTER TABLE {} {action}", self.name)
    }

    fn rows(&self, sql: &mut Sql) -> Result<Vec<Row>> {
        let shown: Vec<_> = self
            .columns
            .iter()
            .map(|column| column.shown.replace("{}", &format!("`{}`", column.name)))
            .collect();
        let plain = |text: String| {
            text.strip_prefix('~')
                .and_then(|double| double.parse().ok())
                .map_or(text.clone(), as_parsed)
        };
        let names = || self.columns.iter().map(|column| column.name.clone());
        let rows = sql.rows(&format!("SELECT {} FROM {}", shown.join(", "), self.name))?;
        Ok(rows
            .into_iter()
            .map(|row| names().zip(row.into_iter().map(|value| value.map(plain))).collect())
            .collect())
    }
}

/// The tests' JSON parser can miss a double's last digit, so the expected value goes through it too.
fn as_parsed(double: f64) -> String {
    json!(double).to_string().parse::<Value>().unwrap().to_string()
}

/// Returns each image, with its table and whether it is an after image.
fn images(changes: &[Value]) -> Vec<(String, bool, Row)> {
    let of = |change: &Value, side: &str| {
        let row = change[side]
            .as_object()?
            .iter()
            .map(|(name, value)| (name.clone(), text(value)))
            .collect();
        Some((change["source"]["table"].as_str()?.to_owned(), side == "after", row))
    };
    changes
        .iter()
        .flat_map(|change| [of(change, "before"), of(change, "after")])
        .flatten()
        .collect()
}

fn assert_same(mut found: Vec<(String, bool, Row)>, mut expected: Vec<(String, bool, Row)>) {
    found.sort();
    expected.sort();
    found
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found.len(), expected.len());
}

fn every_row_is_as_select_gives_it_in_the_snapshot_and_in_the_stream(route: Route) -> Result<()> {
    let mut random = Rng::with_seed(seed_or(route as u64)?);
    let mut fixture = Fixture::of_source(route, "SET sql_mode = ''; CREATE TABLE zz (id INT PRIMARY KEY)")?;
    if route == Route::Relayed {
        // The converter would drop the statements that give a column an expression as its default.
        fixture.relay().set(|faults| faults.logs_ddl_as_typed = true)?;
    }
    let mut tables = Vec::new();
    let mut expected = Vec::new();
    for number in 0..TABLES {
        let mut columns: Vec<_> = (0..random.usize(2..9))
            .map(|at| column(format!("c{at}"), &mut random))
            .collect();
        let key: Vec<_> = (0..random.usize(1..4)).map(|at| format!("k{at}")).collect();
        for name in &key {
            let part = std::iter::repeat_with(|| column(name.clone(), &mut random))
                .find(|part| part.can_be_key)
                .unwrap();
            columns.insert(random.usize(..columns.len()), part);
        }
        let declared: Vec<_> = columns
            .iter()
            .map(|column| format!("{} {}", column.name, column.declared))
            .collect();
        let table = Table {
            name: format!("t{number}"),
            columns,
        };
        fixture.source.run(&format!(
            "CREATE TABLE {} ({}, PRIMARY KEY ({}))",
            table.name,
            declared.join(", "),
            key.join(", ")
        ))?;
        (0..15).try_for_each(|_| fixture.source.run(&table.insert(&mut random)))?;
        expected.extend(
            table
                .rows(&mut fixture.source)?
                .into_iter()
                .map(|row| (table.name.clone(), true, row)),
        );
        tables.push(table);
    }
    let tail = fixture.tail(json!({"scan.incremental.snapshot.chunk.size": 4}))?;
    let read = expected.len();
    assert_same(images(&tail.changes(read)?), std::mem::take(&mut expected));

    for step in 0..STEPS {
        let table = &mut tables[random.usize(..TABLES)];
        let column = &table.columns[random.usize(..table.columns.len())];
        let statement = match random.u8(..8) {
            0 | 1 => {
                fixture.source.run(&table.alter(step, &mut random))?;
                table.insert(&mut random)
            }
            2 => format!("DELETE FROM {} ORDER BY RAND({step}) LIMIT 1", table.name),
            3..=5 => format!(
                "UPDATE IGNORE {} SET `{}` = {} ORDER BY RAND({step}) LIMIT 1",
                table.name,
                column.name,
                column.random_value(&mut random)
            ),
            _ => table.insert(&mut random),
        };
        let before = table.rows(&mut fixture.source)?;
        fixture.source.run(&statement)?;
        let after = table.rows(&mut fixture.source)?;
        for (rows, others, comes) in [(&before, &after, false), (&after, &before, true)] {
            expected.extend(
                rows.iter()
                    .filter(|row| !others.contains(row))
                    .map(|row| (table.name.clone(), comes, row.clone())),
            );
        }
    }
    fixture.source.run("INSERT INTO zz VALUES (1)")?;
    let mut changes = Vec::new();
    while changes
        .last()
        .is_none_or(|last: &Value| last["source"]["table"] != "zz")
    {
        changes = tail.changes(changes.len() + 1)?;
    }
    assert!(expected.len() > STEPS / 2);
    assert_same(images(&changes[read..changes.len() - 1]), expected);
    Ok(())
}
