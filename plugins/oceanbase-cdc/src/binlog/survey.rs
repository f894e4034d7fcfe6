//! A look ahead in the log, for what happens to some tables between two points.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::statement::{Ddl, Statement};
use tidewire_oceanbase_sql::{TableName, is_same_name};
use tidewire_sdk::Result;

use super::dump::Dump;
use super::events::{self, Event};
use super::gtid::GtidSet;
use super::mark::Stamp;
use super::table_map::split_name;
use super::transaction::Framing;
use crate::server::Server;

#[derive(Default)]
pub struct Sighting {
    has_rows: bool,
    /// Only then does `CREATE TABLE IF NOT EXISTS` say what the table is.
    is_known_absent: bool,
    /// It is created, or gets its name, before it has any rows there.
    pub is_born: bool,
    /// The transactions up to the last DDL that changes how its rows are read.
    pub reshaped_by: GtidSet,
    /// The first DDL of any kind that names it or creates or drops its database.
    pub first_ddl: Option<Stamp>,
}

pub async fn survey(
    names: &[TableName],
    from: &GtidSet,
    to: &GtidSet,
    server: &mut Server,
) -> Result<BTreeMap<TableName, Sighting>> {
    let mut sightings: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), Sighting::default())).collect();
    if from.includes(to) {
        return Ok(sightings);
    }
    let mut dump = Dump::side(&server.options, from).await?;
    let (mut seen, mut open, mut last_map) = (from.clone(), None, Vec::new());
    while open.is_some() || !seen.includes(to) {
        let raw = dump.wait().await?;
        match (events::read(&raw)?, &mut open) {
            (Event::Gtid(stamp), _) => {
                open = (to.contains(stamp.gtid) && !seen.contains(stamp.gtid)).then(|| (stamp, Framing::default()));
                seen.insert(stamp.gtid);
            }
            (Event::Commit, _) => open = None,
            (Event::TableMap { body, .. }, Some(_)) if body != last_map => {
                body.clone_into(&mut last_map);
                if let Some(sighting) = split_name(body).and_then(|(name, _)| sightings.get_mut(&name)) {
                    sighting.has_rows = true;
                }
            }
            (Event::Query(query), Some((stamp, framing))) => {
                let stamp = *stamp;
                let statement = server.understand(&query).await?;
                if framing.is_ended_by(&statement) {
                    open = None;
                }
                let Statement::Ddl { steps, .. } = statement else { continue };
                for step in &steps {
                    for (name, sighting) in concerned(step, &mut sightings, server.ignores_name_case()) {
                        let is_doubtful =
                            matches!(step, Ddl::Create { if_absent: true, .. }) && !sighting.is_known_absent;
                        sighting.is_born |= !sighting.has_rows && step.gives_birth_to(&name) && !is_doubtful;
                        sighting.is_known_absent =
                            matches!(step, Ddl::Drop(_) | Ddl::DropDatabase(_) | Ddl::Database { .. });
                        sighting.first_ddl.get_or_insert(stamp);
                        if step.reshapes() {
                            sighting.reshaped_by.clone_from(&seen);
                        }
                    }
                }
            }
            _ => {}
        }
    }
    Ok(sightings)
}

/// Each with its name as the statement spells it.
fn concerned<'a>(
    step: &Ddl,
    sightings: &'a mut BTreeMap<TableName, Sighting>,
    ignores_case: bool,
) -> Vec<(TableName, &'a mut Sighting)> {
    let (is_same, named) = (|a: &str, b: &str| a == b || ignores_case && is_same_name(a, b), step.tables());
    let spelled = |own: &TableName| match step {
        Ddl::DropDatabase(database) | Ddl::Database { name: database, is_new: true, if_absent: false, .. } => {
            is_same(&own.database, database).then(|| own.clone())
        }
        _ => named
            .iter()
            .find(|name| is_same(&name.table, &own.table) && is_same(&name.database, &own.database))
            .map(|&name| name.clone()),
    };
    sightings.iter_mut().filter_map(|(own, sighting)| Some((spelled(own)?, sighting))).collect()
}
