//! Passes each part of an input to the parser of its layer.

use std::collections::HashSet;

use super::build::{self, STREAM};
use super::layers::*;
use crate::error::Error;
use crate::log::entry::{Entry, GroupReader};
use crate::row::{Lob, read_cells};
use crate::rpc::frame::{self, Call, PREFIX_BYTES};
use crate::rpc::{Buffer, messages};
use crate::settings::TypeNumbers;
use crate::transaction::{Assembler, CommitOrder, LobPieces, Side, Transaction};
use crate::value;
use crate::wire::Input;

/// Parses an input. The lowest bit of `choice` selects the type numbers, and the next bit makes open transactions
/// spill.
pub fn read(choice: u8, parts: &[(u8, &[u8])]) -> Result<(), Error> {
    let numbers = if choice & 1 == 0 {
        TypeNumbers::Seekdb
    } else {
        TypeNumbers::Full
    };
    let memory_limit = if choice & 2 == 0 { usize::MAX } else { 0 };
    let mut run = FuzzRun {
        numbers,
        assembler: Assembler::new(STREAM, numbers, 0, START_LSN, memory_limit),
        order: CommitOrder::new([STREAM], 0, memory_limit),
        missing_blocks: Vec::new(),
        entries: 0,
        next_entry_number: 0,
    };
    parts
        .iter()
        .try_for_each(|&(tag, bytes)| run.read_part(tag % LAYERS, bytes))
}

struct FuzzRun {
    numbers: TypeNumbers,
    assembler: Assembler,
    order: CommitOrder,
    missing_blocks: Vec<Vec<u8>>,
    entries: u64,
    next_entry_number: u64,
}

fn refused() -> Error {
    Error::malformed("the input")
}

impl FuzzRun {
    fn read_part(&mut self, layer: u8, bytes: &[u8]) -> Result<(), Error> {
        let mut input = Input(bytes);
        match layer {
            FRAME => self.read_frame(bytes),
            COMPRESSED_BODY => {
                let length = input.le16().ok_or_else(refused)?;
                self.read_frame(&build::frame(Call::Fetch, 1, input.0, Some(length.into())))
            }
            REPLY_BODY => self.read_reply_body(bytes),
            GROUPS => self.read_groups(bytes),
            BLOCK => self.read_block(bytes),
            MISSING_BLOCK => {
                self.missing_blocks.push(bytes.to_vec());
                self.next_entry_number += 1;
                Ok(())
            }
            MUTATIONS => {
                let count = input.u8().ok_or_else(refused)?;
                self.read_part(RECORDS, &build::redo(count.into(), input.0))
            }
            RECORDS => {
                self.next_entry_number += 1;
                self.read_block(&build::block(
                    TRANSACTION,
                    self.next_entry_number - 1,
                    &[bytes.to_vec()],
                ))
            }
            STORED_ROW => read_cells(bytes, drop).map(drop),
            LOB => Lob::parse(bytes).map(drop),
            JSON => value::write_json(bytes, self.numbers, &mut Vec::new()).ok_or_else(refused),
            _ => {
                let scale = input.u8().ok_or_else(refused)?;
                let is_valid = [
                    value::write_number(input.0, scale, &mut String::new()).is_some(),
                    value::write_decimal_int(input.0, scale, &mut String::new()).is_some(),
                    value::packed_date(input.0).is_some(),
                    value::packed_date_time(input.0).is_some(),
                    value::write_geometry(input.0, &mut Vec::new()).is_some(),
                ];
                if is_valid.contains(&true) {
                    Ok(())
                } else {
                    Err(refused())
                }
            }
        }
    }

    fn read_frame(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let (prefix, rest) = bytes.split_at_checked(PREFIX_BYTES).ok_or_else(refused)?;
        let (_, length) = frame::read_prefix(prefix).ok_or_else(refused)?;
        let reply = rest.get(..length).ok_or_else(refused)?;
        let mut buffer = Buffer::default();
        buffer.space_for(length).copy_from_slice(reply);
        buffer.unpack(Call::Fetch, length).map_err(Error::Unreachable)?;
        self.read_reply_body(buffer.body())
    }

    fn read_reply_body(&mut self, body: &[u8]) -> Result<(), Error> {
        if messages::read_located(body).is_ok() {
            return Ok(());
        }
        let reply = messages::read_log(body).map_err(|_| refused())?;
        self.read_groups(&body[reply.data])
    }

    fn read_groups(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut input = Input(bytes);
        let mut groups = GroupReader::new(START_LSN);
        let mut entries = Vec::new();
        while !input.is_empty() {
            groups.read(&mut input, &mut entries)?;
            entries.iter().try_for_each(|entry| self.read_entry(entry))?;
        }
        Ok(())
    }

    fn read_block(&mut self, block: &[u8]) -> Result<(), Error> {
        self.entries += 1;
        let bytes = build::entry(self.entries, block);
        self.read_entry(&Entry::read(&mut Input(&bytes), START_LSN + self.entries)?)
    }

    fn read_entry(&mut self, entry: &Entry) -> Result<(), Error> {
        let step = self.assembler.read(entry)?;
        if let Some(mut committing) = self.order.follow(STREAM, entry.scn, step)? {
            loop {
                let Some(lsn) = committing.missing().next() else { break };
                let bytes = build::entry(1, &self.missing_blocks.pop().ok_or_else(refused)?);
                self.assembler
                    .read_missing(&mut committing, &Entry::read(&mut Input(&bytes), lsn)?)?;
            }
            self.order.commit(STREAM, self.assembler.finish(committing)?)?;
        }
        self.order.advance(STREAM, entry.scn);
        self.order.ensure_no_stall()?;
        self.order.release().1.iter().try_for_each(read_rows)
    }
}

/// Reads every row, and every cell that looks like an out-of-row value.
fn read_rows(transaction: &Transaction) -> Result<(), Error> {
    let mut pieces = LobPieces::new(transaction, HashSet::from([LOB_META_TABLET]));
    let mut rows = transaction.rows();
    while let Some(row) = rows.next()? {
        for (side, image) in [(Side::Old, &row.old), (Side::New, &row.new)] {
            let mut cells = Vec::new();
            read_cells(image, |cell| cells.push(cell))?;
            for bytes in cells.iter().filter_map(|cell| cell.bytes()) {
                if let Ok(Lob::OutOfRow(locator)) = Lob::parse(bytes) {
                    pieces.take(&locator, side, Some(&mut Vec::new()))?;
                }
            }
        }
    }
    Ok(())
}
