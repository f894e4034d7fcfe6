//! OceanBase's primitive encodings. Reading panics if the bytes end too soon, which those of the engine and of the reader
//! never do.

use crate::wire::take;

/// Computes CRC-32C with no inversion at either end.
pub fn crc(seed: u32, bytes: &[u8]) -> u32 {
    !crc32c::crc32c_append(!seed, bytes)
}

pub fn take_i64(bytes: &mut &[u8]) -> u64 {
    big_endian(take(bytes, 8))
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn take_varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes
        .iter()
        .position(|byte| byte & 0x80 == 0)
        .map_or(0, |last| last + 1);
    let digits = take(bytes, length).iter().rev();
    digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
}

pub fn take_counted<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = take_varint(bytes) as usize;
    take(bytes, length)
}

/// Takes a version, a length and a body, and returns the body.
pub fn take_envelope<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    take_varint(bytes);
    take_counted(bytes)
}

pub fn i64_bytes(number: u64) -> Vec<u8> {
    number.to_be_bytes().into()
}

pub fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

pub fn varint32(number: i32) -> Vec<u8> {
    varint(number.cast_unsigned().into())
}

pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len() as u64), bytes].concat()
}

pub fn list(items: impl ExactSizeIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut bytes = varint(items.len() as u64);
    items.for_each(|item| bytes.extend(item));
    bytes
}

/// Writes an envelope as the server does, with a length that is padded to five bytes.
pub fn envelope(fields: &[Vec<u8>]) -> Vec<u8> {
    let length: usize = fields.iter().map(Vec::len).sum();
    let mut bytes = Vec::with_capacity(6 + length);
    bytes.push(1);
    bytes.extend((0..5).map(|index| (length >> (7 * index)) as u8 & 0x7f | if index < 4 { 0x80 } else { 0 }));
    fields.iter().for_each(|field| bytes.extend(field));
    bytes
}

/// Writes an envelope that opens with a presence map. A field with no bytes is left out.
pub fn sparse_envelope(fields: &[Vec<u8>]) -> Vec<u8> {
    let present = fields
        .iter()
        .rev()
        .fold(0, |map, field| map << 1 | u64::from(!field.is_empty()));
    envelope(&[varint(present), fields.concat()])
}
