//! Reading in rounds, so that no row is missed that commits late or shares a value with one that has been read.
//!
//! A round notes the highest value of each table's rising column, waits out the window, and only then reads up to that
//! value. Whichever row has one as low got it before the note was made, or within the column's precision after. So if it
//! committed within the window, it is there by now. No two clocks are compared for this.
//!
//! Rows come in the order of that column and then of the key, and a batch ends only between rows that differ in those.
//! So its last row is a place from which to resume with none repeated or skipped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mysql_async::Value as Sql;
use serde_json::json;
use tidewire_oceanbase_sql::{Dialect, Flavor, Session, TableColumn, TableName, place_of};
use tidewire_sdk::{
    Batch, Change, Conventions, Error, Fault, Op, Origin, Polled, Position, Result, Scratch, Timestamp, Type, Value,
};
use tokio::sync::mpsc::Sender;
use tokio::time::sleep;

use crate::offset::{Offset, partition_of};
use crate::options::{Options, SQL_MODE};
use crate::order::Order;

/// Of rows that are alike in the order, and so must be in one batch.
const TIED_BYTES: usize = 32 << 20;
/// A read lasts as long as Kafka takes to accept its rows.
const READ_MICROS: u64 = 86_400_000_000;

pub type Piece = (Batch, Polled);

pub struct Reader {
    pub options: Arc<Options>,
    pub offsets: BTreeMap<TableName, Offset>,
    pub pieces: Sender<Result<Piece>>,
    pub rows: u64,
    /// Its first round counts as its snapshot.
    pub has_done_a_round: bool,
    /// It is waiting for time to pass, and not for the server.
    pub is_resting: Arc<AtomicBool>,
}

impl Reader {
    pub async fn run(&mut self) -> Result<()> {
        loop {
            // A new one for each round, as the pause may be longer than the server lets one idle.
            let mut session = self.options.login.connect(SQL_MODE).await?;
            if session.flavor == Flavor::OceanBase {
                session.run(&format!("SET ob_query_timeout = {READ_MICROS}")).await?;
            }
            self.round(&mut session).await?;
            drop(session);
            self.has_done_a_round = true;
            let mut polled = self.polled("waiting", None);
            polled.finished = self.options.pause.is_none();
            self.send(Batch::default(), polled).await?;
            let Some(pause) = self.options.pause else { return Ok(()) };
            let waits = self.offsets.values().filter_map(|offset| self.until_due(offset.done_at?));
            self.rest(waits.min().unwrap_or(pause)).await;
        }
    }

    async fn rest(&self, time: Duration) {
        self.is_resting.store(true, Ordering::Relaxed);
        sleep(time).await;
        self.is_resting.store(false, Ordering::Relaxed);
    }

    /// Until a bulk read is to be repeated, if that is in the future.
    fn until_due(&self, done_at: Timestamp) -> Option<Duration> {
        let elapsed = Duration::from_micros(Timestamp::now().0.saturating_sub(done_at.0).max(0) as u64);
        self.options.pause.unwrap_or(Duration::MAX).checked_sub(elapsed)
    }

    async fn round(&mut self, session: &mut Session) -> Result<()> {
        let (mut due, mut wait) = (Vec::new(), Duration::ZERO);
        for relation in self.options.relations(session).await? {
            let order = Order::new(relation, &self.options, session.dialect)?;
            let offset = self.offsets.get(&order.relation.table.name).cloned().unwrap_or_default();
            if order.is_bulk && offset.done_at.is_some_and(|time| self.until_due(time).is_some()) {
                continue;
            }
            if let Some(query) = order.null_query()
                && !session.fetch(&query).await?.is_empty()
            {
                return Err(order.null_fault().into());
            }
            if order.is_bulk {
                due.push((order, offset, None));
            } else if let Some(row) = session.fetch(&order.top_query(&self.options)?).await?.pop() {
                let top = place_of(
                    value_of(&row[0], order.column(0), session.dialect, &mut Default::default())?,
                    &order.column(0).ty,
                );
                if !matches!(&offset.after[..], [(_, last)] if Some(last) == top.as_ref()) {
                    wait = wait.max(self.options.window.saturating_add(order.tick()));
                    due.push((order, offset, top));
                }
            }
        }
        self.rest(wait).await;
        for (order, offset, top) in due {
            let name = &order.relation.table.name;
            self.read(session, &order, offset, top.as_deref())
                .await
                .map_err(|error| error.at(format_args!("reading {name}")))?;
        }
        Ok(())
    }

    async fn read(
        &mut self,
        session: &mut Session,
        order: &Order,
        mut offset: Offset,
        top: Option<&str>,
    ) -> Result<()> {
        let (table, dialect) = (&order.relation.table, session.dialect);
        let system = if session.flavor == Flavor::OceanBase { "oceanbase" } else { "mysql" };
        let origin = Origin { system, time: Timestamp::now(), ..Origin::default() };
        let mut cursor = session.cursor(&order.rows_query(&offset, top)?).await?;
        let (mut next, mut scratch) = (cursor.next().await?, Default::default());
        loop {
            let mut batch = Batch::default();
            let (schema, origin) = (batch.add_schema(&order.schema), batch.add_origin(origin));
            while let Some(row) = next.take() {
                for (value, column) in row.iter().zip(&table.columns) {
                    batch.push_value(value_of(value, column, dialect, &mut scratch)?);
                }
                let values = batch.finish_row();
                batch.push(Change::new(Op::Read, schema, None, Some(values)).at(origin, Position::default()));
                next = cursor.next().await?;
                let is_tied =
                    next.as_ref().is_some_and(|next| order.columns.iter().all(|&index| next[index] == row[index]));
                if is_tied && batch.byte_len() > TIED_BYTES {
                    let cause = format!("over {} MiB of rows are alike in {}", TIED_BYTES >> 20, order.column(0).name);
                    return Err(Error::stop(cause, "Set key.columns to columns that tell them apart"));
                }
                if next.is_none() || batch.is_full() && !is_tied {
                    let place = |&index: &usize| {
                        let column = &table.columns[index];
                        Some((column.name.clone(), place_of(batch.row(values).get(index), &column.ty)?))
                    };
                    offset.after =
                        order.columns.iter().map(place).collect::<Option<_>>().ok_or_else(|| order.null_fault())?;
                    break;
                }
            }
            offset.done_at = (order.is_bulk && next.is_none()).then(Timestamp::now);
            // All rows with the last value have been read, unless none was found and `top` is below it.
            if next.is_none() && (order.is_bulk || !batch.is_empty()) {
                offset.after.truncate(usize::from(!order.is_bulk));
            }
            self.rows += batch.len() as u64;
            let mut polled = self.polled("reading", Some(&table.name));
            polled.offsets.push((partition_of(&table.name), offset.to_json()));
            self.send(batch, polled).await?;
            if next.is_none() {
                self.offsets.insert(table.name.clone(), offset);
                return Ok(());
            }
        }
    }

    fn polled(&self, phase: &str, table: Option<&TableName>) -> Polled {
        let mut polled = Polled::default();
        polled.progress = Some(json!({"phase": phase, "table": table.map(TableName::to_string), "rows": self.rows}));
        polled.is_in_snapshot = Some(!self.has_done_a_round);
        polled
    }

    async fn send(&self, batch: Batch, polled: Polled) -> Result<()> {
        self.pieces.send(Ok((batch, polled))).await.map_err(|_| Error::retry("the task has ended", "Nothing"))
    }
}

/// A query's DECIMAL need not come at the scale that was announced.
fn value_of<'a>(
    value: &'a Sql,
    column: &TableColumn,
    dialect: Dialect,
    [own, rescaled]: &'a mut [Scratch; 2],
) -> Result<Value<'a>> {
    let value = dialect.value(value, &column.ty, own).and_then(|value| match column.ty {
        Type::Decimal { .. } => Conventions::default().read(value, &column.ty, rescaled).ok(),
        _ => Some(value),
    });
    value.ok_or_else(|| {
        let cause = format!("a value of column {} cannot be read as {}", column.name, column.ty);
        Error::Retry(Fault::new(
            cause,
            "If the table was just altered, this passes. If not, read it by a query that casts the column",
        ))
    })
}
