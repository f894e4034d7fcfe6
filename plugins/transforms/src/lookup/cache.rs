//! The rows that were found lately. A miss is never kept, so a row that is added is found at once.

use std::time::{Duration, Instant};

use lru::LruCache;

use super::table::{Key, Row};

pub struct Cache {
    rows: LruCache<Key, (Instant, Row)>,
    most_rows: usize,
    lifetime: Duration,
    most_bytes: usize,
    bytes: usize,
}

fn weight(key: &Key, row: &Row) -> usize {
    const OVERHEAD: usize = 128;
    let length =
        |value: &mysql_async::Value| if let mysql_async::Value::Bytes(bytes) = value { bytes.len() } else { 0 };
    OVERHEAD + key.len() + size_of_val(&**row) + row.iter().map(length).sum::<usize>()
}

impl Cache {
    pub fn new(most_rows: usize, lifetime: Duration, most_bytes: usize) -> Self {
        Self { rows: LruCache::unbounded(), most_rows, lifetime, most_bytes, bytes: 0 }
    }

    pub fn get(&mut self, key: &Key) -> Option<Row> {
        self.rows.get(key).filter(|(read_at, _)| read_at.elapsed() < self.lifetime).map(|(_, row)| row.clone())
    }

    pub fn put(&mut self, key: &Key, row: &Row) {
        self.bytes += weight(key, row);
        self.bytes -= self.rows.put(key.clone(), (Instant::now(), row.clone())).map_or(0, |(_, old)| weight(key, &old));
        while (self.rows.len() > self.most_rows || self.bytes > self.most_bytes)
            && let Some((key, (_, row))) = self.rows.pop_lru()
        {
            self.bytes -= weight(&key, &row);
        }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.bytes = 0;
    }
}
