//! A table's definition at a position in the binlog, and what DDL does to it.

pub mod catalogue;
pub mod ddl;
pub mod history;
pub mod load;
pub mod load_history;
mod look_ahead;
pub mod row_action;
pub mod upcoming_ddl;
