//! A changed row, and the stored form of its images.

mod cell;
mod cells;
mod change;
mod layout_0;
mod layout_1;
mod lob;

pub use self::cell::Cell;
pub use self::cells::read_cells;
pub use self::change::{Operation, Row};
pub use self::lob::{Lob, Locator};
