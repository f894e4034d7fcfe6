//! Builds one SQL statement from consecutive writes that can share it.

use tidewire_oceanbase_sql::Dialect;
use tidewire_sdk::Type;

use crate::target::{KeyMatch, Target};
use crate::write::{Cell, Write, WriteKind};

/// The size at which a statement takes no more rows, because a longer statement is no faster. A row that is larger than
/// this gets a statement of its own.
pub const PREFERRED_STATEMENT_BYTES: usize = 1 << 20;
/// Oracle allows at most this many items in the list after IN.
const MAX_ORACLE_ROWS: usize = 1000;
/// On OceanBase, a statement that is not full has its row count rounded down to a power of two, so that the server
/// needs few execution plans. A statement with fewer rows than this is not rounded.
const MIN_ROUNDED_ROWS: usize = 16;

/// A number that overflows when 1 is added to it. SQL has no other way to fail a statement on a condition, so a guard is
/// written as `OVERFLOW_GUARD + (NOT condition)`. The server's error quotes the number, which identifies the failure.
pub const OVERFLOW_GUARD: u64 = u64::MAX;

pub struct StatementLimits {
    pub max_bytes: usize,
    /// The number of rows in a full statement, if row counts are to be rounded. A statement then has exactly this many
    /// rows, or a power of two, or fewer than [`MIN_ROUNDED_ROWS`]. That keeps the number of execution plans small:
    /// OceanBase caches a plan for each row count, and making a plan costs as much as running it.
    pub full_row_count: Option<usize>,
}

pub struct WriteStatement {
    pub sql: Vec<u8>,
    /// The number of writes that the statement holds.
    pub write_count: usize,
    /// Whether the statement holds one write that would be lost if it matched no row.
    pub must_match_a_row: bool,
}

/// The text of a statement before, between and after its rows.
struct Template {
    head: Vec<u8>,
    separator: &'static str,
    tail: String,
}

/// A point at which a statement can be cut.
struct CutPoint {
    write_count: usize,
    sql_bytes: usize,
}

impl WriteStatement {
    /// Builds a statement from as many writes at the start of `writes` as can share one, and always from at least one.
    /// The statement reuses the memory of `buffer`.
    pub fn build(writes: &[Write<'_>], limits: &StatementLimits, buffer: Vec<u8>) -> Self {
        let first = &writes[0];
        // An upsert that lacks a required column cannot insert, so it is written as an UPDATE.
        let can_only_update = first.kind == WriteKind::Upsert && first.missing_required_column().is_some();
        let inserts = matches!(first.kind, WriteKind::Upsert | WriteKind::Insert) && !can_only_update;
        let matches_whole_row = matches!(first.kind, WriteKind::UpdateOne | WriteKind::DeleteOne);
        let must_match_a_row = can_only_update || matches_whole_row || first.kind == WriteKind::Update;
        let template = match first.target.dialect {
            Dialect::MySql if inserts => insert_template(first),
            Dialect::Oracle if inserts => merge_template(first),
            _ => update_or_delete_template(first),
        };
        let max_rows = match first.target.dialect {
            _ if must_match_a_row => 1,
            Dialect::MySql => usize::MAX,
            Dialect::Oracle => MAX_ORACLE_ROWS,
        };

        // A statement that matches the bytes of its keys lists them twice, so that the first list can use the index.
        let second_condition = if inserts || matches_whole_row || first.key_match == KeyMatch::Any {
            None
        } else {
            Some(format!(") AND ({}) IN (", key_as_bytes(first)))
        };

        let mut sql = buffer;
        sql.clear();
        sql.extend(template.head);
        let rows_start = sql.len();
        let mut write_count = 0;
        let mut last_power_of_two = None;
        for write in writes
            .iter()
            .take(max_rows)
            .take_while(|write| can_share_statement(first, write))
        {
            let row_start = sql.len();
            if write_count > 0 {
                sql.extend_from_slice(template.separator.as_bytes());
            }
            if inserts {
                append_row(write, write_count, &mut sql);
            } else if matches_whole_row {
                append_whole_row_condition(write, &mut sql);
            } else {
                sql.push(b'(');
                sql.extend_from_slice(write.literal_list(write.key));
                sql.push(b')');
            }
            let repeated_bytes = second_condition
                .as_ref()
                .map_or(0, |text| text.len() + sql.len() - rows_start);
            if write_count > 0 && sql.len() + repeated_bytes + template.tail.len() > limits.max_bytes {
                sql.truncate(row_start);
                break;
            }
            write_count += 1;
            if write_count >= MIN_ROUNDED_ROWS && write_count.is_power_of_two() {
                last_power_of_two = Some(CutPoint {
                    write_count,
                    sql_bytes: sql.len(),
                });
            }
        }
        if let Some(cut) = last_power_of_two
            && limits.full_row_count.is_some_and(|full| full != write_count)
        {
            write_count = cut.write_count;
            sql.truncate(cut.sql_bytes);
        }
        if let Some(condition) = second_condition {
            let rows = rows_start..sql.len();
            sql.extend_from_slice(condition.as_bytes());
            sql.extend_from_within(rows);
        }
        sql.extend_from_slice(template.tail.as_bytes());
        Self {
            sql,
            write_count,
            must_match_a_row,
        }
    }
}

#[inline]
fn can_share_statement(first: &Write<'_>, write: &Write<'_>) -> bool {
    let has_same_values = || write.literal_list(&write.values) == first.literal_list(&first.values);
    write.kind == first.kind
        && std::ptr::eq(write.target, first.target)
        && write.key.len() == first.key.len()
        && write.key_match == first.key_match
        && write.columns().eq(first.columns())
        && (write.kind != WriteKind::SoftDelete || has_same_values())
}

/// Calls `format_column` with the quoted name and the index of each cell's column, and joins the results.
fn join_columns<'a>(
    target: &Target,
    cells: impl IntoIterator<Item = &'a Cell>,
    separator: &str,
    format_column: impl Fn(&str, usize) -> String,
) -> String {
    let parts = cells
        .into_iter()
        .map(|cell| format_column(&target.attributes[cell.column].quoted_name, cell.column));
    parts.collect::<Vec<_>>().join(separator)
}

fn column_list(target: &Target, cells: &[Cell]) -> String {
    join_columns(target, cells, ",", |name, _| name.to_owned())
}

/// Returns the list of the key's columns, in which a text column is compared by its bytes in UTF-8.
fn key_as_bytes(write: &Write<'_>) -> String {
    let columns = &write.target.table.columns;
    join_columns(write.target, write.key, ",", |name, column| match columns[column].ty {
        Type::Text => format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)"),
        _ => name.to_owned(),
    })
}

fn plain_insert_template(write: &Write<'_>) -> Template {
    let head = format!(
        "INSERT INTO {} ({}) VALUES ",
        write.target.quoted_name,
        column_list(write.target, &write.values)
    );
    Template {
        head: head.into_bytes(),
        separator: ",",
        tail: String::new(),
    }
}

/// Returns the template of MySQL's `INSERT ... ON DUPLICATE KEY UPDATE`, or of a plain INSERT if the write has no key.
/// The UPDATE part has an [`OVERFLOW_GUARD`], which fails the statement if it meets an existing row that it must not
/// change.
fn insert_template(write: &Write<'_>) -> Template {
    let target = write.target;
    let columns = &target.table.columns;
    let mut template = plain_insert_template(write);
    let Some(first_key_cell) = write.key.first() else {
        return template;
    };
    let key_name = &target.attributes[first_key_cell.column].quoted_name;
    // A text column of the key is assigned too, because an equal key may differ in letter case or padding.
    let is_assigned = |cell: &&Cell| !target.table.key.contains(&cell.column) || columns[cell.column].ty == Type::Text;
    // The guard must be the only assignment to its column, because OceanBase ignores all but a column's last.
    let key_value =
        if write.kind == WriteKind::Upsert && is_assigned(&first_key_cell) && write.has_column(first_key_cell.column) {
            format!("VALUES({key_name})")
        } else {
            key_name.clone()
        };
    let guard = |condition: String| format!("{key_name}=IF({OVERFLOW_GUARD}+(NOT({condition}))>0,{key_value},NULL)");

    let mut assignments;
    if write.kind == WriteKind::Insert {
        // Exactly the same row may come again after a restart. Any other row with this key is an error.
        let is_same_row = join_columns(target, &*write.values, " AND ", |name, column| {
            match columns[column].ty {
                Type::Text | Type::Json | Type::Geometry { .. } => {
                    format!("CAST({name} AS BINARY)<=>CAST(VALUES({name}) AS BINARY)")
                }
                _ => format!("{name}<=>VALUES({name})"),
            }
        });
        assignments = guard(is_same_row);
    } else {
        // Fail unless the existing row has the write's key, because a conflict on another unique key would update a
        // different row. This is checked even if the table is not known to have another unique key, because one may
        // have been added since the table was described.
        let is_same_key = join_columns(target, write.key, " AND ", |name, column| {
            match (&columns[column].ty, write.key_match) {
                (Type::Text, KeyMatch::Bytes) => format!("CAST({name} AS BINARY)<=>CAST(VALUES({name}) AS BINARY)"),
                (Type::Text, KeyMatch::BytesInAnyCase) => format!(
                    "{name}<=>VALUES({name}) AND CAST(LOWER({name}) AS BINARY)<=>CAST(LOWER(VALUES({name})) AS BINARY)"
                ),
                _ => format!("{name}<=>VALUES({name})"),
            }
        });
        assignments = guard(is_same_key);
        let others = write.values.iter().filter(|cell| cell.column != first_key_cell.column);
        let assigned = others.filter(is_assigned);
        assignments += &join_columns(target, assigned, "", |name, _| format!(",{name}=VALUES({name})"));
    }
    template.tail = format!(
        " ON DUPLICATE KEY UPDATE {assignments}{}",
        keep_auto_updated_columns(write)
    );
    template
}

/// Returns `,c=c` for each `ON UPDATE CURRENT_TIMESTAMP` column `c` that the write lacks, so that the column keeps its
/// value.
fn keep_auto_updated_columns(write: &Write<'_>) -> String {
    let mut assignments = String::new();
    for (index, attributes) in write.target.attributes.iter().enumerate() {
        if attributes.extra.contains("on update") && !write.has_column(index) {
            assignments += &format!(",{0}={0}", attributes.quoted_name);
        }
    }
    assignments
}

/// Returns Oracle's MERGE, or a plain INSERT if the write has no key.
fn merge_template(write: &Write<'_>) -> Template {
    if write.key.is_empty() {
        return plain_insert_template(write);
    }
    let target = write.target;
    let columns = &target.table.columns;
    let equate = |name: &str, _: usize| format!("t.{name}=s.{name}");
    let non_key_cells = || {
        write
            .values
            .iter()
            .filter(|cell| !target.table.key.contains(&cell.column))
    };
    let mut on = join_columns(target, write.key, " AND ", equate);
    let mut when_matched = String::new();
    if write.kind == WriteKind::Insert {
        // Only exactly the same row matches, and is skipped. Any other row with this key is inserted, and so refused.
        let comparable =
            non_key_cells().filter(|cell| !matches!(&*columns[cell.column].declared, "clob" | "blob" | "json"));
        on += &join_columns(target, comparable, "", |name, _| {
            format!(" AND DECODE(t.{name},s.{name},1,0)=1")
        });
    } else if non_key_cells().next().is_some() {
        when_matched = format!(
            " WHEN MATCHED THEN UPDATE SET {}",
            join_columns(target, non_key_cells(), ",", equate)
        );
    }
    let names = column_list(target, &write.values);
    let values = join_columns(target, &*write.values, ",", |name, _| format!("s.{name}"));
    Template {
        head: format!("MERGE INTO {} t USING (", target.quoted_name).into_bytes(),
        separator: " UNION ALL ",
        tail: format!(") s ON ({on}){when_matched} WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({values})"),
    }
}

fn update_or_delete_template(write: &Write<'_>) -> Template {
    let target = write.target;
    let mut head = match write.kind {
        WriteKind::Delete | WriteKind::DeleteOne => format!("DELETE FROM {}", target.quoted_name).into_bytes(),
        _ => format!("UPDATE {} SET", target.quoted_name).into_bytes(),
    };
    for (index, cell) in write.values.iter().enumerate() {
        head.push(if index == 0 { b' ' } else { b',' });
        head.extend_from_slice(target.attributes[cell.column].quoted_name.as_bytes());
        head.push(b'=');
        head.extend_from_slice(write.literal(cell));
    }
    if !write.values.is_empty() {
        head.extend(keep_auto_updated_columns(write).bytes());
    }
    head.extend_from_slice(b" WHERE ");
    let tail = match (write.kind, target.dialect) {
        (WriteKind::UpdateOne | WriteKind::DeleteOne, Dialect::MySql) => " LIMIT 1",
        (WriteKind::UpdateOne | WriteKind::DeleteOne, Dialect::Oracle) => " AND ROWNUM = 1",
        _ => {
            head.extend(format!("({}) IN (", column_list(target, write.key)).bytes());
            ")"
        }
    };
    Template {
        head,
        separator: ",",
        tail: tail.into(),
    }
}

/// Appends the write's values as the row at `row_index` of an INSERT or a MERGE.
#[inline]
fn append_row(write: &Write<'_>, row_index: usize, out: &mut Vec<u8>) {
    if write.target.dialect == Dialect::Oracle && !write.key.is_empty() {
        return append_merge_row(write, row_index, out);
    }
    out.push(b'(');
    for cell in &*write.values {
        out.extend_from_slice(write.literal(cell));
        out.push(b',');
    }
    out.pop();
    out.push(b')');
}

fn append_merge_row(write: &Write<'_>, row_index: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(b"SELECT ");
    for cell in &*write.values {
        // Convert LOB literals explicitly, because a column must have the same type in all branches of a UNION.
        let (before, after) = match &*write.target.table.columns[cell.column].declared {
            "clob" | "json" => ("TO_CLOB(", ")"),
            "blob" => ("TO_BLOB(", ")"),
            _ => ("", ""),
        };
        out.extend_from_slice(before.as_bytes());
        out.extend_from_slice(write.literal(cell));
        out.extend_from_slice(after.as_bytes());
        if row_index == 0 {
            out.extend(format!(" AS {}", write.target.attributes[cell.column].quoted_name).bytes());
        }
        out.push(b',');
    }
    out.pop();
    out.extend_from_slice(b" FROM DUAL");
}

/// Appends the condition that a row has exactly the values of the write's key, whatever the columns' collations are.
fn append_whole_row_condition(write: &Write<'_>, out: &mut Vec<u8>) {
    let target = write.target;
    for (index, cell) in write.key.iter().enumerate() {
        let column = &target.table.columns[cell.column];
        let name = &target.attributes[cell.column].quoted_name;
        let literal = write.literal(cell);
        let (before, after) = match (&column.ty, target.dialect) {
            _ if literal == b"NULL" => (format!("{name} IS "), ""),
            (_, Dialect::Oracle) if column.declared.ends_with("lob") => (format!("DBMS_LOB.COMPARE({name},"), ")=0"),
            (Type::Text, Dialect::MySql) => (
                format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)=CAST("),
                " AS BINARY)",
            ),
            (Type::Json, Dialect::MySql) => (format!("{name}=CAST("), " AS JSON)"),
            (Type::Geometry { .. }, Dialect::MySql) => (format!("CAST({name} AS BINARY)="), ""),
            _ => (format!("{name}="), ""),
        };
        if index > 0 {
            out.extend_from_slice(b" AND ");
        }
        out.extend_from_slice(before.as_bytes());
        out.extend_from_slice(literal);
        out.extend_from_slice(after.as_bytes());
    }
}

#[cfg(test)]
mod tests;
