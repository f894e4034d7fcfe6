//! Parsing a column's definition, with every synonym for its type.

use tidewire_sdk::sql_type::SYNONYMS;
use tidewire_sdk::{Decimal, Type};

use super::definition::{ColumnDefinition, Fill, Place};
use super::lexer::{Token, Words};
use super::model::Action;
use crate::flavor::Flavor;
use crate::schema::{Index, PRIMARY, TableColumn, parse_collection, parse_type};

/// OceanBase allows arrays to be nested only this deep.
const MAX_ARRAY_DEPTH: usize = 6;

/// Parses a column's definition. Adds the column, and the keys that its attributes declare, to `actions`. Returns
/// `None` if the definition is not understood.
pub fn parse(replaces: Option<String>, mut words: Words<'_>, actions: &mut Vec<Action>) -> Option<()> {
    let name = words.identifier()?;
    let is_serial = words.take("SERIAL");
    let mut column = if is_serial {
        TableColumn::of_type(
            "bigint",
            Type::Int {
                bytes: 8,
                unsigned: true,
            },
        )
    } else if is_collection(words) {
        collection(&mut words)?
    } else {
        data_type(&mut words)?
    };
    let mut is_primary = false;
    let mut is_unique = is_serial;
    let mut place = None;
    let mut fill = if is_serial { Fill::Unknown } else { Fill::Implicit };
    column.name = name;
    column.nullable = !is_serial;

    while !words.rest.is_empty() && !words.is_at(&["PARTITION BY", "REMOVE PARTITIONING"]) {
        if words.is_at(&["AUTO_INCREMENT", "SERIAL", "AS"]) {
            fill = Fill::Unknown;
        } else if words.is_at(&["DEFAULT"]) {
            fill = default_of(words).unwrap_or(Fill::Unknown);
        }
        if words.take_any(&["UNSIGNED", "ZEROFILL"]) {
            if let Type::Int { unsigned, .. } = &mut column.ty {
                *unsigned = true;
            }
        } else if words.take_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
            let name = words.identifier()?;
            column.charset.get_or_insert(words.context.charset_of(&name));
        } else if words.take("COLLATE") {
            let collation = words.identifier()?.to_lowercase();
            let charset = words.context.charset_of(&collation);
            column.collation = Some(match collation.split_once('_') {
                Some(("utf8" | "utf8mb3", rest)) if charset == "utf8mb4" => format!("{charset}_{rest}"),
                _ => collation,
            });
            column.charset.get_or_insert(charset);
        } else if words.take("ASCII") {
            column.charset = Some("latin1".into());
        } else if words.take("UNICODE") {
            column.charset = Some("ucs2".into());
        } else if words.take("BYTE") {
            column.charset = Some("binary".into());
        } else if words.take_any(&["NOT NULL", "AUTO_INCREMENT"]) {
            column.nullable = false;
        } else if words.take_any(&["DEFAULT NULL", "SET NULL"]) {
            // In these phrases, NULL does not make the column nullable.
        } else if words.take("NULL") {
            column.nullable = true;
        } else if words.take("SERIAL DEFAULT VALUE") {
            column.nullable = false;
            is_unique = true;
        } else if words.take_any(&["UNIQUE KEY", "UNIQUE"]) {
            is_unique = true;
        } else if words.take_any(&["PRIMARY KEY", "KEY"]) {
            is_primary = true;
        } else if words.take("AS") {
            column.generated = true;
            column.is_virtual = true;
        } else if words.take("STORED") {
            column.is_virtual = false;
        } else if words.take("FIRST") {
            place = Some(Place::First);
        } else if words.take("AFTER") {
            place = Some(Place::After(words.identifier()?));
        } else if words.take("BEFORE") {
            place = Some(Place::Before(words.identifier()?));
        } else if words.take("REFERENCES") {
            words.table()?;
            // MySQL 8 ignores REFERENCES in a column's definition, so only the catalogue knows whether there is a
            // foreign key.
            actions.push(Action::AddForeignKey { surely_cascades: false });
        } else {
            // A constraint's name is skipped, because it could be mistaken for an attribute.
            words.take("CONSTRAINT");
            words.skip();
        }
    }
    let key = |name: &str| Index {
        name: name.into(),
        is_unique: true,
        columns: vec![column.name.clone()],
    };
    if is_primary {
        actions.push(Action::AddIndex(key(PRIMARY)));
    }
    if is_unique {
        actions.push(Action::AddIndex(key("")));
    }
    actions.push(Action::Column {
        replaces,
        definition: ColumnDefinition { column, place, fill },
    });
    Some(())
}

fn default_of(mut words: Words<'_>) -> Option<Fill> {
    words.skip();
    for (word, fill) in [
        ("NULL", Fill::Implicit),
        ("TRUE", Fill::Number("1".into())),
        ("FALSE", Fill::Number("0".into())),
    ] {
        if words.take(word) {
            return Some(fill);
        }
    }
    match words.rest {
        [Token::Text(_), Token::Text(_), ..] => None,
        [Token::Text(text), ..] => Some(Fill::Text(text.clone())),
        [Token::Word(mark), Token::Text(bits), ..] if mark.eq_ignore_ascii_case("b") => {
            Some(Fill::Number(u64::from_str_radix(bits, 2).ok()?.to_string()))
        }
        rest => {
            let pieces = rest.iter().map_while(|token| match token {
                Token::Word(digits) if digits.starts_with(|first: char| first.is_ascii_digit()) => Some(digits.clone()),
                Token::Symbol(sign @ ('-' | '+' | '.')) => Some(sign.to_string()),
                _ => None,
            });
            Some(pieces.collect::<String>())
                .filter(|digits| Decimal::parse(digits).is_some())
                .map(Fill::Number)
        }
    }
}

fn data_type(words: &mut Words<'_>) -> Option<TableColumn> {
    let is_national = words.take("NATIONAL") || words.is_at(&["NCHAR", "NVARCHAR"]);
    let declared = if words.take_any(&["NCHAR VARCHAR", "NCHAR VARYING", "NVARCHAR"]) {
        "varchar".into()
    } else if words.take("NCHAR") {
        "char".into()
    } else if words.take("REAL") {
        if words.context.has_real_as_float() {
            "float"
        } else {
            "double"
        }
        .into()
    } else if let Some(&(_, name)) = SYNONYMS.iter().find(|(phrases, _)| words.take_any(phrases)) {
        name.into()
    } else {
        words.identifier()?.to_lowercase()
    };
    let parameters: Vec<_> = words.group().into_iter().flat_map(Words::list).collect();
    let numbers = parameters
        .iter()
        .map(|&(mut parameter)| parameter.identifier()?.parse().ok());
    let numbers: Vec<u64> = numbers.collect::<Option<_>>().unwrap_or_default();

    let mut column = match (&*declared, &numbers[..]) {
        ("enum", _) => TableColumn::of_type(
            "enum",
            Type::Enum {
                labels: labels(&parameters)?,
            },
        ),
        ("set", _) => TableColumn::of_type(
            "set",
            Type::Set {
                labels: labels(&parameters)?,
            },
        ),
        ("float", [(25..)]) => TableColumn::of_type("double", Type::Double),
        ("decimal", [] | [0] | [0, 0]) => TableColumn::of_type(
            "decimal",
            Type::Decimal {
                precision: 10,
                scale: 0,
            },
        ),
        ("bit", []) => TableColumn::of_type("bit", Type::Bit { width: 1 }),
        _ => {
            let listed: Vec<_> = numbers.iter().map(u64::to_string).collect();
            TableColumn::of_type(
                &declared,
                parse_type(&declared, &format!("({})", listed.join(",")), words.context.flavor)?,
            )
        }
    };
    if matches!(&*declared, "char" | "varchar" | "binary" | "varbinary") {
        column.length = Some(numbers.first().copied().unwrap_or(1));
    }
    if is_national {
        // On OceanBase, a NATIONAL type counts as not understood. Its character set comes from a setting that the log
        // does not show.
        if words.context.flavor != Flavor::MySql {
            return None;
        }
        column.charset = Some("utf8mb3".into());
    }
    Some(column)
}

/// Whether the next type is one of OceanBase's collections. An array may also be written as `INT[]`.
fn is_collection(words: Words<'_>) -> bool {
    words.is_at(&["ARRAY", "MAP", "VECTOR", "SPARSEVECTOR"]) || words.rest.contains(&Token::Symbol('['))
}

fn collection(words: &mut Words<'_>) -> Option<TableColumn> {
    let (ty, declared) = parse_collection(&catalogue_name(words)?)?;
    Some(TableColumn::of_type(declared, ty))
}

/// Reads the type of a collection or of its elements, and returns the name that the catalogue has for it.
fn catalogue_name(words: &mut Words<'_>) -> Option<String> {
    let mut name = if words.take("ARRAY") {
        format!("ARRAY({})", catalogue_name(&mut words.group()?)?)
    } else if words.take("MAP") {
        let mut parts = words.group()?.list();
        format!(
            "MAP({},{})",
            catalogue_name(&mut parts.next()?)?,
            catalogue_name(&mut parts.next()?)?
        )
    } else if words.take("VECTOR") {
        match words.group() {
            Some(mut dimensions) => format!("VECTOR({})", dimensions.identifier()?),
            // This is MySQL's default number of dimensions. OceanBase has no default.
            None => "VECTOR(2048)".into(),
        }
    } else if words.take("SPARSEVECTOR") {
        "SPARSEVECTOR".into()
    } else {
        scalar_name(words)?
    };
    for _ in 0..MAX_ARRAY_DEPTH {
        if words.symbol('[') && words.symbol(']') {
            name = format!("ARRAY({name})");
        }
    }
    Some(name)
}

fn scalar_name(words: &mut Words<'_>) -> Option<String> {
    // In a collection, FLOAT(p) is a FLOAT whatever its precision.
    let is_float = words.is_at(&["FLOAT"]);
    let column = data_type(words)?;
    let mut is_unsigned = false;
    loop {
        if words.take_any(&["UNSIGNED", "ZEROFILL"]) {
            is_unsigned = true;
        } else if words.take_any(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]) {
            words.skip();
        } else if !words.take_any(&["SIGNED", "BINARY"]) {
            break;
        }
    }
    let name = if is_float { "float" } else { &column.declared };
    Some(match column.length {
        Some(length) => format!("{name}({length})"),
        None if is_unsigned => format!("{name} unsigned"),
        None => name.to_owned(),
    })
}

fn labels(parameters: &[Words<'_>]) -> Option<Vec<String>> {
    let label = |parameter: &Words<'_>| match parameter.rest {
        [Token::Text(label)] if !label.contains(char::REPLACEMENT_CHARACTER) => {
            Some(label.trim_end_matches(' ').into())
        }
        _ => None,
    };
    parameters.iter().map(label).collect()
}
