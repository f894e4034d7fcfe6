//! OceanBase tenants in Oracle mode. This follows the server's source and manual; no such tenant has run it.

mod catalog;
mod handshake;
mod values;

pub(crate) use self::catalog::describe;
pub(crate) use self::handshake::log_in;
pub(crate) use self::values::{selected, string, value, write_literal};
