//! The options, and Flink's and Debezium's names for them.

mod condition;
pub mod debezium;
mod filters;
mod flink;
pub mod keys;
mod options;
mod values;

pub use self::condition::Condition;
pub use self::flink::spec;
pub use self::options::{Options, SQL_MODE, random_server_id};
pub use self::values::{LogKind, Metadata};
