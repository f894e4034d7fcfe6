//! How far one table's snapshot has come, and which of its logged changes the snapshot accounts for.
//!
//! **The flashback handover.** A range is *claimed* at a commit time T that the log has not passed, and is read as of
//! T. Its changes up to T are in its rows, so they are hidden; its later changes wait until its rows are out. Changes
//! to a range that is not claimed yet are hidden too, as its T will be later. So each key is read once, and then has
//! exactly the changes that follow. A claim is committed before its first row, and a restart goes on at its T.
//! If that T has expired, an earlier run may have sent some of the rows, so the range is read by converging replay,
//! with every change after T. A table with no key cannot match a change to a range, so it has one T throughout.
//!
//! **Converging replay.** No change is hidden. The log is paused while a range is read, and the read shows all that
//! the log has delivered. If a key changes after the pause, its last message is its last change; if not, the read
//! has its last value. So the last message is right, though a row can step back in time on the way there.

use std::collections::BTreeSet;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Table, TableColumn, is_same_name};
use tidewire_sdk::Type;

use super::key_range::{Key, KeyRange};
use crate::binlog::{Mark, Stamp};
use crate::halt::Halt;

/// The partitions of a keyless table that have ranges at one time.
const PARTITIONS_AT_ONCE: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unread {
    #[serde(flatten)]
    pub range: KeyRange,
    /// By the flashback handover.
    #[serde(default)]
    pub hides: bool,
    /// Its claim, in microseconds.
    #[serde(default)]
    pub at: Option<i64>,
    /// This run claimed it.
    #[serde(skip)]
    pub is_own: bool,
    /// It is open-ended, and was found to have less than a chunk of rows.
    #[serde(skip)]
    pub is_short: bool,
}

/// The changes in a range, up to a commit time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hidden {
    #[serde(flatten)]
    pub range: KeyRange,
    pub through: i64,
}

/// What the ranges rest on. It seldom changes, so it is stored apart from them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// Of the key's columns.
    pub collations: Vec<Option<String>>,
    /// OceanBase's ids for the table's columns and storage.
    pub identity: BTreeSet<String>,
    /// Of a keyless table, at its T.
    pub partitions: Vec<String>,
}

/// What this run has found out about the table.
#[derive(Default)]
pub enum Standing {
    #[default]
    Unchecked,
    Fits {
        signature: Option<String>,
        /// The latest T, and when it was taken.
        at: Option<(i64, Instant)>,
    },
    /// It differs from its definition, and the log should have said why by this mark.
    Parked { since: Instant, checked: Instant, mark: Mark },
}

/// By default there is nothing to read or hide.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub ranges: Vec<Unread>,
    hidden: Vec<Hidden>,
    /// How many of the basis's partitions have had ranges.
    partitions_begun: usize,
    pub rows: u64,
    #[serde(skip)]
    pub basis: Basis,
    #[serde(skip)]
    pub standing: Standing,
}

pub enum Gate {
    Open,
    Skip,
    Wait,
}

impl Progress {
    pub fn whole(hides: bool) -> Self {
        Self { ranges: vec![Unread { hides, ..Unread::default() }], ..Self::default() }
    }

    pub fn is_active(&self) -> bool {
        !self.ranges.is_empty() || !self.hidden.is_empty()
    }

    pub fn has_claims(&self) -> bool {
        self.ranges.iter().any(|unread| unread.at.is_some())
    }

    pub fn uses_flashback(&self) -> bool {
        self.ranges.iter().any(|unread| unread.hides)
    }

    /// A change is hidden if any of these has it.
    pub fn all_hidden(&self) -> Vec<Hidden> {
        let mut all = self.hidden.clone();
        for unread in self.ranges.iter().filter(|unread| unread.hides && unread.at.is_none()) {
            add(&mut all, Hidden { range: unread.range.clone(), through: i64::MAX });
        }
        all
    }

    /// For a transaction's changes as a whole. Those that pass are then looked at one by one.
    pub fn gate(&self, stamp: Stamp) -> Result<Gate, Halt> {
        let hidden = self.all_hidden();
        if !hidden.is_empty() && !stamp.is_exact {
            return Err(Halt::log(
                "the log does not give commit times to the microsecond, so the flashback handover cannot be kept: \
                 set scan.incremental.snapshot.backfill.skip=true",
            ));
        }
        Ok(if self.ranges.iter().any(|unread| unread.at.is_some_and(|at| at < stamp.micros)) {
            Gate::Wait
        } else if hidden.iter().any(|hidden| hidden.range.is_whole() && stamp.micros <= hidden.through) {
            Gate::Skip
        } else {
            Gate::Open
        })
    }

    pub fn hides_before(&self, micros: i64) -> bool {
        self.hidden.iter().any(|hidden| hidden.through < micros)
    }

    /// The log is in commit order.
    pub fn forget_before(&mut self, micros: i64) {
        self.hidden.retain(|hidden| hidden.through >= micros);
    }

    pub fn claim(&mut self, index: usize, at: i64) {
        let unread = &mut self.ranges[index];
        (unread.at, unread.is_own) = (Some(at), true);
        add(&mut self.hidden, Hidden { range: unread.range.clone(), through: at });
    }

    /// Claims a keyless table.
    pub fn claim_whole(&mut self, at: i64, partitions: Vec<String>) {
        self.claim(0, at);
        (self.basis.partitions, self.partitions_begun) = (partitions, 0);
        if !self.basis.partitions.is_empty() {
            self.ranges.clear();
            (0..PARTITIONS_AT_ONCE).for_each(|_| self.begin_partition(Some(at)));
        }
    }

    fn begin_partition(&mut self, at: Option<i64>) {
        if let Some(name) = self.basis.partitions.get(self.partitions_begun) {
            let range = KeyRange { partition: Some(name.clone()), ..KeyRange::default() };
            self.ranges.push(Unread { range, hides: true, at, ..Unread::default() });
            self.partitions_begun += 1;
        }
    }

    /// Gives up the claims. Returns false if that would repeat rows.
    pub fn release(&mut self, table: &Table) -> bool {
        self.standing = Standing::Unchecked;
        if !table.key.is_empty() {
            for unread in self.ranges.iter_mut().filter(|unread| unread.at.is_some()) {
                (unread.at, unread.hides) = (None, unread.is_own);
            }
        } else if self.rows == 0 {
            self.ranges = Self::whole(true).ranges;
        }
        !self.has_claims()
    }

    /// Splits an open-ended range after each of these keys.
    pub fn cut(&mut self, range: &KeyRange, keys: Vec<Key>, is_short: bool) {
        let Some(index) = self.ranges.iter().position(|unread| unread.range.ends_as(range)) else { return };
        let mut rest = self.ranges[index].clone();
        let mut pieces = Vec::new();
        for key in keys {
            let range = KeyRange { upto: Some(key.clone()), ..rest.range.clone() };
            pieces.push(Unread { range, ..rest.clone() });
            rest.range.after = Some(key);
        }
        pieces.push(Unread { is_short, ..rest });
        self.ranges.splice(index..=index, pieces);
    }

    /// Rows of a range have been handed over. With no `resume_after`, they were its last.
    pub fn read(&mut self, range: &KeyRange, rows: usize, resume_after: Option<Key>) {
        let Some(index) = self.ranges.iter().position(|unread| unread.range.ends_as(range)) else { return };
        self.rows += rows as u64;
        if resume_after.is_some() {
            self.ranges[index].range.after = resume_after;
        } else if let Unread { range: KeyRange { upto: None, .. }, at, .. } = self.ranges.remove(index) {
            self.begin_partition(at);
        }
    }

    pub fn after_ddl(mut self, old: &Table, new: &Table) -> Self {
        if self.is_active() && !has_same_order(old, new) {
            return self.in_new_order();
        }
        // A claim that has not held this DDL back is from after it.
        if !self.has_claims() {
            self.basis.identity.clear();
        }
        Self { standing: Standing::Unchecked, ..self }
    }

    /// Its bounds mean nothing now.
    pub fn in_new_order(&self) -> Self {
        let is_untouched = |hidden: &Hidden| hidden.range.is_whole() && hidden.through == i64::MAX;
        Self::whole(self.all_hidden().iter().any(is_untouched))
    }
}

fn add(all: &mut Vec<Hidden>, new: Hidden) {
    let adjoins =
        |old: &&mut Hidden| old.through == new.through && old.range.upto.is_some() && old.range.upto == new.range.after;
    match all.iter_mut().find(adjoins) {
        Some(old) => old.range.upto = new.range.upto,
        None => all.push(new),
    }
}

fn has_same_order(old: &Table, new: &Table) -> bool {
    let sorts_alike = |(a, b): (&TableColumn, &TableColumn)| {
        a.charset == b.charset && (a.ty == b.ty || matches!((&a.ty, &b.ty), (Type::Int { .. }, Type::Int { .. })))
    };
    let pairs = || old.key_columns().zip(new.key_columns());
    let is_renamed = old.key == new.key && old.columns.len() == new.columns.len();
    old.key.len() == new.key.len()
        && pairs().all(sorts_alike)
        && (is_renamed || pairs().all(|(a, b)| is_same_name(&a.name, &b.name)))
}
