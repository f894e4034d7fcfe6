//! Assembly, merging and spilling, on log that the tests write. `tests/cluster.rs` has the order of several log streams.

use std::collections::HashSet;

use super::{Assembler, CommitOrder, LobPieces, Side, Transaction};
use crate::Operation::{Delete, Insert, Update};
use crate::fuzz::build::{self, STREAM, TABLET, commit, rollback_to, sequence};
use crate::log::entry::Entry;
use crate::log::record::{ABORT, COMMIT, COMMIT_INFO, POSITION_LIST};
use crate::wire::{Input, Output};
use crate::{Error, Lob, Locator, Operation, TypeNumbers};

const ID: u64 = 9;
const META_TABLET: u64 = TABLET + 1;
const NO_LIMIT: usize = usize::MAX;

/// Reads blocks from the index `start` on. The LSN of each is its index, and its SCN is one more.
fn read_blocks(blocks: &[Vec<u8>], start: usize, after: u64, memory_limit: usize) -> Result<Vec<Transaction>, Error> {
    read_whole_log(&parse(&write_entries(blocks)), start, after, memory_limit)
}

fn write_entries(blocks: &[Vec<u8>]) -> Vec<Vec<u8>> {
    (1..).zip(blocks).map(|(scn, block)| build::entry(scn, block)).collect()
}

fn parse(entries: &[Vec<u8>]) -> Vec<Entry<'_>> {
    (0..)
        .zip(entries)
        .map(|(lsn, bytes)| Entry::read(&mut Input(bytes), lsn).unwrap())
        .collect()
}

/// Reads the entries of the only log stream, from the index `start` on.
pub fn read_whole_log(
    entries: &[Entry],
    start: usize,
    after: u64,
    memory_limit: usize,
) -> Result<Vec<Transaction>, Error> {
    let mut assembler = Assembler::new(STREAM, TypeNumbers::Seekdb, after, entries[start].lsn, memory_limit);
    let mut order = CommitOrder::new([STREAM], after, memory_limit);
    for entry in &entries[start..] {
        if let Some(mut committing) = order.follow(STREAM, entry.scn, assembler.read(entry)?)? {
            while let Some(lsn) = committing.missing().last() {
                assembler.read_missing(&mut committing, &entries[lsn as usize])?;
            }
            order.commit(STREAM, assembler.finish(committing)?)?;
        }
        order.advance(STREAM, entry.scn);
    }
    order.release();
    std::iter::from_fn(|| order.next_released().transpose()).collect()
}

/// Gives each record its own entry in one transaction.
fn blocks_of(records: &[Vec<u8>]) -> Vec<Vec<u8>> {
    (0..)
        .zip(records)
        .map(|(number, record)| build::block(ID, number, std::slice::from_ref(record)))
        .collect()
}

fn read_one(records: &[Vec<u8>], memory_limit: usize) -> Result<Transaction, Error> {
    Ok(read_blocks(&blocks_of(records), 0, 0, memory_limit)?.remove(0))
}

fn redo(mutations: &[Vec<u8>]) -> Vec<u8> {
    build::redo(mutations.len() as u32, &mutations.concat())
}

fn insert(number: u64, branch: u16, image: &str) -> Vec<u8> {
    build::mutation(TABLET, Insert, sequence(number, branch), image.as_bytes())
}

fn images(transaction: &Transaction) -> Vec<String> {
    let mut rows = transaction.rows();
    let mut images = Vec::new();
    while let Some(row) = rows.next().unwrap() {
        assert_eq!(row.index, images.len() as u64);
        images.push(String::from_utf8(row.new.to_vec()).unwrap());
    }
    images
}

#[test]
fn rows_come_as_a_stable_sort_gives_them_wherever_they_are_kept() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut expected = Vec::new();
        let mut rollbacks = Vec::new();
        let mut records = Vec::new();
        for _ in 0..random.usize(1..12) {
            let lowest = random.u64(1..30);
            let mut mutations = Vec::new();
            for _ in 0..random.usize(1..12) {
                let number = lowest + random.u64(..10);
                let branch = random.u16(..3);
                let image = format!(
                    "{} {}",
                    expected.len(),
                    "x".repeat([0, 900, 70_000][random.usize(..21) / 10])
                );
                mutations.push(insert(number, branch, &image));
                expected.push((number, branch, image));
            }
            records.push(redo(&mutations));
            if random.bool() {
                let to = lowest;
                let from = lowest + random.u64(..8);
                let branch = random.u16(..3);
                records.push(rollback_to(sequence(from, branch), sequence(to, branch)));
                rollbacks.push((to + 1..=from, branch));
            }
        }
        let lsns: Vec<u64> = (0..records.len() as u64).collect();
        records.push([build::positions(COMMIT_INFO, None, &lsns), commit()].concat());

        expected.retain(|(number, branch, _)| {
            !rollbacks
                .iter()
                .any(|(range, undone)| range.contains(number) && [0, *branch].contains(undone))
        });
        expected.sort_by_key(|&(number, _, _)| number);
        let expected: Vec<String> = expected.into_iter().map(|(_, _, image)| image).collect();
        for memory_limit in [0, 5000, NO_LIMIT] {
            let start = random.usize(..records.len());
            // A later commit sends the first to a temporary file, if it is over the limit.
            let later = build::block(ID + 1, 0, &[redo(&[insert(1, 0, "later")]), commit()]);
            let blocks = [blocks_of(&records), vec![later]].concat();
            let transactions = read_blocks(&blocks, start, 0, memory_limit).unwrap();
            assert!(images(&transactions[0]) == expected);
        }
    }
}

#[test]
fn a_clone_of_a_cursor_goes_on_by_itself() {
    let records = [
        redo(&[insert(1, 0, "a"), insert(3, 0, "c")]),
        redo(&[insert(2, 0, "b")]),
        commit(),
    ];
    let mut rows = read_one(&records, 0).unwrap().rows();
    rows.next().unwrap();
    let mut ahead = rows.clone();
    let looked_at = [ahead.next().unwrap(), ahead.next().unwrap(), ahead.next().unwrap()];
    assert_eq!(looked_at, [rows.next().unwrap(), rows.next().unwrap(), None]);
}

#[test]
fn a_large_transaction_takes_little_memory_even_if_all_its_chunks_overlap() {
    let image = "x".repeat(2000);
    let chunk = redo(&(1..=40).map(|number| insert(number, 0, &image)).collect::<Vec<_>>());
    let entries = write_entries(&blocks_of(&[vec![chunk; 400], vec![commit()]].concat()));
    let mut count = 0;
    let used = allocation_counter::measure(|| {
        let mut rows = read_whole_log(&parse(&entries), 0, 0, 1 << 20).unwrap()[0].rows();
        while let Some(row) = rows.next().unwrap() {
            assert_eq!(row.new, image.as_bytes());
            count += 1;
        }
    });
    assert_eq!(count, 40 * 400);
    assert!(used.bytes_max < 6 << 20, "32 MB of rows took {} bytes", used.bytes_max);
}

#[test]
fn transactions_that_wait_for_an_undecided_commit_take_little_memory() {
    const LATER: u64 = 20_000;
    let mut blocks = vec![build::block(
        1,
        0,
        &[
            redo(&[insert(1, 0, "1")]),
            build::positions(COMMIT_INFO, None, &[]),
            build::prepare(None),
        ],
    )];
    blocks.extend((2..=LATER).map(|id| build::block(id, 0, &[redo(&[insert(1, 0, &id.to_string())]), commit()])));
    blocks.push(build::block(1, 1, &[build::commit_of(1, &[STREAM])]));
    let entries = write_entries(&blocks);
    let entries = parse(&entries);
    let mut count = 0;
    let used = allocation_counter::measure(|| {
        let mut assembler = Assembler::new(STREAM, TypeNumbers::Seekdb, 0, 0, NO_LIMIT);
        let mut order = CommitOrder::new([STREAM], 0, 100_000);
        for entry in &entries {
            if let Some(committing) = order.follow(STREAM, entry.scn, assembler.read(entry).unwrap()).unwrap() {
                order.commit(STREAM, assembler.finish(committing).unwrap()).unwrap();
            }
            order.advance(STREAM, entry.scn);
            order.release();
            while let Some(transaction) = order.next_released().unwrap() {
                count += 1;
                assert_eq!((entry.lsn, images(&transaction)), (LATER, vec![count.to_string()]));
                assert_eq!(transaction.tablets(), [(TABLET, build::SCHEMA_VERSION as i64)]);
            }
        }
    });
    assert_eq!(count, LATER);
    assert!(used.bytes_max < 500_000, "they took {} bytes", used.bytes_max);
}

#[test]
fn only_commits_of_user_rows_and_ddl_are_given() {
    let ddl = |number, version: i64| build::mutation(5, Insert, number, &build::stored_row(&[&version.to_le_bytes()]));
    let blocks = [
        build::block(1, 0, &[redo(&[insert(1, 0, "too early")]), commit()]),
        build::block(2, 0, &[redo(&[insert(1, 0, "aborted")])]),
        build::block(3, 0, &[redo(&[insert(1, 0, "kept")])]),
        build::block(2, 1, &[build::record(ABORT, Output::default())]),
        build::block(
            4,
            0,
            &[redo(&[build::mutation(200_000, Insert, 1, b"catalogue")]), commit()],
        ),
        build::block(
            5,
            0,
            &[redo(&[ddl(1, 30), ddl(2, 20), ddl(3, 10)]), rollback_to(2, 1), commit()],
        ),
        build::block(
            6,
            0,
            &[build::direct_load(TABLET), build::direct_load(TABLET), commit()],
        ),
        build::block(3, 1, &[commit()]),
    ];
    for memory_limit in [0, NO_LIMIT] {
        let transactions = read_blocks(&blocks, 0, 1, memory_limit).unwrap();
        assert_eq!(transactions.iter().map(Transaction::id).collect::<Vec<_>>(), [5, 6, 3]);
        assert_eq!(transactions[0].ddl_versions(), [10, 30]);
        assert_eq!(transactions[1].direct_load_tablets(), [TABLET]);
        assert_eq!(images(&transactions[2]), ["kept"]);
    }
}

#[test]
fn earlier_entries_are_found_through_a_chain_of_position_lists() {
    let blocks = blocks_of(&[
        redo(&[insert(1, 0, "a")]),
        build::positions(POSITION_LIST, None, &[0]),
        redo(&[insert(2, 0, "b")]),
        build::positions(POSITION_LIST, Some(1), &[2]),
        redo(&[insert(3, 0, "c")]),
        build::positions(COMMIT_INFO, Some(3), &[4]),
        build::record(COMMIT, Output::default().varint(1 << 6).be64(5)),
    ]);
    for start in 0..blocks.len() {
        assert_eq!(
            images(&read_blocks(&blocks, start, 0, NO_LIMIT).unwrap()[0]),
            ["a", "b", "c"]
        );
    }
}

#[test]
fn a_transaction_with_wrong_entries_is_corrupt() {
    let row = |id, number| build::block(id, number, &[redo(&[insert(1, 0, "a")])]);
    let end =
        |number, listed: &[u64]| build::block(ID, number, &[build::positions(COMMIT_INFO, None, listed), commit()]);
    let cases = [
        (
            vec![row(ID, 0), row(ID, 1), end(2, &[1])],
            "entry 0 of transaction 9 was not found",
        ),
        (
            vec![row(ID, 0), row(ID, 0), end(1, &[0, 1])],
            "two entries with the number 0",
        ),
        (vec![row(ID + 1, 0), end(1, &[0])], "not one of its own"),
        (
            blocks_of(&[
                redo(&[insert(1, 0, "a")]),
                build::prepare(None),
                build::commit_of(3, &[STREAM]),
            ]),
            "the commit info of transaction 9 was not found",
        ),
        (
            blocks_of(&[
                build::positions(COMMIT_INFO, None, &[]),
                redo(&[insert(1, 0, "a")]),
                build::prepare(Some(0)),
                build::commit_of(3, &[1001]),
            ]),
            "disagree",
        ),
    ];
    for (blocks, words) in cases {
        let result = read_blocks(&blocks, 1, 0, NO_LIMIT);
        assert!(
            matches!(&result, Err(Error::Corrupt(text)) if text.contains(words)),
            "{result:?}"
        );
    }
}

#[test]
fn progress_never_passes_a_transaction_that_fails_unless_the_error_says_so() {
    let rows = [redo(&[insert(1, 0, "a")]), build::positions(COMMIT_INFO, None, &[])].concat();
    let other = |id| build::block(id, 0, &[commit()]);
    let read = |blocks: &[Vec<u8>]| {
        let mut assembler = Assembler::new(STREAM, TypeNumbers::Seekdb, 0, 0, NO_LIMIT);
        let mut order = CommitOrder::new([STREAM], 0, NO_LIMIT);
        for entry in &parse(&write_entries(blocks)) {
            if let Some(committing) = order.follow(STREAM, entry.scn, assembler.read(entry).unwrap()).unwrap()
                && let Err(error) = order.commit(STREAM, assembler.finish(committing).unwrap())
            {
                return (error, order.release());
            }
            order.advance(STREAM, entry.scn);
            order.release();
        }
        panic!("it was accepted")
    };
    let prepared = build::block(ID, 0, &[rows.clone(), build::prepare(None)]);
    let not_listed = build::block(ID, 1, &[build::commit_of(1, &[1001])]);
    assert!(matches!(
        read(&[prepared, other(1), not_listed]),
        (Error::Corrupt(_), 0)
    ));
    let too_late = build::block(ID, 0, &[rows, build::commit_of(1, &[STREAM])]);
    assert!(matches!(read(&[other(1), other(2), too_late]), (Error::Missed(_), 2)));
}

#[test]
fn a_commit_that_came_with_a_transferred_tablet_needs_no_participants() {
    // It has a version, the kind of a two-phase commit, and the kind of its previous entry.
    let commit = |previous: u8| {
        build::record(
            COMMIT,
            Output::default()
                .varint(0b10_0001_0001)
                .varint(1)
                .varint(2)
                .u8(previous),
        )
    };
    let read = |previous| read_blocks(&blocks_of(&[commit(previous)]), 0, 0, NO_LIMIT);
    assert!(read(10).unwrap().is_empty());
    assert!(matches!(read(1), Err(Error::Corrupt(_))));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let mut encrypted = insert(1, 0, "a");
    encrypted[17] = 1;
    let cases = [
        (build::record(0x800, Output::default()), "unknown record type 0x800"),
        (build::redo_with(8, 1, &encrypted, b"the keys"), "encrypted"),
        (redo(&[encrypted]), "encrypted"),
    ];
    for (record, words) in cases {
        let result = read_one(&[record, commit()], NO_LIMIT);
        assert!(
            matches!(&result, Err(Error::Unsupported(text)) if text.contains(words)),
            "{result:?}"
        );
    }
}

fn piece(operation: Operation, id: u8, key: u8, data: &str) -> Vec<u8> {
    build::mutation(META_TABLET, operation, 1, &build::lob_piece(id, key, data.as_bytes()))
}

fn locator(id: u8, size: u64) -> Locator {
    let Ok(Lob::OutOfRow(locator)) = Lob::parse(&build::out_of_row_lob(id, size, 0)) else {
        panic!("it is in row")
    };
    locator
}

#[test]
fn large_values_take_their_pieces_in_turn() {
    let pieces = [
        piece(Insert, 1, 2, "st"),
        piece(Insert, 2, 1, "other"),
        piece(Insert, 1, 1, "fir"),
        piece(Delete, 1, 1, "fir"),
        piece(Delete, 1, 2, "st"),
        piece(Insert, 1, 1, "second"),
        piece(Insert, 3, 1, "whole"),
        piece(Update, 3, 1, "parts"),
    ];
    for memory_limit in [0, NO_LIMIT] {
        let transaction = read_one(&[redo(&pieces), commit()], memory_limit).unwrap();
        let mut lobs = LobPieces::new(&transaction, HashSet::from([META_TABLET]));
        let mut out = Vec::new();
        assert!(!lobs.take(&locator(3, 5), Side::New, Some(&mut out)).unwrap());
        assert!(lobs.take(&locator(1, 5), Side::Old, Some(&mut out)).unwrap());
        assert!(lobs.take(&locator(1, 5), Side::New, None).unwrap());
        assert!(lobs.take(&locator(1, 6), Side::New, Some(&mut out)).unwrap());
        assert_eq!(out, b"firstsecond");
        assert!(matches!(
            lobs.take(&locator(2, 4), Side::New, None),
            Err(Error::Corrupt(_))
        ));
        assert!(matches!(
            lobs.take(&locator(1, 1), Side::New, None),
            Err(Error::Corrupt(_))
        ));
    }
}

#[test]
fn looking_ahead_for_a_piece_keeps_no_data() {
    let data = "x".repeat(100_000);
    let mut records: Vec<_> = (1..=200).map(|id| redo(&[piece(Insert, id, 1, &data)])).collect();
    records.push(commit());
    let transaction = read_one(&records, 0).unwrap();
    let used = allocation_counter::measure(|| {
        let mut lobs = LobPieces::new(&transaction, HashSet::from([META_TABLET]));
        for id in (1..=200).rev() {
            let mut out = Vec::new();
            assert!(lobs.take(&locator(id, 100_000), Side::New, Some(&mut out)).unwrap());
            assert!(out == data.as_bytes());
        }
    });
    assert!(
        used.bytes_max < 1 << 20,
        "20 MB of pieces took {} bytes",
        used.bytes_max
    );
}
