//! Parsing the clauses of CREATE TABLE and ALTER TABLE. A function returns `None` for a clause that it does not understand.

use super::column;
use super::lexer::Words;
use super::model::{Action, Ddl};
use crate::schema::{Index, PRIMARY, TableName};

/// Parses the clauses of ALTER TABLE, and returns the statement's steps. The first is always a `Ddl::Alter`. Any
/// rename, and any removal or import of rows, follows it.
pub fn alter_table(table: TableName, words: Words<'_>) -> Vec<Ddl> {
    let mut actions = Vec::new();
    let mut afterwards = Vec::new();
    let mut is_understood = true;
    for mut clause in words.list() {
        if clause.take_any(&["DROP PARTITION", "DROP SUBPARTITION", "TRUNCATE", "DISCARD"]) {
            afterwards.push(Ddl::RemoveRows(table.clone()));
            break;
        } else if clause.take_any(&["IMPORT", "EXCHANGE"]) {
            let other = if clause.find("WITH TABLE") {
                clause.table()
            } else {
                None
            };
            afterwards.extend([table.clone()].into_iter().chain(other).map(Ddl::ImportRows));
        } else if clause.take_any(&[
            "ORDER BY",
            "REORGANIZE",
            "REBUILD",
            "OPTIMIZE",
            "ANALYZE",
            "REPAIR",
            "CHECK",
        ]) {
            // The rest of the statement is only a list of names, so it is not parsed.
            break;
        } else if !clause.is_at(&[
            "RENAME COLUMN",
            "RENAME INDEX",
            "RENAME KEY",
            "RENAME PARTITION",
            "RENAME SUBPARTITION",
        ]) && clause.take_any(&["RENAME TO", "RENAME AS", "RENAME"])
        {
            afterwards.extend(clause.table().map(|to| Ddl::Rename(vec![(table.clone(), to)])));
        } else {
            is_understood &= alteration(clause, &mut actions).is_some();
        }
    }
    let alter = Ddl::Alter {
        table,
        actions: if is_understood { Some(actions) } else { None },
    };
    [alter].into_iter().chain(afterwards).collect()
}

fn alteration(mut words: Words<'_>, actions: &mut Vec<Action>) -> Option<()> {
    let renaming = |mut words: Words<'_>| Some((words.identifier()?, words.after("TO")?.identifier()?));
    let action = if words.take_any(&[
        "ADD PARTITION",
        "ADD SUBPARTITION",
        "ADD COLUMN GROUP",
        "DROP COLUMN GROUP",
        "DROP FOREIGN KEY",
        "DROP CHECK",
        "MODIFY PARTITION",
        "ALTER",
    ]) {
        return Some(());
    } else if words.take_any(&["ADD COLUMN", "ADD"]) {
        return words
            .group()
            .unwrap_or(words)
            .list()
            .try_for_each(|added| element(added, actions));
    } else if words.take_any(&["CHANGE COLUMN", "CHANGE"]) {
        return column::parse(words.identifier(), words, actions);
    } else if words.take_any(&["MODIFY COLUMN", "MODIFY"]) {
        return column::parse({ words }.identifier(), words, actions);
    } else if words.take("DROP PRIMARY KEY") {
        Action::DropIndex(PRIMARY.into())
    } else if words.take_any(&["DROP INDEX", "DROP KEY"]) {
        Action::DropIndex(words.identifier()?)
    } else if words.take("DROP CONSTRAINT") {
        Action::DropConstraint(words.identifier()?)
    } else if words.take_any(&["DROP COLUMN", "DROP"]) {
        Action::DropColumn(words.identifier()?)
    } else if words.take("RENAME COLUMN") {
        renaming(words).map(|(from, to)| Action::RenameColumn { from, to })?
    } else if words.take_any(&["RENAME INDEX", "RENAME KEY"]) {
        renaming(words).map(|(from, to)| Action::RenameIndex { from, to })?
    } else if words.take("CONVERT TO") {
        Action::Charset {
            name: charset_option(words).filter(|name| name != "default")?,
            converts: true,
        }
    } else {
        actions.extend(table_options(words)?);
        return Some(());
    };
    actions.push(action);
    Some(())
}

/// Parses the definition of a column, a key or a constraint, and adds the result to `actions`. Returns `None` if the
/// definition is not understood.
pub fn element(mut words: Words<'_>, actions: &mut Vec<Action>) -> Option<()> {
    const CONSTRAINTS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"];
    let is_named = words.take("CONSTRAINT") && !words.is_at(CONSTRAINTS);
    let name = if is_named { words.identifier() } else { None };
    if words.take("PRIMARY KEY") {
        words.take_any(&["USING BTREE", "USING HASH"]);
        while { words }.group().is_none() {
            words.skip()?;
        }
        actions.push(index(words, Some(PRIMARY.into()), true)?);
    } else if words.take_any(&["UNIQUE KEY", "UNIQUE INDEX", "UNIQUE"]) {
        actions.push(index(words, name, true)?);
    } else if words.take("FOREIGN KEY") {
        let surely_cascades = ["CASCADE", "SET NULL"].iter().any(|rule| { words }.find(rule));
        actions.push(Action::AddForeignKey { surely_cascades });
    } else if words.take_any(&["KEY", "INDEX", "FULLTEXT", "SPATIAL", "VECTOR KEY", "VECTOR INDEX"]) {
        words.take_any(&["KEY", "INDEX"]);
        actions.push(index(words, None, false)?);
    } else if !words.take("CHECK") {
        column::parse(None, words, actions)?;
    }
    Some(())
}

/// Parses an index from `[name] [USING ...] (parts)`.
pub fn index(mut words: Words<'_>, default_name: Option<String>, is_unique: bool) -> Option<Action> {
    let own_name = if words.is_at(&["USING"]) {
        None
    } else {
        words.identifier()
    };
    words.take_any(&["USING BTREE", "USING HASH", "TYPE BTREE", "TYPE HASH"]);
    // An expression is in parentheses, and gets the empty name.
    let columns = words
        .group()?
        .list()
        .map(|mut part| part.identifier().unwrap_or_default())
        .collect();
    Some(Action::AddIndex(Index {
        name: own_name.or(default_name).unwrap_or_default(),
        is_unique,
        columns,
    }))
}

pub fn table_options(words: Words<'_>) -> Option<Vec<Action>> {
    match charset_option(words) {
        Some(name) if name == "default" => None,
        name => Some(
            name.map(|name| Action::Charset { name, converts: false })
                .into_iter()
                .collect(),
        ),
    }
}

/// Returns the character set that table or database options name, directly or by a collation.
pub fn charset_option(mut words: Words<'_>) -> Option<String> {
    while !words.take_any(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]) {
        words.skip()?;
    }
    words.symbol('=');
    words.identifier().map(|name| words.context.charset_of(&name))
}
