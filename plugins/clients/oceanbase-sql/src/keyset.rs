//! Selecting rows by their place in an order of several columns.

#[derive(Clone, Copy)]
pub enum Bound {
    After,
    UpTo,
}

/// Compares quoted columns with literals, for as many as there are of both. It is spelled out, because MySQL does not
/// use an index for a comparison of rows, and Oracle has none.
pub fn keyset(columns: &[String], bound: Bound, literals: &[String]) -> Option<String> {
    let (beyond, last) = match bound {
        Bound::After => (">", ">"),
        Bound::UpTo => ("<", "<="),
    };
    columns.iter().zip(literals).rev().fold(None, |rest, (column, value)| {
        Some(match rest {
            None => format!("{column} {last} {value}"),
            Some(rest) => format!("({column} {beyond} {value} OR {column} = {value} AND {rest})"),
        })
    })
}
