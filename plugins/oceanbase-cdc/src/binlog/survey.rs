//! A look ahead in the log, for what happens to some tables between two points.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::TableName;
use tidewire_oceanbase_sql::statement::Statement;
use tidewire_sdk::Result;

use super::dump::Dump;
use super::events::{self, Event};
use super::gtid::GtidSet;
use super::table_map::split_name;
use super::transaction::Framing;
use crate::server::Server;

#[derive(Default)]
pub struct Sighting {
    has_rows: bool,
    /// It is created, or gets its name, before it has any rows there.
    pub is_born: bool,
    /// The transactions up to the last DDL that changes how its rows are read.
    pub reshaped_by: GtidSet,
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
                open = (to.contains(stamp.gtid) && !seen.contains(stamp.gtid)).then(Framing::default);
                seen.insert(stamp.gtid);
            }
            (Event::Commit, _) => open = None,
            (Event::TableMap { body, .. }, Some(_)) if body != last_map => {
                body.clone_into(&mut last_map);
                if let Some(sighting) = split_name(body).and_then(|(name, _)| sightings.get_mut(&name)) {
                    sighting.has_rows = true;
                }
            }
            (Event::Query(query), Some(framing)) => {
                let statement = server.understand(&query).await?;
                if framing.is_ended_by(&statement) {
                    open = None;
                }
                let Statement::Ddl { steps, .. } = statement else { continue };
                for step in &steps {
                    for name in step.tables() {
                        if let Some(sighting) = sightings.get_mut(name) {
                            sighting.is_born |= !sighting.has_rows && step.gives_birth_to(name);
                            if step.reshapes() {
                                sighting.reshaped_by.clone_from(&seen);
                            }
                        }
                    }
                }
            }
            _ => {}
        }
    }
    Ok(sightings)
}
