//! Row images to values. Whatever is not certain is `None`, and stops the task.

use encoding_rs::Encoding;
use tidewire_oceanbase_sql::TableColumn;
use tidewire_sdk::{Batch, Date, RowRef, Time, Timestamp, Type, Value};

use super::cursor::Cursor;
use super::{json, packed};

#[derive(Clone, Copy, Debug)]
pub enum Charset {
    Utf8,
    Other(&'static Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => Some(Self::Utf8),
            "latin1" => Some(Self::Other(encoding_rs::WINDOWS_1252)),
            "gbk" => Some(Self::Other(encoding_rs::GBK)),
            _ => None,
        }
    }
}

/// How one column is laid out. `prefix` counts the bytes of a length.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    Int { bytes: usize, unsigned: bool },
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Bit { bytes: usize },
    Year,
    Date,
    Time { precision: u8 },
    DateTime { precision: u8 },
    Timestamp { precision: u8 },
    Text { prefix: usize, charset: Charset, padded: bool },
    Bytes { prefix: usize, pad_to: usize },
    Json { prefix: usize },
    Enum { bytes: usize },
    Set { bytes: usize },
}

#[derive(Default)]
pub struct RowDecoder {
    text: String,
    bytes: Vec<u8>,
}

impl RowDecoder {
    /// Reads one image. The error is the column that could not be read.
    pub fn read<'a>(
        &mut self,
        images: &mut Cursor<'_>,
        readers: &[Reader],
        columns: &'a [TableColumn],
        out: &mut Batch,
    ) -> Result<RowRef, &'a str> {
        let nulls = images.take(readers.len().div_ceil(8)).ok_or("any")?;
        for (index, (&reader, column)) in readers.iter().zip(columns).enumerate() {
            let is_null = nulls[index / 8] & 1 << (index % 8) != 0;
            let value = if is_null { Some(Value::Null) } else { self.value(images, reader, &column.ty) };
            out.push_value(value.ok_or(column.name.as_str())?);
        }
        Ok(out.finish_row())
    }

    #[inline]
    fn value<'a, 'i: 'a>(&'a mut self, image: &mut Cursor<'i>, reader: Reader, ty: &'a Type) -> Option<Value<'a>> {
        self.text.clear();
        Some(match reader {
            Reader::Int { bytes, unsigned: true } => Value::UInt(image.little_endian(bytes)?),
            Reader::Int { bytes, unsigned: false } => Value::Int(image.signed(bytes)?),
            Reader::Float => Value::F32(f32::from_bits(image.little_endian(4)? as u32)),
            Reader::Double => Value::F64(f64::from_bits(image.little_endian(8)?)),
            Reader::Decimal { precision, scale } => {
                packed::decimal(image, precision, scale, &mut self.text)?;
                Value::Decimal(&self.text)
            }
            Reader::Bit { bytes } => Value::UInt(image.big_endian(bytes)?),
            Reader::Year => Value::Int(image.byte().map(|year| if year == 0 { 0 } else { 1900 + i64::from(year) })?),
            Reader::Date => {
                let date = image.little_endian(3)?;
                Value::Date(Date { year: (date >> 9) as u16, month: (date >> 5 & 15) as u8, day: (date & 31) as u8 })
            }
            Reader::Time { precision } => {
                // The fraction is part of one signed number, so it borrows from the seconds.
                let fraction_bits = 8 * u32::from(precision.div_ceil(2));
                let stored = image.big_endian(3 + fraction_bits as usize / 8)? as i64 - (0x80_0000 << fraction_bits);
                let (clock, fraction) =
                    (stored.unsigned_abs() >> fraction_bits, stored.unsigned_abs() % (1 << fraction_bits));
                Value::Time(Time(stored.signum() * packed::time(clock, micros(fraction, precision)?)?.0))
            }
            Reader::DateTime { precision } => {
                let clock = image.big_endian(5)?.checked_sub(0x80_0000_0000)?;
                Value::DateTime(packed::date_time(clock, fraction(image, precision)?)?)
            }
            Reader::Timestamp { precision } => {
                match image.big_endian(4)? as i64 * 1_000_000 + i64::from(fraction(image, precision)?) {
                    0 => Value::DateTime(Default::default()),
                    micros => Value::Timestamp(Timestamp(micros)),
                }
            }
            Reader::Text { prefix, charset, padded } => {
                let bytes = image.prefixed(prefix)?;
                let text = match charset {
                    Charset::Utf8 => simdutf8::basic::from_utf8(bytes).ok()?,
                    Charset::Other(encoding) => {
                        self.text.push_str(&encoding.decode_without_bom_handling_and_without_replacement(bytes)?);
                        &self.text
                    }
                };
                Value::Text(if padded { text.trim_end_matches(' ') } else { text })
            }
            Reader::Bytes { prefix, pad_to } => match image.prefixed(prefix)? {
                bytes if bytes.len() >= pad_to => Value::Bytes(bytes),
                bytes => {
                    bytes.clone_into(&mut self.bytes);
                    self.bytes.resize(pad_to, 0);
                    Value::Bytes(&self.bytes)
                }
            },
            Reader::Json { prefix } => {
                json::print(image.prefixed(prefix)?, &mut self.bytes)?;
                Value::Json(simdutf8::basic::from_utf8(&self.bytes).ok()?)
            }
            Reader::Enum { bytes } => {
                let Type::Enum { labels } = ty else { return None };
                let index = image.little_endian(bytes)?;
                Value::Enum(index, if index == 0 { "" } else { labels.get(index as usize - 1)? })
            }
            Reader::Set { bytes } => {
                let Type::Set { labels } = ty else { return None };
                let mask = image.little_endian(bytes)?;
                for member in (0..64).filter(|member| mask & 1 << member != 0) {
                    self.text.extend((!self.text.is_empty()).then_some(','));
                    self.text.push_str(labels.get(member)?);
                }
                Value::Enum(mask, &self.text)
            }
        })
    }
}

#[inline]
fn fraction(image: &mut Cursor<'_>, precision: u8) -> Option<u32> {
    micros(image.big_endian(precision.div_ceil(2).into())?, precision)
}

/// A fraction is stored in a byte for each two digits.
#[inline]
fn micros(stored: u64, precision: u8) -> Option<u32> {
    let micros = stored * [0, 10_000, 100, 1].get(usize::from(precision.div_ceil(2)))?;
    (micros < 1_000_000).then_some(micros as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// What the values are is judged against the server, in the system tests.
        #[test]
        fn a_value_cut_short_is_never_read(bytes in prop::collection::vec(any::<u8>(), 0..40), precision in 0..=6_u8) {
            let ty = Type::Enum { labels: vec!["a".into()] };
            for reader in [
                Reader::Int { bytes: 3, unsigned: false },
                Reader::Decimal { precision: 65, scale: precision * 5 },
                Reader::Date,
                Reader::Time { precision },
                Reader::DateTime { precision },
                Reader::Timestamp { precision },
                Reader::Text { prefix: 1, charset: Charset::Utf8, padded: true },
                Reader::Json { prefix: 1 },
                Reader::Enum { bytes: 1 },
            ] {
                let mut image = Cursor(&bytes);
                if RowDecoder::default().value(&mut image, reader, &ty).is_some() {
                    let mut short = Cursor(&bytes[..bytes.len() - image.0.len() - 1]);
                    prop_assert!(RowDecoder::default().value(&mut short, reader, &ty).is_none(), "{reader:?}");
                }
            }
        }
    }
}
