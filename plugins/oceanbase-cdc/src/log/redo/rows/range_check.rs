//! The part of the self-check that finds missing changes.
//!
//! A sample of the decoded rows cannot show a row that was never decoded, as when a whole log stream is not being read.
//! So now and then one tablet is watched for a moment, and the keys of its changes are noted. A small range of its keys is
//! then read at two commit versions. A row that differs between them must be among those noted.
//!
//! The later version is the one up to which the log has been read. The earlier one is that of the tablet's last change
//! before it was watched. So a tablet whose changes are all missing is compared over a long time.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tidewire_oceanbase_redo::{Scn, Transaction};
use tidewire_oceanbase_sql::{Bound, keyset, sql};
use tidewire_sdk::{Batch, Result};
use tokio::time::timeout;

use super::decode::DecodedRow;
use super::layout::{Layout, Targets};
use super::past_rows::{PastReader, RowAddress};
use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::{HIDDEN_KEY, HIDDEN_KEY_HINT, Key, KeyPart};
use crate::log::history::TablesAtVersion;
use crate::schema::{push_row, selected_key, selection};

const KEYS_PER_RANGE: usize = 50;
const WATCHING_TIME: Duration = Duration::from_secs(1);
/// The pause after a comparison is at least this long, and `PAUSE_FACTOR` times as long as the comparison took.
const MIN_PAUSE: Duration = Duration::from_secs(4);
const PAUSE_FACTOR: u32 = 100;
/// Capture waits for a comparison, so one is given up after this long.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// Watching ends early once this many keys are noted. It is given up at ten times as many, which one transaction can have.
const ENOUGH_KEYS: usize = 2000;
/// The two versions are at most this far apart, which is well within the default `undo_retention`.
const MAX_SPAN_NANOS: Scn = 600_000_000_000;

pub struct RangeCheck {
    /// The version of the last change to each captured tablet that has had one since `earliest`.
    last_changes: HashMap<u64, Scn>,
    /// No comparison goes back before this version, because the reader started there, or rows changed there unlogged.
    earliest: Scn,
    watch: Option<Watch>,
    due: Instant,
    /// The tablets that have yet to have their turn, in a random order.
    tablets_left: Vec<u64>,
    /// For each tablet, the key at which the last range that was taken in key order ended.
    last_keys: HashMap<u64, Key>,
    pub checked: u64,
    /// The ranges that could not be compared, as when their time had expired or their table had been altered.
    pub not_checked: u64,
}

struct Watch {
    tablet: u64,
    from: Scn,
    changed_keys: HashSet<Key>,
}

impl RangeCheck {
    pub fn new(start: Scn) -> Self {
        Self {
            last_changes: HashMap::new(),
            earliest: start,
            watch: None,
            due: Instant::now() + MIN_PAUSE,
            tablets_left: Vec::new(),
            last_keys: HashMap::new(),
            checked: 0,
            not_checked: 0,
        }
    }

    /// Notes DDL or a direct load, which can change rows with no trace in the log.
    pub fn forget_up_to(&mut self, version: Scn) {
        self.earliest = version;
        self.last_changes.clear();
        self.last_keys.clear();
        self.tablets_left.clear();
        self.watch = None;
    }

    /// Notes a transaction, of which the rows in `targets` are about to be read.
    #[inline]
    pub fn note_transaction(&mut self, transaction: &Transaction, targets: &Targets, tables: &TablesAtVersion) {
        for &(tablet, _) in transaction.tablets() {
            if tables.owner(tablet).is_some() {
                self.last_changes.insert(tablet, transaction.version());
                // The rows that a snapshot covers are not read, so their keys cannot be noted.
                if self.watch.as_ref().is_some_and(|watch| watch.tablet == tablet) && !targets.has_tablet(tablet) {
                    self.give_up();
                }
            }
        }
    }

    #[inline]
    pub fn note_row(&mut self, row: &DecodedRow, out: &Batch) {
        let Some(watch) = &mut self.watch else { return };
        for image in [row.before, row.after]
            .into_iter()
            .flatten()
            .filter(|image| image.tablet == watch.tablet)
        {
            match row.address(image, out) {
                Ok(address) if watch.changed_keys.len() < 10 * ENOUGH_KEYS => watch.changed_keys.insert(address.key),
                _ => return self.give_up(),
            };
        }
    }

    fn give_up(&mut self) {
        self.watch = None;
        self.not_checked += 1;
        self.due = Instant::now() + MIN_PAUSE;
    }

    /// Begins to watch a tablet if that is due. Returns the watched tablet if it is time to [compare](Self::compare) it.
    /// All transactions up to the version `read_until` have been read.
    pub fn tablet_to_compare(&mut self, read_until: Scn, tables: &TablesAtVersion) -> Option<u64> {
        let is_due = Instant::now() >= self.due;
        if let Some(watch) = &self.watch {
            let is_over = is_due || watch.changed_keys.len() >= ENOUGH_KEYS;
            if is_over && read_until > watch.from {
                return Some(watch.tablet);
            }
        } else if is_due {
            if self.tablets_left.is_empty() {
                for table in tables.versions() {
                    // A partition that has been split cannot be queried, and a new one may have its name.
                    let tablets = table.tablets.keys().filter(|own| !table.split_tablets.contains(own));
                    self.tablets_left.extend(tablets);
                }
                fastrand::shuffle(&mut self.tablets_left);
            }
            self.due = Instant::now() + WATCHING_TIME;
            let tablet = self.tablets_left.pop()?;
            let last_change = self.last_changes.get(&tablet).copied().unwrap_or(self.earliest);
            self.watch = Some(Watch {
                tablet,
                from: last_change.max(read_until.saturating_sub(MAX_SPAN_NANOS)),
                changed_keys: HashSet::new(),
            });
        }
        None
    }

    /// Ends the watch, and fails if a row has changed unnoticed. `layout` is that of the tablet's table, if it has one.
    pub async fn compare(
        &mut self,
        layout: Option<&Layout>,
        to: Scn,
        past: &mut PastReader,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let began = Instant::now();
        let mut outcome = None;
        if let Some((watch, layout)) = self.watch.take().zip(layout) {
            match timeout(TIME_LIMIT, self.count_unnoticed(&watch, layout, to, past, db)).await {
                Ok(Ok(count)) => outcome = count,
                // DDL that the log has yet to deliver can make a query fail in many ways, and none says that a change is
                // missing.
                Ok(Err(_)) | Err(_) => db.disconnect(),
            }
            if let Some(count @ 1..) = outcome {
                return Err(CaptureError::Missed(format!(
                    "the self-check failed: {count} sampled rows of {} on tablet {} differ between AS OF SNAPSHOT {} and \
                     {to}, and the redo log as it was read has no change to them. A log stream may be missing from \
                     oceanbase.__all_ls. Report this, with the server's version",
                    layout.name(),
                    watch.tablet,
                    watch.from
                )));
            }
        }
        self.checked += u64::from(outcome.is_some());
        self.not_checked += u64::from(outcome.is_none());
        self.due = Instant::now() + MIN_PAUSE.max(PAUSE_FACTOR * began.elapsed());
        Ok(())
    }

    /// Returns how many rows of two ranges have changed unnoticed, or `None` if the table cannot tell. One range has the
    /// highest keys, where most tables change. The other goes through all keys in turn.
    async fn count_unnoticed(
        &mut self,
        watch: &Watch,
        layout: &Layout,
        to: Scn,
        past: &mut PastReader,
        db: &mut Database,
    ) -> Result<Option<usize>> {
        let tablet = watch.tablet;
        let last_key = self.last_keys.remove(&tablet).unwrap_or_default();
        let mut keys = HashSet::new();
        for scn in [watch.from, to] {
            for after in [None, Some(&last_key)] {
                let range = keys_in_range(layout, tablet, after, scn, db).await?;
                if after.is_some() && range.len() == KEYS_PER_RANGE {
                    self.last_keys.extend(range.last().map(|key| (tablet, key.clone())));
                }
                keys.extend(range.into_iter().filter(|key| !watch.changed_keys.contains(key)));
            }
        }
        let addresses = Vec::from_iter(keys.into_iter().map(|key| RowAddress { tablet, key }));
        // Large values are left out, to keep the comparison cheap.
        let is_small = |&index: &usize| layout.fields[index].is_some_and(|field| !field.cell_type.is_lob());
        let columns = Vec::from_iter((0..layout.fields.len()).filter(is_small));
        let before = past.read(layout, &columns, &addresses, watch.from, db).await?;
        let after = past.read(layout, &columns, &addresses, to, db).await?;
        if !before.is_conclusive || !after.is_conclusive {
            return Ok(None);
        }
        let differs = |address: &&RowAddress| {
            before.has(address) != after.has(address)
                || columns
                    .iter()
                    .any(|&column| before.get(address, column) != after.get(address, column))
        };
        Ok(Some(addresses.iter().filter(differs).count()))
    }
}

/// Returns the tablet's first keys that are beyond `after`, or else its highest keys, as of `scn`. An empty key is before
/// all others.
async fn keys_in_range(
    layout: &Layout,
    tablet: u64,
    after: Option<&Key>,
    scn: Scn,
    db: &mut Database,
) -> Result<Vec<Key>> {
    let captured = &*layout.captured;
    let key_indexes = if layout.table.has_hidden_key {
        &[][..]
    } else {
        &captured.key
    };
    let columns = || key_indexes.iter().map(|&schema_index| captured.kept[schema_index]);
    let mut names = Vec::from_iter(columns().map(|column| sql::name(&captured.table.columns[column].name)));
    let mut selected = selection(captured, columns());
    if names.is_empty() {
        names.push(HIDDEN_KEY.to_owned());
        selected = format!("{HIDDEN_KEY_HINT} {HIDDEN_KEY}");
    }
    let literals = after
        .into_iter()
        .flatten()
        .map(KeyPart::literal)
        .collect::<Result<Vec<_>, _>>()?;
    let condition = keyset(&names, Bound::After, &literals).unwrap_or_else(|| "TRUE".to_owned());
    let direction = if after.is_some() { "ASC" } else { "DESC" };
    let order = Vec::from_iter(names.iter().map(|name| format!("t.{name} {direction}"))).join(", ");
    let partition = layout.table.tablets.get(&tablet).cloned().flatten();
    let partition = partition
        .map(|name| format!(" PARTITION ({})", sql::name(&name)))
        .unwrap_or_default();
    let query = format!(
        "SELECT {selected} FROM {}{partition} AS OF SNAPSHOT {scn} t WHERE {condition} ORDER BY {order} LIMIT {KEYS_PER_RANGE}",
        layout.name().quoted()
    );
    let session = db.session().await?;
    let rows = session.attempt_typed(&query).await?;
    let rows = rows.map_err(|error| session.classify(&error))?;
    let mut values = Batch::default();
    let mut keys = Vec::new();
    for row in rows {
        let pushed = push_row(&row, captured, columns(), &mut values)?;
        keys.push(selected_key(&row, values.row(pushed), 0..key_indexes.len())?);
    }
    Ok(keys)
}
