//! What a change can be besides a row.

use std::sync::LazyLock;

use regex::Regex;

/// Sources send these only when asked to. A format that has no form for one leaves it out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Its change's schema names the table, and has the columns after the statement if they are known.
    Ddl(Ddl),
    /// The source is alive, and has read up to about its origin's time.
    Heartbeat,
    /// Of the transaction that is its origin.
    Begin,
    /// With the number of changes to each `database.table`.
    End(Vec<(String, u64)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ddl {
    pub kind: DdlKind,
    /// As it was logged. It may concern other tables too, and must never be executed as it stands.
    pub statement: String,
}

/// What it does to tables. One that is about an index alters its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DdlKind {
    Create,
    Alter,
    Rename,
    Truncate,
    Drop,
    Other,
}

impl Ddl {
    /// Its kind is told by its first words.
    pub fn new(statement: impl Into<String>) -> Self {
        static FIRST_WORDS: LazyLock<Regex> = LazyLock::new(|| {
            let gap = r"(?:\s|/\*.*?\*/|(?:--|#)[^\n]*\n)*";
            Regex::new(&format!(r"(?s)\A{gap}(\w*){gap}(\w*)")).expect("it is well formed")
        });
        let statement = statement.into();
        let words = FIRST_WORDS.captures(&statement).map(|words| words.extract().1.map(str::to_ascii_uppercase));
        let [verb, object] = words.unwrap_or_default();
        let kind = match (&*verb, &*object) {
            ("CREATE", "TABLE") => DdlKind::Create,
            ("ALTER", "TABLE" | "IGNORE" | "ONLINE") | ("CREATE" | "DROP", "INDEX" | "UNIQUE") => DdlKind::Alter,
            ("RENAME", "TABLE" | "TABLES") => DdlKind::Rename,
            ("TRUNCATE", _) => DdlKind::Truncate,
            ("DROP", "TABLE" | "TABLES" | "DATABASE" | "SCHEMA") => DdlKind::Drop,
            _ => DdlKind::Other,
        };
        Self { kind, statement }
    }

    /// Whether rows may go with it that no change reports.
    pub fn removes_rows(&self) -> bool {
        static OF_PARTITIONS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)\b(DROP|TRUNCATE|EXCHANGE)\s+(SUB)?PARTITION\b").expect("it is well formed")
        });
        match self.kind {
            DdlKind::Alter => OF_PARTITIONS.is_match(&self.statement),
            kind => matches!(kind, DdlKind::Truncate | DdlKind::Drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_known_by_its_first_words() {
        for (statement, kind, removes_rows) in [
            ("/* from a console */ alter table t add c int", DdlKind::Alter, false),
            ("ALTER TABLE t DROP\nPARTITION p0", DdlKind::Alter, true),
            ("-- tidy up\n truncate`t`", DdlKind::Truncate, true),
            ("DROP /* old */ TABLE t", DdlKind::Drop, true),
            ("DROP INDEX i ON t", DdlKind::Alter, false),
            ("DROP TEMPORARY TABLE t", DdlKind::Other, false),
            ("", DdlKind::Other, false),
        ] {
            let ddl = Ddl::new(statement);
            assert_eq!((ddl.kind, ddl.removes_rows()), (kind, removes_rows), "{statement}");
        }
    }
}
