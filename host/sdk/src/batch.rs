//! Changes in flat buffers that are reused, so that a row costs no allocation.

use std::sync::Arc;

use crate::span::Span;
use crate::{Date, DateTime, Event, Schema, Time, Timestamp, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// A row that a snapshot found.
    Read,
    Insert,
    /// From a source, both images have the same key: a key change is a delete and an insert.
    /// From a decoder they may differ, and the before image may be missing.
    Update,
    Delete,
    /// A message with a key and no value. The before image holds the key's columns alone.
    Tombstone,
    /// No row, but an [`Event`]. The host hands none to a sink.
    Event,
}

/// Where a run of changes came from: one transaction, or a stretch of a snapshot. Text that is not known is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin<'a> {
    /// `oceanbase` or `mysql`, for the bundled source.
    pub system: &'a str,
    pub tenant: &'a str,
    pub server_id: u32,
    pub gtid: &'a str,
    pub file: &'a str,
    /// When the transaction committed, or the rows were read.
    pub time: Timestamp,
}

/// A change's place in its origin's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub event: u64,
    /// Among the rows of that event.
    pub row: u32,
}

/// A change's place among all of its source's. It is the same when the change is read again. 0 is "not known".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Order {
    /// Rises with every change. It begins with the commit time, in hundredths of a microsecond.
    pub sequence: u64,
    /// Rises within a transaction, and may begin at 0.
    pub offset: u64,
    /// From 1, among its transaction's changes, if the source was asked to count them.
    pub in_transaction: u64,
    /// The same, among those to its table.
    pub in_table: u64,
    /// It is known to be the last of its transaction.
    pub is_last: bool,
}

/// The three references are valid for the batch that gave them, until it is cleared.
#[derive(Clone, Copy, Debug)]
pub struct SchemaRef(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OriginRef(usize);

#[derive(Clone, Copy, Debug)]
pub struct RowRef(Span);

/// A change to add to a batch. Each image has a value for every column of the schema.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Change {
    pub op: Op,
    pub schema: SchemaRef,
    pub before: Option<RowRef>,
    pub after: Option<RowRef>,
    pub origin: Option<OriginRef>,
    pub position: Position,
    pub order: Order,
    /// If it is the delete or the insert of a key change, the other one's row.
    pub counterpart: Option<RowRef>,
    /// The index of the message that it was decoded from.
    pub input: usize,
    event: Option<usize>,
}

impl Change {
    #[inline]
    pub fn new(op: Op, schema: SchemaRef, before: Option<RowRef>, after: Option<RowRef>) -> Self {
        let (position, order) = Default::default();
        Self { op, schema, before, after, origin: None, position, order, counterpart: None, input: 0, event: None }
    }

    #[inline]
    #[must_use]
    pub fn at(self, origin: OriginRef, position: Position) -> Self {
        Self { origin: Some(origin), position, ..self }
    }

    /// An update as the delete and the insert that a key change is.
    #[must_use]
    pub fn split(self) -> [Self; 2] {
        let next = |number: u64| number + u64::from(self.order.sequence > 0);
        let order = Order { sequence: next(self.order.sequence), offset: next(self.order.offset), ..self.order };
        let first = Order { is_last: false, ..self.order };
        [
            Self { op: Op::Delete, after: None, counterpart: self.after, order: first, ..self },
            Self { op: Op::Insert, before: None, counterpart: self.before, order, ..self },
        ]
    }

    #[must_use]
    pub fn decoded_from(self, input: usize) -> Self {
        Self { input, ..self }
    }
}

/// A change in a batch.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ChangeView<'a> {
    pub op: Op,
    pub schema: &'a Arc<Schema>,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
    /// Neighbours often share one, so what is made from it is worth keeping. See [`Batch::origin`].
    pub origin: Option<OriginRef>,
    pub position: Position,
    pub order: Order,
    pub counterpart: Option<Row<'a>>,
    pub input: usize,
    /// What it is, if its operation is [`Op::Event`].
    pub event: Option<&'a Event>,
}

impl<'a> ChangeView<'a> {
    /// The image whose key the change is about.
    #[inline]
    pub fn keyed_row(&self) -> Option<Row<'a>> {
        self.after.or(self.before)
    }

    /// The table and key, for messages to people.
    pub fn describe(&self) -> String {
        let part = |&index: &usize| {
            let value = self.keyed_row().map_or(Value::Absent, |row| row.get(index));
            format!("{}={:.80}", self.schema.columns()[index].name, value.to_string())
        };
        match self.schema.key().iter().map(part).collect::<Vec<_>>().join(", ") {
            _ if self.event.is_some() => format!("an event of {}", self.schema),
            key if key.is_empty() => format!("a row of {}", self.schema),
            key => format!("the row of {} with {key}", self.schema),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch,
    cells: &'a [Cell],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn get(&self, column: usize) -> Value<'a> {
        self.cells.get(column).map_or(Value::Absent, |&cell| self.batch.value(cell))
    }

    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = Value<'a>> + use<'a> {
        let batch = self.batch;
        self.cells.iter().map(move |&cell| batch.value(cell))
    }
}

/// A [`Value`] whose text or bytes are a span of the batch's.
#[derive(Clone, Copy)]
enum Cell {
    Absent,
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    F32(f32),
    F64(f64),
    Decimal(Span),
    Number(Span),
    Text(Span),
    Json(Span),
    Bytes(Span),
    Enum(u64, Span),
    Ordinal(u64),
    Date(Date),
    Time(Time),
    DateTime(DateTime),
    Timestamp(Timestamp),
}

struct StoredOrigin {
    texts: [Span; 4],
    server_id: u32,
    time: Timestamp,
}

/// Changes in order.
///
/// ```
/// # use std::sync::Arc;
/// # use tidewire_sdk::*;
/// let schema = Arc::new(Schema::new("shop", "notes", vec![Column::new("note", Type::Text, true)], vec![]));
/// let mut batch = Batch::default();
/// let schema = batch.add_schema(&schema);
/// batch.push_value(Value::Text("hello"));
/// let row = batch.finish_row();
/// batch.push(Change::new(Op::Insert, schema, None, Some(row)));
///
/// assert_eq!(batch.change(0).after.unwrap().get(0), Value::Text("hello"));
/// ```
#[derive(Default)]
pub struct Batch {
    schemas: Vec<Arc<Schema>>,
    origins: Vec<StoredOrigin>,
    changes: Vec<Change>,
    events: Vec<Event>,
    cells: Vec<Cell>,
    open_row: usize,
    text: String,
    bytes: Vec<u8>,
}

impl Batch {
    const FULL_CHANGES: usize = 512;
    const FULL_BYTES: usize = 512 * 1024;

    #[inline]
    pub fn len(&self) -> usize {
        self.changes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether a source should hand it over at its next resume point. More can always be added.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.changes.len() >= Self::FULL_CHANGES || self.byte_len() >= Self::FULL_BYTES
    }

    /// About the memory that its rows take.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.text.len() + self.bytes.len() + self.cells.len() * size_of::<Cell>()
    }

    /// Keeps the buffers, except what one outsize row made them grow by.
    pub fn clear(&mut self) {
        self.schemas.clear();
        self.origins.clear();
        self.changes.clear();
        self.events.clear();
        self.cells.clear();
        self.open_row = 0;
        self.text.clear();
        self.text.shrink_to(8 * Self::FULL_BYTES);
        self.bytes.clear();
        self.bytes.shrink_to(8 * Self::FULL_BYTES);
    }

    /// Keeps only the first `len` changes.
    pub fn truncate(&mut self, len: usize) {
        self.changes.truncate(len);
    }

    /// Keeps only the changes whose index passes.
    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        let mut indexes = 0..;
        self.changes.retain(|_| indexes.next().is_some_and(&mut keep));
    }

    /// Replaces one value of a finished row.
    ///
    /// # Panics
    /// If the row has no such column.
    pub fn set_value(&mut self, row: RowRef, column: usize, value: Value<'_>) {
        self.cells[row.0.range()][column] = self.cell(value);
    }

    /// Gives one finished row the value that another has.
    ///
    /// # Panics
    /// If either has no such column.
    pub fn copy_value(&mut self, from: RowRef, to: RowRef, column: usize) {
        self.cells[to.0.range()][column] = self.cells[from.0.range()][column];
    }

    #[inline]
    pub fn add_schema(&mut self, schema: &Arc<Schema>) -> SchemaRef {
        if self.schemas.last().is_none_or(|last| !Arc::ptr_eq(last, schema)) {
            self.schemas.push(schema.clone());
        }
        SchemaRef(self.schemas.len() - 1)
    }

    pub fn add_origin(&mut self, origin: Origin<'_>) -> OriginRef {
        let texts = [origin.system, origin.tenant, origin.gtid, origin.file];
        let texts = texts.map(|text| Span::of_text(&mut self.text, text));
        self.origins.push(StoredOrigin { texts, server_id: origin.server_id, time: origin.time });
        OriginRef(self.origins.len() - 1)
    }

    /// Returns the change that stands for it, which is still to be pushed.
    pub fn add_event(&mut self, schema: &Arc<Schema>, event: Event) -> Change {
        self.events.push(event);
        Change { event: Some(self.events.len() - 1), ..Change::new(Op::Event, self.add_schema(schema), None, None) }
    }

    /// Adds the next column of the row that is being built.
    #[inline]
    pub fn push_value(&mut self, value: Value<'_>) {
        let cell = self.cell(value);
        self.cells.push(cell);
    }

    #[inline(always)]
    fn cell(&mut self, value: Value<'_>) -> Cell {
        match value {
            Value::Absent => Cell::Absent,
            Value::Null => Cell::Null,
            Value::Bool(value) => Cell::Bool(value),
            Value::Int(value) => Cell::Int(value),
            Value::UInt(value) => Cell::UInt(value),
            Value::F32(value) => Cell::F32(value),
            Value::F64(value) => Cell::F64(value),
            Value::Decimal(text) => Cell::Decimal(Span::of_text(&mut self.text, text)),
            Value::Number(text) => Cell::Number(Span::of_text(&mut self.text, text)),
            Value::Text(text) => Cell::Text(Span::of_text(&mut self.text, text)),
            Value::Json(text) => Cell::Json(Span::of_text(&mut self.text, text)),
            Value::Bytes(bytes) => Cell::Bytes(Span::of_bytes(&mut self.bytes, bytes)),
            Value::Enum(number, text) => Cell::Enum(number, Span::of_text(&mut self.text, text)),
            Value::Ordinal(number) => Cell::Ordinal(number),
            Value::Date(value) => Cell::Date(value),
            Value::Time(value) => Cell::Time(value),
            Value::DateTime(value) => Cell::DateTime(value),
            Value::Timestamp(value) => Cell::Timestamp(value),
        }
    }

    /// Makes a row of the values pushed since the last call. A row that no change names is ignored.
    #[inline]
    pub fn finish_row(&mut self) -> RowRef {
        let start = std::mem::replace(&mut self.open_row, self.cells.len());
        RowRef(Span::new(start, self.cells.len()))
    }

    /// # Panics
    /// If an image does not have one value for each column.
    #[inline]
    pub fn push(&mut self, change: Change) {
        let width = self.schemas[change.schema.0].columns().len();
        let fits = |image: Option<RowRef>| image.is_none_or(|row| row.0.range().len() == width);
        assert!(fits(change.before) && fits(change.after), "an image does not fit its schema");
        self.changes.push(change);
    }

    /// Pushes a change, and moves it to `index`.
    pub fn insert(&mut self, index: usize, change: Change) {
        self.push(change);
        self.changes[index..].rotate_right(1);
    }

    /// From `first` on, moves the deletes before the other changes.
    pub fn put_deletes_first(&mut self, first: usize) {
        self.changes[first..].sort_by_key(|change| change.op != Op::Delete);
    }

    pub fn order_mut(&mut self, index: usize) -> &mut Order {
        &mut self.changes[index].order
    }

    /// Adds `count` to the message index of each change from `first` on.
    pub fn shift_inputs(&mut self, first: usize, count: usize) {
        self.changes[first..].iter_mut().for_each(|change| change.input += count);
    }

    #[inline]
    pub fn row(&self, row: RowRef) -> Row<'_> {
        Row { batch: self, cells: &self.cells[row.0.range()] }
    }

    pub fn origin(&self, origin: OriginRef) -> Origin<'_> {
        let stored = &self.origins[origin.0];
        let [system, tenant, gtid, file] = stored.texts.map(|span| &self.text[span.range()]);
        Origin { system, tenant, gtid, file, server_id: stored.server_id, time: stored.time }
    }

    #[inline]
    pub fn change(&self, index: usize) -> ChangeView<'_> {
        let Change { op, schema, before, after, origin, position, order, counterpart, input, event } =
            self.changes[index];
        let [before, after, counterpart] = [before, after, counterpart].map(|row| row.map(|row| self.row(row)));
        let (schema, event) = (&self.schemas[schema.0], event.map(|event| &self.events[event]));
        ChangeView { op, schema, before, after, origin, position, order, counterpart, input, event }
    }

    #[inline]
    pub fn changes(&self) -> impl ExactSizeIterator<Item = ChangeView<'_>> {
        (0..self.len()).map(|index| self.change(index))
    }

    #[inline]
    fn value(&self, cell: Cell) -> Value<'_> {
        match cell {
            Cell::Absent => Value::Absent,
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(value),
            Cell::Int(value) => Value::Int(value),
            Cell::UInt(value) => Value::UInt(value),
            Cell::F32(value) => Value::F32(value),
            Cell::F64(value) => Value::F64(value),
            Cell::Decimal(span) => Value::Decimal(&self.text[span.range()]),
            Cell::Number(span) => Value::Number(&self.text[span.range()]),
            Cell::Text(span) => Value::Text(&self.text[span.range()]),
            Cell::Json(span) => Value::Json(&self.text[span.range()]),
            Cell::Bytes(span) => Value::Bytes(&self.bytes[span.range()]),
            Cell::Enum(number, span) => Value::Enum(number, &self.text[span.range()]),
            Cell::Ordinal(number) => Value::Ordinal(number),
            Cell::Date(value) => Value::Date(value),
            Cell::Time(value) => Value::Time(value),
            Cell::DateTime(value) => Value::DateTime(value),
            Cell::Timestamp(value) => Value::Timestamp(value),
        }
    }
}
