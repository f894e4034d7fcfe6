//! A row with no envelope, as Debezium's `ExtractNewRecordState` leaves it. What is about it begins with `__`.

use tidewire_sdk::{
    ChangeView, Config, Definition, Fault, Kind, Op, Opt, OptionValue, Origin, Part, Result, Schema, TaskInfo,
    Timestamp,
};

use crate::debezium::values::{Datum, op_letter};
use crate::framing::{Deletes, Framing, has_key, is_flattened};

pub const DELETES: Opt<&str> = Opt::choice(
    "delete.tombstone.handling.mode",
    &["auto", "tombstone", "rewrite", "rewrite-with-tombstone", "drop"],
    "A flat row's delete. `rewrite` is the old row with `__deleted`. `auto` is `tombstone`, or `rewrite` with no key.",
);
pub const ADD_FIELDS: Opt<Extras> = Opt::new(
    "add.fields",
    "What to add to a flat row, of `op`, `db`, `table`, `ts_ms`, `source.db`, `source.table` and `source.ts_ms`.",
);

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Deleted,
    Op,
    Database,
    Table,
    CommitTime,
    Now,
    Other,
}

/// The members that are not columns.
const MEANINGS: [(&str, Meaning); 8] = [
    ("__op", Meaning::Op),
    ("__db", Meaning::Database),
    ("__table", Meaning::Table),
    ("__ts_ms", Meaning::Now),
    ("__source_db", Meaning::Database),
    ("__source_table", Meaning::Table),
    ("__source_ts_ms", Meaning::CommitTime),
    ("__deleted", Meaning::Deleted),
];

/// Whether a row with a member of this name was flattened by Debezium or the like.
#[inline]
pub fn is_telling(name: &str) -> bool {
    meaning(name, false).is_some()
}

/// `None` for a column, whose name may begin with `__` too unless its row `has_remarks` that are [telling](is_telling).
#[inline]
pub fn meaning(name: &str, has_remarks: bool) -> Option<Meaning> {
    const OTHERS: [&str; 18] = [
        "connector",
        "file",
        "gtid",
        "lsn",
        "name",
        "pos",
        "query",
        "row",
        "schema",
        "sequence",
        "server_id",
        "snapshot",
        "thread",
        "ts_ns",
        "ts_us",
        "txId",
        "version",
        "xmin",
    ];
    let bare = name.strip_prefix("__")?;
    let is_other = OTHERS.contains(&bare) || bare.starts_with("source_") || bare.starts_with("transaction_");
    MEANINGS
        .iter()
        .find(|known| known.0 == name)
        .map(|known| known.1)
        .or((has_remarks && is_other).then_some(Meaning::Other))
}

#[derive(Default)]
pub struct Extras(Vec<(&'static str, Meaning)>);

impl OptionValue for Extras {
    const KIND: Kind = Kind::List;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        let mut extras = Vec::new();
        for name in Vec::<String>::parse(definition, text)? {
            let name = format!("__{}", name.to_ascii_lowercase().replace('.', "_"));
            let known = MEANINGS.iter().find(|known| known.0 == name && known.1 != Meaning::Deleted);
            let known =
                known.ok_or("expected some of op, db, table, ts_ms, source.db, source.table and source.ts_ms")?;
            extras.extend((!extras.contains(known)).then_some(*known));
        }
        Ok(Self(extras))
    }
}

pub struct Flat {
    deletes: Deletes,
    extras: Extras,
    part: Part,
}

impl Flat {
    pub fn read(config: &Config, task: &TaskInfo) -> Result<Self> {
        let deletes = match config.get(&DELETES)? {
            "tombstone" => Deletes::Tombstone,
            "rewrite" => Deletes::Value,
            "rewrite-with-tombstone" => Deletes::ValueAndTombstone,
            "drop" => Deletes::Dropped,
            _ => Deletes::Either,
        };
        Ok(Self { deletes, extras: config.optional(&ADD_FIELDS)?.unwrap_or_default(), part: task.part })
    }

    #[must_use]
    pub fn rewriting(self) -> Self {
        Self { deletes: Deletes::Value, ..self }
    }

    pub fn framing(&self, task: &TaskInfo) -> Framing {
        Framing::of_bare_rows(task, self.deletes)
    }

    /// What follows the columns in each of this table's rows.
    pub fn extras(&self, schema: &Schema) -> Result<Vec<(&'static str, Meaning)>, Fault> {
        // The transform has made columns of its own.
        if is_flattened(schema) {
            return Ok(Vec::new());
        }
        let rewrites = match self.deletes {
            Deletes::Either => !has_key(schema, self.part),
            deletes => matches!(deletes, Deletes::Value | Deletes::ValueAndTombstone),
        };
        let extras: Vec<_> = rewrites
            .then_some(("__deleted", Meaning::Deleted))
            .into_iter()
            .chain(self.extras.0.iter().copied())
            .collect();
        if let Some(column) = schema.columns().iter().find(|column| meaning(&column.name, !extras.is_empty()).is_some())
        {
            let cause = format!("column {} would be taken for a remark on its flat row", column.name);
            return Err(Fault::new(cause, "Use a format with an envelope, or leave the column out"));
        }
        Ok(extras)
    }
}

impl Meaning {
    pub fn is_time(self) -> bool {
        matches!(self, Self::CommitTime | Self::Now)
    }

    pub fn datum<'a>(self, change: &ChangeView<'a>, origin: &Origin<'_>, now: Timestamp) -> Datum<'a> {
        match self {
            Self::Deleted => {
                Datum::Text(if matches!(change.op, Op::Delete | Op::Tombstone) { "true" } else { "false" })
            }
            Self::Op => Datum::Text(op_letter(change.op)),
            Self::Database => Datum::Text(change.schema.database()),
            Self::Table => Datum::Text(change.schema.table()),
            Self::CommitTime => Datum::Long(origin.time.0 / 1000),
            Self::Now => Datum::Long(now.0 / 1000),
            Self::Other => Datum::Null,
        }
    }
}

/// `None` if this table's changes are written in envelopes.
pub fn extras_of(flat: Option<&Flat>, schema: &Schema) -> Result<Option<Vec<(&'static str, Meaning)>>, Fault> {
    Ok(flat.map(|flat| flat.extras(schema)).transpose()?.or(is_flattened(schema).then(Vec::new)))
}
