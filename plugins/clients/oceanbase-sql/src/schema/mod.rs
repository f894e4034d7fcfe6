//! The definitions of tables and of their columns' types.

mod table;
mod types;

pub use table::{
    Index, METADATA_MARKER_COLUMN, OFFSETS_TABLE, PRIMARY, TRIAL_TABLE_PREFIX, Table, TableColumn, TableName,
};
pub use types::{charset_of, max_bytes, parse_collection, parse_type};
