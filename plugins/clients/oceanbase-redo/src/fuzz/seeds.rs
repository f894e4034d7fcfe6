//! Valid inputs for each layer, from which a fuzzer starts.

use super::build::{self, TABLET, sequence};
use super::layers::*;
use crate::Operation::{Delete, Insert, Update};
use crate::log::record::{COMMIT_INFO, POSITION_LIST};
use crate::rpc::frame::Call;

/// A group that seekdb 1.3.0 wrote for `UPDATE g SET v = 'b'`, where `g (id INT PRIMARY KEY, v VARCHAR(9))` held
/// `(1, 'a')`.
const REAL_GROUP: &str = "\
    47520002000001bb0000000000000001000000000af247bb18f6518274931758000000009ec2f74200000000000021ea000000000000cbfe\
    4c4800020000019b18f6518274931758000000002409adeb0000000000006633000100010000000000000000000f429b01aa808080007d01\
    0183808080009b853d018b8080800004818080f807000000c216000000000000000080808c801000000000000000000101d4818080000181\
    8080800000000000c96d7574611fab933b1c0000002ad0fab7ad00000002000000000000007fffefff01000000000000c0fb000000340200\
    00000000031142c4eaffffffffffffff01000004018080d6b7d980808040d7e8b5c0befd9803f8e1a8c0befd98037fffefff000000000000\
    0311420000005f000104053f0001f8e1a8c0befd980302011800020001020005000000000000000000ff0101620203041018000200010200\
    05000000000000000000ff01016102030410b8cee0af0986d7b3c0befd9803008080d6b7d98080804002000000000000004001c480808000\
    83c001018b8080800004818080f807000000c216010000000000000001010199808080000000000000000001c9f6b3a4a7b054ffffffffff\
    ffffffff01c9f6b3a4a7b0540000000000000100019980808000b204f6fed2bb0900018a80808000ffffffffffffffffff0101";

/// A group header, an entry header and a base header come before the block.
const REAL_BLOCK_START: usize = 56 + 32 + 16;

/// Each is a binary JSON document and its text.
pub(crate) const JSON_SAMPLES: [(&str, &str); 11] = [
    ("0600010908010982 01", "{\"\\u0001\": 9}"),
    ("070004120088ff820c050f08 050161 01", "[false, -1, \"a\", true]"),
    ("1e00800300000000 07000106001f 04000000000000f83f", "[1.5]"),
    ("01 0003 0002 c0000002 01000000 0065cd1d", "1.50"),
    ("02 ffffffffffffffffff01", "-1"),
    ("09 01000000", "\"1970-01-02\""),
    ("0a 40420f0000000000", "\"00:00:01.000000\""),
    ("0b ffffffffffffffff", "\"1969-12-31 23:59:59.999999\""),
    ("0d 1800 0200000000000000 cafe", "\"base64:type15:yv4=\""),
    ("20 21c80f00", "\"2020-01-01\""),
    ("21 0000000000000000", "\"0000-00-00 00:00:00.000000\""),
];

pub(crate) fn from_hex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).expect("a sample is valid hex")
}

pub(crate) fn real_group() -> Vec<u8> {
    from_hex(REAL_GROUP)
}

/// Each seed is a list of parts for [`read`](super::read).
pub fn seeds() -> Vec<Vec<(u8, Vec<u8>)>> {
    let group = real_group();
    let body = build::log_reply(0, START_LSN, &group);
    let compressed = [
        (body.len() as u16).to_le_bytes().to_vec(),
        lz4_flex::block::compress(&body),
    ]
    .concat();
    let mut seeds = vec![
        vec![(FRAME, build::frame(Call::Fetch, 1, &body, None))],
        vec![(COMPRESSED_BODY, compressed)],
        vec![(REPLY_BODY, body)],
        vec![(REPLY_BODY, build::locate_reply(0, START_LSN))],
        vec![(BLOCK, group[REAL_BLOCK_START..].to_vec())],
        vec![(GROUPS, group)],
        vec![(GROUPS, consecutive_groups())],
        transaction_with_every_record(),
        transaction_with_large_values(),
        vec![(STORED_ROW, build::stored_row(&[b"a", b"", b"bc"]))],
        // This row has two sparse clusters, which store the columns 0 and 33.
        vec![(
            STORED_ROW,
            from_hex("00000001280001000000000000000000 011d07000204 011d61010200 1016"),
        )],
        vec![
            (LOB, build::out_of_row_lob(1, 9000, 0)),
            (LOB, b"\x01\x04\0\0text".to_vec()),
        ],
        vec![
            (VALUE, from_hex("02 020000c0 01000000 0065cd1d")),
            (VALUE, vec![7; 33]),
            (VALUE, vec![0; 9]),
        ],
        vec![(VALUE, from_hex("00 00000000 41 0107000000 00000000"))],
    ];
    seeds.extend(JSON_SAMPLES.map(|(document, _)| vec![(JSON, from_hex(document))]));
    seeds
}

fn consecutive_groups() -> Vec<u8> {
    let mut running_checksum = 0;
    let entries = [1, 2].map(|scn| build::entry(scn, &build::block(scn, 0, &[build::commit()])));
    entries
        .map(|entry| build::group(&mut running_checksum, &entry))
        .concat()
}

fn mutations(mutations: &[Vec<u8>]) -> (u8, Vec<u8>) {
    (MUTATIONS, [vec![mutations.len() as u8], mutations.concat()].concat())
}

fn transaction_with_every_record() -> Vec<(u8, Vec<u8>)> {
    let row = build::stored_row(&[&[9; 8]]);
    let change = |operation, number, branch| build::mutation(TABLET, operation, sequence(number, branch), &row);
    vec![
        (
            MISSING_BLOCK,
            build::block(TRANSACTION, 0, &[build::redo(1, &change(Insert, 1, 0))]),
        ),
        (
            MISSING_BLOCK,
            build::block(TRANSACTION, 1, &[build::positions(POSITION_LIST, None, &[10])]),
        ),
        mutations(&[
            change(Update, 5, 1),
            change(Delete, 2, 2),
            build::mutation(5, Insert, 6, &row),
        ]),
        mutations(&[change(Insert, 3, 1), change(Insert, 4, 2)]),
        (
            RECORDS,
            [build::rollback_to(sequence(4, 1), sequence(2, 1)), build::side_data(6)].concat(),
        ),
        (RECORDS, build::direct_load(TABLET)),
        (
            RECORDS,
            [
                build::positions(COMMIT_INFO, Some(20), &[START_LSN + 1]),
                build::commit(),
            ]
            .concat(),
        ),
    ]
}

fn transaction_with_large_values() -> Vec<(u8, Vec<u8>)> {
    let piece =
        |operation, id, key, data| build::mutation(LOB_META_TABLET, operation, 1, &build::lob_piece(id, key, data));
    let row = build::stored_row(&[&build::out_of_row_lob(1, 3, 0), &build::out_of_row_lob(2, 3, 10)]);
    vec![
        mutations(&[
            piece(Insert, 1, 2, b"c"),
            piece(Delete, 1, 1, b"old"),
            piece(Update, 2, 1, b"new"),
        ]),
        mutations(&[build::mutation(TABLET, Update, 1, &row), piece(Insert, 1, 1, b"ab")]),
        (
            RECORDS,
            [build::positions(COMMIT_INFO, None, &[]), build::prepare(None)].concat(),
        ),
        (RECORDS, build::commit_of(3, &[build::STREAM])),
    ]
}
