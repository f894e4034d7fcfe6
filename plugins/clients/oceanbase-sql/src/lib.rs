//! What the plugins that speak MySQL's protocol share: sessions, the catalogue, and SQL text.

mod catalog;
mod errors;
mod session;
pub mod sql;
mod table;
mod tls;
mod url;
mod values;

pub use catalog::{charset_of, max_bytes, parse_type};
pub use errors::{classify, server_code};
pub use session::{Flavor, Login, PASSWORD, Session, USERNAME, back_off};
pub use table::{Index, PRIMARY, Table, TableColumn, TableName, is_same_name};
pub use tls::{Tls, TlsMode};
pub use url::URL;
pub use values::typed_value;
