//! Walking the members of a JSON object in one pass, which is where a sink spends most of its time.
//!
//! Only numbers, literals and strings with no escapes are scanned here. All else is left to `serde_json`, and so is saying
//! what is wrong with text that is not JSON.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The text of one well-formed value.
#[derive(Clone, Copy)]
pub struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    #[inline]
    pub fn get(self) -> &'a str {
        self.0
    }

    pub fn parse<T: Deserialize<'a>>(self) -> serde_json::Result<T> {
        serde_json::from_str(self.0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self(raw.get()))
    }
}

/// Why a scan ended early.
pub enum Stop {
    Malformed,
    Unfit(Box<str>),
}

pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Gives each member's name to `read`, which must take its value.
    #[inline]
    pub fn whole_object(
        text: &'a str,
        read: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Stop>,
    ) -> Result<(), String> {
        let mut scanner = Self { text, at: 0 };
        match scanner.object(read) {
            Ok(_) if scanner.peek().is_none() => Ok(()),
            Err(Stop::Unfit(why)) => Err(why.into()),
            _ => Err(serde_json::from_str::<IgnoredAny>(text)
                .err()
                .map_or("a name has half a surrogate pair".into(), |error| error.to_string())),
        }
    }

    #[inline]
    pub fn is_at_object(&mut self) -> bool {
        self.peek() == Some(b'{')
    }

    /// Likewise, for the next value.
    #[inline]
    pub fn object(
        &mut self,
        mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Stop>,
    ) -> Result<Raw<'a>, Stop> {
        if !self.takes(b'{') {
            return Err(Stop::Unfit("it is no JSON object".into()));
        }
        let (start, mut is_first) = (self.at - 1, true);
        while !self.takes(b'}') {
            if !std::mem::take(&mut is_first) && !self.takes(b',') || self.peek() != Some(b'"') {
                return Err(Stop::Malformed);
            }
            let name = match self.plain_string() {
                Some(quoted) => Cow::Borrowed(&quoted[1..quoted.len() - 1]),
                None => Cow::Owned(self.any_value()?.parse().map_err(|_| Stop::Malformed)?),
            };
            if !self.takes(b':') {
                return Err(Stop::Malformed);
            }
            read(self, name)?;
        }
        Ok(Raw(&self.text[start..self.at]))
    }

    /// Has `read` take each element of the next value, and returns whether that is an array. If not, it is the one element.
    #[inline]
    pub fn elements(&mut self, mut read: impl FnMut(&mut Self) -> Result<(), Stop>) -> Result<bool, Stop> {
        if !self.takes(b'[') {
            return read(self).map(|()| false);
        }
        let mut is_first = true;
        while !self.takes(b']') {
            if !std::mem::take(&mut is_first) && !self.takes(b',') {
                return Err(Stop::Malformed);
            }
            read(self)?;
        }
        Ok(true)
    }

    /// For a value that is as a rule the same as the `last` one, which it replaces. An object or an array shows its own end, so
    /// the same bytes are the same value.
    #[inline]
    pub fn value_like(&mut self, last: &mut Option<Raw<'a>>) -> Result<Raw<'a>, Stop> {
        match (self.peek(), *last) {
            (Some(b'{' | b'['), Some(Raw(text))) if self.text[self.at..].starts_with(text) => {
                Ok(Raw(self.advance(text.len())))
            }
            _ => self.value().inspect(|raw| *last = Some(*raw)),
        }
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<Raw<'a>, Stop> {
        let plain = match self.peek() {
            Some(b'"') => self.plain_string(),
            Some(b'1'..=b'9' | b'0') => self.whole_number(),
            Some(b'n') if self.text.as_bytes()[self.at..].starts_with(b"null") => Some(self.advance(4)),
            _ => None,
        };
        plain.map_or_else(|| self.any_value(), |text| Ok(Raw(text)))
    }

    /// The next byte that is no space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn takes(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    #[inline(always)]
    fn advance(&mut self, length: usize) -> &'a str {
        self.at += length;
        &self.text[self.at - length..self.at]
    }

    /// With its quotes.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let inside = &self.text.as_bytes()[self.at + 1..];
        let length = first_special(inside)?;
        (inside[length] == b'"').then(|| self.advance(length + 2))
    }

    #[inline(always)]
    fn whole_number(&mut self) -> Option<&'a str> {
        let rest = &self.text.as_bytes()[self.at..];
        let length = rest.iter().position(|byte| !byte.is_ascii_digit())?;
        (matches!(rest[length], b',' | b'}') && (length == 1 || rest[0] != b'0')).then(|| self.advance(length))
    }

    #[inline(never)]
    fn any_value(&mut self) -> Result<Raw<'a>, Stop> {
        let mut rest = serde_json::Deserializer::from_str(&self.text[self.at..]);
        let raw = Raw::deserialize(&mut rest).map_err(|_| Stop::Malformed)?;
        Ok(Raw(self.advance(raw.0.len())))
    }
}

/// Where the first quote, backslash or control character is, found eight bytes at a time.
#[inline(always)]
pub fn first_special(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // Sets the high bit of the first byte that is below `limit`, and of none before it.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (below(word, b' ') | equal(b'"') | equal(b'\\')) & (ONES << 7);
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).map(|place| words.len() * 8 + place)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_takes_and_refuses_what_serde_json_does() {
        let seed = r#" {"id":10,"z":0,"备注 is long":"备注 0123456789","e\n":"a\"b","n":null,"f":-1.5e3 , "t":true,"o":{"a":[1]},"l":[1, {"b":2}]}"#;
        let pieces = [
            "", " ", "\n", "\"", "\\", "0", "7", "-", ".", "e", ",", ":", "{", "}", "[", "]", "null", "\u{1f}",
            "\u{7f}", "é", "\\ud800",
        ];
        let (mut random, mut taken) = (fastrand::Rng::with_seed(11), 0);
        for _ in 0..30_000 {
            let mut parts = Vec::from_iter(seed.chars().map(String::from));
            for _ in 0..random.usize(..3) {
                let at = random.usize(..parts.len());
                parts.splice(at..at + random.usize(..2), [random.choice(pieces).unwrap().to_owned()]);
            }
            let (text, mut members) = (parts.concat(), BTreeMap::new());
            let scanned = Scanner::whole_object(&text, |scanner, name| {
                let start = scanner.at;
                let raw = match &*name {
                    "l" => {
                        scanner.elements(|scanner| scanner.value().map(drop))?;
                        Raw(scanner.text[start..scanner.at].trim_ascii_start())
                    }
                    "o" => scanner.value_like(&mut Some(Raw(r#"{"a":[1]}"#)))?,
                    _ => scanner.value()?,
                };
                members.insert(name.into_owned(), raw.get());
                Ok(())
            });
            let expected = serde_json::from_str::<BTreeMap<String, &RawValue>>(&text).ok();
            let expected = expected.map(|members| members.into_iter().map(|(name, raw)| (name, raw.get())).collect());
            assert_eq!(scanned.ok().map(|()| members), expected, "{text}");
            taken += usize::from(expected.is_some());
        }
        assert!((5000..25_000).contains(&taken), "{taken} were taken");
    }
}
