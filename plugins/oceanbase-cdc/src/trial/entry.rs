//! The form in which what SQL shows is compared with what the source sends.

/// The name of each column of a row, with its value as text or `None` for NULL.
pub type Image = Vec<(String, Option<String>)>;

/// The text of a large value that the source has marked as unavailable.
pub const UNAVAILABLE: &str = "(unavailable)";

/// A change, a snapshot's row, a transaction's boundary or DDL. DDL has the table's new columns as its after image.
pub struct Entry {
    pub kind: String,
    pub before: Image,
    pub after: Image,
}

impl Entry {
    pub fn new(kind: impl Into<String>, before: Image, after: Image) -> Self {
        let kind = kind.into();
        Self { kind, before, after }
    }

    pub fn boundary(kind: &str) -> Self {
        Self::new(kind, Image::new(), Image::new())
    }

    /// The row's key, which is its first column.
    pub fn key(&self) -> Option<u32> {
        self.after.first().or(self.before.first())?.1.as_ref()?.parse().ok()
    }

    fn label(&self) -> String {
        let key = self.key().map(|key| format!(" of row {key}"));
        format!("{}{}", self.kind, key.unwrap_or_default())
    }
}

/// Writes a collection so that the server's text and JSON look alike. Its elements must be numbers or NULL.
pub fn collection_text(text: &str) -> String {
    let text = text.to_lowercase().replace(['"', ' '], "");
    let is_separator = |c| "[]{},:".contains(c);
    let normalize = |piece: &str| {
        let element = piece.trim_end_matches(is_separator);
        match element.parse::<f64>() {
            Ok(number) => format!("{number}{}", &piece[element.len()..]),
            Err(_) => piece.to_owned(),
        }
    };
    text.split_inclusive(is_separator).map(normalize).collect()
}

/// Replaces each [`UNAVAILABLE`] value in a before image by the expected one, and returns how many there were.
pub fn accept_unavailable(expected: &[Entry], captured: &mut [Entry]) -> usize {
    let mut count = 0;
    for (wanted, got) in expected.iter().zip(captured) {
        for (name, value) in &mut got.before {
            if value.as_deref() == Some(UNAVAILABLE)
                && let Some((_, in_sql)) = wanted.before.iter().find(|(own, _)| own == name)
            {
                value.clone_from(in_sql);
                count += 1;
            }
        }
    }
    count
}

/// Describes the first difference, if there is one. The columns that are `left_out` are not expected.
pub fn difference(expected: &[Entry], captured: &[Entry], left_out: &[String]) -> Option<String> {
    for index in 0..expected.len().max(captured.len()) {
        let [wanted, got] = [expected, captured].map(|list| list.get(index).map_or("nothing".into(), Entry::label));
        if wanted != got {
            return Some(format!("expected {wanted}, and captured {got}"));
        }
        let images = [
            ("before", &expected[index].before, &captured[index].before),
            ("after", &expected[index].after, &captured[index].after),
        ];
        for (side, in_sql, sent) in images {
            if let Some(difference) = image_difference(in_sql, sent, left_out) {
                return Some(format!("{wanted}, {side} image: {difference}"));
            }
        }
    }
    None
}

fn image_difference(expected: &Image, captured: &Image, left_out: &[String]) -> Option<String> {
    let mut captured = captured.iter();
    for (name, wanted) in expected.iter().filter(|(name, _)| !left_out.contains(name)) {
        let Some((other, got)) = captured.next() else {
            return Some(format!("the column {name} was not captured"));
        };
        if name != other {
            return Some(format!("expected the column {name}, and captured {other}"));
        }
        if wanted != got {
            let [left, right] = [wanted, got].map(|text| text.as_deref().unwrap_or_default().chars());
            let start = left.zip(right).take_while(|(a, b)| a == b).count().saturating_sub(40);
            let [wanted, got] = [wanted, got].map(|text| excerpt(text.as_deref(), start));
            return Some(format!("{name} is {wanted} in SQL, and was captured as {got}"));
        }
    }
    let (extra, _) = captured.next()?;
    Some(format!("the column {extra} was captured, and is not in the table"))
}

fn excerpt(text: Option<&str>, start: usize) -> String {
    let Some(text) = text else { return "NULL".into() };
    let part: String = text.chars().skip(start).take(80).collect();
    if part == text {
        return format!("{part:?}");
    }
    format!("{part:?} (from character {start} of {})", text.chars().count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_other_order_count_column_or_value_is_a_difference() {
        let insert = |key: &str, column: &str, value: Option<&str>| {
            let row = vec![("id".into(), Some(key.into())), (column.into(), value.map(Into::into))];
            Entry::new("insert", Image::new(), row)
        };
        let first = || insert("1", "a", None);
        let second = || insert("2", "a", Some("x"));
        let expected = [first(), second()];
        assert_eq!(difference(&expected, &expected, &[]), None);
        for (captured, words) in [
            (vec![second(), first()], "row 1, and captured insert of row 2"),
            (vec![first()], "row 2, and captured nothing"),
            (vec![first(), second(), second()], "expected nothing"),
            (vec![first(), Entry::boundary("COMMIT"), second()], "captured COMMIT"),
            (vec![insert("1", "b", None), second()], "column a, and captured b"),
            (vec![insert("1", "a", Some("")), second()], "a is NULL in SQL"),
        ] {
            let found = difference(&expected, &captured, &[]).unwrap();
            assert!(found.contains(words), "{found}");
        }
    }
}
