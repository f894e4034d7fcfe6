//! Squaring what was stored with the config, the catalogue and the user's requests.

use std::collections::{BTreeMap, BTreeSet};

use tidewire_oceanbase_sql::{Flavor, TableName};
use tidewire_sdk::{Error, Result};

use crate::binlog::{self, LogOffset, Skip};
use crate::cascades::ensure_no_hidden_changes;
use crate::halt::Halt;
use crate::roster::{Definition, Entry, Roster, Rows, has_same_rows, new_snapshot};
use crate::server::Server;
use crate::stored::{Culprit, Memory};

pub const EVERY_TABLE: &str = "*";

/// Returns the roster, and where to read the log from. `requested` are the tables to read again.
pub async fn open(
    memory: Memory,
    requested: &[String],
    server: &mut Server,
) -> Result<(Roster, Option<LogOffset>), Halt> {
    let options = server.options.clone();
    let Memory { mut offset, entries, databases, outdated, culprit, history, moved, has_inherited_rows, .. } = memory;
    let mut roster = Roster::new(options.clone(), entries, databases, history);
    let wants_all = requested.iter().any(|name| name == EVERY_TABLE);

    let mut starts_over = false;
    if options.reads_log() {
        binlog::ensure_readable(server.session().await?).await?;
        if let Some(stored) = &offset {
            starts_over = match binlog::check_resumable(server.session().await?, stored).await {
                Err(Halt::Log(_)) if wants_all => true,
                outcome => outcome.map(|()| wants_all && culprit == Some(Culprit::Log))?,
            };
        }
    }
    offset.take_if(|_| starts_over || !options.reads_log());
    // Rows that were read with no place in the log are no base for its changes.
    let is_baseless = options.reads_log() && offset.is_none();
    let had_rows = starts_over || !roster.entries().is_empty();
    drop_unwanted(&mut roster, is_baseless, server);
    upgrade(&outdated, &mut roster, server).await?;

    let selected = selected(server, offset.is_some()).await?;
    match (moved, &offset) {
        (Some(moved), Some(offset)) => roster.move_to(&offset.gtids, moved, &selected, server).await?,
        (_, None) => roster.forget_history(),
        _ => {}
    }
    let added: Vec<_> = selected.iter().filter(|name| !roster.entries().contains_key(name)).cloned().collect();
    let is_new_connector = roster.entries().is_empty() && offset.is_none();
    if let Some(start) = options.start.as_ref().filter(|_| offset.is_none() && !starts_over) {
        offset = start.locate(server).await?;
        if let Some(chosen) = &offset {
            let remedy = "Choose a later start, or scan.startup.mode=initial";
            binlog::check_resumable(server.session().await?, chosen).await.map_err(|halt| match halt {
                Halt::Log(cause) => Error::stop(cause, remedy).into(),
                other => other,
            })?;
        }
    }
    match &offset {
        Some(_) if added.is_empty() => ensure_no_hidden_changes(server).await?,
        Some(offset) => {
            drop(roster.introduce(&added, Some(&offset.gtids), Rows::of_new_table(&options), server).await?)
        }
        None => {
            let rows = match options.takes_snapshot {
                _ if starts_over => Rows::Again,
                _ if has_inherited_rows && is_new_connector => Rows::Future,
                true if had_rows && is_baseless => Rows::Again,
                true if is_new_connector || options.snapshots_new_tables => Rows::All,
                _ => Rows::Future,
            };
            let mark = roster.introduce(&added, None, rows, server).await?;
            // OceanBase's log trails, so it may yet deliver what had committed before the start.
            let not_before = if server.flavor == Flavor::OceanBase && mark.micros > 0 { mark.micros + 1 } else { 0 };
            let start =
                LogOffset { gtids: mark.gtids, skip: Skip { not_before, ..Skip::default() }, ..LogOffset::default() };
            offset = options.reads_log().then_some(start);
        }
    }
    roster.note_databases(is_baseless, server).await?;
    for name in &added {
        if roster.knows(name) {
            roster.captured(name, server).await?;
        }
    }

    let is_requested = |name: &&TableName| wants_all || requested.contains(&name.to_string());
    let mut healthy: Vec<_> = selected.iter().filter(is_requested).cloned().collect();
    for name in
        requested.iter().filter(|name| *name != EVERY_TABLE && !healthy.iter().any(|own| own.to_string() == **name))
    {
        roster.notice(format!("a snapshot of {name} was asked for, and there is no such table"));
    }
    // Even if it has since been dropped, its rows in the log must be passed over.
    if let Some(Culprit::Table(name)) = &culprit
        && is_requested(&name)
        && options.selects(name)
    {
        healthy.retain(|other| other != name);
        let read = offset.as_ref().map(|offset| &offset.gtids);
        roster.introduce(std::slice::from_ref(name), read, Rows::Again, server).await?;
    }
    healthy.retain(|name| {
        added.binary_search(name).is_err()
            || roster.entries().get(name).is_some_and(|entry| !entry.progress.is_active())
    });
    read_again(&healthy, &mut roster, server).await?;
    Ok((roster, offset))
}

/// The tables that the config selects now, in order.
pub async fn selected(server: &mut Server, may_be_none: bool) -> Result<Vec<TableName>> {
    let options = server.options.clone();
    let names = server.session().await?.table_names().await?;
    let (selected, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| options.selects(name));
    if selected.is_empty() && !may_be_none {
        let near = others.iter().filter(|name| options.selects_database(&name.database));
        let examples: Vec<_> = near.chain(&others).take(1).map(|name| format!(", such as {name}")).collect();
        let named = format!("database-name '{}' and table-name '{}'", options.databases, options.tables);
        return Err(Error::stop(
            format!(
                "no table matches {}",
                if options.has_lists() { "the lists of databases and tables" } else { &named }
            ),
            format!(
                "Each is a regular expression for a whole name, in its letter case. This login sees {} tables{}",
                others.len(),
                examples.concat()
            ),
        ));
    }
    Ok(selected)
}

/// A table that is selected anew is introduced anew, even if it was followed as a bystander.
fn drop_unwanted(roster: &mut Roster, drops_all: bool, server: &Server) {
    let is_unwanted = |(name, entry): &(&TableName, &Entry)| {
        let is_near = server.options.selects_database(&name.database);
        drops_all || !is_near || server.options.selects(name) == entry.definition.is_bystander
    };
    for name in roster.entries().iter().filter(is_unwanted).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        roster.take(&name);
    }
}

/// Version 1 kept no indexes or default character set. The catalogue has them, unless DDL lies ahead in the log.
async fn upgrade(names: &BTreeSet<TableName>, roster: &mut Roster, server: &mut Server) -> Result<()> {
    let present = server.session().await?.describe(&names.iter().cloned().collect::<Vec<_>>()).await?;
    let mut present: BTreeMap<_, _> = present.into_iter().map(|table| (table.name.clone(), table)).collect();
    for name in names {
        let Some(old) = roster.take(name) else { continue };
        let table = present.remove(name).filter(|table| has_same_rows(table, &old.definition.table));
        roster.put(Entry {
            definition: Definition { table: table.unwrap_or(old.definition.table), ..old.definition },
            ..old
        });
    }
    Ok(())
}

async fn read_again(names: &[TableName], roster: &mut Roster, server: &mut Server) -> Result<()> {
    for name in names {
        let Some(entry) = roster.entries().get(name).filter(|entry| entry.exists()) else { continue };
        match new_snapshot(&entry.definition.table, true, server).await {
            Ok(fresh) => {
                roster.advance(name, |progress| *progress = fresh);
                roster.save_basis(name);
            }
            // Or the request would stop every later run.
            Err(Error::Stop(fault)) => roster.notice(format!("a snapshot was not taken: {fault}")),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
