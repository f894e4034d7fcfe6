//! What the service's converter makes of DDL. It parses a statement and prints it again, and loses parts on the way.

/// The statements that the converter has a grammar for.
const CONVERTED: [&str; 8] = [
    "CREATE TABLE",
    "ALTER TABLE",
    "DROP TABLE",
    "RENAME TABLE",
    "TRUNCATE",
    "CREATE INDEX",
    "CREATE UNIQUE",
    "DROP INDEX",
];
/// A statement with one of these phrases is not logged.
const REFUSED: [&str; 8] = [
    "ALGORITHM",
    "LOCK",
    "DEFAULT (",
    "INVISIBLE",
    "WITH COLUMN GROUP",
    "EXCHANGE PARTITION",
    "CONVERT TO",
    "SELECT",
];
/// A longer VARCHAR is printed as TEXT, whatever its character set.
const MAX_VARCHAR_CHARACTERS: u32 = 16_383;

/// One logged statement, with the database that it is filed under.
#[derive(Debug, PartialEq)]
pub struct Logged {
    pub database: String,
    pub text: String,
}

/// Whether the statement is of a kind that the service logs at all.
pub fn is_on_tables(statement: &str) -> bool {
    let tokens = Tokens::of(statement);
    CONVERTED.iter().any(|start| tokens.has_at(0, start))
}

/// Returns what is logged of a statement that was typed in the default database `database`.
pub fn convert(database: &str, statement: &str) -> Vec<Logged> {
    let tokens = Tokens::of(statement);
    if !is_on_tables(statement) || REFUSED.iter().any(|phrase| tokens.find(0, phrase).is_some()) {
        return Vec::new();
    }
    // The server itself stores a statement on several tables as one statement for each.
    let mut statements = Vec::new();
    if tokens.has_at(0, "RENAME TABLE") || tokens.has_at(0, "DROP TABLE") {
        for list in tokens.0[2..].split(|token| token == ",") {
            statements.push(Tokens([&tokens.0[..2], list].concat()));
        }
    } else {
        statements.push(tokens);
    }
    let print = |mut tokens: Tokens| {
        let database = tokens.unqualify_names(database);
        tokens.lose_column_attributes();
        Logged {
            database,
            text: tokens.0.join(" "),
        }
    };
    statements.into_iter().map(print).collect()
}

/// The words, numbers, quoted texts and symbols of a statement, without its comments.
struct Tokens(Vec<String>);

impl Tokens {
    fn of(statement: &str) -> Self {
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let mut tokens = Vec::new();
        let mut rest = statement.trim();
        while let Some(first) = rest.chars().next() {
            let is_number = first.is_ascii_digit() || first == '-';
            let mut length = first.len_utf8();
            if is_word(first) || is_number {
                let tail = &rest[length..];
                length += tail
                    .find(|c| !(is_word(c) || is_number && c == '.'))
                    .unwrap_or(tail.len());
            } else if rest.starts_with("/*") {
                rest = rest.split_once("*/").map_or("", |(_, after)| after).trim_start();
                continue;
            } else {
                length = quoted_length(rest).unwrap_or(length);
            }
            // A literal such as b'01' is one token.
            if is_word(first) && rest[length..].starts_with('\'') {
                length += quoted_length(&rest[length..]).unwrap_or(0);
            }
            tokens.push(rest[..length].to_owned());
            rest = rest[length..].trim_start();
        }
        Self(tokens)
    }

    fn has_at(&self, at: usize, phrase: &str) -> bool {
        let mut words = phrase.split(' ').zip(at..);
        words.all(|(word, at)| self.0.get(at).is_some_and(|own| own.eq_ignore_ascii_case(word)))
    }

    fn find(&self, from: usize, phrase: &str) -> Option<usize> {
        (from..self.0.len()).find(|&at| self.has_at(at, phrase))
    }

    /// Removes the database from each table's name, and puts a name that is not quoted in lower case. Returns the
    /// database that the statement is filed under, which for a rename is the new one.
    fn unqualify_names(&mut self, default: &str) -> String {
        let mut filed_under = default.to_owned();
        let mut at = 0;
        while at + 1 < self.0.len() {
            let is_like = self.has_at(at, "LIKE");
            let is_before_name = ["TABLE", "EXISTS", "TO", "TRUNCATE"]
                .iter()
                .any(|word| self.has_at(at, word));
            let is_index_table = self.has_at(at, "ON") && self.0[..at].iter().all(|token| token != "(");
            let is_column_name = self.has_at(at, "TO") && at >= 2 && self.has_at(at - 2, "COLUMN");
            at += 1;
            if !(is_like || is_before_name || is_index_table) || is_column_name || self.0[at].starts_with('\'') {
                continue;
            }
            let mut database = default.to_owned();
            if self.has_at(at + 1, ".") {
                database = self.0[at].trim_matches('`').to_owned();
                self.0.drain(at..at + 2);
            }
            if !is_like {
                filed_under = database;
            }
            if !self.0[at].starts_with('`') {
                self.0[at] = self.0[at].to_lowercase();
            }
        }
        filed_under
    }

    fn lose_column_attributes(&mut self) {
        while let Some(at) = self.find(0, "BEFORE") {
            self.0.drain(at..at + 2);
        }
        while let Some(at) = self.find(0, "NULL COLLATE") {
            self.0.drain(at + 1..at + 3);
        }
        while let Some(at) = self.find(0, "INT KEY") {
            self.0.remove(at + 1);
        }
        if let Some(start) = self.find(0, "MODIFY").and_then(|at| self.find(at, "AS ("))
            && let Some(end) = self.find(start, "VIRTUAL")
        {
            self.0.drain(start..=end);
        }
        let mut from = 0;
        while let Some(at) = self.find(from, "VARCHAR (") {
            if self.0[at + 2].parse().is_ok_and(|n: u32| n > MAX_VARCHAR_CHARACTERS) {
                self.0.splice(at..at + 4, ["TEXT".to_owned()]);
            }
            from = at + 1;
        }
    }
}

/// The length of the quoted text or name that `text` begins with, if it begins with one.
fn quoted_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote = *bytes.first().filter(|first| b"'\"`".contains(first))?;
    let mut at = 1;
    loop {
        let byte = *bytes.get(at)?;
        if byte == b'\\' && quote != b'`' || byte == quote && bytes.get(at + 1) == Some(&quote) {
            at += 1;
        } else if byte == quote {
            return Some(at + 1);
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_dropped_split_and_stripped() {
        for (typed, logged) in [
            ("ALTER TABLE t ADD c INT, ALGORITHM=INSTANT", &[][..]),
            ("ALTER TABLE t ADD c INT BEFORE a", &["shop: ALTER TABLE t ADD c INT"]),
            ("TRUNCATE Orders", &["shop: TRUNCATE orders"]),
            ("CREATE TABLE t LIKE other.u", &["shop: CREATE TABLE t LIKE u"]),
            (
                "RENAME TABLE t TO archive.t, staging.t TO t",
                &["archive: RENAME TABLE t TO t", "shop: RENAME TABLE t TO t"],
            ),
            (
                "CREATE TABLE k (id INT KEY, v VARCHAR(20000) NOT NULL COLLATE gbk_bin COMMENT 'it''s BEFORE')",
                &["shop: CREATE TABLE k ( id INT , v TEXT NOT NULL COMMENT 'it''s BEFORE' )"],
            ),
        ] {
            let lines = convert("shop", typed).into_iter();
            let lines: Vec<_> = lines.map(|own| format!("{}: {}", own.database, own.text)).collect();
            assert_eq!(lines, logged, "{typed}");
        }
    }
}
