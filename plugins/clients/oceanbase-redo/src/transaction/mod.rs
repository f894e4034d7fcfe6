//! Collects the entries of each transaction until it commits, and gives its rows back in order.

mod assembler;
mod chunk;
mod committed;
mod lob_pieces;
mod merge;
mod open;
mod order;
mod rollback;
mod spill;
#[cfg(test)]
pub mod tests;

pub use assembler::{Assembler, Committing};
pub use committed::{RowCursor, Transaction};
pub use lob_pieces::{LobPieces, Side};
pub use order::CommitOrder;
