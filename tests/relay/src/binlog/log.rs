//! The service's binlog files, and the events that the service makes itself.

use std::sync::Arc;
use std::time::Instant;

use crate::binlog::faults::Faults;

pub const QUERY: u8 = 2;
pub const ROTATE: u8 = 4;
pub const FORMAT_DESCRIPTION: u8 = 15;
pub const XID: u8 = 16;
pub const TABLE_MAP: u8 = 19;
pub const HEARTBEAT: u8 = 27;
pub const WRITE_ROWS: u8 = 30;
pub const UPDATE_ROWS: u8 = 31;
pub const DELETE_ROWS: u8 = 32;
pub const GTID: u8 = 33;
pub const PREVIOUS_GTIDS: u8 = 35;
pub const PARTIAL_UPDATE_ROWS: u8 = 39;

/// The UUID in GTIDs. It is the tenant's UUID, and not the `server_uuid` of the service's instance.
pub const UUID: [u8; 16] = [0x0b; 16];
const UUID_TEXT: &str = "0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b";

pub struct Event {
    pub kind: u8,
    pub body: Vec<u8>,
}

impl Event {
    /// Returns the event's size with its header and checksum.
    pub fn size(&self) -> u64 {
        19 + self.body.len() as u64 + 4
    }
}

pub struct Transaction {
    pub number: u64,
    pub seconds: u32,
    pub events: Vec<Event>,
    size: u64,
    visible_at: Instant,
}

pub struct BinlogFile {
    pub number: u64,
    /// The number of transactions in earlier files.
    pub previous: u64,
    transactions: Vec<Arc<Transaction>>,
    /// The number of the last transaction that readers may see, if there is a limit.
    limit: Option<u64>,
}

impl BinlogFile {
    pub fn name(&self) -> String {
        format!("mysql-bin.{:06}", self.number)
    }

    pub fn header_events(&self) -> [Event; 2] {
        // The length of each kind of event's fixed part, as of MySQL 5.7.
        let lengths = [
            56, 13, 0, 8, 0, 18, 0, 4, 4, 4, 4, 18, 0, 0, 95, 0, 4, 26, 8, 0, 0, 0, 8, 8, 8, 2, 0, 0, 0, 10, 10, 10,
            42, 42, 0, 18, 52, 0,
        ];
        let format = [&[4, 0][..], b"5.7.38", &[0; 44 + 4], &[19], &lengths, &[1]].concat();
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let earlier = match self.previous {
            0 => words(&[0]),
            last => [words(&[1]), UUID.into(), words(&[1, 1, last + 1])].concat(),
        };
        [
            Event {
                kind: FORMAT_DESCRIPTION,
                body: format,
            },
            Event {
                kind: PREVIOUS_GTIDS,
                body: earlier,
            },
        ]
    }

    /// Returns the transactions that readers can see, which leaves out those that the lag still holds back.
    pub fn visible(&self) -> &[Arc<Transaction>] {
        let now = Instant::now();
        &self.transactions[..self.transactions.partition_point(|transaction| {
            transaction.visible_at <= now && self.limit.is_none_or(|last| transaction.number <= last)
        })]
    }

    pub fn is_all_visible(&self) -> bool {
        self.visible().len() == self.transactions.len()
    }

    pub fn size(&self) -> u64 {
        4 + self
            .header_events()
            .iter()
            .map(Event::size)
            .chain(self.visible().iter().map(|visible| visible.size))
            .sum::<u64>()
    }
}

pub struct Binlog {
    pub files: Vec<BinlogFile>,
    last_number: u64,
    last_micros: u64,
    last_visible_at: Instant,
}

impl Default for Binlog {
    fn default() -> Self {
        let files = vec![BinlogFile {
            number: 1,
            previous: 0,
            limit: None,
            transactions: Vec::new(),
        }];
        Self {
            files,
            last_number: 0,
            last_micros: 0,
            last_visible_at: Instant::now(),
        }
    }
}

impl Binlog {
    pub fn append(&mut self, micros: u64, mut events: Vec<Event>, faults: &Faults) {
        // The service writes in the order of commit times. MySQL's concurrent sessions can log slightly out of that
        // order.
        self.last_number += 1;
        self.last_micros = self.last_micros.max(micros);
        self.last_visible_at = self.last_visible_at.max(Instant::now() + faults.lag);
        let number = self.last_number;
        let seconds = self.last_micros / 1_000_000;
        let clock = if faults.hides_commit_times {
            [number - 1, number]
        } else {
            [seconds, self.last_micros % 1_000_000]
        };
        let gtid = [
            &[0][..],
            &UUID,
            &number.to_le_bytes(),
            &[2],
            &clock.map(u64::to_le_bytes).concat(),
        ]
        .concat();
        events.insert(0, Event { kind: GTID, body: gtid });
        let size = events.iter().map(Event::size).sum();
        let visible_at = self.last_visible_at;
        let transaction = Transaction {
            number,
            seconds: seconds as u32,
            events,
            size,
            visible_at,
        };
        self.files
            .last_mut()
            .expect("there is always a file")
            .transactions
            .push(Arc::new(transaction));
    }

    pub fn rotate(&mut self) {
        let number = self.files.last().map_or(1, |last| last.number + 1);
        self.files.push(BinlogFile {
            number,
            previous: self.last_number,
            limit: self.files[0].limit,
            transactions: Vec::new(),
        });
    }

    /// Hides the transactions after the one with this number, or shows them all.
    pub fn set_limit(&mut self, last: Option<u64>) {
        self.files.iter_mut().for_each(|file| file.limit = last);
    }

    pub fn purge(&mut self) {
        self.rotate();
        self.files.drain(..self.files.len() - 1);
    }

    pub fn renumber_files(&mut self) {
        let BinlogFile { previous, limit, .. } = self.files[0];
        let transactions = self.files.drain(..).flat_map(|file| file.transactions).collect();
        self.files = vec![BinlogFile {
            number: 1,
            previous,
            transactions,
            limit,
        }];
    }

    /// Returns the file that the visible part of the log ends in.
    pub fn current(&self) -> &BinlogFile {
        self.files
            .iter()
            .find(|file| !file.is_all_visible())
            .unwrap_or(&self.files[self.files.len() - 1])
    }

    pub fn executed(&self) -> String {
        gtids_up_to(self.current().previous + self.current().visible().len() as u64)
    }

    pub fn purged(&self) -> String {
        gtids_up_to(self.files[0].previous)
    }
}

fn gtids_up_to(last: u64) -> String {
    if last == 0 {
        String::new()
    } else {
        format!("{UUID_TEXT}:1-{last}")
    }
}

/// Returns a query event, whose character sets are always utf8mb4.
pub fn query(database: &[u8], text: &[u8]) -> Event {
    let variables = [4, 45, 0, 45, 0, 45, 0];
    let fixed = [
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        database.len() as u8,
        0,
        0,
        variables.len() as u8,
        0,
    ];
    Event {
        kind: QUERY,
        body: [&fixed[..], &variables, database, &[0], text].concat(),
    }
}
