//! Serves a binlog dump to one client.

use std::io::{self, BufWriter, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::binlog::log::{
    BinlogFile, DELETE_ROWS, Event, FORMAT_DESCRIPTION, HEARTBEAT, ROTATE, TABLE_MAP, UUID, WRITE_ROWS,
};
use crate::binlog::state::Shared;
use crate::wire::{Answer, number, take};

pub const BY_POSITION: u8 = 0x12;
pub const BY_GTIDS: u8 = 0x1e;
/// Amazon Aurora writes events of this kind.
const UNKNOWN: u8 = 100;
const IN_USE: u16 = 0x1;
const ARTIFICIAL: u16 = 0x20;
/// A heartbeat follows each batch of events, wherever the batch ends. An odd size puts some heartbeats between a table
/// map and its rows.
const EVENTS_PER_BATCH: u64 = 7;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

struct Dump<'a> {
    shared: &'a Shared,
    answer: Answer<BufWriter<&'a TcpStream>>,
    file: String,
    position: u64,
    seconds: u32,
    events_sent: u64,
}

/// Serves the dump that `command` asks for, until the connection ends.
pub fn serve(client: &TcpStream, command: &[u8], heartbeat: Duration, shared: &Shared) -> io::Result<()> {
    let answer = Answer::new(BufWriter::new(client));
    let mut dump = Dump {
        shared,
        answer,
        file: String::new(),
        position: 0,
        seconds: 0,
        events_sent: 0,
    };
    let unwanted = if command[0] == BY_GTIDS {
        read_gtids(command)
    } else {
        Vec::new()
    };
    let state = shared.state();
    let stalls = state.stalls;
    let cuts = state.cuts;
    let files = &state.log.files;
    let named = |name: &[u8]| files.iter().find(|file| file.name().as_bytes() == name);
    let first_file = if command[0] == BY_GTIDS {
        file_after(&unwanted, files).or(named(&command[11..11 + number(&command[7..11]) as usize]))
    } else {
        named(&command[11..])
    };
    let mut next_file = first_file.map(|file| file.number);
    let mut skipping_time = if unwanted.is_empty() {
        Duration::ZERO
    } else {
        state.faults.skipping_time
    };
    drop(state);

    let mut number = 0;
    let mut sent = 0;
    let mut last_sent = Instant::now();
    loop {
        let state = shared.state();
        if state.is_closed || state.cuts != cuts {
            return Ok(());
        } else if state.stalls != stalls {
            drop(shared.changed.wait(state));
            continue;
        }
        let wanted = next_file.unwrap_or(number);
        let Some(file) = state.log.files.iter().find(|file| file.number == wanted) else {
            return dump.answer.error(1236, "Could not find the binlog file");
        };
        if next_file.take().is_some() {
            let name = file.name();
            let header_events = file.header_events();
            drop(state);
            number = wanted;
            sent = 0;
            dump.open(name, &header_events)?;
            dump.answer.to.flush()?;
            std::thread::sleep(std::mem::take(&mut skipping_time));
        } else if let Some(transaction) = file.visible().get(sent).cloned() {
            drop(state);
            let is_wanted = !unwanted.iter().any(|range| range.contains(&transaction.number));
            sent += 1;
            dump.seconds = transaction.seconds;
            for event in &transaction.events {
                dump.position += event.size();
                if is_wanted {
                    dump.send_stored(event)?;
                }
            }
        } else if file.number < state.log.current().number {
            next_file = Some(number + 1);
        } else {
            drop(state);
            if last_sent.elapsed() >= heartbeat {
                dump.heartbeat()?;
                last_sent = Instant::now();
            }
            dump.answer.to.flush()?;
            drop(shared.changed.wait_timeout(shared.state(), POLL_INTERVAL));
        }
    }
}

/// Chooses the file with which a dump by GTIDs begins, with both of the service's mistakes.
fn file_after<'a>(unwanted: &[Range<u64>], files: &'a [BinlogFile]) -> Option<&'a BinlogFile> {
    if unwanted.is_empty() || files.len() == 1 {
        return files.first();
    }
    // A file that lists no earlier transactions is never chosen. The inclusive end of a file's list is compared with
    // the request's exclusive end, so a reader that lacks only the last transaction of a file begins in the next one.
    let is_read = |file: &&BinlogFile| unwanted.iter().any(|read| read.start == 1 && read.end >= file.previous);
    files.iter().filter(|file| file.previous > 0).rfind(is_read)
}

fn read_gtids(command: &[u8]) -> Vec<Range<u64>> {
    let mut rest = &command[11 + number(&command[7..11]) as usize + 12..];
    let mut ranges = Vec::new();
    for _ in 0..rest.split_off(..8).map_or(0, number) {
        let is_own = take(&mut rest, 16) == UUID;
        for _ in 0..number(take(&mut rest, 8)) {
            let range = number(take(&mut rest, 8))..number(take(&mut rest, 8));
            if is_own {
                ranges.push(range);
            }
        }
    }
    ranges
}

impl Dump<'_> {
    fn open(&mut self, name: String, header_events: &[Event]) -> io::Result<()> {
        let rotate = Event {
            kind: ROTATE,
            body: [&4_u64.to_le_bytes(), name.as_bytes()].concat(),
        };
        self.position = 0;
        self.seconds = 0;
        // The client asks for the first rotate event to have no checksum.
        let bytes = self.encode(&rotate, ARTIFICIAL, !self.file.is_empty());
        self.answer.send(&bytes)?;
        self.file = name;
        self.position = 4;
        for event in header_events {
            self.position += event.size();
            self.answer
                .send(&self.encode(event, if event.kind == FORMAT_DESCRIPTION { 0 } else { IN_USE }, true))?;
        }
        Ok(())
    }

    fn send_stored(&mut self, event: &Event) -> io::Result<()> {
        let mut bytes = self.encode(event, IN_USE, true);
        let mut state = self.shared.state();
        if (WRITE_ROWS..=DELETE_ROWS).contains(&event.kind) && std::mem::take(&mut state.faults.damages_next_rows) {
            let last_of_row = bytes.len() - 5;
            bytes[last_of_row] ^= 1;
        }
        let countdown = &mut state.faults.cuts_after_table_maps;
        *countdown = countdown.map(|left| left - u64::from(event.kind == TABLE_MAP));
        let is_cut = countdown.take_if(|left| *left == 0).is_some();
        let unknown_event_flags = state.faults.unknown_event_flags;
        drop(state);

        if let Some(flags) = unknown_event_flags
            && (WRITE_ROWS..=DELETE_ROWS).contains(&event.kind)
        {
            self.answer.send(&self.encode(
                &Event {
                    kind: UNKNOWN,
                    body: vec![7; 9],
                },
                flags,
                true,
            ))?;
        }
        self.answer.send(&bytes)?;
        if is_cut {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.events_sent += 1;
        if self.events_sent.is_multiple_of(EVENTS_PER_BATCH) {
            self.heartbeat()
        } else {
            Ok(())
        }
    }

    fn heartbeat(&mut self) -> io::Result<()> {
        let event = Event {
            kind: HEARTBEAT,
            body: format!("./data/{}", self.file).into(),
        };
        self.answer.send(&self.encode(&event, IN_USE, true))
    }

    fn encode(&self, event: &Event, flags: u16, has_checksum: bool) -> Vec<u8> {
        let size = event.size() as u32 - if has_checksum { 0 } else { 4 };
        let [seconds, server_id, size, end] =
            [self.seconds, 1_147_473_732, size, self.position as u32].map(u32::to_le_bytes);
        let mut bytes = [
            &[0][..],
            &seconds,
            &[event.kind],
            &server_id,
            &size,
            &end,
            &flags.to_le_bytes(),
            &event.body,
        ]
        .concat();
        if has_checksum {
            bytes.extend(crc32fast::hash(&bytes[1..]).to_le_bytes());
        }
        bytes
    }
}
