//! Reading tables in chunks, on several connections, with no lock.
//!
//! What is left of a table is a list of key ranges. Readers report in order on one channel: that they cut a
//! chunk off the open-ended range, and each batch with its last key. A range shrinks only as its batch is handed
//! to the host, which commits both together, so a restart reads exactly the keys that were not committed.
//! Keys are only ever compared by the server, in its own collation.

mod key_range;
mod reader;
mod values;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tidewire_sdk::{Batch, Error, Polled, Result};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout_at};

pub use self::key_range::KeyRange;
use self::reader::{Chunk, Report};
use crate::captured::Captured;
use crate::options::Options;
use crate::stored;

pub struct Snapshot {
    tables: Vec<(Arc<Captured>, Vec<KeyRange>)>,
    tables_left: usize,
    rows_read: u64,
    max_rows_per_second: Option<u64>,
    next_batch_due: Instant,
    reports: mpsc::Receiver<Result<Report>>,
    _readers: JoinSet<()>,
}

impl Snapshot {
    pub fn start(options: &Arc<Options>, tables: Vec<(Arc<Captured>, Vec<KeyRange>)>) -> Self {
        let chunks = tables.iter().enumerate().flat_map(|(index, (captured, ranges))| {
            ranges.iter().map(move |range| Chunk { index, captured: captured.clone(), range: range.clone() })
        });
        let queue = Arc::new(Mutex::new(chunks.collect()));
        let tables_left = tables.iter().filter(|(_, ranges)| !ranges.is_empty()).count();
        let (sender, reports) = mpsc::channel(4);
        let mut readers = JoinSet::new();
        for _ in 0..if tables_left > 0 { options.parallelism } else { 0 } {
            readers.spawn(reader::run(options.clone(), Arc::clone(&queue), sender.clone()));
        }
        Self {
            tables,
            tables_left,
            rows_read: 0,
            max_rows_per_second: options.max_rows_per_second,
            next_batch_due: Instant::now(),
            reports,
            _readers: readers,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.tables_left == 0
    }

    pub async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled> {
        let mut polled = Polled::default();
        if self.next_batch_due > Instant::now() {
            sleep_until(self.next_batch_due.min(until).into()).await;
        }
        while out.is_empty() && !self.is_complete() && self.next_batch_due <= Instant::now() {
            let Ok(report) = timeout_at(until.into(), self.reports.recv()).await else { break };
            let died = || Error::stop("a snapshot reader panicked", "Report this, with the worker's log");
            let index = self.apply(report.ok_or_else(died)??, out);
            let (captured, ranges) = &self.tables[index];
            polled.state.push(stored::unread(&captured.table.name, ranges));
        }
        self.rows_read += out.len() as u64;
        if let Some(rate) = self.max_rows_per_second.filter(|_| !out.is_empty()) {
            self.next_batch_due = Instant::now() + Duration::from_secs_f64(out.len() as f64 / rate as f64);
        }
        polled.progress = Some(json!({
            "phase": "snapshot",
            "tables": self.tables.len(),
            "tables_left": self.tables_left,
            "rows_since_start": self.rows_read,
        }));
        Ok(polled)
    }

    /// Returns the index of the table whose ranges changed.
    fn apply(&mut self, report: Report, out: &mut Batch) -> usize {
        match report {
            Report::Cut { index, at } => {
                let ranges = &mut self.tables[index].1;
                ranges.iter_mut().filter(|range| range.upto.is_none()).for_each(|open| open.upto = Some(at.clone()));
                ranges.push(KeyRange { after: Some(at), upto: None });
                index
            }
            Report::Rows { index, upto, resume_after, batch } => {
                let ranges = &mut self.tables[index].1;
                match resume_after {
                    Some(key) => {
                        ranges.iter_mut().filter(|range| range.upto == upto).for_each(|r| r.after = Some(key.clone()));
                    }
                    None => ranges.retain(|range| range.upto != upto),
                }
                self.tables_left -= usize::from(ranges.is_empty());
                *out = batch;
                index
            }
        }
    }
}
