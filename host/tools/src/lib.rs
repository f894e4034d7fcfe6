//! The commands that need no Kafka: converting messages, printing a source's changes, a dry run of two connectors,
//! comparing a target with its source, and a trial of capture.

mod convert;
mod dry_run;
mod lines;
mod tail;
mod trial;
pub mod verify;

pub use convert::{Conversion, ConversionSide, EventHandling, convert};
pub use tail::tail;
pub use trial::trials;
