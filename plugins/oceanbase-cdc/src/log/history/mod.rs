//! The captured tables at a position in OceanBase's log, and what DDL does to them. Both come from the history that the
//! catalogue keeps of itself, and not from the text of any statement.

pub mod catalog;
mod ddl;
mod grants;
mod release;
mod start;
mod tables;
mod unlogged;

pub use self::ddl::{DdlCommit, SchemaChange};
pub use self::release::Release;
pub use self::start::{StoredDefinitions, TrackingStart, track_tables};
pub use self::tables::{TablesAtVersion, present_tables};
pub use self::unlogged::{UnloggedChange, handle_unlogged_change};
