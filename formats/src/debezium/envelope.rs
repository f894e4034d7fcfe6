//! What an envelope has besides its rows, in three runs by how often they change.

use tidewire_sdk::{ChangeView, Op, Origin, OriginRef, Timestamp};

use super::values::{Datum, Field, op_letter, optional, required};

/// Changes for which this is equal have the same [`source_head`], within one batch.
pub type Neighbourhood = (u64, Option<OriginRef>, bool);

#[inline]
pub fn neighbourhood(change: &ChangeView<'_>) -> Neighbourhood {
    (change.schema.id(), change.origin, change.op == Op::Read)
}

pub const SOURCE_HEAD: usize = 13;

pub fn source_head<'a>(change: &ChangeView<'a>, origin: &Origin<'a>, prefix: &'a str) -> [Field<'a>; SOURCE_HEAD] {
    let micros = origin.time.0;
    [
        required("version", Datum::Text(env!("CARGO_PKG_VERSION"))),
        required("connector", Datum::Text("mysql")),
        required("name", Datum::Text(prefix)),
        required("ts_ms", Datum::Long(micros / 1000)),
        optional("snapshot", Datum::Text(if change.op == Op::Read { "true" } else { "false" })),
        required("db", Datum::Text(change.schema.database())),
        optional("sequence", Datum::Null),
        optional("ts_us", Datum::Long(micros)),
        optional("ts_ns", Datum::Long(micros.saturating_mul(1000))),
        optional("table", Datum::Text(change.schema.table())),
        required("server_id", Datum::Long(origin.server_id.into())),
        optional("gtid", if origin.gtid.is_empty() { Datum::Null } else { Datum::Text(origin.gtid) }),
        required("file", Datum::Text(origin.file)),
    ]
}

#[inline]
pub fn source_tail(change: &ChangeView<'_>) -> [Field<'static>; 4] {
    [
        required("pos", Datum::Long(change.position.event as i64)),
        required("row", Datum::Int(change.position.row as i32)),
        optional("thread", Datum::Null),
        optional("query", Datum::Null),
    ]
}

/// `transaction` and `op`.
#[inline]
pub fn operation<'a>(change: &ChangeView<'_>, origin: &Origin<'a>) -> [Field<'a>; 2] {
    let transaction = match change.order {
        order if order.in_table == 0 => Datum::Null,
        order => Datum::Struct(vec![
            required("id", Datum::Text(origin.gtid)),
            required("total_order", Datum::Long(order.in_transaction as i64)),
            required("data_collection_order", Datum::Long(order.in_table as i64)),
        ]),
    };
    [optional("transaction", transaction), required("op", Datum::Text(op_letter(change.op)))]
}

pub fn clocks(Timestamp(now): Timestamp) -> [Field<'static>; 3] {
    [("ts_ms", now / 1000), ("ts_us", now), ("ts_ns", now * 1000)]
        .map(|(name, count)| optional(name, Datum::Long(count)))
}
