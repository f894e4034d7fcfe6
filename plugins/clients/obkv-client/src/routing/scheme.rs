//! How a table's partitions divide row keys.
//!
//! A server stores a row in whichever tablet it is sent to, where no read would find it. So only what is known to agree
//! with the server's own SQL is computed, and any other scheme is refused.

use tidewire_sdk::is_same_name;

/// A leaf is an index among the table's tablets.
#[derive(Clone, Debug, PartialEq)]
pub enum Scheme {
    Whole(usize),
    Key(Slice, Vec<Scheme>),
    /// Each partition with its bound, in their order. `None` is above all.
    Range(Slice, Vec<(Option<Vec<u8>>, Scheme)>),
}

/// The bytes of the row key that count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice {
    start: usize,
    length: usize,
}

/// One level of partitioning, as the catalogue has it.
#[derive(Clone, Copy)]
pub struct Level {
    is_range: bool,
    slice: Slice,
}

/// A column that some level goes by.
pub struct KeyColumn<'a> {
    pub name: &'a str,
    pub is_varbinary: bool,
    /// Empty unless it is generated.
    pub expression: &'a str,
}

impl Level {
    /// The error says what cannot be computed.
    pub fn new(method: &str, expression: &str, columns: &[KeyColumn<'_>]) -> Result<Self, String> {
        let is_range = match method {
            "1" | "2" => false,
            "4" => true,
            _ => return Err("a method other than KEY or RANGE COLUMNS".into()),
        };
        let name = expression.trim_matches([' ', '`']);
        let column = columns.iter().find(|column| is_same_name(column.name, name) && column.is_varbinary);
        let slice = column.and_then(|column| match column.expression {
            "" => is_same_name(name, "K").then_some(Slice { start: 0, length: usize::MAX }),
            generated => Slice::parse(generated),
        });
        slice
            .map(|slice| Self { is_range, slice })
            .ok_or_else(|| format!("({expression}), which is not K or a substring of K as a VARBINARY"))
    }

    pub fn is_range(self) -> bool {
        self.is_range
    }

    /// `parts` are in the catalogue's order.
    pub fn divide(self, mut parts: Vec<(Option<Vec<u8>>, Scheme)>) -> Scheme {
        if !self.is_range {
            return Scheme::Key(self.slice, parts.into_iter().map(|(_, part)| part).collect());
        }
        parts.sort_by(|(a, _), (b, _)| (a.is_none(), a).cmp(&(b.is_none(), b)));
        Scheme::Range(self.slice, parts)
    }
}

impl Slice {
    /// From `substr(K,start,length)`.
    fn parse(expression: &str) -> Option<Self> {
        let plain = expression.to_lowercase().replace([' ', '`'], "").replace("substring(", "substr(");
        let (start, length) = plain.strip_prefix("substr(k,")?.strip_suffix(')')?.split_once(',')?;
        Some(Self { start: start.parse::<usize>().ok()?.checked_sub(1)?, length: length.parse().ok()? })
    }

    fn of(self, row: &[u8]) -> &[u8] {
        let rest = row.get(self.start..).unwrap_or_default();
        &rest[..rest.len().min(self.length)]
    }
}

impl Scheme {
    /// `None` if it is beyond the last range.
    pub fn place_of(&self, row: &[u8]) -> Option<usize> {
        match self {
            Self::Whole(place) => Some(*place),
            Self::Key(slice, parts) => {
                let hash = (murmur2::murmur64a(slice.of(row), 0) as i64).saturating_abs() as u64;
                parts[hash.checked_rem(parts.len() as u64)? as usize].place_of(row)
            }
            Self::Range(slice, parts) => {
                let is_passed =
                    |(bound, _): &(Option<Vec<u8>>, Self)| bound.as_deref().is_some_and(|bound| bound <= slice.of(row));
                parts.get(parts.partition_point(is_passed))?.1.place_of(row)
            }
        }
    }
}
