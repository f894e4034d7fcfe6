//! What a logged statement does to transactions and tables. It is read only as far as the names.

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};
use tidewire_oceanbase_sql::TableName;

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    Begin {
        two_phase: bool,
    },
    Commit,
    /// Rows that were logged before it may have been undone.
    Rollback {
        to_savepoint: bool,
    },
    /// It may change the columns, keys or rows of `tables`, and brings `renamed_to` into being with rows in them.
    Ddl {
        tables: Vec<TableName>,
        renamed_to: Vec<TableName>,
    },
    /// It leaves columns and rows alone, but these indexes lose their names.
    DropsIndexes {
        table: TableName,
        indexes: Vec<String>,
    },
    /// MySQL logs CREATE TABLE ... SELECT as one that `begins` a transaction, with the rows after it.
    CreateTable {
        table: Option<TableName>,
        begins: bool,
    },
    DropDatabase(String),
    /// It changes rows that the log does not show, perhaps through a view, trigger or function. These are all the
    /// names in it.
    Dml(Vec<TableName>),
    Harmless,
}

pub fn classify(text: &str, database: &str) -> Statement {
    if text == "BEGIN" {
        return Statement::Begin { two_phase: false };
    }
    let mut tokens = Vec::new();
    // The names come early, so an odd literal further on need not matter. `is_whole` says if it does.
    let is_whole =
        Tokenizer::new(&MySqlDialect {}, &uncover(text)).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let tokens: Vec<_> = tokens.into_iter().map(|t| t.token).filter(|t| !matches!(t, Token::Whitespace(_))).collect();
    let mut words = Words { rest: &tokens, database };
    let ddl = |tables| Statement::Ddl { tables, renamed_to: Vec::new() };
    match words.keyword().as_str() {
        "BEGIN" => Statement::Begin { two_phase: false },
        "COMMIT" => Statement::Commit,
        "ROLLBACK" => Statement::Rollback { to_savepoint: words.skip(&["TO"]) },
        "XA" if words.skip(&["START", "BEGIN"]) => Statement::Begin { two_phase: true },
        "CREATE" if words.skip(&["TABLE"]) => {
            words.skip(&["IF", "NOT", "EXISTS"]);
            Statement::CreateTable { table: words.name(), begins: text.ends_with("START TRANSACTION") }
        }
        "DROP" if words.skip(&["INDEX"]) => match &words.names(&["ON"])[..] {
            [index, table, ..] => Statement::DropsIndexes { table: table.clone(), indexes: vec![index.table.clone()] },
            names => ddl(names.to_vec()),
        },
        "INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "LOAD" | "WITH" | "SELECT" | "DO" => {
            Statement::Dml(words.names(&[]))
        }
        "TRUNCATE" => ddl(words.names(&["TABLE"])),
        "DROP" if words.skip(&["TABLE", "TABLES"]) => ddl(words.names(&["IF", "EXISTS", "RESTRICT", "CASCADE"])),
        "DROP" if words.skip(&["DATABASE", "SCHEMA"]) => {
            words.skip(&["IF", "EXISTS"]);
            Statement::DropDatabase(words.name().map(|name| name.table).unwrap_or_default())
        }
        "RENAME" if words.skip(&["TABLE", "TABLES"]) => {
            let tables = words.names(&["TO"]);
            Statement::Ddl { renamed_to: tables.iter().skip(1).step_by(2).cloned().collect(), tables }
        }
        "ALTER" if words.skip(&["ONLINE", "IGNORE", "TABLE"]) => alter_table(words, is_whole),
        _ => Statement::Harmless,
    }
}

/// The server runs what is in a `/*!50100 ... */` comment. The closing mark is left, and means nothing here.
fn uncover(text: &str) -> String {
    let mut pieces = text.split("/*!");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + " " + piece.trim_start_matches(|c: char| c.is_ascii_digit()))
}

fn alter_table(mut words: Words<'_>, is_whole: bool) -> Statement {
    let (mut tables, mut renamed_to) = (Vec::from_iter(words.name()), Vec::new());
    let (mut is_harmless, mut indexes) = (is_whole, Vec::new());
    let mut depth = 0;
    let clauses = words.rest.split(|token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 && *token == Token::Comma
    });
    for clause in clauses {
        let mut clause = Words { rest: clause, ..words };
        is_harmless &= match clause.keyword().as_str() {
            "ADD" => clause.skip(&["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "PARTITION"]),
            "DROP" if clause.skip(&["FOREIGN", "CHECK"]) => true,
            "DROP" | "RENAME" if clause.skip(&["INDEX", "KEY"]) => {
                indexes.extend(clause.name().map(|index| index.table));
                true
            }
            "RENAME" if !clause.skip(&["COLUMN"]) => {
                renamed_to.extend(clause.names(&["TO", "AS"]));
                false
            }
            "EXCHANGE" => {
                tables.extend(clause.names(&["PARTITION", "WITH", "TABLE"]));
                false
            }
            "ALGORITHM" | "LOCK" | "COMMENT" | "AUTO_INCREMENT" | "FORCE" | "ENABLE" | "DISABLE" => true,
            _ => false,
        };
    }
    match tables.first() {
        Some(table) if is_harmless => Statement::DropsIndexes { table: table.clone(), indexes },
        _ => Statement::Ddl { tables, renamed_to },
    }
}

#[derive(Clone, Copy)]
struct Words<'a> {
    rest: &'a [Token],
    database: &'a str,
}

impl Words<'_> {
    /// Takes the next token, and returns it in capitals if it is a bare word.
    fn keyword(&mut self) -> String {
        match self.rest.split_off_first() {
            Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_uppercase(),
            _ => String::new(),
        }
    }

    /// Passes any run of `keywords`, and says whether there was one.
    fn skip(&mut self, keywords: &[&str]) -> bool {
        let before = self.rest.len();
        while keywords.contains(&{ *self }.keyword().as_str()) {
            self.keyword();
        }
        self.rest.len() < before
    }

    fn identifier(&mut self) -> Option<String> {
        // A name may begin with digits, which the tokenizer takes for a number.
        match self.rest.split_off_first()? {
            Token::Word(word) => Some(word.value.clone()),
            Token::DoubleQuotedString(name) | Token::Number(name, _) => Some(name.clone()),
            _ => None,
        }
    }

    /// Takes at least one token.
    fn name(&mut self) -> Option<TableName> {
        let first = self.identifier()?;
        let Some(rest) = self.rest.strip_prefix(&[Token::Period]) else {
            return Some(TableName::new(self.database, first));
        };
        self.rest = rest;
        Some(TableName::new(first, self.identifier()?))
    }

    /// All that is left, less `keywords`, as names.
    fn names(&mut self, keywords: &[&str]) -> Vec<TableName> {
        let mut names = Vec::new();
        while !self.rest.is_empty() {
            self.skip(keywords);
            names.extend(self.name());
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn touched(text: &str) -> Vec<String> {
        match classify(text, "d") {
            Statement::Ddl { tables, renamed_to } => tables.iter().chain(&renamed_to).map(|n| n.to_string()).collect(),
            other => panic!("{text} is {other:?}"),
        }
    }

    #[test]
    fn ddl_names_the_tables_that_it_touches() {
        assert_eq!(touched("/* why */ alter table t ADD c INT"), ["d.t"]);
        assert_eq!(touched("ALTER TABLE `a``b`.`订单` ADD INDEX (a, b), DROP c"), ["a`b.订单"]);
        assert_eq!(touched("ALTER TABLE t DROP PRIMARY KEY"), ["d.t"]);
        assert_eq!(touched("ALTER TABLE t ADD `key` INT"), ["d.t"]);
        assert_eq!(touched("ALTER TABLE t RENAME TO e.u"), ["d.t", "e.u"]);
        assert_eq!(touched("/*!50100 ALTER TABLE t TRUNCATE PARTITION p0 */"), ["d.t"]);
        assert_eq!(touched("DROP TABLE IF EXISTS `t`,e.`u` /* generated by server */"), ["d.t", "e.u"]);
        assert_eq!(touched("RENAME TABLE t TO u"), ["d.t", "d.u", "d.u"]);
        assert_eq!(touched("truncate \"t\""), ["d.t"]);
        assert_eq!(touched("TRUNCATE TABLE 2026_orders"), ["d.2026_orders"]);
        assert_eq!(touched("TRUNCATE TABLE e.2026_orders"), ["e.2026_orders"]);
        assert_eq!(classify("drop schema if exists e", "d"), Statement::DropDatabase("e".into()));
    }

    #[test]
    fn ddl_on_indexes_names_those_that_it_drops() {
        for (text, dropped) in [
            ("ALTER TABLE t ADD UNIQUE KEY k (a, b), DROP INDEX j, ALGORITHM=INPLACE", &["j"][..]),
            ("ALTER TABLE t COMMENT 'DROP c, it''s old'", &[]),
            ("DROP INDEX `PRIMARY` ON d.t LOCK=NONE", &["PRIMARY"]),
        ] {
            let indexes = dropped.iter().map(ToString::to_string).collect();
            assert_eq!(classify(text, "d"), Statement::DropsIndexes { table: TableName::new("d", "t"), indexes });
        }
    }

    #[test]
    fn what_changes_no_column_or_row_is_harmless() {
        for text in ["CREATE INDEX i ON t (a)", "DROP TEMPORARY TABLE t", "ANALYZE TABLE t", "SAVEPOINT a", ""] {
            assert_eq!(classify(text, "d"), Statement::Harmless, "{text}");
        }
    }
}
