//! What the host calls: validation, moving offsets, and building the task.

mod check;
mod debezium;
mod filter_check;
mod oceanbase;
mod offsets;
mod selection;
mod warnings;

pub use self::debezium::DebeziumMySql;
pub use self::oceanbase::OceanBaseCdc;
pub use self::selection::Selection;
