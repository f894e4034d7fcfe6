//! A user's SQL condition on the rows of one table.
//!
//! The server decides what a condition means. This module only makes sure that the text stays one expression inside the
//! parentheses that are put around it, and that it has no subquery.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The longest condition, in bytes. It is limited because it is stored with each batch of its snapshot.
const MAX_BYTES: usize = 16 * 1024;
/// The characters that may stand outside quotes, beside ASCII letters, digits and white space.
const SYMBOLS: &str = "_$.,()=<>!+-*/%&|^~";
/// Reserved words that begin a subquery, or a clause that follows WHERE.
const REFUSED_WORDS: [&str; 9] = [
    "SELECT", "TABLE", "UNION", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "INTO",
];

/// A condition that has been checked. It is checked again when it is read from the connector's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Condition(String);

impl Condition {
    /// The condition in parentheses, ready to be joined with others.
    pub fn to_sql(&self) -> String {
        format!("({})", self.0)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl TryFrom<String> for Condition {
    /// What was expected instead.
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.len() > MAX_BYTES {
            return Err(format!("expected a condition of 1 to {MAX_BYTES} bytes"));
        }
        let (bare, is_closed) = without_quoted_text(text);
        if !is_closed {
            return Err("expected each quote in the condition to be closed".into());
        }
        if bare.contains("--") || bare.contains("/*") {
            return Err("expected a condition with no comment".into());
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c.is_ascii_whitespace() || SYMBOLS.contains(c);
        if let Some(other) = bare.chars().find(|&c| !is_allowed(c)) {
            return Err(format!(
                "expected no {other:?} outside quotes in the condition. Put a name that has it in backticks"
            ));
        }
        if !has_paired_parentheses(&bare) {
            return Err("expected the parentheses in the condition to be in pairs".into());
        }
        for word in bare.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$') {
            if let Some(refused) = REFUSED_WORDS.iter().find(|refused| refused.eq_ignore_ascii_case(word)) {
                return Err(format!(
                    "expected only a condition on the table's own columns, with no {refused}"
                ));
            }
        }
        Ok(Self(text.to_owned()))
    }
}

/// Replaces each byte of the strings and the quoted names in `sql` by a space, so that the rest keeps its position. Also
/// returns whether the last quote is closed. A backslash escapes as it does in this connector's `sql_mode`.
pub fn without_quoted_text(sql: &str) -> (String, bool) {
    let mut bare = String::new();
    let mut open_quote = None;
    let mut is_escaped = false;
    for c in sql.chars() {
        match open_quote {
            None if matches!(c, '\'' | '"' | '`') => open_quote = Some(c),
            None => {
                bare.push(c);
                continue;
            }
            Some(_) if is_escaped => is_escaped = false,
            Some(quote) if c == quote => open_quote = None,
            Some(quote) => is_escaped = c == '\\' && quote != '`',
        }
        bare.push_str(&" ".repeat(c.len_utf8()));
    }
    (bare, open_quote.is_none())
}

fn has_paired_parentheses(bare: &str) -> bool {
    let mut depth = 0;
    for c in bare.chars() {
        match c {
            '(' => depth += 1,
            ')' if depth == 0 => return false,
            ')' => depth -= 1,
            _ => {}
        }
    }
    depth == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anything_may_stand_in_quotes() {
        for text in [
            r"a = 'it''s; -- \' (' OR `order` = 1",
            r#"`订单\` IN (1, 2) AND b->>"$.select" <> '?'"#,
            "selected = 1 - -1",
        ] {
            assert_eq!(Condition::try_from(text.to_owned()).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_condition_cannot_leave_its_parentheses_or_read_another_table() {
        for (text, words) in [
            (" ", "1 to"),
            ("1; DO 1", "';'"),
            ("1) OR (1", "pairs"),
            ("(1", "pairs"),
            (r"a = '\'", "closed"),
            ("1 -- a", "comment"),
            ("1 /*! a */", "comment"),
            ("1 # a", "'#'"),
            ("a = ?", "'?'"),
            ("@a", "'@'"),
            ("a IN（1）", "'（'"),
            ("a IN (select`a`from b)", "SELECT"),
            ("a IN (TABLE b)", "TABLE"),
            ("a > 1 order by a", "ORDER"),
        ] {
            let error = Condition::try_from(text.to_owned()).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
