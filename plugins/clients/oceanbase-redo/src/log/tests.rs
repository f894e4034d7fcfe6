//! Groups, entries and mutations, mostly on a group that a real engine wrote.

use super::entry::{Entry, GroupReader, has_even_parity, header_hash};
use super::mutation::read_row_changes;
use super::record::{Block, Record};
use crate::fuzz::build;
use crate::fuzz::seeds::real_group;
use crate::transaction::tests::read_whole_log;
use crate::wire::{Input, crc};
use crate::{Cell, Error, Operation, TypeNumbers, read_cells};

const LSN: u64 = 183_650_235;
const GROUP_HEADER: std::ops::Range<usize> = 0..56;
const ENTRY_HEADER: std::ops::Range<usize> = 56..88;

fn read_groups(bytes: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    let mut groups = GroupReader::new(LSN);
    let mut input = Input(bytes);
    let mut all = Vec::new();
    while !input.is_empty() {
        let mut entries = Vec::new();
        groups.read(&mut input, &mut entries)?;
        all.extend(entries);
    }
    Ok(all)
}

fn cells(row: &[u8]) -> Vec<Cell<'_>> {
    let mut cells = Vec::new();
    read_cells(row, |cell| cells.push(cell)).unwrap();
    cells
}

#[test]
fn a_real_group_gives_its_update() {
    let group = real_group();
    let entries = read_groups(&group).unwrap();
    assert_eq!(entries[0].lsn, LSN + 56);
    let transaction = read_whole_log(&entries, 0, 0, 0).unwrap().remove(0);
    assert_eq!(
        (transaction.id(), transaction.version()),
        (1_000_091, 1_798_714_721_924_487_000)
    );
    assert_eq!(transaction.tablets(), [(201_026, 1_798_714_721_710_328)]);

    let mut rows = transaction.rows();
    let row = rows.next().unwrap().unwrap();
    let key = Cell::Short(1_i64.to_le_bytes());
    assert_eq!(row.operation, Operation::Update);
    assert_eq!(cells(&row.old), [key, Cell::Bytes(b"a")]);
    assert_eq!(cells(&row.new), [key, Cell::Bytes(b"b")]);
    assert_eq!(rows.next().unwrap(), None);
}

#[test]
fn every_flipped_bit_of_a_group_is_noticed() {
    let group = real_group();
    for bit in 0..group.len() * 8 {
        let mut damaged = group.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(read_groups(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn every_flipped_bit_of_a_redo_record_is_noticed() {
    let group = real_group();
    let entries = read_groups(&group).unwrap();
    let mut block = Block::read(entries[0].block().unwrap().unwrap()).unwrap();
    let Some(Record::Redo(redo)) = block.next_record().unwrap() else {
        panic!("the first record is redo")
    };
    for bit in 0..redo.len() * 8 {
        let mut damaged = redo.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let result = read_row_changes(&damaged, TypeNumbers::Seekdb, |_| true, |_| Ok(()));
        assert!(matches!(result, Err(Error::Corrupt(_))), "bit {bit}");
    }
}

#[test]
fn version_1_headers_are_checked_by_their_parity() {
    let mut group = real_group();
    for range in [GROUP_HEADER, ENTRY_HEADER] {
        let header = &mut group[range];
        let end = header.len();
        header[3] = 1;
        header[end - 2..].fill(0);
        header[end - 1] = u8::from(!has_even_parity(header));
    }
    assert_eq!(read_groups(&group).unwrap().len(), 1);
    for range in [GROUP_HEADER, ENTRY_HEADER] {
        let mut damaged = group.clone();
        damaged[range.start + 15] ^= 1;
        assert!(matches!(read_groups(&damaged), Err(Error::Corrupt(text)) if text.contains("checksum")));
    }
}

#[test]
fn the_running_checksum_exposes_a_missing_group() {
    let mut running_checksum = 0;
    let groups = [1, 2, 3].map(|scn| build::group(&mut running_checksum, &build::entry(scn, &[scn as u8])));
    assert_eq!(read_groups(&groups.concat()).unwrap().len(), 3);
    let with_gap = [&groups[0][..], &groups[2]].concat();
    assert!(matches!(read_groups(&with_gap), Err(Error::Corrupt(text)) if text.contains("running checksum")));
}

#[test]
fn a_padding_group_has_no_entries_but_counts_in_the_running_checksum() {
    let mut running_checksum = 0;
    let first = build::group(&mut running_checksum, &build::entry(1, b"a"));
    running_checksum = crc(running_checksum, &[0; 8]);
    let mut padding = first.clone();
    padding[32..40].copy_from_slice(&u64::from(running_checksum).to_be_bytes());
    padding[48] = 0x40;
    let hash = header_hash::<56>(padding[GROUP_HEADER].try_into().unwrap());
    padding[54..56].copy_from_slice(&hash.to_be_bytes());
    let log = [
        first,
        padding,
        build::group(&mut running_checksum, &build::entry(2, b"b")),
    ]
    .concat();
    assert_eq!(
        read_groups(&log)
            .unwrap()
            .iter()
            .map(|entry| entry.scn)
            .collect::<Vec<_>>(),
        [1, 2]
    );
}

#[test]
fn a_compressed_entry_is_refused() {
    let mut entry = build::entry(1, b"");
    entry[32 + 4] = 0x20;
    let checksum = u64::from(crc(0, &entry[32..]));
    entry[16..24].copy_from_slice(&checksum.to_be_bytes());
    let hash = header_hash::<32>(entry[..32].try_into().unwrap());
    entry[30..32].copy_from_slice(&hash.to_be_bytes());
    let entry = Entry::read(&mut Input(&entry), LSN).unwrap();
    assert!(matches!(entry.block(), Err(Error::Unsupported(text)) if text.contains("compressed")));
}

/// The rows were worked out from the server's code that writes them, and not written by a server.
#[test]
fn rows_of_layout_1_give_their_cells() {
    let int = |number: u64| Cell::Short(number.to_le_bytes());
    let eight_ints = Vec::from_iter((1..=8).map(|number| (32 + number as usize, int(number))));
    // Each case has the number of columns, the mask, the bytes after the key, and the cells that are not absent.
    let cases: [(u8, u8, &str, Vec<_>); 7] = [
        (
            5,
            0,
            "0012442c016162ffffffffffffffff02020413",
            vec![
                (1, int(300)),
                (2, Cell::Null),
                (3, Cell::Bytes(b"ab")),
                (4, Cell::Bytes(&[0xff; 8])),
            ],
        ),
        (7, 4, "20a184050113", vec![(2, int(5)), (5, Cell::Null)]),
        (
            41,
            0,
            "11027800222222220102030405060708010203040506071316",
            [&[(3, Cell::Bytes(b"x"))], &eight_ints[..]].concat(),
        ),
        (
            101,
            4,
            "310100278045a0686970110100020213",
            vec![(2, Cell::Bytes(b"hi")), (40, Cell::Null), (70, int(70_000))],
        ),
        (5, 4, "0013", vec![]),
        (
            4,
            4,
            "12017a13",
            vec![(1, Cell::Null), (2, Cell::Bytes(b"z")), (3, Cell::Null)],
        ),
        (1, 0, "", vec![]),
    ];
    for (columns, mask, rest, given) in cases {
        let header = [1, 2, 0, 1, columns, 0, mask, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let row = [&header[..], &[0, 2, 1], &hex::decode(rest).unwrap()].concat();
        let mut expected = vec![Cell::Absent; columns.into()];
        expected[0] = int(1);
        for (column, cell) in given {
            expected[column] = cell;
        }
        assert_eq!(cells(&row), expected, "{rest}");
    }
    assert!(matches!(read_cells(&[2], drop), Err(Error::Unsupported(text)) if text.contains("row layout 2")));
}
