//! Target tables: what the catalog says about them, and how a change's columns map to theirs.

mod cache;
mod column_mapping;
mod column_notes;
mod describe;
mod keys;
mod mapping;
mod table;
mod type_check;

pub use self::cache::{Freshness, TargetCache};
pub use self::column_mapping::ColumnMapping;
pub use self::column_notes::{DROPPED_NOTE, former_name_note};
pub use self::describe::{TargetLookup, describe_target, ensure_transactional};
pub use self::keys::KeyMatch;
pub(crate) use self::mapping::NEW_KEY_HEADER;
pub use self::mapping::TableMapping;
pub use self::table::{ColumnAttributes, Partitioning, Target};
pub use self::type_check::{TypeCheck, ensure_same_types};
