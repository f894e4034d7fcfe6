//! What the plugins that speak MySQL's protocol share: sessions, the catalogue, and SQL text.

mod catalog;
mod errors;
mod session;
pub mod sql;

pub use catalog::{Table, TableColumn, TableName};
pub use errors::{classify, server_code};
pub use session::{Flavor, Login, PASSWORD, Session, USERNAME, back_off};
