//! Dates and times as SQL has them: zero dates, and times that are negative or longer than a day.

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
const EPOCH: jiff::civil::Date = jiff::civil::Date::constant(1970, 1, 1);

/// Calendar fields, which need not name a real day: `0000-00-00` fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Date {
    pub year: u16,
    pub month: u8,
    pub day: u8,
}

/// A signed length of time, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time(pub i64);

/// A reading of a wall clock, in no zone. The default is SQL's zero date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DateTime {
    pub date: Date,
    /// Since midnight.
    pub time: Time,
}

/// An instant, in microseconds since 1970 began in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Timestamp(pub i64);

impl Date {
    /// Days since 1970 began, if this is a real day.
    #[inline]
    pub fn to_days(self) -> Option<i64> {
        let date = jiff::civil::Date::new(self.year.try_into().ok()?, self.month as i8, self.day as i8).ok()?;
        Some(date.duration_since(EPOCH).as_secs() / 86_400)
    }

    /// `None` outside the years 0 to 9999.
    #[inline]
    pub fn from_days(days: i64) -> Option<Self> {
        let date = EPOCH.checked_add(jiff::SignedDuration::from_secs(days.checked_mul(86_400)?)).ok()?;
        Some(Self { year: date.year().try_into().ok()?, month: date.month() as u8, day: date.day() as u8 })
    }

    /// Reads `YYYY-MM-DD`.
    pub fn parse(text: &str) -> Option<Self> {
        let (year, rest) = text.split_once('-')?;
        let (month, day) = rest.split_once('-')?;
        let (year, month, day) = (digits(year, 4..=4)?, digits(month, 1..=2)?, digits(day, 1..=2)?);
        (month <= 12 && day <= 31).then_some(Self { year: year as u16, month: month as u8, day: day as u8 })
    }

    /// Writes `YYYY-MM-DD`.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let ([a, b], [c, d]) = (pair(i64::from(self.year / 100)), pair(self.year.into()));
        let ([e, f], [g, h]) = (pair(self.month.into()), pair(self.day.into()));
        out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    }
}

impl Time {
    #[inline]
    pub fn new(hours: u32, minutes: u8, seconds: u8, micros: u32) -> Self {
        let seconds = i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds);
        Self(seconds * MICROS_PER_SECOND + i64::from(micros))
    }

    /// Reads `[-]HH:MM[:SS[.f]]`. `None` if it is finer than a microsecond.
    pub fn parse(text: &str) -> Option<Self> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (hours, rest) = text.split_once(':')?;
        let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
        let (hours, minutes, micros) = (digits(hours, 1..=3)?, digits(minutes, 1..=2)?, seconds_to_micros(seconds)?);
        (minutes < 60 && micros < 60 * MICROS_PER_SECOND)
            .then(|| Self(sign * ((hours * 60 + minutes) * 60 * MICROS_PER_SECOND + micros)))
    }

    /// Writes `[-]HH:MM:SS`, and `precision` digits of the fraction.
    #[inline]
    pub fn write(self, precision: u8, out: &mut Vec<u8>) {
        if self.0 < 0 {
            out.push(b'-');
        }
        let micros = self.0.saturating_abs();
        let seconds = micros / MICROS_PER_SECOND;
        if seconds >= 100 * 3600 {
            out.extend_from_slice(itoa::Buffer::new().format(seconds / (100 * 3600)).as_bytes());
        }
        let ([a, b], [c, d], [e, f]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
        out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
        write_fraction(micros % MICROS_PER_SECOND, precision, out);
    }

    /// The fewest digits after the second that hold it.
    #[inline]
    pub fn precision(self) -> u8 {
        let (mut fraction, mut precision) = (self.0 % MICROS_PER_SECOND, 6);
        while precision > 0 && fraction % 10 == 0 {
            (fraction, precision) = (fraction / 10, precision - 1);
        }
        precision
    }
}

impl DateTime {
    /// The instant at which a clock in UTC reads this, if this is a real day.
    #[inline]
    pub fn as_utc(self) -> Option<Timestamp> {
        Some(Timestamp(self.date.to_days()? * MICROS_PER_DAY + self.time.0))
    }

    /// Reads a date, then optionally a space or `T` and a time of day.
    pub fn parse(text: &str) -> Option<Self> {
        let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "0:0"));
        let (date, time) = (Date::parse(date)?, Time::parse(time)?);
        (0..MICROS_PER_DAY).contains(&time.0).then_some(Self { date, time })
    }

    /// Writes the date, `separator`, and the time with `precision` digits of the fraction.
    #[inline]
    pub fn write(self, separator: u8, precision: u8, out: &mut Vec<u8>) {
        self.date.write(out);
        out.push(separator);
        self.time.write(precision, out);
    }
}

impl Timestamp {
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_microsecond())
    }

    /// What a clock in UTC reads. `None` outside the years 0 to 9999.
    #[inline]
    pub fn to_utc(self) -> Option<DateTime> {
        let date = Date::from_days(self.0.div_euclid(MICROS_PER_DAY))?;
        Some(DateTime { date, time: Time(self.0.rem_euclid(MICROS_PER_DAY)) })
    }

    /// Reads ISO 8601 with an offset or `Z`. `None` if it is finer than a microsecond.
    pub fn parse_iso(text: &str) -> Option<Self> {
        let instant: jiff::Timestamp = text.parse().ok()?;
        (instant.subsec_nanosecond() % 1000 == 0).then(|| Self(instant.as_microsecond()))
    }

    /// Reads `[-]seconds[.f]` since 1970.
    pub fn parse_seconds(text: &str) -> Option<Self> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        Some(Self(sign * seconds_to_micros(text)?))
    }

    /// Writes `[-]seconds` since 1970, and `precision` digits of the fraction.
    #[inline]
    pub fn write_seconds(self, precision: u8, out: &mut Vec<u8>) {
        if self.0 < 0 {
            out.push(b'-');
        }
        let micros = self.0.saturating_abs();
        out.extend_from_slice(itoa::Buffer::new().format(micros / MICROS_PER_SECOND).as_bytes());
        write_fraction(micros % MICROS_PER_SECOND, precision, out);
    }
}

fn digits(text: &str, length: std::ops::RangeInclusive<usize>) -> Option<i64> {
    (length.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

fn seconds_to_micros(text: &str) -> Option<i64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let micros = match fraction.trim_end_matches('0') {
        "" => 0,
        fraction => digits(fraction, 1..=6)? * 10_i64.pow(6 - fraction.len() as u32),
    };
    Some(digits(seconds, 1..=12)? * MICROS_PER_SECOND + micros)
}

/// The last two digits.
#[inline]
fn pair(number: i64) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

#[inline]
fn write_fraction(micros: i64, precision: u8, out: &mut Vec<u8>) {
    if precision > 0 {
        let ([a, b], [c, d], [e, f]) = (pair(micros / 10_000), pair(micros / 100), pair(micros));
        out.extend_from_slice(&[b'.', a, b, c, d, e, f][..=usize::from(precision.min(6))]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_count_in_the_proleptic_gregorian_calendar() {
        for (text, days) in [("1970-01-01", 0), ("1000-01-01", -354_285), ("9999-12-31", 2_932_896)] {
            let date = Date::parse(text).unwrap();
            assert_eq!(date.to_days(), Some(days));
            assert_eq!(Date::from_days(days), Some(date));
        }
        assert_eq!(Date::parse("2026-00-00").unwrap().to_days(), None);
        assert_eq!(Date::from_days(2_932_897), None);
        assert_eq!(Date::from_days(i64::MAX), None);
    }

    #[test]
    fn a_time_keeps_its_sign_and_its_hours() {
        for (text, precision, micros) in
            [("-00:00:00.12", 2, -120_000), ("838:59:59", 0, 3_020_399_000_000), ("100:00:01", 0, 360_001_000_000)]
        {
            assert_eq!(Time::parse(text), Some(Time(micros)));
            assert_eq!(Time(micros).precision(), precision);
            let mut written = Vec::new();
            Time(micros).write(precision, &mut written);
            assert_eq!(written, text.as_bytes());
        }
    }

    #[test]
    fn nothing_finer_than_a_microsecond_is_read() {
        assert_eq!(Time::parse("00:00:00.0000001"), None);
        assert_eq!(Time::parse("00:00:00.000001000"), Some(Time(1)));
        assert_eq!(Timestamp::parse_iso("1970-01-01T00:00:00.0000001Z"), None);
        assert_eq!(Timestamp::parse_iso("1970-01-01T08:00:00.5+08:00"), Some(Timestamp(500_000)));
        assert_eq!(Timestamp::parse_seconds("-0.5"), Some(Timestamp(-500_000)));
    }
}
