//! The tables that capture knows, each as it was at the log's position.
//!
//! A definition comes from the catalogue once, and then follows the log's DDL. The catalogue shows the present, so
//! such a definition is marked: DDL that its mark covers is already in it. Rows that the mark covers are left to a
//! snapshot if one follows. If none does, they are read only if no DDL lies between them and the mark.
//! Definitions are committed with the offset, so a restart finds those of its position.

mod follow;
mod history;
mod introduce;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::{Json, Result};

pub use self::follow::Logged;
pub use self::history::{Earlier, Moved};
pub use self::introduce::{Rows, has_same_rows, new_snapshot};
use crate::binlog::{GtidSet, Mark, Stamp};
use crate::captured::Captured;
use crate::halt::Halt;
use crate::options::Options;
use crate::server::Server;
use crate::snapshot::{Basis, Gate, Progress, Standing};
use crate::stored;

const NOTICES_KEPT: usize = 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Definition {
    /// With no columns, there was no such table at its mark.
    #[serde(flatten)]
    pub table: Table,
    #[serde(default)]
    pub mark: Mark,
    /// Rows that the mark covers are not wanted.
    #[serde(default)]
    pub skips_earlier: bool,
    /// In these transactions it had other columns, which are not known.
    #[serde(default)]
    pub unknown_in: GtidSet,
    /// It is not selected, and is followed in case it takes a selected table's name.
    #[serde(default)]
    pub is_bystander: bool,
}

impl Definition {
    fn skips(&self, stamp: Stamp) -> bool {
        self.skips_earlier && self.mark.covers(stamp)
    }
}

#[derive(Default)]
pub struct Entry {
    pub definition: Definition,
    pub progress: Progress,
    pub captured: Option<Arc<Captured>>,
    /// Its definition may have been used on the log.
    pub has_been_used: bool,
}

impl Entry {
    pub fn exists(&self) -> bool {
        !self.definition.table.columns.is_empty()
    }
}

/// What to do with a table's rows in one transaction.
pub enum Verdict<'a> {
    Read(&'a Arc<Captured>),
    Ignore,
    /// Its snapshot must go further first.
    Wait,
    Unready,
}

pub struct Roster {
    options: Arc<Options>,
    entries: BTreeMap<TableName, Entry>,
    /// The default character set of each selected database.
    databases: BTreeMap<String, String>,
    /// The oldest first.
    history: VecDeque<Earlier>,
    /// The tables whose snapshots have rows to read, or changes to hide.
    active: BTreeSet<TableName>,
    /// State to commit with the next batch.
    unsaved: BTreeMap<String, Option<Json>>,
    pub notices: VecDeque<String>,
}

impl Roster {
    pub fn new(
        options: Arc<Options>,
        entries: BTreeMap<TableName, Entry>,
        databases: BTreeMap<String, String>,
        history: Vec<Earlier>,
    ) -> Self {
        let active = entries.iter().filter(|(_, entry)| entry.progress.is_active()).map(|(name, _)| name.clone());
        Self {
            options,
            active: active.collect(),
            entries,
            databases,
            history: history.into(),
            unsaved: BTreeMap::new(),
            notices: VecDeque::new(),
        }
    }

    pub fn entries(&self) -> &BTreeMap<TableName, Entry> {
        &self.entries
    }

    /// Whether it has that table's columns, and need not look for them.
    pub fn knows(&self, name: &TableName) -> bool {
        self.entries.get(name).is_some_and(Entry::exists)
    }

    pub fn active(&self) -> impl Iterator<Item = (&TableName, &Entry)> {
        self.active.iter().filter_map(|name| self.entries.get_key_value(name))
    }

    pub fn put(&mut self, entry: Entry) {
        let name = entry.definition.table.name.clone();
        self.unsaved.extend([stored::definition(&entry.definition), stored::basis(&name, &entry.progress.basis)]);
        self.entries.insert(name.clone(), entry);
        self.advance(&name, |_| {});
    }

    pub fn take(&mut self, name: &TableName) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        self.active.remove(name);
        self.unsaved.extend(stored::forget(name));
        Some(entry)
    }

    /// Changes a snapshot's progress, to be committed with the next batch.
    pub fn advance<T>(&mut self, name: &TableName, change: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        let progress = &mut self.entries.get_mut(name)?.progress;
        let outcome = change(progress);
        self.unsaved.extend([stored::progress(name, progress)]);
        if progress.is_active() {
            self.active.insert(name.clone())
        } else {
            self.active.remove(name)
        };
        Some(outcome)
    }

    pub fn set_standing(&mut self, name: &TableName, standing: Standing) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.progress.standing = standing;
        }
    }

    pub fn set_basis(&mut self, name: &TableName, basis: Basis) {
        if let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.progress.basis != basis) {
            entry.progress.basis = basis;
            self.save_basis(name);
        }
    }

    /// Drops what snapshots hide of the time before this commit.
    pub fn forget_before(&mut self, micros: i64) {
        let passed = self.active().filter(|(_, entry)| entry.progress.hides_before(micros));
        for name in passed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.advance(&name, |progress| progress.forget_before(micros));
        }
    }

    pub fn has_rows_to_read(&self) -> bool {
        self.active().any(|(_, entry)| !entry.progress.ranges.is_empty())
    }

    pub fn save_basis(&mut self, name: &TableName) {
        self.unsaved.extend(self.entries.get(name).map(|entry| stored::basis(name, &entry.progress.basis)));
    }

    pub fn set_database(&mut self, name: &str, charset: Option<String>) {
        self.unsaved.extend([stored::database(name, charset.as_deref())]);
        match charset {
            Some(charset) => self.databases.insert(name.to_owned(), charset),
            None => self.databases.remove(name),
        };
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (String, Option<Json>)> + use<> {
        std::mem::take(&mut self.unsaved).into_iter()
    }

    /// Tells the user of something that changes cannot express.
    pub fn notice(&mut self, text: String) {
        tracing::warn!("{text}");
        self.notices.retain(|old| *old != text);
        if self.notices.len() == NOTICES_KEPT {
            self.notices.pop_front();
        }
        self.notices.push_back(text);
    }

    pub fn judge(&mut self, name: &TableName, stamp: Stamp) -> Result<Verdict<'_>, Halt> {
        let Some(entry) = self.entries.get_mut(name) else { return Ok(Verdict::Unready) };
        let definition = &entry.definition;
        if definition.skips(stamp) {
            return Ok(Verdict::Ignore);
        }
        if definition.unknown_in.contains(stamp.gtid) || !entry.exists() && definition.mark.covers(stamp) {
            let cause = format!(
                "the columns that {name} had here are not known: it has since been altered, dropped or hidden from \
                 this login, and its earlier definition cannot be worked out from the log"
            );
            return Err(Halt::Table(name.clone(), cause));
        }
        Ok(match (entry.progress.gate(stamp)?, &entry.captured) {
            (Gate::Wait, _) => Verdict::Wait,
            (Gate::Skip, _) => Verdict::Ignore,
            (Gate::Open, None) => Verdict::Unready,
            (Gate::Open, Some(captured)) => {
                entry.has_been_used = true;
                Verdict::Read(captured)
            }
        })
    }

    /// For a selected table that has rows in the log, just after `read`.
    pub async fn prepare_for_rows(
        &mut self,
        name: &TableName,
        read: &GtidSet,
        stamp: Stamp,
        server: &mut Server,
    ) -> Result<(), Halt> {
        if self.knows(name) {
            return self.captured(name, server).await.map(drop).map_err(|halt| match halt {
                Halt::Other(error) => Halt::of_table(name, error),
                halt => halt,
            });
        }
        self.introduce(std::slice::from_ref(name), Some(read), Rows::of_new_table(&self.options), server).await?;
        // Or a table that cannot be found would be looked for without end.
        if let Some(entry) = self.entries.get_mut(name).filter(|entry| !entry.exists()) {
            entry.definition.skips_earlier = false;
            entry.definition.mark.gtids.insert(stamp.gtid);
        }
        Ok(())
    }

    pub async fn captured(&mut self, name: &TableName, server: &mut Server) -> Result<Arc<Captured>, Halt> {
        let unknown = || Halt::Table(name.clone(), format!("the definition of {name} is not known"));
        let entry = self.entries.get_mut(name).ok_or_else(unknown)?;
        let captured = match entry.captured.take() {
            Some(captured) => captured,
            None => Captured::new(entry.definition.table.clone(), server).await?,
        };
        Ok(entry.captured.insert(captured).clone())
    }

    /// For a statement that was logged in place of its rows, and has these names in it. A trigger or view can take
    /// it to any table nearby. The fault never quotes it, as it may hold a secret.
    pub fn ensure_untouched(&self, names: &[TableName], stamp: Stamp) -> Result<(), Halt> {
        let databases: BTreeSet<_> = names.iter().map(|name| name.database.to_lowercase()).collect();
        let is_exposed = |(name, Entry { definition, .. }): &(&TableName, &Entry)| {
            let is_unwanted = definition.is_bystander || definition.skips(stamp);
            !is_unwanted && databases.contains(&name.database.to_lowercase())
        };
        match self.entries.iter().filter(is_exposed).min_by_key(|(name, _)| !names.contains(name)) {
            Some((name, _)) => Err(Halt::Log(format!(
                "a statement that may change {name} was logged without its rows: binlog_format is not ROW"
            ))),
            None => Ok(()),
        }
    }
}
