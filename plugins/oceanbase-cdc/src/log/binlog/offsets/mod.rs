//! A position in the binlog: its stored form, finding one for a start, and moving to one.

pub mod debezium_offset;
pub mod move_offset;
pub mod offset;
pub mod resumable;
pub mod start;
pub mod time;
