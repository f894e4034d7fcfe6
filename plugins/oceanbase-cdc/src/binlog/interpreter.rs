//! Turns events into changes, and keeps the offset just past the last one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mysql_async::binlog::events::Event as Raw;
use tidewire_oceanbase_sql::{Flavor, TableName};
use tidewire_sdk::{Batch, Change, Error, Fault, Op, Origin, OriginRef, Position, Result, Timestamp};

use super::cursor::Cursor;
use super::events::{self, Event, Rows};
use super::gtid::Gtid;
use super::offset::{LogOffset, START_OVER};
use super::row::{Reader, RowDecoder};
use super::statement::{self, Statement};
use super::table_map;
use super::transaction::Transaction;
use crate::captured::{Captured, Tables, origin};
use crate::options::Options;

/// Table ids are reassigned as the server runs, so old ones are forgotten once there are this many.
const MAPS_KEPT: usize = 8192;

/// The latest TABLE_MAP for a table id. OceanBase repeats it for every row, so an equal one costs one comparison.
struct Map {
    body: Vec<u8>,
    /// `None` for a table that is not captured.
    plan: Option<(Arc<Captured>, Vec<Reader>)>,
}

pub struct Interpreter {
    options: Arc<Options>,
    flavor: Flavor,
    tables: Tables,
    /// When the log had a CREATE for each selected table that has had no rows yet.
    created: HashMap<TableName, Timestamp>,
    maps: HashMap<u64, Map>,
    decoder: RowDecoder,
    offset: LogOffset,
    file: String,
    transaction: Option<Transaction>,
    /// Between transactions, whether rows belong to one that the offset already covers. OceanBase can begin
    /// a dump with the tail of such a one.
    skipping: bool,
    /// The open transaction, as added to the current batch.
    origin: Option<OriginRef>,
}

impl Interpreter {
    pub fn new(options: Arc<Options>, flavor: Flavor, tables: Tables, offset: LogOffset) -> Self {
        Self {
            options,
            flavor,
            tables,
            created: HashMap::new(),
            maps: HashMap::new(),
            decoder: RowDecoder::default(),
            offset,
            file: String::new(),
            transaction: None,
            skipping: true,
            origin: None,
        }
    }

    pub fn offset(&self) -> &LogOffset {
        &self.offset
    }

    pub fn begin_batch(&mut self) {
        self.origin = None;
    }

    pub fn creation_of(&self, name: &TableName) -> Option<Timestamp> {
        self.created.get(name).copied()
    }

    pub fn add_table(&mut self, captured: Arc<Captured>) {
        self.created.remove(&captured.table.name);
        self.tables.insert(captured.table.name.clone(), captured);
    }

    /// If the event names a selected table that is not known, returns its name: add it, and read the event again.
    /// An error leaves the batch and the offset as they were before the event.
    pub fn read(&mut self, raw: &Raw, out: &mut Batch) -> Result<Option<TableName>> {
        let before = (out.len(), self.offset.open_gtid, self.offset.open_bytes, self.offset.open_crc);
        let header = raw.header();
        let position = header.log_pos().saturating_sub(header.event_size());
        let outcome = match events::parse(raw).filter(|_| events::is_intact(raw)) {
            Some(event) => self.interpret(event, header.server_id(), position.into(), out).map_err(Error::Stop),
            None => Err(Error::retry("an event is damaged", "If it is so every time, the server's file is damaged")),
        };
        outcome.map_err(|error| {
            out.truncate(before.0);
            (_, self.offset.open_gtid, self.offset.open_bytes, self.offset.open_crc) = before;
            let gtid = self.transaction.as_ref().map(|open| format!(", transaction {}", open.gtid));
            error.at(format!("at {}:{position}{}", self.file, gtid.unwrap_or_default()))
        })
    }

    fn interpret(
        &mut self,
        event: Event<'_>,
        server_id: u32,
        at: u64,
        out: &mut Batch,
    ) -> Result<Option<TableName>, Fault> {
        match event {
            Event::Gtid(gtid, time) => self.begin(gtid, time)?,
            Event::Rotate { file } => self.file = String::from_utf8_lossy(file).into_owned(),
            Event::Other => {}
            Event::Unsupported(what) => return Err(Fault::new(format!("the log has {what}"), START_OVER)),
            _ if self.skipping => {}
            Event::TableMap { table_id, body } => return self.map_table(table_id, body),
            Event::Rows(rows) => self.read_rows(&rows, server_id, at, out)?,
            Event::Commit => self.commit()?,
            Event::Query { database, statement, is_utf8 } => {
                let statement =
                    statement::classify(&String::from_utf8_lossy(statement), &String::from_utf8_lossy(database));
                self.read_statement(statement, is_utf8)?;
            }
        }
        Ok(None)
    }

    fn begin(&mut self, gtid: Gtid, time: Timestamp) -> Result<(), Fault> {
        if self.transaction.is_some() {
            return Err(Fault::new("the next transaction begins before this one has ended", START_OVER));
        }
        self.skipping = self.offset.gtids.contains(gtid);
        if !self.skipping {
            self.transaction = Some(Transaction::begin(gtid, time, &self.offset)?);
        }
        self.origin = None;
        if self.maps.len() > MAPS_KEPT {
            self.maps.clear();
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Fault> {
        self.transaction.take().ok_or_else(outside_transaction)?.commit(&mut self.offset)
    }

    fn map_table(&mut self, table_id: u64, body: &[u8]) -> Result<Option<TableName>, Fault> {
        if self.maps.get(&table_id).is_some_and(|map| map.body == body) {
            return Ok(None);
        }
        let (name, columns) =
            table_map::split_name(body).ok_or_else(|| Fault::new("a table map has no readable name", START_OVER))?;
        let plan = match self.tables.get(&name) {
            Some(captured) => Some((captured.clone(), table_map::readers(&captured.table, columns)?)),
            None if self.options.selects(&name) => return Ok(Some(name)),
            None => None,
        };
        self.maps.insert(table_id, Map { body: body.to_vec(), plan });
        Ok(None)
    }

    fn read_rows(&mut self, rows: &Rows<'_>, server_id: u32, event: u64, out: &mut Batch) -> Result<(), Fault> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        let mut images = Cursor(transaction.consume(rows.images, &mut self.offset)?);
        let map = self.maps.get(&rows.table_id).ok_or_else(|| Fault::new("rows come with no table map", START_OVER))?;
        let Some((captured, readers)) = &map.plan else { return Ok(()) };
        let table = &captured.table;
        let obstacle = rows.partial.or(transaction.two_phase.then_some("they are part of an XA transaction"));
        if let Some(why) = obstacle.or((rows.width != readers.len()).then_some("they do not fit their table map")) {
            return Err(Fault::new(format!("rows of {} cannot be read: {why}", table.name), START_OVER));
        }
        transaction.has_captured_rows = true;
        if images.0.is_empty() {
            return Ok(());
        }

        let schema = out.add_schema(&captured.schema);
        let origin = *self.origin.get_or_insert_with(|| {
            let (gtid, time) = (&transaction.gtid.to_string(), transaction.time);
            out.add_origin(Origin { gtid, time, server_id, file: &self.file, ..origin(&self.options, self.flavor) })
        });
        let mut position = Position { event, row: 0 };
        while !images.0.is_empty() {
            let mut image = |is_logged: bool| {
                let row = is_logged.then(|| self.decoder.read(&mut images, readers, &table.columns, out));
                row.transpose().map_err(|column| {
                    Fault::new(format!("the value of column {column} of {} cannot be decoded", table.name), START_OVER)
                })
            };
            let (before, after) = (image(rows.op != Op::Insert)?, image(rows.op != Op::Delete)?);
            let moves = |(old, new)| table.key.iter().any(|&key| out.row(old).get(key) != out.row(new).get(key));
            if before.zip(after).is_some_and(moves) {
                // The two keys may be in different partitions, and each must hear of it there.
                out.push(Change::new(Op::Delete, schema, before, None).at(origin, position));
                out.push(Change::new(Op::Insert, schema, None, after).at(origin, position));
            } else {
                out.push(Change::new(rows.op, schema, before, after).at(origin, position));
            }
            position.row += 1;
        }
        Ok(())
    }

    /// Faults name tables and never quote the statement, which may hold a password.
    fn read_statement(&mut self, statement: Statement, is_utf8: bool) -> Result<(), Fault> {
        if let Some(cause) = self.harm(&statement, is_utf8) {
            return Err(Fault::new(cause, START_OVER));
        }
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        if let Statement::CreateTable { table: Some(table), .. } = &statement {
            for name in spellings(table)
                .into_iter()
                .filter(|name| self.options.selects(name) && !self.tables.contains_key(name))
            {
                self.created.entry(name).or_insert(transaction.time);
            }
        }
        match statement {
            Statement::CreateTable { begins: true, .. } => transaction.explicit = true,
            Statement::Begin { two_phase } => (transaction.explicit, transaction.two_phase) = (true, two_phase),
            Statement::Rollback { .. } if transaction.has_captured_rows => {
                return Err(Fault::new("a rollback may have undone rows that were logged before it", START_OVER));
            }
            Statement::Commit | Statement::Rollback { to_savepoint: false } => self.commit()?,
            _ if !transaction.explicit => self.commit()?,
            _ => {}
        }
        Ok(())
    }

    /// What the statement does to a captured table that changes cannot express.
    fn harm(&self, statement: &Statement, is_utf8: bool) -> Option<String> {
        let known = |names: &[TableName]| {
            // Beyond ASCII, a name in another character set could be any such name.
            let is_ascii = |name: &TableName| name.database.is_ascii() && name.table.is_ascii();
            let might_be =
                || self.tables.keys().find(|own| !is_ascii(own) && !is_utf8 && !names.iter().all(is_ascii)).cloned();
            names.iter().flat_map(spellings).find(|name| self.tables.contains_key(name)).or_else(might_be)
        };
        let ddl = |name| format!("DDL changes {name}, and capture cannot follow a change of schema");
        match statement {
            Statement::Ddl { tables, renamed_to } => {
                let arrives = || renamed_to.iter().flat_map(spellings).find(|name| self.options.selects(name));
                known(tables).or_else(arrives).map(ddl)
            }
            Statement::DropsIndexes { table, indexes } => {
                let loses_key = |name: &TableName| {
                    indexes.iter().any(|index| index.eq_ignore_ascii_case(&self.tables[name].table.key_name))
                };
                known(std::slice::from_ref(table)).filter(loses_key).map(ddl)
            }
            Statement::DropDatabase(dropped) => {
                let is_dropped =
                    |name: &&TableName| name.database == *dropped || name.database == dropped.to_lowercase();
                self.tables.keys().find(is_dropped).cloned().map(ddl)
            }
            Statement::Dml(names) => {
                let databases: HashSet<_> = names.iter().flat_map(spellings).map(|name| name.database).collect();
                let nearby = || self.tables.keys().find(|own| databases.contains(&own.database)).cloned();
                let cause = |name| {
                    format!("a statement that may change {name} was logged without its rows: binlog_format is not ROW")
                };
                known(names).or_else(nearby).map(cause)
            }
            _ => None,
        }
    }
}

/// A statement has names as they were typed, and the server may fold their case.
fn spellings(name: &TableName) -> [TableName; 2] {
    [name.clone(), TableName::new(name.database.to_lowercase(), name.table.to_lowercase())]
}

fn outside_transaction() -> Fault {
    Fault::new("an event comes outside any transaction", START_OVER)
}
