//! The conditions that a config puts on the snapshots of its tables, under our key and under Debezium's.

use regex::Regex;
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Config, ConfigIssue, Definition, Kind, Opt, OptionValue, Pattern};

use super::condition::{Condition, without_quoted_text};

pub const FILTER: Opt<SnapshotFilters> = Opt::new(
    "scan.snapshot.filter",
    "Makes snapshots read only the rows for which an SQL condition holds, as `database.table:condition;...`. Each name \
     is a regular expression, and the first that matches a table applies. Changes are not filtered.",
);
/// What Flink puts before the keys that it passes to Debezium.
pub const FLINK_PREFIX: &str = "debezium.";
pub const OVERRIDDEN_TABLES: Opt<Vec<String>> = Opt::new(
    "debezium.snapshot.select.statement.overrides",
    "A comma-separated list of `database.table`. Each has its snapshot's query under this key followed by \
     `.database.table`.",
);
pub const OVERRIDES: Opt<String> = Opt::new(
    "debezium.snapshot.select.statement.overrides.*",
    "The query of one table's snapshot. It must be `SELECT * FROM table WHERE condition`, and works as that condition \
     does in `scan.snapshot.filter`.",
);

pub struct SnapshotFilter {
    /// The key under which the user gave this filter.
    pub key: String,
    pub tables: Pattern,
    pub condition: Condition,
}

#[derive(Default)]
pub struct SnapshotFilters(pub Vec<SnapshotFilter>);

impl SnapshotFilters {
    pub fn read(config: &Config) -> Result<Self, ConfigIssue> {
        let own = config.validate_optional(&FILTER)?;
        let overrides = read_overrides(config)?;
        match own {
            None => Ok(Self(overrides)),
            Some(own) if overrides.is_empty() => Ok(own),
            Some(_) => Err(ConfigIssue::new(
                OVERRIDDEN_TABLES.name(),
                format!("it repeats {}. Remove one", FILTER.name()),
            )),
        }
    }

    /// The filter that applies to the table, if any does.
    pub fn of(&self, table: &TableName) -> Option<&SnapshotFilter> {
        self.0.iter().find(|filter| filter.tables.matches(&table.to_string()))
    }
}

impl OptionValue for SnapshotFilters {
    const KIND: Kind = Kind::Text;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        let mut filters = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            // In a regular expression, `(?:` begins a group.
            let colon = rest
                .match_indices(':')
                .find(|&(index, _)| !rest[..index].ends_with("(?"));
            let (colon, _) = colon.ok_or("expected database.table:condition;...")?;
            let (tables, after_name) = (&rest[..colon], &rest[colon + 1..]);
            let (bare, _) = without_quoted_text(after_name);
            let (condition, after_condition) = after_name.split_at(bare.find(';').unwrap_or(bare.len()));
            filters.push(SnapshotFilter {
                key: definition.name.to_owned(),
                tables: Pattern::parse(definition, tables)?,
                condition: Condition::try_from(condition.to_owned())?,
            });
            rest = after_condition.trim_start_matches(';').trim();
        }
        Ok(Self(filters))
    }
}

fn read_overrides(config: &Config) -> Result<Vec<SnapshotFilter>, ConfigIssue> {
    let tables = config.validate_optional(&OVERRIDDEN_TABLES)?.unwrap_or_default();
    let key_of = |table: &str| format!("{}.{table}", OVERRIDDEN_TABLES.name());
    for key in config.keys_for(&OVERRIDES.definition) {
        if !tables.iter().any(|table| key_of(table) == key) {
            let message = "its table is not listed in snapshot.select.statement.overrides. List it, or remove this key";
            return Err(ConfigIssue::new(key, message));
        }
    }
    let mut filters = Vec::new();
    for table in &tables {
        let key = key_of(table);
        let Some(query) = config.value_of(&key) else {
            let message = format!("{table} has no query. Give it as snapshot.select.statement.overrides.{table}");
            return Err(ConfigIssue::new(OVERRIDDEN_TABLES.name(), message));
        };
        let issue = |expected| ConfigIssue::new(&key, expected);
        if let Some(condition) = condition_of(query, table).map_err(issue)? {
            filters.push(SnapshotFilter {
                tables: Pattern::parse(&FILTER.definition, &regex::escape(table)).map_err(issue)?,
                key,
                condition,
            });
        }
    }
    Ok(filters)
}

/// The condition of a query on `table`, or `None` if the query selects every row.
fn condition_of(query: &str, table: &str) -> Result<Option<Condition>, String> {
    // An order is ignored, because each table is read in the order of its key.
    let column = r"[\w`]+(?:\s+(?:ASC|DESC))?";
    let order = format!(r"(?:\s+ORDER\s+BY\s+{column}(?:\s*,\s*{column})*)?");
    let form = Regex::new(&format!(
        r"(?is)^\s*SELECT\s*\*\s*FROM\s+([^\s;]+)(?:\s+WHERE\b(.*?))?{order}[\s;]*$"
    ));
    let Some(parts) = form.expect("the expression is valid").captures(query) else {
        return Err(format!(
            "expected SELECT * FROM {table} WHERE and a condition, with no list of columns, alias, join or other clause. \
             Choose columns with column.include.list"
        ));
    };
    let selected = parts[1].replace('`', "");
    if selected != table && table.split_once('.').is_none_or(|(_, name)| name != selected) {
        return Err(format!("expected a query on {table} itself"));
    }
    match parts.get(2) {
        Some(condition) => Condition::try_from(condition.as_str().to_owned()).map(Some),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_may_have_the_separators_in_its_strings() {
        let text = "a.t_[0-9]+: at > '12:00' AND `名` <> 'é;' ; a.(?:u|v):id < 5;";
        let filters = SnapshotFilters::parse(&FILTER.definition, text).unwrap();
        let of = |table| Some(filters.of(&TableName::new("a", table))?.condition.to_string());
        assert_eq!(of("t_12").unwrap(), "at > '12:00' AND `名` <> 'é;'");
        assert_eq!(of("u").unwrap(), "id < 5");
        assert_eq!(of("U"), None);
    }

    #[test]
    fn an_override_must_select_whole_rows_of_its_own_table() {
        let read = |query| condition_of(query, "a.t").map(|condition| condition.map(|own| own.to_string()));
        assert_eq!(
            read("select * from `a`.`t`\nwhere(id > 1);"),
            Ok(Some("(id > 1)".into()))
        );
        assert_eq!(read("SELECT * FROM t;"), Ok(None));
        assert_eq!(
            read("SELECT * FROM t WHERE a = 0 ORDER BY id DESC, b"),
            Ok(Some("a = 0".into()))
        );
        for (query, words) in [
            ("SELECT id FROM t", "column.include.list"),
            ("SELECT * FROM t JOIN u WHERE 1", "join"),
            ("SELECT * FROM b.t WHERE 1", "a.t itself"),
            ("SELECT * FROM t WHERE 1 ORDER BY id LIMIT 5", "ORDER"),
        ] {
            assert!(read(query).unwrap_err().contains(words), "{query}");
        }
    }
}
