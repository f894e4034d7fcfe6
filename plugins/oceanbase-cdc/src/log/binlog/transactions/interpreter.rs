//! Turns events into changes, and keeps the offset just past the last one.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tidewire_oceanbase_sql::statement::Statement;
use tidewire_oceanbase_sql::{Flavor, TableName};
use tidewire_sdk::{Batch, Change, Ddl, Origin, OriginRef, Position, Schema, Timestamp, Value};

use super::lob_reselect::{Images, LobReselect};
use super::transaction::Transaction;
use crate::config::Options;
use crate::db::Database;
use crate::error::CaptureError;
use crate::log::binlog::checks::definition_check::LastCheck;
use crate::log::binlog::decode::cursor::Cursor;
use crate::log::binlog::decode::events::{self, Event, Query, RowsEvent};
use crate::log::binlog::decode::raw_event::RawEvent;
use crate::log::binlog::decode::row::{ImageLayout, RowDecoder};
use crate::log::binlog::decode::table_map;
use crate::log::binlog::definitions::ddl::HISTORY_ADVICE;
use crate::log::binlog::definitions::row_action::{RowAction, row_action};
use crate::log::binlog::offsets::offset::BinlogOffset;
use crate::position::{TransactionInfo, Watermark, next_order};
use crate::schema::TableRegistry;

/// Table ids are reassigned as the server runs, so old ones are forgotten once there are this many.
const MAPS_KEPT: usize = 8192;

/// What the caller must still do about an event that the interpreter has read.
pub enum EventAction<'a> {
    Done,
    /// Read the event again once the snapshot has gone further.
    Wait,
    /// Read the event again once the registry has this table ready.
    Prepare(TableName),
    /// Check the layout's definition against the catalogue, call [`Interpreter::mark_checked`], and read the event
    /// again. `columns` is the table map after the table's name.
    Check {
        table_id: u64,
        layout: Arc<ImageLayout>,
        columns: &'a [u8],
        last: Option<LastCheck>,
    },
    /// Apply the DDL from the catalogue's history that committed `before` this microsecond, and read the event again.
    /// `info` is the event's transaction.
    FollowHistory {
        info: TransactionInfo,
        before: i64,
    },
    /// Apply or check the statement, and then call [`Interpreter::end_statement`].
    Statement(Query<'a>),
}

/// The latest TABLE_MAP for a table id. OceanBase repeats it for every row, so an equal one costs only one comparison.
struct CachedTableMap {
    body: Vec<u8>,
    name: TableName,
    is_selected: bool,
    /// The number of the transaction for which `is_wanted` was decided, as `transactions_begun` counts them.
    checked_in: u64,
    is_wanted: bool,
    layout: Option<Arc<ImageLayout>>,
    /// The layout's last check against the catalogue, if it has had one.
    last_check: Option<LastCheck>,
}

pub struct Interpreter {
    options: Arc<Options>,
    flavor: Flavor,
    maps: HashMap<u64, CachedTableMap>,
    decoder: RowDecoder,
    pub reselect: LobReselect,
    pub offset: BinlogOffset,
    /// The commit time of the latest transaction to begin.
    pub latest_micros: i64,
    /// If DDL comes from the catalogue's history, the commit times for which the registry's definitions hold.
    pub valid_times: Option<RangeInclusive<i64>>,
    /// The selected tables whose rows are ignored, because the catalogue's history shows that they are not captured.
    pub uncaptured: BTreeSet<TableName>,
    /// The binlog file that is being read.
    file: String,
    transaction: Option<Transaction>,
    transactions_begun: u64,
    /// The events belong to a transaction that the offset already covers. It is true at first, because OceanBase can
    /// begin a dump with the last events of a transaction that was already read.
    skipping: bool,
    /// The origin of the open transaction, once it has been added to the current batch.
    origin: Option<OriginRef>,
}

impl Interpreter {
    pub fn new(db: &Database, offset: BinlogOffset) -> Self {
        Self {
            options: db.options.clone(),
            flavor: db.flavor,
            maps: HashMap::new(),
            decoder: RowDecoder::default(),
            reselect: LobReselect::default(),
            latest_micros: offset.commit_micros,
            offset,
            valid_times: None,
            uncaptured: BTreeSet::new(),
            file: String::new(),
            transaction: None,
            transactions_begun: 0,
            skipping: true,
            origin: None,
        }
    }

    pub fn begin_batch(&mut self) {
        self.origin = None;
    }

    /// The open transaction.
    pub fn info(&self) -> Result<TransactionInfo, CaptureError> {
        self.transaction
            .as_ref()
            .map(|open| open.info)
            .ok_or_else(outside_transaction)
    }

    /// A watermark that covers every transaction of which anything has been read.
    pub fn frontier(&self) -> Watermark {
        let mut gtids = self.offset.gtids.clone();
        let open = self.transaction.as_ref().map(|open| open.info.gtid);
        if let Some(gtid) = open.or(self.offset.open_gtid) {
            gtids.insert(gtid);
        }
        Watermark {
            gtids,
            micros: self.latest_micros,
        }
    }

    /// Where the event is in the log, for an error message.
    pub fn location(&self, raw: &RawEvent) -> String {
        let gtid = self
            .transaction
            .as_ref()
            .map(|open| format!(", transaction {}", open.info.gtid));
        format!("at {}:{}{}", self.file, raw.position, gtid.unwrap_or_default())
    }

    /// Reads one event, and adds its rows to `out`. An error leaves the batch and the offset as they were before the
    /// event.
    #[inline]
    pub fn read<'a>(
        &mut self,
        raw: &'a RawEvent,
        registry: &mut TableRegistry,
        out: &mut Batch,
    ) -> Result<EventAction<'a>, CaptureError> {
        let length = out.len();
        let BinlogOffset {
            open_gtid,
            open_bytes,
            open_crc,
            sequence,
            ..
        } = self.offset;
        self.interpret(raw, registry, out).inspect_err(|_| {
            out.truncate(length);
            self.offset.open_gtid = open_gtid;
            self.offset.open_bytes = open_bytes;
            self.offset.open_crc = open_crc;
            self.offset.sequence = sequence;
        })
    }

    #[inline]
    fn interpret<'a>(
        &mut self,
        raw: &'a RawEvent,
        registry: &mut TableRegistry,
        out: &mut Batch,
    ) -> Result<EventAction<'a>, CaptureError> {
        let step = match events::read(raw)? {
            Event::Gtid(info) if self.needs_history(info, info.micros) => EventAction::FollowHistory {
                info,
                before: info.micros,
            },
            Event::Gtid(info) => return self.begin(info).map(|()| EventAction::Done),
            Event::Heartbeat => return Ok(EventAction::Done),
            Event::Rotate { file } => {
                self.file = String::from_utf8_lossy(file).into_owned();
                EventAction::Done
            }
            Event::Other | Event::PreviousGtids(_) => EventAction::Done,
            Event::Unsupported(what) => return Err(CaptureError::Log(format!("the log has {what}"))),
            _ if self.skipping => EventAction::Done,
            Event::TableMap { table_id, body } => self.map_table(table_id, body, registry)?,
            Event::Rows(rows) => self.read_rows(&rows, raw, out).map(|()| EventAction::Done)?,
            Event::Commit => self.commit().map(|()| EventAction::Done)?,
            Event::XaPrepare { .. } => {
                self.transaction
                    .take()
                    .ok_or_else(outside_transaction)?
                    .end_xa(&mut self.offset)?;
                EventAction::Done
            }
            Event::Query(Query { text: b"BEGIN", .. }) => {
                return self.end_statement(&Statement::Begin).map(|()| EventAction::Done);
            }
            Event::Query(query) => match self.info()? {
                // A logged statement has the commit time of its own DDL, which is therefore applied now.
                info if self.needs_history(info, info.micros + 1) => EventAction::FollowHistory {
                    info,
                    before: info.micros + 1,
                },
                _ => EventAction::Statement(query),
            },
        };
        if let (EventAction::Done, Some(transaction)) = (&step, &mut self.transaction) {
            transaction.events += 1;
        }
        Ok(step)
    }

    /// Whether the history must be followed up to `micros` before more of this transaction is read.
    fn needs_history(&self, info: TransactionInfo, micros: i64) -> bool {
        let Some(valid) = &self.valid_times else { return false };
        (!info.is_exact || !valid.contains(&micros))
            && info.latest() >= self.offset.skip.not_before
            && !self.offset.gtids.contains(info.gtid)
    }

    fn begin(&mut self, mut info: TransactionInfo) -> Result<(), CaptureError> {
        if self.transaction.is_some() {
            return Err(CaptureError::log(
                "the next transaction begins before this one has ended",
            ));
        }
        info.is_oceanbase |= self.flavor == Flavor::OceanBase;
        self.skipping = self.offset.gtids.contains(info.gtid);
        if self.skipping {
            return self.check_already_read(info);
        }
        self.transaction = Some(Transaction::begin(info, &self.offset)?);
        self.reselect.begin_transaction(self.offset.open_gtid.is_some());
        self.latest_micros = info.micros;
        self.origin = None;
        self.transactions_begun += 1;
        if self.maps.len() > MAPS_KEPT {
            self.maps.clear();
        }
        Ok(())
    }

    /// Checks that the last transaction of the offset still has the same commit time. On a first start, it records that
    /// time.
    fn check_already_read(
        &mut self,
        TransactionInfo { gtid, micros, .. }: TransactionInfo,
    ) -> Result<(), CaptureError> {
        let offset = &mut self.offset;
        if offset.last_gtid.is_none() && offset.gtids.latest() == Some(gtid) {
            offset.last_gtid = Some(gtid);
            offset.commit_micros = micros;
        }
        if offset.last_gtid == Some(gtid) && offset.commit_micros != micros {
            let [then, now] = [offset.commit_micros, micros].map(|micros| Value::Timestamp(Timestamp(micros)));
            return Err(CaptureError::Log(format!(
                "the log has been renumbered, and what followed {gtid} cannot be found: that transaction \
                 committed at {then}, and its number is now on one from {now}"
            )));
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), CaptureError> {
        self.transaction
            .take()
            .ok_or_else(outside_transaction)?
            .commit(&mut self.offset)
    }

    /// Adds a DDL message for each statement and table. `info` has their commit time, and the GTID of the event `raw`.
    pub fn add_ddl_changes<'a>(
        &mut self,
        messages: impl Iterator<Item = (&'a str, Arc<Schema>)>,
        info: TransactionInfo,
        raw: &RawEvent,
        out: &mut Batch,
    ) {
        let micros = info.micros;
        let origin = add_origin(Database::origin(&self.options, self.flavor), info, &self.file, raw, out);
        for ((statement, schema), index) in messages.zip(0..) {
            let change = out.add_event(&schema, tidewire_sdk::Event::Ddl(Ddl::new(statement)));
            let mut change = change.at(
                origin,
                Position {
                    event: raw.position.into(),
                    row: 0,
                },
            );
            // The message's offset within the transaction is made very large, so that it cannot equal the offset of a
            // row in the same transaction.
            change.order = next_order(&mut self.offset.sequence, micros, u64::from(u32::MAX) << 16 | index);
            out.push(change);
        }
    }

    /// Counts a statement as read, and commits the transaction if the statement ends it.
    pub fn end_statement(&mut self, statement: &Statement) -> Result<(), CaptureError> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        if matches!(statement, Statement::Rollback { .. }) && transaction.has_captured_rows {
            return Err(CaptureError::log(
                "a rollback may have undone rows that were logged before it",
            ));
        }
        transaction.events += 1;
        if transaction.boundary.is_ended_by(statement) {
            self.commit()
        } else {
            Ok(())
        }
    }

    pub fn mark_checked(&mut self, table_id: u64, check: LastCheck) {
        if let Some(map) = self.maps.get_mut(&table_id) {
            map.last_check = Some(check);
        }
    }

    #[inline]
    fn map_table<'a>(
        &mut self,
        table_id: u64,
        body: &'a [u8],
        registry: &mut TableRegistry,
    ) -> Result<EventAction<'a>, CaptureError> {
        let info = self.info()?;
        let map = match self.maps.get_mut(&table_id).filter(|map| map.body == body) {
            Some(map) if map.checked_in == self.transactions_begun || !map.is_selected => return Ok(EventAction::Done),
            Some(map) => map,
            None => {
                let (name, _) =
                    table_map::split_name(body).ok_or_else(|| CaptureError::log("a table map has no readable name"))?;
                let body = body.to_vec();
                let is_selected = self.options.selects(&name);
                let map = CachedTableMap {
                    body,
                    name,
                    is_selected,
                    checked_in: 0,
                    is_wanted: false,
                    layout: None,
                    last_check: None,
                };
                self.maps.entry(table_id).insert_entry(map).into_mut()
            }
        };
        let is_ignored =
            !map.is_selected || info.latest() < self.offset.skip.not_before || self.uncaptured.contains(&map.name);
        map.is_wanted = match if is_ignored {
            RowAction::Ignore
        } else {
            row_action(&map.name, info, registry)?
        } {
            RowAction::Ignore => false,
            RowAction::Wait => return Ok(EventAction::Wait),
            RowAction::Prepare => return Ok(EventAction::Prepare(map.name.clone())),
            RowAction::Read(captured) if captured.table.is_sink_metadata() => false,
            RowAction::Read(captured) => {
                let columns = || {
                    table_map::split_name(body)
                        .map(|(_, columns)| columns)
                        .unwrap_or_default()
                };
                if map
                    .layout
                    .as_ref()
                    .is_none_or(|layout| !Arc::ptr_eq(&layout.captured, captured))
                {
                    let layout = table_map::layout(captured.clone(), columns(), info.is_oceanbase).map_err(|how| {
                        let mut cause = format!("the log does not fit the known definition of {}: {how}", map.name);
                        if info.is_oceanbase && self.valid_times.is_none() {
                            cause = format!("{cause}. {HISTORY_ADVICE}");
                        }
                        CaptureError::Table(map.name.clone(), cause)
                    })?;
                    map.layout = Some(Arc::new(layout));
                    map.last_check = None;
                }
                if self.valid_times.is_none()
                    && map.last_check.as_ref().is_none_or(|last| last.through < info.latest())
                    && let Some(layout) = map.layout.clone()
                {
                    return Ok(EventAction::Check {
                        table_id,
                        layout,
                        columns: columns(),
                        last: map.last_check.clone(),
                    });
                }
                true
            }
        };
        map.checked_in = self.transactions_begun;
        Ok(EventAction::Done)
    }

    #[inline]
    fn read_rows(&mut self, rows: &RowsEvent<'_>, raw: &RawEvent, out: &mut Batch) -> Result<(), CaptureError> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        let mut images = Cursor(transaction.consume(rows.images, &mut self.offset)?);
        let map = self
            .maps
            .get(&rows.table_id)
            .ok_or_else(|| CaptureError::log("rows come with no table map"))?;
        if !map.is_wanted {
            return Ok(());
        }
        let Some(layout) = &map.layout else { return Ok(()) };
        let unreadable =
            |why: &str| CaptureError::Table(map.name.clone(), format!("rows of {} cannot be read: {why}", map.name));
        if !rows.has_all_columns {
            return Err(unreadable("binlog_row_image is not FULL"));
        } else if rows.width != layout.width {
            return Err(unreadable("they do not fit their table map"));
        }
        let skip = self.offset.skip;
        if transaction.events < skip.skip_events {
            return Ok(());
        }
        let rows_to_skip = if std::mem::replace(&mut transaction.has_captured_rows, true) {
            0
        } else {
            skip.skip_rows
        };
        if images.0.is_empty() {
            return Ok(());
        }

        let schema = out.add_schema(&layout.captured.schema);
        let micros = transaction.info.micros;
        let origin = *self.origin.get_or_insert_with(|| {
            add_origin(
                Database::origin(&self.options, self.flavor),
                transaction.info,
                &self.file,
                raw,
                out,
            )
        });
        for row in 0.. {
            if images.0.is_empty() {
                break;
            }
            let start = self.offset.open_bytes - images.0.len() as u64;
            let (before, after) = self
                .decoder
                .read_change(&mut images, rows, layout, out)
                .map_err(|column| unreadable(&format!("the value of column {column} cannot be decoded")))?;
            if u64::from(row) < rows_to_skip {
                continue;
            }
            let changes_key = before.zip(after).is_some_and(|(old, new)| {
                layout
                    .identity
                    .iter()
                    .any(|&index| out.row(old).get(index) != out.row(new).get(index))
            });
            if !layout.reselect_columns.is_empty() {
                let images = Images {
                    before,
                    after,
                    is_after_needed: changes_key || rows.has_json_diffs,
                };
                self.reselect.examine(layout, images, transaction.info, out)?;
            }
            let mut change = Change::new(rows.op, schema, before, after).at(
                origin,
                Position {
                    event: raw.position.into(),
                    row,
                },
            );
            change.order = next_order(&mut self.offset.sequence, micros, start);
            if changes_key {
                // The old and the new key may go to different Kafka partitions, so the change is sent as a delete and
                // an insert.
                change.split().into_iter().for_each(|half| out.push(half));
            } else {
                out.push(change);
            }
        }
        Ok(())
    }
}

/// Adds the origin of the transaction that `raw` is in. `common` has what all changes from the server share.
fn add_origin(common: Origin<'_>, info: TransactionInfo, file: &str, raw: &RawEvent, out: &mut Batch) -> OriginRef {
    let gtid = &info.gtid.to_string();
    out.add_origin(Origin {
        gtid,
        time: Timestamp(info.micros),
        server_id: raw.server_id,
        file,
        ..common
    })
}

fn outside_transaction() -> CaptureError {
    CaptureError::log("an event comes outside any transaction")
}
