//! Temporary files for the rows that do not fit in memory.
//!
//! An open transaction has a file of its own, so its disk space is free as soon as it has been read or has aborted.
//! Committed transactions that wait for other log streams share files. The files have no names, so they vanish with the
//! process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

/// Appends to one file, which is created by the first write.
#[derive(Default)]
pub struct SpillWriter {
    file: Option<Arc<File>>,
    length: u64,
}

/// The place of some bytes in a temporary file.
pub struct Spilled {
    file: Arc<File>,
    start: u64,
}

impl SpillWriter {
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let start = self.length;
        file.write_all_at(bytes, start)?;
        self.length += bytes.len() as u64;
        Ok(Spilled { file, start })
    }
}

impl Spilled {
    pub fn read(&self, offset: usize, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, self.start + offset as u64)?;
        Ok(bytes.into())
    }
}
