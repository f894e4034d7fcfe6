//! Turning a transaction's logged rows into changes with whole images.
//!
//! The log leaves out a large value that an update did not touch, a JSON value that it changed in part, any virtual
//! column, and under `binlog_row_image=MINIMAL` most of the old row. None of these may become a NULL. Each is taken
//! from an earlier change of the same transaction if there is one (`earlier_writes`), and otherwise read from the table
//! just before the commit or at it (`missing`). If that fails, an after image takes the row's present value. A value
//! that is still not found is absent, so that a sink keeps what it has. Where that would lose a value or a row, the
//! task stops.

mod cells;
mod decode;
mod earlier_writes;
mod layout;
mod missing;
mod past_rows;
mod range_check;
mod self_check;
mod transaction;
mod upserts;
mod value;

pub use self::layout::{Layout, Targets};
pub use self::transaction::{OpenTransaction, RowReader};
