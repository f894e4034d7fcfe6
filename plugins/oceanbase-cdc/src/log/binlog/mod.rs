//! Following the binlog of MySQL or of OceanBase's Binlog Service, by GTID. Every event is either understood or stops
//! the task.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `decode` | Events, row images and statements, from their bytes |
//! | `connection` | Receiving events from the server, and scanning ahead |
//! | `offsets` | A position in the binlog: its stored form, finding one, and moving to one |
//! | `definitions` | A table's definition at a position, and what DDL does to it |
//! | `checks` | Refusing a server, a statement or a table whose changes could be missed or misread |
//! | `transactions` | Turning the events of a transaction into changes |
//! | `stall` | Telling a Binlog Service that has stalled from an idle database |
//! | `reader`, `open` | The running log, which calls all of those, and opening it |

mod checks;
mod connection;
mod decode;
mod definitions;
pub mod fuzz;
mod offsets;
mod open;
mod reader;
mod stall;
mod transactions;

pub use self::checks::preconditions::{has_binlog, precondition_errors};
pub use self::offsets::debezium_offset;
pub use self::offsets::move_offset::{OFFSET_SHAPES, move_offset};
pub use self::offsets::offset::partition;
pub use self::open::open;
