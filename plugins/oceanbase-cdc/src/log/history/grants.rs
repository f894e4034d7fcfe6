//! What the login may read.
//!
//! The redo log has every row of the tenant, whatever the grants. So a table or a column is sent only if the login's
//! own grants list it, or the server lets the login select it. For a table that has since been dropped, only the grants
//! can decide.

use tidewire_oceanbase_sql::{Table, TableName, is_same_name, sql};
use tidewire_sdk::sql_type::{list, split_outside, unquote};
use tidewire_sdk::{Error, Result};

use crate::db::{Database, is_like};
use crate::log::history::catalog::TableVersion;

/// The server's error numbers for a missing privilege on a database or a table, and for one that does not exist.
const TABLE_REFUSED: [u16; 4] = [1044, 1142, 1049, 1146];
/// The server's error numbers for a missing privilege on a column, and for a column that does not exist.
const COLUMN_REFUSED: [u16; 2] = [1143, 1054];

/// One grant of SELECT.
#[derive(Debug, PartialEq)]
struct Grant {
    /// With `None`, the grant is for all databases. If the grant names no table, this is a pattern as for LIKE.
    database: Option<String>,
    table: Option<String>,
    /// If this is empty, the grant is for all columns.
    columns: Vec<String>,
}

pub struct Grants(Vec<Grant>);

impl Grants {
    pub async fn read(db: &mut Database) -> Result<Self> {
        let session = db.session().await?;
        let mut lines = session.rows("SHOW GRANTS").await?.concat();
        // The grants of the login's roles are added. A release that has no roles refuses these queries, and its error
        // is ignored.
        if let Ok(mut rows) = session.records("SELECT CURRENT_USER(), CURRENT_ROLE()").await
            && let Some([login, roles]) = rows.pop().filter(|[_, roles]| roles != "NONE")
            && let Some((user, host)) = login.rsplit_once('@')
        {
            // `roles` is not quoted here, because the server has already quoted each name in it.
            let query = format!(
                "SHOW GRANTS FOR {}@{} USING {roles}",
                sql::string(user),
                sql::string(host)
            );
            lines.extend(session.rows(&query).await.unwrap_or_default().concat());
        }
        Ok(Self(lines.iter().filter_map(|line| parse_grant(line)).collect()))
    }

    /// The table with only the columns that the login may read, or `None` if there are none. `sent` is the table as it
    /// has been captured so far. It is an error if the login has lost a column that was being sent, because stale rows
    /// would be left downstream.
    pub async fn restrict(
        &self,
        mut version: TableVersion,
        sent: Option<&Table>,
        db: &mut Database,
    ) -> Result<Option<TableVersion>> {
        let denied = self.denied_columns(&version.table, db).await?;
        let name = version.table.name.clone();
        if denied.len() == version.table.columns.len() {
            if sent.is_some() {
                let remedy = "Grant it again, or leave the table out of table-name";
                return Err(Error::stop(format!("the login has lost SELECT on {name}"), remedy));
            }
            return Ok(None);
        }
        for &index in denied.iter().rev() {
            let column = &version.table.columns[index].name;
            if version.table.key.contains(&index) {
                let cause = format!("the login may not select column {column} of {name}, which is part of its key");
                return Err(Error::stop(cause, "Grant it, or leave the table out of table-name"));
            }
            if sent.is_some_and(|sent| sent.position(column).is_some()) && db.options.keeps_column(&name, column) {
                let cause = format!("the login has lost SELECT on column {column} of {name}");
                return Err(Error::stop(
                    cause,
                    "Grant it again, or add the column to column.exclude.list",
                ));
            }
            version.remove_column(index);
        }
        Ok(Some(version))
    }

    async fn denied_columns(&self, table: &Table, db: &mut Database) -> Result<Vec<usize>> {
        let mut unlisted: Vec<_> = (0..table.columns.len()).collect();
        for grant in self.0.iter().filter(|grant| grant.is_on(&table.name)) {
            unlisted.retain(|&index| !grant.has_column(&table.columns[index].name));
        }
        if unlisted.is_empty() {
            return Ok(unlisted);
        }
        // The server is asked too, as it may allow more than the list of grants shows.
        let session = db.session().await?;
        let select = |items: &str| format!("SELECT {items} FROM {} LIMIT 0", table.name.quoted());
        if session.rows_unless(&TABLE_REFUSED, &select("1")).await?.is_none() {
            return Ok(unlisted);
        }
        let refusals = [&TABLE_REFUSED[..], &COLUMN_REFUSED].concat();
        let names: Vec<_> = unlisted
            .iter()
            .map(|&index| sql::name(&table.columns[index].name))
            .collect();
        if session
            .rows_unless(&refusals, &select(&names.join(", ")))
            .await?
            .is_some()
        {
            return Ok(Vec::new());
        }
        let mut denied = Vec::new();
        for (index, name) in unlisted.into_iter().zip(&names) {
            if session.rows_unless(&refusals, &select(name)).await?.is_none() {
                denied.push(index);
            }
        }
        Ok(denied)
    }
}

impl Grant {
    fn is_on(&self, name: &TableName) -> bool {
        match (&self.database, &self.table) {
            (None, _) => true,
            (Some(database), Some(table)) => *database == name.database && *table == name.table,
            (Some(pattern), None) => is_like(&name.database, pattern),
        }
    }

    fn has_column(&self, name: &str) -> bool {
        self.columns.is_empty() || self.columns.iter().any(|own| is_same_name(own, name))
    }
}

/// Parses a line such as ``GRANT SELECT (`a`), INSERT ON `db`.`t` TO 'user'``. Returns `None` unless it grants SELECT.
fn parse_grant(line: &str) -> Option<Grant> {
    let mut rest = line.strip_prefix("GRANT ")?;
    let mut privileges = String::new();
    loop {
        let (word, after) = split_outside(rest, ' ')?;
        rest = after;
        if word == "ON" {
            break;
        }
        privileges = format!("{privileges} {word}");
    }
    let (database, table) = split_outside(split_outside(rest, ' ')?.0, '.')?;
    let name = |text: &str| {
        if text == "*" {
            Some(None)
        } else {
            unquote(text, '`').map(Some)
        }
    };
    let mut columns = None;
    for privilege in list(&privileges) {
        if privilege == "SELECT" || privilege == "ALL PRIVILEGES" {
            columns = Some(Vec::new());
            break;
        }
        if let Some(listed) = privilege
            .strip_prefix("SELECT (")
            .and_then(|rest| rest.strip_suffix(')'))
        {
            columns = list(listed).into_iter().map(|column| unquote(column, '`')).collect();
        }
    }
    Some(Grant {
        database: name(database)?,
        table: name(table)?,
        columns: columns?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(line: &str, database: &str, column: &str) -> bool {
        parse_grant(line).is_some_and(|grant| grant.is_on(&TableName::new(database, "t")) && grant.has_column(column))
    }

    #[test]
    fn only_a_grant_of_select_on_the_column_allows_it() {
        for (line, is_allowed) in [
            ("GRANT ALL PRIVILEGES ON *.* TO 'u'", true),
            ("GRANT USAGE ON *.* TO 'u'", false),
            ("GRANT INSERT, SELECT ON `shop_1`.* TO 'u'", true),
            ("GRANT SELECT ON `sh%`.* TO 'u'", true),
            ("GRANT SELECT ON `sho_\\_1`.* TO 'u'", true),
            ("GRANT SELECT ON `sho\\__1`.* TO 'u'", false),
            ("GRANT SELECT ON `shop`.* TO 'u'", false),
            ("GRANT SELECT ON `sh%`.`t` TO 'u'", false),
            ("GRANT SELECT ON `shop_1`.`other` TO 'u'", false),
            ("GRANT SELECT (`b`, `A`), UPDATE (`c`) ON `shop_1`.`t` TO 'u'", true),
            ("GRANT SELECT (`b`), UPDATE (`a`) ON `shop_1`.`t` TO 'u'", false),
            ("GRANT UPDATE (`x, SELECT ON *.* `) ON `shop_1`.`t` TO 'u'", false),
            ("GRANT `SELECT`@`%` TO `u`@`%`", false),
        ] {
            assert_eq!(allows(line, "shop_1", "a"), is_allowed, "{line}");
        }
    }
}
