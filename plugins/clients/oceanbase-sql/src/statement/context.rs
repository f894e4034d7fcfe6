//! The session settings that decide how a statement is parsed.

use crate::flavor::Flavor;
use crate::schema::charset_of;

/// The session that ran a statement.
pub struct Context {
    /// The default database, for names that are not qualified.
    pub database: String,
    /// The session's `sql_mode`, as the bits that the binlog has.
    pub sql_mode: u64,
    pub flavor: Flavor,
    /// Whether the server stores the names of tables in lower case.
    pub lowercases_names: bool,
}

const REAL_AS_FLOAT: u64 = 1;
const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

impl Context {
    /// Returns the bits of `sql_mode` that affect parsing, from the list of names that the server prints.
    pub fn modes(names: &str) -> u64 {
        let bit = |name| match name {
            "REAL_AS_FLOAT" => REAL_AS_FLOAT,
            "ANSI_QUOTES" => ANSI_QUOTES,
            "NO_BACKSLASH_ESCAPES" => NO_BACKSLASH_ESCAPES,
            _ => 0,
        };
        names.split(',').fold(0, |modes, name| modes | bit(name))
    }

    pub(super) fn has_real_as_float(&self) -> bool {
        self.sql_mode & REAL_AS_FLOAT != 0
    }

    pub(super) fn has_ansi_quotes(&self) -> bool {
        self.sql_mode & ANSI_QUOTES != 0
    }

    pub(super) fn has_backslash_escapes(&self) -> bool {
        self.sql_mode & NO_BACKSLASH_ESCAPES == 0
    }

    /// The character set that a statement means by the name of a character set or a collation.
    pub(super) fn charset_of(&self, name: &str) -> String {
        let charset = charset_of(name);
        // OceanBase has no UTF-8 of three bytes.
        if self.flavor == Flavor::OceanBase && charset == "utf8mb3" {
            "utf8mb4".to_owned()
        } else {
            charset
        }
    }

    pub(super) fn fold(&self, name: String) -> String {
        if self.lowercases_names {
            name.to_lowercase()
        } else {
            name
        }
    }
}
