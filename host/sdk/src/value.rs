//! One column's value in one row.

use num_bigint::BigInt;

use crate::{Date, DateTime, Time, Timestamp, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// The change says nothing about this column. It is not NULL: a sink leaves the column as it is.
    Absent,
    Null,
    Bool(bool),
    /// Signed integers, and YEAR.
    Int(i64),
    /// Unsigned integers, and BIT.
    UInt(u64),
    F32(f32),
    F64(f64),
    /// Plain digits at the column's scale, such as `-12.50`.
    Decimal(&'a str),
    /// A loose number in JSON's grammar, with every digit that the message had.
    Number(&'a str),
    Text(&'a str),
    Json(&'a str),
    Bytes(&'a [u8]),
    /// An ENUM's index from 1 and its label, or a SET's bit mask and its labels joined by commas.
    Enum(u64, &'a str),
    /// That index or mask, from a message that does not give the labels.
    Ordinal(u64),
    Date(Date),
    Time(Time),
    /// Also the zero date of a TIMESTAMP column, which is no instant.
    DateTime(DateTime),
    Timestamp(Timestamp),
}

impl Value<'_> {
    /// Appends a date or a time of a column of type `ty`, with `separator` between the two, and a TIMESTAMP in UTC
    /// with a `Z`. `None` for any other value, or outside the years 0 to 9999.
    #[inline]
    pub fn write_temporal(self, ty: &Type, separator: u8, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Date(date) => date.write(out),
            Self::Time(time) => time.write(ty.fraction_digits(time.0), out),
            Self::DateTime(clock) => clock.write(separator, ty.fraction_digits(clock.time.0), out),
            Self::Timestamp(instant) => {
                instant.to_utc()?.write(separator, ty.fraction_digits(instant.0), out);
                out.push(b'Z');
            }
            _ => return None,
        }
        Some(())
    }
}

/// For messages to people.
impl std::fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Vec::new();
        match *self {
            Self::Absent => return f.write_str("absent"),
            Self::Null => return f.write_str("NULL"),
            Self::Bool(value) => return value.fmt(f),
            Self::Int(value) => return value.fmt(f),
            Self::UInt(value) => return value.fmt(f),
            Self::F32(value) => return value.fmt(f),
            Self::F64(value) => return value.fmt(f),
            Self::Decimal(digits) | Self::Number(digits) => return f.write_str(digits),
            Self::Text(text) | Self::Json(text) | Self::Enum(_, text) => return write!(f, "'{text}'"),
            Self::Ordinal(number) => return write!(f, "the ENUM or SET number {number}"),
            Self::Bytes(bytes) => return write!(f, "0x{}", hex::encode(bytes)),
            Self::Date(date) => date.write(&mut text),
            Self::Time(time) => time.write(time.precision(), &mut text),
            Self::DateTime(clock) => clock.write(b' ', clock.time.precision(), &mut text),
            Self::Timestamp(instant) => instant.write_seconds(Time(instant.0).precision(), &mut text),
        }
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

/// An exact number, taken apart.
#[derive(Clone, Copy, Debug)]
pub struct Decimal<'a> {
    negative: bool,
    /// The significant digits are these two in a row.
    parts: [&'a str; 2],
    /// How many of them precede the point. It may be negative, or more than there are.
    point: i64,
}

impl PartialEq for Decimal<'_> {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|number| number.parts[0].bytes().chain(number.parts[1].bytes()));
        (self.negative, self.point) == (other.negative, other.point) && own.eq(others)
    }
}

impl<'a> Decimal<'a> {
    /// Reads `[+-]digits[.digits][e[+-]digits]`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let first_of_fraction = if whole.is_empty() { fraction.trim_start_matches('0') } else { fraction };
        let point = i64::from(exponent) + whole.len() as i64 - (fraction.len() - first_of_fraction.len()) as i64;
        Some(match [if fraction.is_empty() { whole.trim_end_matches('0') } else { whole }, first_of_fraction] {
            ["", ""] => Self { negative: false, parts: ["", ""], point: 0 },
            parts => Self { negative: text.starts_with('-'), parts, point },
        })
    }

    pub(crate) fn significant_digits(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }

    /// Appends it with exactly `scale` digits after the point. `None`, with nothing appended, if it needs more
    /// than that, or more than `precision` in all.
    pub fn write(&self, precision: u8, scale: u8, out: &mut String) -> Option<()> {
        let [head, tail] = self.parts.map(str::as_bytes);
        let (count, scale) = ((head.len() + tail.len()) as i64, i64::from(scale));
        if count - self.point > scale || self.point > i64::from(precision) - scale {
            return None;
        }
        let digit = |index: i64| match usize::try_from(index) {
            Ok(index) => char::from(*head.get(index).or_else(|| tail.get(index - head.len())).unwrap_or(&b'0')),
            Err(_) => '0',
        };
        out.extend(self.negative.then_some('-'));
        out.extend((self.point <= 0).then_some('0'));
        out.extend((0..self.point).map(digit));
        out.extend((scale > 0).then_some('.'));
        out.extend((self.point..self.point + scale).map(digit));
        Some(())
    }

    /// The digits of a [`Value::Decimal`], less the point, in the shortest big-endian two's complement.
    pub fn to_unscaled(plain: &str) -> Option<Vec<u8>> {
        Some(plain.replace('.', "").parse::<BigInt>().ok()?.to_signed_bytes_be())
    }

    /// Appends [`Self::to_unscaled`], with no allocation for up to 38 digits.
    #[inline]
    pub fn write_unscaled(plain: &str, out: &mut Vec<u8>) -> Option<()> {
        let mut digits = plain.strip_prefix('-').unwrap_or(plain).bytes().filter(|&byte| byte != b'.');
        let append = |number: i128, digit: u8| digit.is_ascii_digit().then(|| number * 10 + i128::from(digit - b'0'));
        if plain.len() > 38 {
            out.extend(Self::to_unscaled(plain)?);
        } else {
            let number = digits.try_fold(0, append)? * if plain.starts_with('-') { -1 } else { 1 };
            let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
            out.extend_from_slice(&number.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
        }
        Some(())
    }

    /// The number that [`Self::to_unscaled`] gave `bytes` for, in a form that [`Self::parse`] reads.
    pub fn from_unscaled(bytes: &[u8], scale: u8) -> Option<String> {
        // Printing takes quadratic time, and no DECIMAL comes near this length.
        (1..=128).contains(&bytes.len()).then(|| format!("{}e-{scale}", BigInt::from_signed_bytes_be(bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rescale(text: &str, precision: u8, scale: u8) -> Option<String> {
        let mut out = String::new();
        Decimal::parse(text)?.write(precision, scale, &mut out).map(|()| out)
    }

    #[test]
    fn a_decimal_is_rescaled_only_if_no_digit_is_lost() {
        for (text, precision, scale, expected) in [
            ("12.5", 4, 2, Some("12.50")),
            ("-0.050", 2, 2, Some("-0.05")),
            ("-0.0", 2, 2, Some("0.00")),
            ("0e9999", 1, 0, Some("0")),
            ("1.2E+3", 4, 0, Some("1200")),
            ("1200e-2", 2, 0, Some("12")),
            ("100.001", 6, 3, Some("100.001")),
            ("+.5", 1, 1, Some("0.5")),
            ("12.345", 9, 2, None),
            ("100", 4, 2, None),
            ("1e2000000000", 65, 0, None),
            ("1e-2000000000", 65, 30, None),
            ("1; DROP", 9, 2, None),
            (".", 9, 2, None),
        ] {
            assert_eq!(rescale(text, precision, scale).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn unscaled_bytes_are_the_shortest_twos_complement() {
        for (plain, scale, bytes) in [
            ("123.4567", 4, &[0x12, 0xd6, 0x87][..]),
            ("1.28", 2, &[0, 128]),
            ("-1", 0, &[255]),
            ("0.00", 2, &[0]),
            ("-129", 0, &[255, 127]),
            ("-128", 0, &[128]),
        ] {
            let mut written = Vec::new();
            Decimal::write_unscaled(plain, &mut written).unwrap();
            assert_eq!([Decimal::to_unscaled(plain).unwrap(), written], [bytes, bytes]);
            assert_eq!(rescale(&Decimal::from_unscaled(bytes, scale).unwrap(), 9, scale).unwrap(), plain);
        }
    }
}
