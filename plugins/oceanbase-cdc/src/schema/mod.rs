//! The tables that capture knows, each as it was at the log's position.
//!
//! Definitions are committed with the offset, so a restart finds those of its position. Each log has its own way to
//! apply DDL to a definition.

mod captured;
mod collations;
mod column_changes;
mod ddl_event;
mod labels;
mod registry;
mod renames;
mod requests;
mod scope;
mod select;
mod stored;
mod tracked;
mod vector;

pub use self::captured::CapturedTable;
pub use self::column_changes::Alteration;
pub use self::ddl_event::{DdlEffects, Lineage};
pub use self::labels::{enum_value, set_value};
pub use self::registry::TableRegistry;
pub use self::renames::{FormerOwner, Rename, ReplacedTable, is_online_copy};
pub use self::requests::{EVERY_TABLE, SnapshotRequests, is_named};
pub use self::scope::{
    IfNoTables, Scope, configured_filter, describe_at_watermark, ensure_filterable, has_same_rows, new_snapshot,
    no_table_matches, selected_table_names,
};
pub use self::select::{hidden_key, push_row, selected_key, selection, selection_by_names};
pub use self::stored::StoredTables;
pub use self::tracked::{Definition, TrackedTable};
pub use self::vector::vector_value;
