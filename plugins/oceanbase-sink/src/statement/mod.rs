//! The SQL for a run of writes that can share a statement.

use tidewire_oceanbase_sql::Dialect;
use tidewire_sdk::Type;

use crate::target::Target;
use crate::writes::{Cell, Verb, Write};

/// A longer statement gains nothing. A larger row goes alone.
pub const USUAL_BYTES: usize = 1 << 20;
/// Oracle's limit on a list after IN.
const ORACLE_ROWS: usize = 1000;

const FEW_ROWS: usize = 16;

#[derive(Default)]
pub struct Statement {
    pub sql: Vec<u8>,
    /// How many writes it has.
    pub count: usize,
    /// It has one, which is lost unless it finds a row.
    pub must_find: bool,
    /// OceanBase keeps a plan for each number of rows, and making one costs as much as running it. With this, a statement
    /// has that many, or a power of two, or only a few.
    pub usual_count: Option<usize>,
}

impl Statement {
    /// Takes as many of the first `writes` as can go together in `most_bytes`, and at least one.
    pub fn build(&mut self, writes: &[Write<'_>], most_bytes: usize) {
        let first = &writes[0];
        let target = first.target;
        let lacks_a_column = first.verb == Verb::Put && first.lacking().is_some();
        self.must_find = lacks_a_column || matches!(first.verb, Verb::ChangeOne | Verb::DeleteOne);
        let (head, separator, tail) = match (first.verb, target.dialect) {
            (Verb::Put | Verb::Add, Dialect::MySql) if !lacks_a_column => insert(first),
            (Verb::Put | Verb::Add, Dialect::Oracle) if !lacks_a_column => merge(first),
            _ => change(first),
        };
        let is_alike = |write: &Write<'_>| {
            let has_same_mark = || write.verb != Verb::Mark || write.list(&write.values) == first.list(&first.values);
            write.verb == first.verb
                && std::ptr::eq(write.target, target)
                && write.key.len() == first.key.len()
                && write.shape().eq(first.shape())
                && has_same_mark()
        };
        let most_rows = match target.dialect {
            _ if self.must_find => 1,
            Dialect::MySql => usize::MAX,
            Dialect::Oracle => ORACLE_ROWS,
        };
        self.count = 0;
        self.sql.clear();
        self.sql.extend(head);
        let mut round = None;
        for write in writes.iter().take(most_rows).take_while(|write| is_alike(write)) {
            let start = self.sql.len();
            self.sql.extend_from_slice(if self.count > 0 { separator.as_bytes() } else { b"" });
            match write.verb {
                Verb::Put | Verb::Add if !lacks_a_column => write_row(write, self.count == 0, &mut self.sql),
                Verb::ChangeOne | Verb::DeleteOne => write_likeness(write, &mut self.sql),
                _ => [b"(", write.list(write.key), b")"].iter().for_each(|part| self.sql.extend_from_slice(part)),
            }
            if self.count > 0 && self.sql.len() + tail.len() > most_bytes {
                self.sql.truncate(start);
                break;
            }
            self.count += 1;
            round = (self.count >= FEW_ROWS && self.count.is_power_of_two())
                .then_some((self.count, self.sql.len()))
                .or(round);
        }
        if let Some((count, length)) = round.filter(|_| self.usual_count.is_some_and(|usual| usual != self.count)) {
            self.count = count;
            self.sql.truncate(length);
        }
        self.sql.extend_from_slice(tail.as_bytes());
    }
}

/// What goes before, between and after the rows.
type Frame = (Vec<u8>, &'static str, String);

fn join<'a>(
    target: &Target,
    cells: impl IntoIterator<Item = &'a Cell>,
    between: &str,
    spell: impl Fn(&str, usize) -> String,
) -> String {
    let parts = cells.into_iter().map(|cell| spell(&target.traits[cell.column].quoted, cell.column));
    parts.collect::<Vec<_>>().join(between)
}

fn names(target: &Target, cells: &[Cell]) -> String {
    join(target, cells, ",", |name, _| name.to_owned())
}

/// The guard in [`insert`] fires by this number's overflow, as SQL has no other way to fail on a condition.
pub const GUARD: u64 = u64::MAX;

fn insert(write: &Write<'_>) -> Frame {
    let (target, columns) = (write.target, &write.target.table.columns);
    let head = format!("INSERT INTO {} ({}) VALUES ", target.quoted, names(target, &write.values)).into_bytes();
    let Some(first) = write.key.first().map(|cell| &target.traits[cell.column].quoted) else {
        return (head, ",", String::new());
    };
    let guard = |condition: String| format!("{first}=IF({GUARD}+(NOT({condition}))>0,{first},NULL)");
    let mut updates = Vec::new();
    if write.verb == Verb::Add {
        // The very same row may come again after a restart.
        updates.push(guard(join(target, &*write.values, " AND ", |name, column| match columns[column].ty {
            Type::Text | Type::Json | Type::Geometry { .. } => {
                format!("CAST({name} AS BINARY)<=>CAST(VALUES({name}) AS BINARY)")
            }
            _ => format!("{name}<=>VALUES({name})"),
        })));
    } else {
        // A clash on another unique key would update that other row, and one may have been added a moment ago.
        let is_same_key = || join(target, write.key, " AND ", |name, _| format!("{name}<=>VALUES({name})"));
        updates.push(guard(is_same_key()));
        // A text key is set too, for its spelling.
        let is_set = |cell: &&Cell| !target.table.key.contains(&cell.column) || columns[cell.column].ty == Type::Text;
        updates.push(join(target, write.values.iter().filter(is_set), ",", |name, _| format!("{name}=VALUES({name})")));
        updates.retain(|update| !update.is_empty());
    }
    (head, ",", format!(" ON DUPLICATE KEY UPDATE {}{}", updates.join(","), kept_clocks(write)))
}

/// Assignments for the columns that the write lacks, and that the server would otherwise set to the time.
fn kept_clocks(write: &Write<'_>) -> String {
    let traits = write.target.traits.iter().enumerate();
    let kept =
        traits.filter(|(index, traits)| traits.extra.contains("on update") && !write.shape().any(|own| own == *index));
    kept.map(|(_, traits)| format!(",{0}={0}", traits.quoted)).collect()
}

fn merge(write: &Write<'_>) -> Frame {
    let (target, columns) = (write.target, &write.target.table.columns);
    let listed = names(target, &write.values);
    if write.key.is_empty() {
        return (format!("INSERT INTO {} ({listed}) VALUES ", target.quoted).into_bytes(), ",", String::new());
    }
    let mut on = join(target, write.key, " AND ", |name, _| format!("t.{name}=s.{name}"));
    let others = || write.values.iter().filter(|cell| !target.table.key.contains(&cell.column));
    let mut matched = String::new();
    if write.verb == Verb::Add {
        // Only the very same row is passed over. Any other is inserted, and so refused.
        let comparable = others().filter(|cell| !matches!(&*columns[cell.column].declared, "clob" | "blob" | "json"));
        on += &join(target, comparable, "", |name, _| format!(" AND DECODE(t.{name},s.{name},1,0)=1"));
    } else if others().next().is_some() {
        matched = format!(
            " WHEN MATCHED THEN UPDATE SET {}",
            join(target, others(), ",", |name, _| format!("t.{name}=s.{name}"))
        );
    }
    let values = join(target, &*write.values, ",", |name, _| format!("s.{name}"));
    let tail = format!(") s ON ({on}){matched} WHEN NOT MATCHED THEN INSERT ({listed}) VALUES ({values})");
    (format!("MERGE INTO {} t USING (", target.quoted).into_bytes(), " UNION ALL ", tail)
}

/// An UPDATE or a DELETE.
fn change(write: &Write<'_>) -> Frame {
    let target = write.target;
    let mut head = match write.verb {
        Verb::Delete | Verb::DeleteOne => format!("DELETE FROM {}", target.quoted).into_bytes(),
        _ => format!("UPDATE {} SET", target.quoted).into_bytes(),
    };
    for (index, cell) in write.values.iter().enumerate() {
        let (before, name) = (if index == 0 { b" " } else { b"," }, target.traits[cell.column].quoted.as_bytes());
        head.extend([before, name, b"=", write.literal(cell)].concat());
    }
    if !write.values.is_empty() {
        head.extend(kept_clocks(write).bytes());
    }
    head.extend_from_slice(b" WHERE ");
    let tail = match (write.verb, target.dialect) {
        (Verb::ChangeOne | Verb::DeleteOne, Dialect::MySql) => " LIMIT 1",
        (Verb::ChangeOne | Verb::DeleteOne, Dialect::Oracle) => " AND ROWNUM = 1",
        _ => {
            head.extend(format!("({}) IN (", names(target, write.key)).bytes());
            ")"
        }
    };
    (head, ",", tail.into())
}

#[inline]
fn write_row(write: &Write<'_>, is_first: bool, out: &mut Vec<u8>) {
    let is_selected = write.target.dialect == Dialect::Oracle && !write.key.is_empty();
    out.extend_from_slice(if is_selected { b"SELECT " } else { b"(" });
    for cell in &*write.values {
        let (column, literal) = (&write.target.table.columns[cell.column], write.literal(cell));
        // All branches of a UNION must have one type.
        let cast: &[u8] = match &*column.declared {
            _ if !is_selected => b"",
            "clob" | "json" => b"TO_CLOB(",
            "blob" => b"TO_BLOB(",
            _ => b"",
        };
        [cast, literal, if cast.is_empty() { b"" } else { b")" }].iter().for_each(|part| out.extend_from_slice(part));
        if is_selected && is_first {
            out.extend(format!(" AS {}", write.target.traits[cell.column].quoted).bytes());
        }
        out.push(b',');
    }
    out.pop();
    out.extend_from_slice(if is_selected { b" FROM DUAL" } else { b")" });
}

/// The condition that a row has just these values, whatever its collations.
fn write_likeness(write: &Write<'_>, out: &mut Vec<u8>) {
    let target = write.target;
    for (index, cell) in write.key.iter().enumerate() {
        let (column, name, literal) =
            (&target.table.columns[cell.column], &target.traits[cell.column].quoted, write.literal(cell));
        let (before, after) = match (&column.ty, target.dialect) {
            _ if literal == b"NULL" => (format!("{name} IS "), ""),
            (_, Dialect::Oracle) if column.declared.ends_with("lob") => (format!("DBMS_LOB.COMPARE({name},"), ")=0"),
            (Type::Text, Dialect::MySql) => {
                (format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)=CAST("), " AS BINARY)")
            }
            (Type::Json, Dialect::MySql) => (format!("{name}=CAST("), " AS JSON)"),
            (Type::Geometry { .. }, Dialect::MySql) => (format!("CAST({name} AS BINARY)="), ""),
            _ => (format!("{name}="), ""),
        };
        out.extend(
            [if index == 0 { &b""[..] } else { b" AND " }, before.as_bytes(), literal, after.as_bytes()].concat(),
        );
    }
}

#[cfg(test)]
mod tests;
