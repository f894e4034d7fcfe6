//! Columns as the catalogue's history has them, and as `information_schema` would describe them.

use std::collections::HashMap;

use tidewire_oceanbase_redo::TypeNumbers;
use tidewire_oceanbase_redo::value::CellType;
use tidewire_oceanbase_sql::{TableColumn, charset_of, max_bytes, parse_collection};
use tidewire_sdk::{Result, Type};

use super::history::{HistoryQuery, number};
use crate::db::{Charset, Database};

// These are bits of `column_flags`.
const VIRTUAL: u64 = 1;
const STORED_GENERATED: u64 = 2;
/// The low bits of `srs_id` are an index into these.
const GEOMETRY_TYPES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geomcollection",
];
const GEOMETRY_TYPE_MASK: i64 = 31;
const BINARY: &str = "binary";

const COLUMNS: HistoryQuery = HistoryQuery {
    table: "__all_column_history",
    key: "table_id, column_id",
    items: "table_id, column_id, prev_column_id, column_name, rowkey_position, index_position, data_type, data_length, \
            data_precision, data_scale, collation_type, nullable, column_flags, is_hidden, srs_id, \
            HEX(extended_type_info), IF(column_flags & 1, cur_default_value_v2, '')",
};

/// A column as `__all_column_history` has it.
pub struct CatalogColumn {
    pub id: u64,
    /// The column before this one, in the order that users see. It is 0 for the first.
    pub previous_id: u64,
    pub name: String,
    /// The column's position, counted from 1, in the key by which rows are stored. It is 0 for any other column.
    pub rowkey_position: usize,
    /// In an index, the column's position among the indexed columns, counted from 1. It is 0 for any other column.
    pub index_position: usize,
    pub is_hidden: bool,
    pub is_virtual: bool,
    /// The expression of a virtual column.
    pub expression: String,
    pub collation: u16,
    pub cell_type: Option<CellType>,
    pub scale: u8,
    type_number: u8,
    length: u64,
    precision: u8,
    nullable: bool,
    is_generated: bool,
    srs_id: i64,
    /// An ENUM's or SET's labels, or the name of a collection's type.
    type_info: Vec<u8>,
}

/// The columns of these tables at the schema version `at`, by table.
pub async fn columns(
    table_ids: &[u64],
    at: i64,
    numbers: TypeNumbers,
    db: &mut Database,
) -> Result<HashMap<u64, Vec<CatalogColumn>>> {
    let mut all: HashMap<u64, Vec<CatalogColumn>> = HashMap::new();
    for row in COLUMNS.with_ids("table_id", table_ids, at, db).await? {
        let [
            table,
            id,
            previous,
            name,
            rowkey_position,
            index_position,
            type_number,
            length,
            precision,
            scale,
            collation,
            nullable,
            flags,
            is_hidden,
            srs_id,
            type_info,
            expression,
        ] = row;
        let flags = number::<i64>(&flags)? as u64;
        let type_number = number(&type_number)?;
        // Values that cannot be parsed become 0. The catalogue has -1 for a type with no length, precision or scale.
        all.entry(number(&table)?).or_default().push(CatalogColumn {
            id: number(&id)?,
            previous_id: previous.parse().unwrap_or(u64::MAX),
            name,
            rowkey_position: number(&rowkey_position)?,
            index_position: number(&index_position)?,
            is_hidden: is_hidden != "0",
            is_virtual: flags & VIRTUAL != 0,
            expression,
            collation: number(&collation)?,
            cell_type: CellType::of(type_number, numbers),
            scale: scale.parse().unwrap_or(0),
            type_number,
            length: length.parse().unwrap_or(0),
            precision: precision.parse().unwrap_or(0),
            nullable: nullable != "0",
            is_generated: flags & (VIRTUAL | STORED_GENERATED) != 0,
            srs_id: srs_id.parse().unwrap_or(0),
            type_info: hex::decode(type_info).unwrap_or_default(),
        });
    }
    Ok(all)
}

impl CatalogColumn {
    /// The column as `information_schema` would describe it. `collation` is the name of its collation.
    pub async fn describe(&self, collation: &str, db: &mut Database) -> Result<TableColumn> {
        use CellType::{Char, Enum, Geometry, Set, Text, TinyText, Varchar};
        let charset = charset_of(collation);
        let is_string = matches!(self.cell_type, Some(Varchar | Char | TinyText | Text | Enum | Set));
        let has_charset = is_string && charset != BINARY;
        let label_charset = match self.cell_type {
            Some(Enum | Set) if has_charset => db.charset(&charset).await?,
            _ => Charset::Utf8,
        };
        let unknown = || (Type::Unknown, format!("number {}", self.type_number));
        let (ty, declared) = self.sql_type(has_charset, &label_charset).unwrap_or_else(unknown);
        let length = match self.cell_type {
            Some(Varchar | Char) => Some(self.length * max_bytes(&charset)),
            Some(TinyText | Text | Geometry) => Some(self.length),
            _ => None,
        };
        Ok(TableColumn {
            name: self.name.clone(),
            ty,
            declared,
            nullable: self.nullable,
            generated: self.is_generated,
            is_virtual: self.is_virtual,
            collation: if has_charset { Some(collation.to_owned()) } else { None },
            charset: if has_charset { Some(charset) } else { None },
            length,
            has_doubtful_labels: false,
        })
    }

    /// The column's type, and the server's name for that type. Returns `None` if the type is not known.
    fn sql_type(&self, has_charset: bool, label_charset: &Charset) -> Option<(Type, String)> {
        let string = |text: &'static str, binary| {
            if has_charset {
                (Type::Text, text)
            } else {
                (Type::Bytes, binary)
            }
        };
        let precision = self.scale;
        let (ty, declared) = match self.cell_type? {
            CellType::Int | CellType::UInt => {
                // The signed types are numbered 1 to 5, and the unsigned ones 6 to 10.
                let sizes = [
                    (1, "tinyint"),
                    (2, "smallint"),
                    (3, "mediumint"),
                    (4, "int"),
                    (8, "bigint"),
                ];
                let (bytes, declared) = sizes[usize::from(self.type_number + 4) % 5];
                (
                    Type::Int {
                        bytes,
                        unsigned: self.cell_type == Some(CellType::UInt),
                    },
                    declared,
                )
            }
            CellType::Float => (Type::Float, "float"),
            CellType::Double => (Type::Double, "double"),
            CellType::Number | CellType::DecimalInt => (
                Type::Decimal {
                    precision: self.precision,
                    scale: self.scale,
                },
                "decimal",
            ),
            CellType::DateTime | CellType::PackedDateTime => (Type::DateTime { precision }, "datetime"),
            CellType::Timestamp => (Type::Timestamp { precision }, "timestamp"),
            CellType::Date | CellType::PackedDate => (Type::Date, "date"),
            CellType::Time => (Type::Time { precision }, "time"),
            CellType::Year => (Type::Year, "year"),
            CellType::Varchar => string("varchar", "varbinary"),
            CellType::Char => string("char", "binary"),
            CellType::TinyText => string("tinytext", "tinyblob"),
            CellType::Text if self.type_number == 28 => string("text", "blob"),
            CellType::Text if self.type_number == 29 => string("mediumtext", "mediumblob"),
            CellType::Text => string("longtext", "longblob"),
            CellType::Bit => (Type::Bit { width: self.precision }, "bit"),
            CellType::Enum => (
                Type::Enum {
                    labels: strings(&self.type_info, label_charset)?,
                },
                "enum",
            ),
            CellType::Set => (
                Type::Set {
                    labels: strings(&self.type_info, label_charset)?,
                },
                "set",
            ),
            CellType::Json => (Type::Json, "json"),
            CellType::Geometry => {
                let declared = *GEOMETRY_TYPES.get((self.srs_id & GEOMETRY_TYPE_MASK) as usize)?;
                (
                    Type::Geometry {
                        point: declared == "point",
                    },
                    declared,
                )
            }
            CellType::Collection => parse_collection(strings(&self.type_info, &Charset::Utf8)?.first()?)?,
        };
        Some((ty, declared.to_owned()))
    }
}

/// Reads a count, and that many strings. Each is a length, the bytes and a zero.
fn strings(mut bytes: &[u8], charset: &Charset) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for _ in 0..varint(&mut bytes)? {
        let length = varint(&mut bytes)?;
        all.push(
            charset
                .decode(bytes.split_off(..length)?, &mut String::new())?
                .to_owned(),
        );
        bytes.split_off_first()?;
    }
    Some(all)
}

/// Reads a number that has seven bits to a byte, the low ones first.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in (0..28).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
