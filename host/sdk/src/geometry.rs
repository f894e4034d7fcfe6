//! A geometry value, which is stored as MySQL stores it: a little-endian SRID, and then well-known binary.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geozero::{CoordDimensions, ToWkb, ToWkt};
use regex::Regex;
use serde::Deserialize;

/// The libraries recurse into each collection, and drop a third coordinate.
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
        after_shape(self.wkb, 0).filter(|rest| rest.is_empty())?;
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
        static THIRD: LazyLock<Regex> = LazyLock::new(|| {
            let number = r"[-+.\d][-+.\deE]*";
            Regex::new(&format!(r#""bbox"\s*:\s*\[|{number}\s+{number}\s+{number}|\[\s*{number}\s*,\s*{number}\s*,"#))
                .expect("it is well formed")
        });
        let upper = text.trim_end().to_ascii_uppercase();
        let is_whole = upper.ends_with([')', '}']) || upper.ends_with("EMPTY");
        (is_whole
            && upper.matches("COLLECTION").count() <= MAX_COLLECTIONS
            && THIRD.find_iter(text).all(|found| found.as_str().contains("bbox")))
        .then_some(())?;
        let wkb = match object {
            Some(_) => geozero::geojson::GeoJson(text).to_wkb(CoordDimensions::xy()),
            None => geozero::wkt::Wkt(text).to_wkb(CoordDimensions::xy()),
        };
        wkb.ok().map(|wkb| bytes.extend(wkb))
    }
}

/// What follows one shape as MySQL stores them: little-endian, in two dimensions.
fn after_shape(wkb: &[u8], depth: usize) -> Option<&[u8]> {
    fn counted<'a>(bytes: &'a [u8], after_one: impl Fn(&'a [u8]) -> Option<&'a [u8]>) -> Option<&'a [u8]> {
        let (count, rest) = bytes.split_first_chunk()?;
        (0..u32::from_le_bytes(*count)).try_fold(rest, |rest, _| after_one(rest))
    }
    fn after_points(bytes: &[u8]) -> Option<&[u8]> {
        counted(bytes, |point| point.get(16..))
    }
    match wkb.split_first_chunk()? {
        ([1, 1, 0, 0, 0], rest) => rest.get(16..),
        ([1, 2, 0, 0, 0], rest) => after_points(rest),
        ([1, 3, 0, 0, 0], rest) => counted(rest, after_points),
        ([1, 4..=7, 0, 0, 0], rest) if depth <= MAX_COLLECTIONS => counted(rest, |part| after_shape(part, depth + 1)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_made_and_read_only_where_nothing_is_dropped() {
        let text = "GEOMETRYCOLLECTION(POINT(0.1 -2),MULTIPOLYGON(((0 0,1 0,1 1,0 0))),LINESTRING(1 1,2 2))";
        let mut bytes = Vec::new();
        Geometry::read_text(text, &mut bytes).unwrap();
        assert_eq!(Geometry::from_bytes(&bytes).unwrap().to_wkt().unwrap(), text);
        let boxed = r#"{"type": "Point", "bbox": [1, 2, 1, 2], "coordinates": [1, 2]}"#;
        assert_eq!(Geometry::read_text(boxed, &mut bytes), Some(()));
        for text in ["POINT Z (1 2 3)", "POINT(1 2) x", r#"{"type": "Point", "coordinates": [1, 2, 3]}"#] {
            assert_eq!(Geometry::read_text(text, &mut bytes), None, "{text}");
        }
        for collection in [[1, 7, 0, 0, 0, 1, 0, 0, 0], [1, 0xef, 3, 0, 0, 1, 0, 0, 0]] {
            assert_eq!(Geometry { srid: 0, wkb: &collection.repeat(100_000) }.to_wkt(), None);
        }
    }
}
