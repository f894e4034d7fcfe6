//! Follows MySQL's binlog, and converts it to what the Binlog Service would have logged.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStreamRequest, Conn};

use crate::binlog::ddl::{self, Logged};
use crate::binlog::log::{
    self, DELETE_ROWS, Event, GTID, PARTIAL_UPDATE_ROWS, QUERY, ROTATE, TABLE_MAP, WRITE_ROWS, XID,
};
use crate::binlog::rows::TableMap;
use crate::binlog::state::{Shared, State, end_of_log};
use crate::wire::number;

const XA_PREPARE: u8 = 38;
/// A mirror ends a statement with this, and then the statement as the engine got it, in hex.
pub const TYPED_AS: &str = " /* typed as ";

pub fn start(shared: &Arc<Shared>, tenant: &str) -> Result<()> {
    let shared = shared.clone();
    let (file, position) = end_of_log(&shared.mysql)?;
    shared.state().converted = (file.clone(), position);
    let converter = Converter {
        tenant: tenant.to_owned(),
        ..Converter::default()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    thread::spawn(move || {
        let outcome = runtime.block_on(follow(&shared, converter, &file, position));
        shared.state().converter_failure = outcome
            .err()
            .map(|error| format!("the relay's converter failed: {error:#}"));
    });
    Ok(())
}

async fn follow(shared: &Shared, mut converter: Converter, file: &str, position: u64) -> Result<()> {
    static RELAYS: AtomicU32 = AtomicU32::new(0);
    let server_id = 1 << 31 | std::process::id() << 9 | (RELAYS.fetch_add(1, Ordering::Relaxed) % 512);
    let mut connection = Conn::new(shared.mysql.options().max_allowed_packet(Some(1 << 30))).await?;
    connection
        .query_drop("SET @source_heartbeat_period = 200000000")
        .await?;
    let request = BinlogStreamRequest::new(server_id)
        .with_filename(file.as_bytes())
        .with_pos(position);
    let mut stream = connection.get_binlog_stream(request).await?;
    while !shared.state().is_closed {
        let event = stream.next().await.context("MySQL ended the dump")??;
        let kind = event.header().event_type_raw();
        let end = u64::from(event.header().log_pos());
        shared.change(|state| {
            if converter.read(kind, event.data(), state) {
                converter.commit(state);
            }
            if kind == ROTATE && end > 0 {
                state.converted = (String::from_utf8_lossy(&event.data()[8..]).into_owned(), 0);
            } else if converter.events.is_empty() {
                // A heartbeat has the position too, which the events inside a compressed transaction lack.
                state.converted.1 = state.converted.1.max(end);
            }
        });
    }
    Ok(())
}

#[derive(Default)]
struct Converter {
    tenant: String,
    micros: u64,
    is_explicit: bool,
    maps: HashMap<u64, TableMap>,
    events: Vec<Event>,
    /// The DDL of the open transaction. Each statement gets a GTID of its own.
    statements: Vec<Logged>,
}

impl Converter {
    /// Reads one event, and returns whether that event ends a transaction.
    fn read(&mut self, kind: u8, body: &[u8], state: &State) -> bool {
        match kind {
            GTID => {
                // A mirror sets the original commit time. In the event, that field follows MySQL's own commit time.
                let own = number(&body[42..49]);
                self.micros = if own >> 55 == 1 { number(&body[49..56]) } else { own };
                self.is_explicit = false;
            }
            QUERY => return self.read_query(body, state),
            TABLE_MAP => drop(
                self.maps
                    .insert(number(&body[..6]), TableMap::read(body, &state.faults)),
            ),
            WRITE_ROWS..=DELETE_ROWS | PARTIAL_UPDATE_ROWS => {
                let map = &self.maps[&number(&body[..6])];
                if map.database.starts_with(&self.tenant) {
                    map.split(kind, body, &state.faults, &mut self.events);
                }
            }
            _ => {}
        }
        matches!(kind, XID | XA_PREPARE)
    }

    fn read_query(&mut self, body: &[u8], state: &State) -> bool {
        let (database, text) = body[13 + number(&body[11..13]) as usize..].split_at(body[8].into());
        let text = &text[1..];
        let upper = String::from_utf8_lossy(text).trim().to_uppercase();
        // A statement that ends in START TRANSACTION is a CREATE TABLE ... AS SELECT. The service drops it, but logs
        // its rows.
        self.is_explicit |= upper == "BEGIN" || upper.starts_with("XA START") || upper.ends_with("START TRANSACTION");
        if self.is_explicit {
            return upper == "COMMIT" || upper == "ROLLBACK";
        }
        let database = String::from_utf8_lossy(database).into_owned();
        let text = typed_text(text);
        if state.faults.hides_ddl || !ddl::is_on_tables(&text) {
            return true;
        }
        self.statements = if state.faults.logs_ddl_as_typed {
            vec![Logged { database, text }]
        } else {
            ddl::convert(&database, &text)
        };
        true
    }

    fn commit(&mut self, state: &mut State) {
        let mut events = std::mem::take(&mut self.events);
        if self.is_explicit && !events.is_empty() {
            events.insert(0, log::query(b"", b"BEGIN"));
            events.push(Event {
                kind: XID,
                body: vec![0; 8],
            });
        }
        if !events.is_empty() {
            state.log.append(self.micros, events, &state.faults);
        }
        for Logged { database, text } in std::mem::take(&mut self.statements) {
            if database.starts_with(&self.tenant) {
                let event = log::query(database.as_bytes(), text.as_bytes());
                state.log.append(self.micros, vec![event], &state.faults);
            }
        }
    }
}

/// Returns the statement as its user typed it.
fn typed_text(logged: &[u8]) -> String {
    let logged = String::from_utf8_lossy(logged);
    let Some((_, rest)) = logged.split_once(TYPED_AS) else {
        return logged.into_owned();
    };
    let pairs = (0..rest.len()).step_by(2);
    let bytes = pairs.map_while(|at| u8::from_str_radix(rest.get(at..at + 2)?, 16).ok());
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}
