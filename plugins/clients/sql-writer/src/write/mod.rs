//! A batch's changes as writes, whose values are SQL literals. Writes are not yet grouped into statements.

mod buffer;
mod key_change;
mod row;

pub use self::buffer::{MAX_REUSED_BYTES, RenderError, WriteBuffer};
pub use self::row::{Cell, Write, WriteKind};
