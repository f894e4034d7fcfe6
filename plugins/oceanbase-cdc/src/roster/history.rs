//! Definitions that DDL has ended, for a reader whose offset is moved back.
//!
//! A table is the same from any place in the log until the next DDL that names it. So the definition that was kept as
//! that DDL was followed is the one for that place.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Table, TableName};

use super::{Roster, Rows};
use crate::binlog::{Gtid, GtidSet, Stamp};
use crate::halt::Halt;
use crate::server::Server;
use crate::stored;

const MOST_KEPT: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Earlier {
    pub table: Table,
    /// The DDL's transaction, and its time.
    pub until: Gtid,
    pub micros: i64,
}

/// Stored with an offset that the definitions beside it may not fit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Moved {
    /// The transactions that those have followed.
    pub from: GtidSet,
}

impl Roster {
    /// Before DDL that names it is followed.
    pub(super) fn remember(&mut self, name: &TableName, stamp: Stamp) {
        let Some(entry) = self.entries.get(name).filter(|_| self.recall(name, stamp.gtid).is_none()) else { return };
        let earlier = Earlier { table: entry.definition.table.clone(), until: stamp.gtid, micros: stamp.micros };
        self.unsaved.extend([stored::earlier(&earlier)]);
        self.history.push_back(earlier);
        if self.history.len() > MOST_KEPT {
            self.unsaved.extend(self.history.pop_front().as_ref().map(stored::forget_earlier));
        }
    }

    pub(super) fn recall(&self, name: &TableName, ddl: Gtid) -> Option<&Table> {
        self.history
            .iter()
            .find(|earlier| earlier.until == ddl && earlier.table.name == *name)
            .map(|earlier| &earlier.table)
    }

    /// For a new start, as the log may have been numbered anew.
    pub fn forget_history(&mut self) {
        self.unsaved.extend([stored::moved(None)]);
        self.unsaved.extend(self.history.drain(..).map(|earlier| stored::forget_earlier(&earlier)));
    }

    /// Makes the definitions those of the place after `read`. With none stored, it takes on all `selected` tables.
    pub async fn move_to(
        &mut self,
        read: &GtidSet,
        Moved { from }: Moved,
        selected: &[TableName],
        server: &mut Server,
    ) -> Result<(), Halt> {
        let mut names = BTreeSet::from_iter(selected.iter().filter(|_| self.entries.is_empty()).cloned());
        names.extend(self.history.iter().map(|earlier| &earlier.table.name).chain(self.entries.keys()).cloned());
        let left: Vec<_> = names.iter().filter_map(|name| self.take(name)).filter(|entry| entry.exists()).collect();
        names.retain(|name| self.options.selects(name));
        // One that was left still holds if no DDL that it has followed lies ahead, and none has been jumped over.
        let still_holds = |name: &TableName, ddl: Stamp| {
            let definition =
                left.iter().map(|entry| &entry.definition).find(|definition| definition.table.name == *name)?;
            (from.includes(read) && !from.contains(ddl.gtid) && !definition.mark.covers(ddl))
                .then(|| definition.table.clone())
        };
        self.introduce_knowing(&Vec::from_iter(names), Some(read), Rows::Logged, still_holds, server).await?;
        self.unsaved.extend([stored::moved(None)]);
        Ok(())
    }
}
