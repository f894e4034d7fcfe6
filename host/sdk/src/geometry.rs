//! A geometry value, which is stored as MySQL stores it: a little-endian SRID, and then well-known binary.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry<'a> {
    /// 0 if it has no reference system.
    pub srid: u32,
    pub wkb: &'a [u8],
}

impl<'a> Geometry<'a> {
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (srid, wkb) = bytes.split_first_chunk()?;
        Some(Self { srid: u32::from_le_bytes(*srid), wkb })
    }

    /// Its coordinates, if it is a point.
    pub fn point(&self) -> Option<(f64, f64)> {
        let (x, y) = self.wkb.strip_prefix(&[1, 1, 0, 0, 0])?.split_first_chunk()?;
        Some((f64::from_le_bytes(*x), f64::from_le_bytes(y.try_into().ok()?)))
    }

    /// Appends the bytes of `{"wkb": base64, "srid": number}`.
    pub(crate) fn read_object(json: &str, bytes: &mut Vec<u8>) -> Option<()> {
        #[derive(Deserialize)]
        struct Object {
            wkb: String,
            srid: Option<u32>,
        }
        let Object { wkb, srid } = serde_json::from_str(json).ok()?;
        bytes.extend(srid.unwrap_or(0).to_le_bytes());
        STANDARD.decode_vec(wkb, bytes).ok()
    }
}
