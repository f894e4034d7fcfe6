//! Reading the scratch table with the source that a connector runs.

use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, ChangeView, Column, Event, Op, Polled, Result, Row, Source, Stored, TaskInfo, Type, Value};

use super::entry::{Entry, Image, UNAVAILABLE, collection_text};
use super::time_limit::limited;
use crate::config::Options;
use crate::source::CaptureSource;

const MEMORY_BUDGET: u64 = 64 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Capture(CaptureSource);

impl Capture {
    pub async fn open(options: Options) -> Result<Self> {
        let mut source = CaptureSource::new(&TaskInfo::new("trial", 0, "trial", MEMORY_BUDGET), options);
        limited("the source's start", source.open(Stored::default())).await?;
        Ok(Self(source))
    }

    async fn poll(&mut self, entries: &mut Vec<Entry>) -> Result<Polled> {
        let mut batch = Batch::default();
        let polled = self.0.poll(&mut batch, Instant::now() + POLL_INTERVAL).await?;
        entries.extend(batch.changes().map(|change| entry_of(&change)));
        // A poll may return without waiting, and the time limit and signals must still be noticed.
        tokio::task::yield_now().await;
        Ok(polled)
    }

    /// Returns a snapshot's rows, in the order of their keys.
    pub async fn read_snapshot(mut self) -> Result<Vec<Entry>> {
        let mut rows = Vec::new();
        while !self.poll(&mut rows).await?.finished {}
        rows.sort_by_key(Entry::key);
        Ok(rows)
    }

    /// Returns all that the log gives, except for the transaction that inserts the row `marker`, which comes last.
    ///
    /// On some releases, DDL makes the source read the table again, and the marker may then be one of those rows. So
    /// `after_ddl` they are skipped, and their end is waited for, which lets the next step's changes come from the log.
    pub async fn read_until(&mut self, marker: u32, after_ddl: bool) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        let is_marker = |entry: &Entry| entry.key() == Some(marker);
        loop {
            let polled = self.poll(&mut entries).await?;
            let last = entries.last().map(|entry| &*entry.kind);
            let is_between_transactions = matches!(last, Some("COMMIT" | "Read"));
            if is_between_transactions && polled.is_in_snapshot != Some(true) && entries.iter().any(is_marker) {
                break;
            }
        }
        if after_ddl {
            entries.retain(|entry| entry.kind != "Read");
        }
        if matches!(&entries[..], [.., begin, row, _] if begin.kind == "BEGIN" && is_marker(row)) {
            entries.truncate(entries.len() - 3);
        }
        Ok(entries)
    }
}

fn entry_of(change: &ChangeView<'_>) -> Entry {
    let columns = change.schema.columns().iter();
    let image = |row: Option<Row<'_>>| -> Image {
        let cells = columns.clone().zip(row.iter().flat_map(Row::values));
        cells
            .map(|(column, value)| (column.name.clone(), text_of(value, column)))
            .collect()
    };
    match (change.op, change.event) {
        (Op::Event, Some(Event::Begin)) => Entry::boundary("BEGIN"),
        (Op::Event, Some(Event::End(_))) => Entry::boundary("COMMIT"),
        (Op::Event, Some(Event::Ddl(ddl))) => {
            let names = columns.map(|column| (column.name.clone(), None)).collect();
            Entry::new(format!("{:?} DDL", ddl.kind), Image::new(), names)
        }
        (op, _) => Entry::new(format!("{op:?}"), image(change.before), image(change.after)),
    }
}

/// Writes a value as the scratch table's query prints it.
fn text_of(value: Value<'_>, column: &Column) -> Option<String> {
    let ty = &column.ty;
    let mut temporal = Vec::new();
    Some(match value {
        Value::Null => return None,
        Value::Absent if ty.is_lob(&column.declared) => UNAVAILABLE.to_owned(),
        Value::Bool(flag) => u8::from(flag).to_string(),
        Value::F32(number) => format!("{:?}", f64::from(number)),
        Value::F64(number) => format!("{number:?}"),
        Value::Json(text) if matches!(ty, Type::Collection { .. }) => collection_text(text),
        Value::Text(text) | Value::Json(text) | Value::Enum(_, text) => text.to_owned(),
        Value::Bytes(bytes) => hex::encode_upper(bytes),
        _ if value.write_temporal(ty, b' ', &mut temporal).is_some() => {
            String::from_utf8_lossy(&temporal).trim_end_matches('Z').to_owned()
        }
        _ => value.to_string(),
    })
}
