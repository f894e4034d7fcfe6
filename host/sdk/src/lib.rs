//! What a Tidewire plugin is written against. It knows nothing of Kafka, HTTP or SQL clients.
//!
//! ```text
//! Source -> Batch -> Encoder -> Messages -> Kafka -> Messages -> Decoder -> Batch -> Sink
//! ```
//!
//! Start at [`Source`], [`Sink`] or [`Format`] for the contracts, and at [`Batch`] for the data.

mod batch;
mod config;
mod conventions;
mod error;
mod event;
mod geometry;
mod loose;
mod messages;
mod option;
mod parts;
mod plugin;
mod schema;
mod span;
mod time;
mod tombstones;
mod value;
mod zone;

pub use async_trait::async_trait;
pub use batch::{Batch, Change, ChangeView, Op, Order, Origin, OriginRef, Position, Row, RowRef, SchemaRef};
pub use config::{Config, Finding, Settings, Spec, did_you_mean};
pub use conventions::{BinaryText, Conventions, Temporal};
pub use error::{Error, Fault, Reject, Result};
pub use event::{Ddl, DdlKind, Event};
pub use geometry::Geometry;
pub use loose::Scratch;
pub use messages::{Message, Messages};
pub use option::{ByteSize, Definition, Kind, Opt, OptionValue, Pattern, Secret};
pub use plugin::{
    Command, Decoder, Encoder, Flush, Format, Json, Offsets, Part, Partition, Plugin, Polled, Sink, Source, Stored,
    TaskInfo, legal_topic,
};
pub use schema::{Column, Schema, SchemaCache, Type, is_same_name};
pub use time::{Date, DateTime, Time, Timestamp};
pub use tombstones::Tombstones;
pub use value::{Decimal, Value};
pub use zone::Zone;
