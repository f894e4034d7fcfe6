//! What the transforms share.

mod columns;
mod filter;
mod layout;
mod options;
mod plugin;
mod scope;
mod table_event;
mod text;

pub use columns::{ensure_not_envelope, find_column, find_optional_column};
pub use filter::{INSERTS, RowFilter};
pub use layout::{ColumnSource, Image, KeyPolicy, Layout, RowPlan, key_schema, push, push_key};
pub(crate) use options::connect_spec;
pub use options::{REPLACE_NULL_WITH_DEFAULT, invalid_config, read_pairs};
pub use plugin::{ChangeTransform, SimplePlugin, copy_unchanged, for_each_change};
pub use scope::{KeyExtractor, NestedFields, Reshape, SchemaLayout, Scope, Scoped, as_key_schema};
pub use table_event::{
    changes_values_of, outdate_column, outdate_rows, planned_ddl, push_planned_table, push_table, table_ddl,
};
pub use text::text_of;
