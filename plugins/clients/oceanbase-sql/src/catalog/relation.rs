//! What rows are selected from: a table, or a user's query.

use mysql_async::Column;
use mysql_async::consts::{ColumnFlags, ColumnType};
use tidewire_sdk::{Error, Result, Type};

use crate::dialect::Dialect;
use crate::errors::{ORACLE_TYPE_REMEDY, classify};
use crate::schema::{Table, TableColumn, TableName};
use crate::session::Session;

const BINARY_COLLATION: u16 = 63;
/// A CHAR column of a query's result is a collection if its length is at least this. OceanBase describes a collection
/// in a result as a CHAR, but as a longer one than any real CHAR or ENUM is.
const MIN_COLLECTION_LENGTH: u32 = 1 << 28;
/// The type name that a query's column gets in `TableColumn::declared` if the column is a vector, an array or a map.
pub const UNTYPED_COLLECTION: &str = "collection";

/// A table or a user's query that rows are selected from.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    /// The SQL text that follows FROM.
    pub from: String,
    pub table: Table,
}

impl Relation {
    pub fn of_table(table: Table, dialect: Dialect) -> Self {
        Self {
            from: dialect.table(&table.name),
            table,
        }
    }

    /// Asks the server for the columns of a query. The relation has no key. The query is used as a subquery, so it can
    /// only read.
    pub async fn of_query(session: &mut Session, query: &str, name: TableName) -> Result<Self> {
        let address = session.address.clone();
        // The line break ends any comment on the query's last line.
        let from = format!("({}\n) q", query.trim().trim_end_matches([';', ' ', '\n', '\r', '\t']));
        let started = session.try_cursor(&format!("SELECT * FROM {from} WHERE 1 = 0")).await?;
        let mut cursor = started.map_err(|error| match classify(&address, &error) {
            Error::Stop(fault) if fault.remedy != ORACLE_TYPE_REMEDY => Error::stop(fault.cause, "Correct the query"),
            other => other,
        })?;
        let columns = cursor.columns().iter().map(column_of).collect();
        while cursor.next().await?.is_some() {}
        Ok(Self {
            from,
            table: Table {
                name,
                columns,
                ..Table::default()
            },
        })
    }
}

fn column_of(column: &Column) -> TableColumn {
    // A collection gets the unknown type. The result does not give the type of a collection's elements, which is needed
    // to read it exactly.
    if column.column_type() == ColumnType::MYSQL_TYPE_STRING && column.column_length() >= MIN_COLLECTION_LENGTH {
        let unknown = TableColumn::of_type(UNTYPED_COLLECTION, Type::Unknown);
        return TableColumn {
            name: column.name_str().into_owned(),
            ..unknown
        };
    }
    let flags = column.flags();
    let precision = column.decimals().min(6);
    let int = |bytes| Type::Int {
        bytes,
        unsigned: flags.contains(ColumnFlags::UNSIGNED_FLAG),
    };
    let ty = match column.column_type() {
        ColumnType::MYSQL_TYPE_TINY => int(1),
        ColumnType::MYSQL_TYPE_SHORT => int(2),
        ColumnType::MYSQL_TYPE_INT24 | ColumnType::MYSQL_TYPE_LONG => int(4),
        ColumnType::MYSQL_TYPE_LONGLONG => int(8),
        ColumnType::MYSQL_TYPE_FLOAT => Type::Float,
        ColumnType::MYSQL_TYPE_DOUBLE => Type::Double,
        // The column's length is used as the precision, although it may be a little too large. The length of a DECIMAL
        // may also count a sign and a point, and servers differ on when it does.
        ColumnType::MYSQL_TYPE_NEWDECIMAL => match column.decimals() {
            scale @ ..=30 => Type::Decimal {
                precision: column.column_length().clamp(u32::from(scale) + 1, 65) as u8,
                scale,
            },
            _ => Type::Decimal {
                precision: 65,
                scale: 30,
            },
        },
        ColumnType::MYSQL_TYPE_BIT => Type::Bit {
            width: column.column_length().clamp(1, 64) as u8,
        },
        ColumnType::MYSQL_TYPE_YEAR => Type::Year,
        ColumnType::MYSQL_TYPE_DATE | ColumnType::MYSQL_TYPE_NEWDATE => Type::Date,
        ColumnType::MYSQL_TYPE_TIME => Type::Time { precision },
        ColumnType::MYSQL_TYPE_DATETIME => Type::DateTime { precision },
        ColumnType::MYSQL_TYPE_TIMESTAMP => Type::Timestamp { precision },
        ColumnType::MYSQL_TYPE_JSON => Type::Json,
        ColumnType::MYSQL_TYPE_GEOMETRY => Type::Geometry { point: false },
        ColumnType::MYSQL_TYPE_NULL => Type::Text,
        _ if column.character_set() == BINARY_COLLATION => Type::Bytes,
        _ => Type::Text,
    };
    // The result does not give the labels of an ENUM or a SET. So such a column is read as text, although it does not
    // sort as text.
    let is_labelled = flags.intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG);
    let declared = if is_labelled { "enum" } else { "" };
    TableColumn {
        name: column.name_str().into_owned(),
        ..TableColumn::of_type(declared, ty)
    }
}
