//! A geometry value, which is stored as MySQL stores it: a little-endian SRID, and then well-known binary.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geozero::{CoordDimensions, ToWkb, ToWkt};
use serde::Deserialize;

/// The libraries recurse into each collection.
const MAX_COLLECTIONS: usize = 64;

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

    /// Well-known text, which has no SRID.
    pub fn to_wkt(&self) -> Option<String> {
        let is_collection = |header: &&[u8]| matches!(header, [1, 7, 0, 0, _] | [0, _, 0, 0, 7]);
        (self.wkb.windows(5).filter(is_collection).count() <= MAX_COLLECTIONS).then_some(())?;
        geozero::wkb::Wkb(self.wkb).to_wkt().ok()
    }

    /// Appends the bytes of well-known text, of GeoJSON, or of `{"wkb": base64, "srid": number}`.
    pub(crate) fn read_text(text: &str, bytes: &mut Vec<u8>) -> Option<()> {
        #[derive(Deserialize)]
        struct Object {
            wkb: Option<String>,
            srid: Option<u32>,
        }
        let object = text.starts_with('{').then(|| serde_json::from_str::<Object>(text)).transpose().ok()?;
        bytes.extend(object.as_ref().and_then(|object| object.srid).unwrap_or(0).to_le_bytes());
        if let Some(Object { wkb: Some(wkb), .. }) = &object {
            return STANDARD.decode_vec(wkb, bytes).ok();
        }
        (text.to_ascii_uppercase().matches("COLLECTION").count() <= MAX_COLLECTIONS).then_some(())?;
        let wkb = match object {
            Some(_) => geozero::geojson::GeoJson(text).to_wkb(CoordDimensions::xy()),
            None => geozero::wkt::Wkt(text).to_wkb(CoordDimensions::xy()),
        };
        wkb.ok().map(|wkb| bytes.extend(wkb))
    }
}
