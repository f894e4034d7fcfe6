//! Making sure that a table is read only while it is as the log's position has it.

use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{Table, TableName};

use super::progress::{Basis, Progress, Standing};
use super::signature::{identities, signatures};
use crate::binlog::Log;
use crate::halt::Halt;
use crate::roster::{Definition, Entry, Roster, has_same_rows};
use crate::server::Server;

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// How long the log may stay silent about DDL that the catalogue shows.
const PATIENCE: Duration = Duration::from_secs(15);

pub fn is_resting(progress: &Progress) -> bool {
    matches!(progress.standing, Standing::Parked { checked, .. } if checked.elapsed() < LOOK_AGAIN)
}

/// Settles the standing of those that are not known to fit.
pub async fn verify(
    mut names: Vec<TableName>,
    log: Option<&Log>,
    roster: &mut Roster,
    server: &mut Server,
) -> Result<(), Halt> {
    names.retain(|name| !matches!(roster.entries()[name].progress.standing, Standing::Fits { .. }));
    names.sort();
    // The signatures come first, so that they are out of date if anything read after them is.
    let mut signatures = signatures(&names, server).await?;
    let tables = server.session().await?.describe(&names).await?;
    let hiding: Vec<_> =
        names.iter().filter(|name| roster.entries()[name].progress.uses_flashback()).cloned().collect();
    if let Some(name) = hiding.first().filter(|_| !server.allows_flashback()) {
        return Err(Halt::Table(name.clone(), format!("this login can no longer read {name} by flashback")));
    }
    let mut identities = identities(&hiding, server).await?;

    for name in &names {
        let Entry { definition, progress, .. } = &roster.entries()[name];
        let present = tables.iter().find(|table| table.name == *name);
        let identity = identities.remove(name).unwrap_or_default();
        let is_same_storage = !progress.uses_flashback() || progress.basis.identity.is_subset(&identity);
        let has_claims = progress.has_claims();
        let collations = |table: &Table| table.key_columns().map(|column| column.collation.clone()).collect::<Vec<_>>();
        let is_alike = |table: &&Table| has_same_rows(table, &definition.table);

        match present.filter(is_alike).filter(|_| is_same_storage) {
            // One T serves a keyless table to its end, and columns that came since are not read.
            None if is_same_storage && has_claims && definition.table.key.is_empty() => {}
            None => {
                if has_claims {
                    release(name, "it was altered", roster)?;
                }
                match log {
                    Some(log) => park(name, log, roster, server).await?,
                    None => adopt(name, present, roster),
                }
                continue;
            }
            Some(table) => {
                let basis = Basis { collations: collations(table), identity, ..progress.basis.clone() };
                if !progress.basis.collations.is_empty() && progress.basis.collations != basis.collations {
                    roster.advance(name, |progress| *progress = progress.in_new_order());
                }
                roster.set_basis(name, basis);
            }
        }
        roster.set_standing(name, Standing::Fits { signature: signatures.remove(name), at: None });
    }
    Ok(())
}

pub fn release(name: &TableName, why: &str, roster: &mut Roster) -> Result<(), Halt> {
    let table = roster.entries()[name].definition.table.clone();
    if roster.advance(name, |progress| progress.release(&table)) == Some(false) {
        let cause = format!("{name} has no key, so it must be read as of one moment, and {why} part way through");
        return Err(Halt::Table(name.clone(), cause));
    }
    Ok(())
}

async fn park(name: &TableName, log: &Log, roster: &mut Roster, server: &mut Server) -> Result<(), Halt> {
    let frontier = log.frontier();
    let (since, mark) = match &roster.entries()[name].progress.standing {
        Standing::Parked { since, mark, .. } => (*since, mark.clone()),
        _ => (Instant::now(), server.mark(&frontier).await?),
    };
    let is_past = frontier.gtids.includes(&mark.gtids) && frontier.micros > mark.micros;
    if since.elapsed() > PATIENCE && (is_past || log.idle_for() > PATIENCE) {
        let cause =
            format!("{name} was altered, replaced or dropped during its snapshot, and the log does not show how");
        return Err(Halt::Table(name.clone(), cause));
    }
    roster.set_standing(name, Standing::Parked { since, checked: Instant::now(), mark });
    Ok(())
}

/// With no log to follow, the catalogue is all there is.
fn adopt(name: &TableName, present: Option<&Table>, roster: &mut Roster) {
    match (roster.take(name), present.cloned()) {
        (Some(old), Some(table)) => {
            let progress = old.progress.after_ddl(&old.definition.table, &table);
            roster.put(Entry { definition: Definition { table, ..old.definition }, progress, ..Entry::default() });
        }
        _ => roster.notice(format!("{name} was dropped or renamed before its snapshot was complete")),
    }
}
