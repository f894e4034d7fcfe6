//! What the plugins that speak MySQL's protocol share: sessions, the catalogue, and SQL text.
//!
//! Each module imports only from those that are listed above it.
//!
//! | Module | Job |
//! |---|---|
//! | `flavor`, `errors`, [`sql`] | The kind of server, which of its errors are transient, and quoting |
//! | [`collection`] | The values of vectors, arrays and maps |
//! | `schema` | A table's definition |
//! | `source_tables` | Which source tables a sink writes to each target |
//! | [`statement`] | Parsing logged statements, and applying DDL to a definition |
//! | `dialect` | The differences between MySQL mode and Oracle mode |
//! | `connection` | Login settings, TLS and handshakes |
//! | `session` | Running statements with timeouts and known session variables |
//! | `catalog` | Reading definitions from the server |
//!
//! The support for Oracle mode follows OceanBase's source and manual. It has not been run against such a tenant.

mod catalog;
pub mod collection;
mod connection;
mod dialect;
mod errors;
mod flavor;
mod schema;
mod session;
mod source_tables;
pub mod sql;
pub mod statement;

pub use catalog::{Relation, UNTYPED_COLLECTION};
pub use connection::{
    Login, MAX_FRAME_BYTES, OracleMode, PASSWORD, RawConnection, SSL_CA, SSL_KEYSTORE, SSL_KEYSTORE_PASSWORD, SSL_MODE,
    Tls, TlsMode, URL, USERNAME,
};
pub use dialect::{Bound, Dialect, keyset, position_literal, position_text};
pub use errors::{GRANT_REMEDY, classify, is_access_denied, is_missing, is_row_error, may_be_row_error, server_code};
pub use flavor::Flavor;
pub use schema::{
    Index, METADATA_MARKER_COLUMN, OFFSETS_TABLE, PRIMARY, TRIAL_TABLE_PREFIX, Table, TableColumn, TableName,
    charset_of, max_bytes, parse_collection,
};
pub use session::{Answer, Cursor, Session};
pub use source_tables::{MERGE_TABLES, STRAY_ROWS, SourceTables, TargetRule};
pub use tidewire_sdk::is_same_name;
